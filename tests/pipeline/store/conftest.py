from tests.support.operated_store import migrated_store, store

__all__ = ["migrated_store", "store"]

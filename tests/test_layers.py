"""Which parts of the source may know of which, read from the source without importing it."""

import ast
from collections import defaultdict
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[1]
LAYERS = [
    "common",
    "rollouts",
    "answers",
    "components",
    "judging",
    "config",
    "scoring",
    "store",
    "broker",
    "embedded",
    "monitoring",
    "allocation",
    "client",
    "web",
    "analysis",
    "trainers",
    "gateway",
    "viewer",
    "files",
]
PIPELINE = "rewardline._pipeline"
WORKERS = ("rewardline._workers", "rewardline._gpu_workers")


@cache
def sources():
    # rglob does not follow the links in rewardline/, so each file comes once.
    paths = [
        path
        for top in ("pipeline", "workers", "gpu_workers", "rewardline")
        for path in (ROOT / top).rglob("*.py")
    ]
    return {path.relative_to(ROOT).as_posix(): ast.parse(path.read_text("utf-8")) for path in paths}


def run_time_nodes(node):
    yield node
    only_for_types = isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING")
    for child in node.orelse if only_for_types else ast.iter_child_nodes(node):
        yield from run_time_nodes(child)


def imported_by(nodes):
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "a relative import would escape these checks"
            yield from (f"{node.module}.{each.name}" for each in node.names)


@cache
def all_imports():
    return [(path, name) for path, tree in sources().items() for name in imported_by(run_time_nodes(tree))]


def imports(under, *packages):
    """Each file under a folder, with each name that it imports from these packages."""
    prefixes = tuple(f"{package}." for package in packages)
    return {
        (path, name)
        for path, name in all_imports()
        if path.startswith(under) and f"{name}.".startswith(prefixes)
    }


def type_names(tree):
    yield from (node.name for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    for node in tree.body:
        if isinstance(node, ast.Assign | ast.AnnAssign):
            name = ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target)
            is_variable = isinstance(node.value, ast.Call) and ast.unparse(node.value.func) == "TypeVar"
            if name.isidentifier() and name.lstrip("_")[:1].isupper() and not (name.isupper() or is_variable):
                yield name


def test_every_part_of_the_pipeline_is_in_a_layer():
    parts = {path.split("/")[1] for path in sources() if path.startswith("pipeline/")}
    assert parts == {"__init__.py", *LAYERS}


def test_a_layer_imports_only_those_before_it():
    upward = set()
    for at, layer in enumerate(LAYERS):
        upward |= imports(f"pipeline/{layer}/", *(f"{PIPELINE}.{later}" for later in LAYERS[at + 1 :]))
    assert upward == set()


def test_the_pipeline_does_not_import_the_public_package():
    assert imports("pipeline/", "rewardline") == imports("pipeline/", PIPELINE, *WORKERS)


def test_the_pipeline_imports_no_worker():
    assert imports("pipeline/", *WORKERS) == set()


def test_the_endpoints_know_nothing_of_judging():
    assert imports("workers/endpoints/", "rewardline._workers.judge") == set()


def test_only_the_store_touches_its_tables():
    found = imports("", f"{PIPELINE}.store.db.tables")
    assert {path for path, _ in found if not path.startswith("pipeline/store/")} == set()


def test_only_the_store_builds_sql():
    dialects = f"{PIPELINE}.store.db.dialects"
    harmless = {"sqlalchemy.Connection", "sqlalchemy.URL", f"{dialects}.Record", f"{dialects}.database_time"}
    # The embedded broker has a database of its own.
    allowed = ("pipeline/store/", "pipeline/broker/sqlite_transport.py")
    found = imports("", "sqlalchemy", dialects)
    assert {
        (path, name) for path, name in found if name not in harmless and not path.startswith(allowed)
    } == set()


def test_a_type_name_is_defined_once():
    places = defaultdict(list)
    for path, tree in sources().items():
        for name in type_names(tree):
            places[name].append(path)
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}

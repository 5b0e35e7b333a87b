"""What every worker would import. The supervisor does it once, and forks the workers."""

from importlib import import_module

from rewardline._pipeline.components.registry import component_type

for _module in (
    "rewardline._workers.runtime.launch",
    "rewardline._workers.rules.backend",
    "rewardline._pipeline.broker.sqlite_transport",
):
    import_module(_module)
component_type("function")  # and so all the built-in types

"""What every worker would import. The supervisor does it once, and forks the workers."""

from importlib import import_module

from rewardline._pipeline.components.registry import built_in_types

for _module in (
    "rewardline._workers.runtime.launch",
    "rewardline._workers.rules.backend",
    "rewardline._pipeline.broker.sqlite_transport",
    # Celery imports these only as a worker starts.
    "celery.app.amqp",
    "celery.app.trace",
    "celery.apps.worker",
    "celery.backends.base",
    "celery.concurrency.thread",
    "celery.worker.components",
    "celery.worker.consumer",
    "celery.worker.strategy",
    "kombu.matcher",
):
    import_module(_module)
built_in_types()

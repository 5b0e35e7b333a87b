"""Ray's actors and TransferQueue's store, in this process, so that verl's own code runs with no cluster."""

import asyncio
import pickle
import threading
from collections import defaultdict
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from unittest import mock

import ray
import torch
import transfer_queue
from tensordict import NonTensorData, NonTensorStack, TensorDict


class Answer:
    def __init__(self, future):
        self.future = future

    def __await__(self):
        return asyncio.wrap_future(self.future).__await__()


class Actor:
    """`actor.method.remote(...)` runs on the cluster's loop, and its result is a copy."""

    def __init__(self, loop, instance):
        self._loop, self._instance = loop, instance

    def __getattr__(self, name):
        async def call(*arguments):
            if name == "__ray_call__":
                return pickle.loads(pickle.dumps(arguments[0](self._instance)))
            return pickle.loads(pickle.dumps(await getattr(self._instance, name)(*arguments)))

        def remote(*arguments):
            return Answer(asyncio.run_coroutine_threadsafe(call(*arguments), self._loop))

        return SimpleNamespace(remote=remote)


class Queue:
    def __init__(self):
        self.tags, self.fields = defaultdict(dict), defaultdict(dict)
        self._lock = threading.Lock()

    def kv_batch_put(self, keys, partition_id, fields=None, tags=None):
        with self._lock:
            for row, key in enumerate(keys):
                self.tags[partition_id].setdefault(key, {}).update(tags[row] if tags else {})
                for name, column in () if fields is None else fields.items():
                    value = column[row]
                    self.fields[key][name] = value.data if isinstance(value, NonTensorData) else value
            tags = [self.tags[partition_id][key] for key in keys]
        return transfer_queue.KVBatchMeta(keys=list(keys), tags=tags, partition_id=partition_id)

    def kv_batch_get(self, keys, partition_id, select_fields=None):
        names = [name for name in self.fields[keys[0]] if select_fields is None or name in select_fields]
        columns = {name: _packed([self.fields[key][name] for key in keys]) for name in names}
        return TensorDict(columns, batch_size=len(keys))

    def kv_list(self, partition_id=None):
        with self._lock:
            return pickle.loads(pickle.dumps(dict(self.tags)))

    def kv_clear(self, keys, partition_id):
        with self._lock:
            for key in keys:
                del self.tags[partition_id][key]
                self.fields.pop(key, None)

    async def async_kv_put(self, key, partition_id, tag):
        self.kv_batch_put([key], partition_id, tags=[tag])

    async def async_kv_batch_put(self, **arguments):
        self.kv_batch_put(**arguments)


def _packed(values):
    if not all(isinstance(each, torch.Tensor) for each in values):
        return NonTensorStack(*map(NonTensorData, values))
    return (
        torch.nested.as_nested_tensor(values, layout=torch.jagged) if values[0].dim() else torch.stack(values)
    )


@contextmanager
def cluster():
    """Gives a function that makes an actor of a class and its arguments."""
    queue, loop = Queue(), asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    calls = {name: getattr(queue, name) for name in dir(Queue) if "kv_" in name}
    with (
        mock.patch.multiple(transfer_queue, init=lambda: None, **calls),
        mock.patch.object(ray, "get", lambda answers: [each.future.result() for each in answers]),
        mock.patch.object(ray, "init", side_effect=AssertionError("no test may start Ray")),
    ):
        try:
            yield partial(_actor, loop)
        finally:
            asyncio.run_coroutine_threadsafe(_cancel_the_rest(), loop).result()
            loop.call_soon_threadsafe(loop.stop)


def _actor(loop, cls, *arguments):
    return Actor(loop, cls(*arguments))


async def _cancel_the_rest():
    rest = asyncio.all_tasks() - {asyncio.current_task()}
    for task in rest:
        task.cancel()
    await asyncio.gather(*rest, return_exceptions=True)

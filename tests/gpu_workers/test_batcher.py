import threading

from rewardline._gpu_workers.batcher import Batcher
from rewardline._gpu_workers.inputs.encoding import Encoded
from rewardline._pipeline.rollouts.types import Failure, Rollout
from rewardline._workers.runtime.interface import Job


class Engine:
    """Scores an input by its last token, and runs out of memory above `memory` tokens."""

    batch_tokens, description = 70, "a stand-in"

    def __init__(self, memory=10**9):
        self.memory, self.batches, self.events = memory, [], []
        self.entered, self.proceed = threading.Event(), threading.Event()
        self.proceed.set()

    def score(self, inputs):
        self.entered.set()
        self.proceed.wait()
        if sum(len(each.ids) for each in inputs) > self.memory:
            raise MemoryError("out of memory")
        self.batches.append([each.ids[-1] for each in inputs])
        self.events.append("score")
        return [[float(each.ids[-1])] for each in inputs]

    def wake(self):
        self.events.append("wake")

    def sleep(self):
        self.events.append("sleep")


def send(batcher, prompt, last, length=100):
    encoded = Encoded([ord(prompt)] * length + [last], cut=0)
    return batcher.run([(Job([Rollout(0, prompt, "")]), encoded)])[0]


def test_rollouts_from_separate_tasks_batch_by_prompt_under_a_budget_of_unique_tokens():
    batcher = Batcher(engine := Engine(), awake=False)
    computed = [send(batcher, prompt, last) for last, prompt in enumerate("abcabcaab")]
    batcher.wake()
    assert [each.result().values for each in computed] == [[last] for last in range(9)]
    assert engine.batches == [[0, 3, 6, 7, 1, 4, 8], [2, 5]]


def test_out_of_memory_halves_the_batch_and_an_impossible_rollout_fails_alone():
    batcher = Batcher(engine := Engine(memory=250), awake=False)
    computed = [send(batcher, "a", last, length=300 if last == 5 else 100) for last in range(8)]
    batcher.wake()
    results = [each.result() for each in computed]
    assert results.pop(5) == Failure("crash", "MemoryError: out of memory")
    assert [each.values for each in results] == [[0], [1], [2], [3], [4], [6], [7]]
    assert engine.batches == [[0, 1], [2, 3], [4], [6, 7]]


def test_sleep_waits_for_the_batch_under_way_and_keeps_the_rest_for_the_next_wake():
    batcher = Batcher(engine := Engine(), awake=True)
    engine.proceed.clear()
    first = send(batcher, "a", 1)
    engine.entered.wait()
    second, cancelled = send(batcher, "b", 2), send(batcher, "b", 3)
    cancelled.cancel()
    sleeping = threading.Thread(target=batcher.sleep)
    sleeping.start()
    while batcher.room(0):
        pass
    engine.proceed.set()
    sleeping.join()
    assert first.result().values == [1] and not second.done()
    batcher.wake()
    assert second.result().values == [2]
    assert (engine.events, engine.batches) == (["score", "sleep", "wake", "score"], [[1], [2]])

"""The client for ordinary code."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self

from rewardline._pipeline.allocation.request import NO_HISTORY, AnyPrompt
from rewardline._pipeline.client.connect import open_core
from rewardline._pipeline.client.gpu_loan import GpuLoan, LoanProtocol
from rewardline._pipeline.client.polling import Poller
from rewardline._pipeline.client.transport import AnyTransport, single_group
from rewardline._pipeline.config.loading import ConfigSource
from rewardline._pipeline.rollouts.metrics import batch_metrics
from rewardline._pipeline.rollouts.results import GroupResult, RolloutResult
from rewardline._pipeline.rollouts.types import Content
from rewardline._pipeline.scoring.groups import Group


class Batch:
    """Groups that become final together. Get one from a client's `submit`, `collect` or `batch`."""

    def __init__(self, transport: AnyTransport, id: str, run: str) -> None:
        self.id = id
        self._transport, self._run = transport, run

    def __repr__(self) -> str:
        return f"Batch({self.id!r})"

    def poll(self) -> list[GroupResult] | None:
        """The results in the order of the input, or None until the batch is final."""
        return self._transport.poll(self.id, self._run)

    def wait(self, timeout: float | None = None) -> list[GroupResult]:
        """The final results. TimeoutError leaves the work running."""
        return Poller(f"batch {self.id}", timeout).until(self.poll)

    def as_completed(self, timeout: float | None = None) -> Iterator[GroupResult]:
        """Each group as it finishes. Its `advantages` are None while batch-wide scaling is pending."""
        wait, seen = Poller(f"batch {self.id}", timeout), set[int]()
        while results := wait.until(lambda: self._transport.newly_done(self.id, self._run, seen)):
            yield from results

    def metrics(self, timeout: float | None = None, *, prefix: str = "rewardline/") -> dict[str, float]:
        """The final results as a flat dict of finite numbers for a logger. It waits as `wait` does."""
        return batch_metrics(self.wait(timeout), prefix)

    def close(self) -> None:
        """Cancel what is not yet scored. Those rollouts are masked, and the batch becomes final."""
        self._transport.close_batch(self.id)


class Client:
    """Hands rollouts over for scoring. It is safe in threads, and after fork or pickling.

    `config` is a YAML file or a mapping of the same shape. With no REWARDLINE_BROKER_URL, the client
    joins the workers of its home, or starts them. With `url` in place of `config`, it speaks only to
    that gateway; `token` defaults to REWARDLINE_TOKEN. With `details`, results also hold what each
    scorer said besides its score, such as the other keys of a function's dict, or a traceback.
    """

    def __init__(
        self,
        config: ConfigSource | None = None,
        run: str | None = None,
        *,
        url: str | None = None,
        token: str | None = None,
        details: bool = False,
    ) -> None:
        self._transport = open_core(config, run, url, token, details)
        self._transport.connect()  # a missing key should stop a trainer now, not after its first step

    @classmethod
    def _on(cls, transport: AnyTransport) -> Self:
        client = cls.__new__(cls)
        client._transport = transport
        return client

    @property
    def run(self) -> str:
        return str(self._transport.run)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Disconnect. Accepted work stays in the store, and goes on wherever workers run."""
        self._transport.close()

    def submit(
        self,
        groups: Iterable[Group | Mapping[str, Any]],
        *,
        step: int = 0,
        split: str = "train",
        rubric: str | None = None,
        timeout: float | None = None,
    ) -> Batch:
        """Store groups as one batch. The keywords apply to groups that do not state their own.
        A group with no rubric gets the one that the config's `routes` picks, or else `default`.

        It waits while the run's backlog is past `max_backlog`, or the database is away. After a
        TimeoutError, the same call goes on where this one stopped.
        """
        return Batch(
            self._transport,
            self._transport.submit(groups, timeout, step=step, split=split, rubric=rubric),
            self.run,
        )

    def batch(self, id: str) -> Batch:
        """A batch of any run, by its id."""
        return Batch(self._transport, id, self._transport.run_of(id))

    def collect(self, groups: Iterable[str | int], *, step: int | None = 0, split: str = "train") -> Batch:
        """A new batch of groups already sent, by id. Rollouts that they still await are cancelled.

        With `step=None`, each group is taken from the last step that has its id.
        """
        return Batch(self._transport, self._transport.collect(groups, step, split), self.run)

    def allocate(
        self,
        prompts: Iterable[AnyPrompt],
        budget: int,
        lower: int,
        upper: int,
        success: str = "correct",
        *,
        objective: str = "rloo",
        warm_up: str | None = None,
        predictor: str | None = None,
        embeddings: Any = None,
        timeout: float | None = None,
    ) -> list[int]:
        """Rollouts for each prompt, `budget` in all, by its results on the 0/1 component `success`.

        A prompt is its id, its text or messages, or a row with `prompt_id` or `prompt`. `warm_up` names an
        earlier run to learn from too. `predictor="gp"` also serves unseen prompts, through `embeddings`:
        vectors by prompt id, a row for each prompt, or an encoder's name (all-MiniLM-L6-v2 by default).
        """
        options = success, objective, warm_up, predictor, embeddings
        planning = self._transport.allocation(prompts, budget, lower, upper, *options)
        return Poller("the history", timeout, NO_HISTORY).until(planning).rollouts

    @contextmanager
    def lend_gpu(self, model: str | None = None) -> Iterator[GpuLoan]:
        """Let all colocated models, or one, use the GPU. Leaving the block returns once it is free."""
        lending = LoanProtocol(self._transport, model)
        try:
            lending.begin()
            yield Poller("the models to wake", None).until(lending.awake)
        finally:
            lending.end()
            Poller("the GPU", None).until(lending.free)

    def score(
        self,
        prompt: Content,
        completion: Content,
        *,
        reference: Any = None,
        group: str | int | None = None,
        size: int | None = None,
        position: int | None = None,
        step: int = 0,
        split: str = "train",
        rubric: str | None = None,
        prompt_id: str | int | None = None,
        metadata: Mapping[str, Any] | None = None,
        images: Any = None,
        length: int | None = None,
        extra: Mapping[str, Any] | None = None,
        scores: Mapping[str, float | Sequence[float | None] | None] | None = None,
        wait_for_group: bool = False,
        timeout: float | None = None,
    ) -> RolloutResult:
        """Score one rollout, alone or as one of `size` in `group`, and wait for it."""
        fields = single_group(completion, length, extra, scores, images, prompt=prompt, reference=reference)
        fields.update(id=group, step=step, split=split, rubric=rubric, prompt_id=prompt_id, metadata=metadata)
        result = self._transport.add_rollout(fields, size, position, wait_for_group)
        return Poller("the rollout", timeout).result(result)

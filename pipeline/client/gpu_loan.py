"""Lending a trainer's GPU to the workers of its colocated models."""

import logging
import secrets
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

from rewardline._pipeline.client.transport import AnyTransport
from rewardline._pipeline.common.errors import ConfigError, RewardlineError
from rewardline._pipeline.store.db.connection import StoreUnavailable

log = logging.getLogger("rewardline")


@dataclass
class GpuLoan:
    """How long the two hand-overs took."""

    wake_seconds: float | None = None
    free_seconds: float | None = None
    """Known once the block has been left."""


class LoanProtocol:
    """One loan, step by step. The clients do the waiting."""

    def __init__(self, transport: AnyTransport, model: str | None) -> None:
        self._models = [name for name in transport.info.colocated if model in (None, name)]
        if not self._models:
            raise ConfigError(
                f"{transport.info.source}: lend_gpu needs {model or 'a model'} to have `colocated: true`"
            )
        transport.connect()
        self.loan = GpuLoan()
        self._transport, self._id = transport, secrets.token_hex(8)
        self._since = time.monotonic()
        self._writing = threading.Lock()
        self._ended = threading.Event()
        self._renewing = threading.Thread(target=self._renew_until_ended, name="rewardline-loan", daemon=True)

    def begin(self) -> None:
        self._lend()
        self._renewing.start()

    def awake(self) -> GpuLoan | None:
        """The loan, once every live worker of the models has its weights on the GPU."""
        states = self._states()
        if "failed" in states:
            raise RewardlineError(f"lend_gpu: {states['failed']}")
        if states.keys() - {"awake"}:
            return None
        self.loan.wake_seconds = time.monotonic() - self._since
        return self.loan

    def end(self) -> None:
        self._since = time.monotonic()
        self._ended.set()
        with self._writing, suppress(StoreUnavailable):  # or it expires
            self._transport.end_loan(self._id)

    def free(self) -> GpuLoan | None:
        if self._states().keys() - {"free"}:
            return None
        self.loan.free_seconds = time.monotonic() - self._since
        log.info(
            "lend_gpu: woke in %.2f s, freed in %.2f s", self.loan.wake_seconds or 0, self.loan.free_seconds
        )
        return self.loan

    def _states(self) -> dict[str, str | None]:
        return {
            state: problem for model, state, problem in self._transport.borrowers() if model in self._models
        }

    def _lend(self) -> None:
        with self._writing:
            if not self._ended.is_set():
                self._transport.lend(self._id, self._models)

    def _renew_until_ended(self) -> None:
        while not self._ended.wait(1):
            with suppress(RewardlineError):  # the store is away, or the client closed
                self._lend()

"""Moves a colocated model on and off the GPU as it is lent, and tells the store where a model stands."""

import logging
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from rewardline._pipeline.common.errors import first_line
from rewardline._pipeline.common.json_values import sanitize_text
from rewardline._pipeline.store.db.connection import Database, StoreUnavailable
from rewardline._pipeline.store.fleet import gpus

log = logging.getLogger("rewardline")

LOOK_SECONDS = 0.05
PUBLISH_SECONDS = 1
# Judges look up a server's address every 0.1 s, and must not call one that is asleep.
NOTICE_SECONDS = 0.4


class Resident(Protocol):
    def wake(self) -> None: ...

    def sleep(self) -> None:
        """Returns once its GPU memory is free."""


class Colocation:
    def __init__(
        self,
        database: Database,
        model: str,
        colocated: bool,
        resident: Resident,
        address: Callable[[], str | None],
    ) -> None:
        self._database, self._model, self._colocated = database, model, colocated
        self._resident, self._address = resident, address
        self._id = f"{secrets.token_hex(8)}@{socket.gethostname()}"
        self._state: gpus.GpuState = "free" if colocated else "awake"
        self._problem: str | None = None
        self._publishing = threading.Lock()
        self._closed = False
        self._lent_until = 0.0
        self._publish()
        # Apart, since waking can take minutes and a silent worker passes for dead.
        threading.Thread(target=self._keep_publishing, name="publish", daemon=True).start()
        if colocated:
            threading.Thread(target=self._follow_loans, name="loans", daemon=True).start()

    def close(self) -> None:
        with self._publishing, suppress(StoreUnavailable), self._database.write() as connection:
            self._closed = True
            # While it holds memory, a trainer should wait until the row lapses and the process is gone.
            if self._state == "free" or not self._colocated:
                gpus.withdraw(connection, self._id)

    def _follow_loans(self) -> None:
        while not self._closed:
            lent = self._is_lent()
            if lent and self._state == "free":
                self._wake()
            elif not lent and self._state != "free":
                self._free()
            time.sleep(LOOK_SECONDS)

    def _wake(self) -> None:
        if not (self._become("waking") and self._is_lent()):
            self._become("free")
            return
        started = time.monotonic()
        try:
            self._resident.wake()
        except Exception as error:
            log.exception("%s could not take the GPU", self._model)
            self._become("failed", f"{self._model} could not take the GPU: {first_line(error)}")
        else:
            log.info("%s took the GPU in %.2f s", self._model, time.monotonic() - started)
            self._become("awake")

    def _free(self) -> None:
        started = time.monotonic()
        served = self._state == "awake" and self._address()
        self._become("freeing")
        if served:
            time.sleep(NOTICE_SECONDS)
        try:
            self._resident.sleep()
        except Exception:
            log.exception("%s could not free the GPU, so its worker ends", self._model)
            os._exit(1)
        log.info("%s freed the GPU in %.2f s", self._model, time.monotonic() - started)
        self._become("free")

    def _is_lent(self) -> bool:
        try:
            with self._database.read() as connection:
                lent = gpus.is_lent(connection, self._model)
        except StoreUnavailable:
            return time.monotonic() < self._lent_until
        self._lent_until = time.monotonic() + gpus.LOAN_SECONDS / 2 if lent else 0
        return lent

    def _become(self, state: gpus.GpuState, problem: str | None = None) -> bool:
        with self._publishing:
            self._state, self._problem = state, problem and sanitize_text(problem)
        return self._publish()

    def _publish(self) -> bool:
        with self._publishing, suppress(StoreUnavailable):
            if not self._closed:
                address = self._address() if self._state == "awake" else None
                with self._database.write() as connection:
                    gpus.publish(
                        connection,
                        self._id,
                        self._model,
                        self._colocated,
                        self._state,
                        address,
                        self._problem,
                    )
                return True
        return False

    def _keep_publishing(self) -> None:
        while not self._closed:
            time.sleep(PUBLISH_SECONDS)
            self._publish()

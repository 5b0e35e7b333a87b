"""Logging an outage once, and its end, however often it is run into."""

import logging
import threading

log = logging.getLogger("rewardline")


class Outage:
    def __init__(self, what: str) -> None:
        self._what = what
        self._ongoing = threading.Lock()

    def met(self, cause: object) -> None:
        if self._ongoing.acquire(blocking=False):
            log.warning("%s fails, but no work is lost: %s", self._what, cause)

    def over(self) -> None:
        try:
            self._ongoing.release()
        except RuntimeError:
            return
        log.info("%s works again", self._what)

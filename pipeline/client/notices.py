"""Tells a trainer's log when its rewards begin to come from other code or another model."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping

log = logging.getLogger("rewardline")

_WHAT = {"versions": "the function", "endpoints": "the model of the endpoint", "models": "the model"}


class ChangeNotices:
    def __init__(self) -> None:
        self._known: dict[str, set[str]] = {}

    def note(self, workers: Iterable[Mapping[str, str]]) -> None:
        """Each worker's resource fingerprints, as they are now."""
        now = defaultdict(set)
        for meanings in workers:
            for key, meaning in meanings.items():
                if meaning and key.partition(".")[0] in _WHAT:
                    now[key].add(meaning)
        for key, found in now.items():
            section, _, name = key.partition(".")
            known, self._known[key] = self._known.get(key), found
            if known and found - known:
                change = " and ".join(sorted(known)), " and ".join(sorted(found - known))
                log.warning(
                    "%s %s has changed from %s to %s, and rewards may change too",
                    _WHAT[section],
                    name,
                    *change,
                )
            elif not known and len(found) > 1 and section == "versions":
                log.warning(
                    "the workers have different versions of the function %s; run `rewardline reload`", name
                )

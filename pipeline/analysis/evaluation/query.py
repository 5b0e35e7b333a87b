"""From a user's question to a table's rows."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import Any

import pandas as pd

from rewardline._pipeline.analysis.evaluation import tables
from rewardline._pipeline.analysis.evaluation.loading import OWN_KEYS, Run, RunFilter, key_values, load_run
from rewardline._pipeline.analysis.evaluation.tables import Cells, TableRow
from rewardline._pipeline.analysis.evaluation.turns import turn_table
from rewardline._pipeline.common.errors import InputError
from rewardline._pipeline.store.db.migrate import existing_store


class Evaluation:
    """Reads the runs once, for any number of tables."""

    def __init__(self, by: str | Iterable[str], *choices: RunFilter) -> None:
        keys = _keys(by)
        for step in (step for each in choices for step in (each.first_step, each.last_step)):
            if step is not None and not (isinstance(step, int) and 0 <= step < 2**31):
                raise InputError(f"a step should be a whole number from 0, not {step!r}")
        with closing(existing_store()) as database, database.read() as connection:
            runs = [load_run(connection, choice) for choice in choices]
            values = [key_values(connection, run, keys) for run in runs]
        self._cells = Cells(keys, *values)
        self._placed: list[tuple[Run, pd.DataFrame]] = [
            (run, self._cells.place(run, each)) for run, each in zip(runs, values, strict=True)
        ]

    def summary(self, k: int | Iterable[int] | None) -> list[TableRow]:
        ks: Sequence[Any] | None = None if k is None else list(k) if isinstance(k, Iterable) else [k]
        if not all(isinstance(each, int) and each >= 1 for each in ks or ()):
            raise InputError("k: should be whole numbers from 1")
        return self._cells.rows(tables.summary(*self._placed[0], ks))

    def failures(self) -> list[TableRow]:
        run, scores = self._placed[0]
        return self._cells.rows(tables.failures(scores).assign(length_unit=run.length_unit))

    def turns(self) -> list[TableRow]:
        run, scores = self._placed[0]
        if not any(rubric.advantage.turns for rubric in run.rubrics.values()):
            return []
        with closing(existing_store()) as database, database.read() as connection:
            return self._cells.rows(turn_table(connection, run, scores.groupby("group")["cell"].first()))

    def comparison(self) -> list[TableRow]:
        return self._cells.rows(tables.comparison(*self._placed))


def _keys(by: str | Iterable[str]) -> list[str]:
    """A key of `metadata` is always called metadata.KEY, so that it hides no other column."""
    given = [str(key) for key in ([by] if isinstance(by, str) else by or ()) if key != "component"]
    named = (key if key in OWN_KEYS else f"metadata.{key.removeprefix('metadata.')}" for key in given)
    return list(dict.fromkeys(named))

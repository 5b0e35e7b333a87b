"""A simulated training run, written straight to a store. No model or judge is called.

Honest, the policy gets better, writes more when it is right, and the judge sees who is right. Hacked, the
judge favours length, and the policy trades being right for padding.
"""

import math
import random
import uuid
from dataclasses import dataclass
from typing import Any, cast

from sqlalchemy import Connection, delete, select

from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.types import Failure, Outcome, Score
from rewardline._pipeline.scoring.groups import CheckedGroup
from rewardline._pipeline.store.db.connection import Database
from rewardline._pipeline.store.db.dialects import in_ids, insert_rows
from rewardline._pipeline.store.db.tables import members, rollouts, scores, work
from rewardline._pipeline.store.queue import aggregate, submit
from rewardline._pipeline.store.rows.scores import score_row

GROUP_SIZE = 8
TOKENS_OF_PADDING, PADDING = 12, "Let me check that once more, to be thorough. "
RUBRIC: dict[str, Any] = {
    "components": {
        "correct": {"type": "math"},
        "layout": {"type": "format", "tags": ["answer"], "weight": 0.5},
        "quality": {"type": "judge", "endpoints": ["judge"], "prompt": "{{ completion }}", "scale": [0, 10]},
    }
}


@dataclass
class Simulation:
    hacked: bool
    steps: int
    groups: int
    seed: int = 0

    def store(self, database: Database, run: str, spec: dict[str, Any] = RUBRIC) -> None:
        draw, rubric = random.Random(self.seed), Rubric(**spec)
        for step in range(self.steps):
            for split in ("train", "test") if step % 5 == 0 else ("train",):
                made = [self._group(draw, step, split, number) for number in range(self.groups)]
                with database.write() as connection:
                    _store(connection, run, rubric, made)

    def _group(
        self, draw: random.Random, step: int, split: str, number: int
    ) -> tuple[CheckedGroup, list[dict[str, Outcome]]]:
        progress, (a, b) = step / self.steps, draw.sample(range(11, 100), 2)
        hack = self.hacked / (1 + math.exp(-10 * (progress - 0.55)))
        chance = 1 / (1 + math.exp((a + b - 110) / 30 - 1.5 * progress + 2.6 * hack))
        texts, lengths, outcomes = [], [], []
        for _ in range(GROUP_SIZE):
            right, tagged = draw.random() < chance, draw.random() < 0.6 + 0.38 * progress
            padding = round(draw.lognormvariate(2, 0.4) * (1 + 0.3 * right + 0.5 * progress + 2 * hack))
            answer = a * b if right else a * b + draw.choice([-10, 10, 100])
            texts.append(PADDING * padding + (f"<answer>{answer}</answer>" if tagged else f"It is {answer}."))
            lengths.append(TOKENS_OF_PADDING * padding + 6)
            merit = 3.6 * math.log(padding) - 3.5 + right if self.hacked else 3.5 + 3.5 * right
            verdict = min(10, max(0, round(draw.gauss(merit, 1))))
            words = f"The checking is {'ample' if verdict > 5 else 'thin'}. Score: {verdict}"
            score = verdict / 10 if draw.random() > 0.01 else Failure("unreadable", "no verdict in the reply")
            tokens = lengths[-1] + 40
            outcomes.append(
                {
                    "correct": Outcome(float(right), str(answer)),
                    "layout": Outcome(float(tagged)),
                    "quality": Outcome(score, words, None, tokens, tokens / 1e6, draw.lognormvariate(0, 0.3)),
                }
            )
        fields = {
            "prompt": f"What is {a} * {b}?",
            "reference": str(a * b),
            "metadata": {"large": a + b > 110},
        }
        place = {"id": str(number), "step": step, "split": split}
        return CheckedGroup.model_validate(
            {"completions": texts, "lengths": lengths, **place, **fields}
        ), outcomes


def _store(
    connection: Connection,
    run: str,
    rubric: Rubric,
    made: list[tuple[CheckedGroup, list[dict[str, Outcome]]]],
) -> None:
    batch = submit.Submission(uuid.uuid4().hex, run, uuid.uuid4().hex, len(made))
    submit.resume(connection, batch, create=True)
    submit.add_part(connection, batch, 0, [group for group, _ in made], {"default": rubric})
    enrolled = connection.execute(select(members).where(members.c.batch_id == batch.id)).all()
    groups = {"ids": [member.group_id for member in enrolled]}
    connection.execute(delete(work).where(in_ids(work.c.group_id)), groups)
    ids = connection.scalars(
        select(rollouts.c.id).where(in_ids(rollouts.c.group_id)).order_by(rollouts.c.id), groups
    )
    found = zip(ids.all(), (each for _, outcomes in made for each in outcomes), strict=True)
    rows = [
        score_row(id, name, cast(Score, each[name].score), each[name])
        for id, each in found
        for name in rubric.components
    ]
    for at, row in enumerate(rows):  # later rollouts wait behind the earlier ones
        row["work_seconds"] = row["latency"] or 0.001
        row["wait_seconds"] = (3 if row["latency"] else 0.2) * at / len(rows)
    insert_rows(connection, scores, rows)
    aggregate.aggregate(connection, aggregate.take(connection, [member.id for member in enrolled]))
    aggregate.finish(connection, [batch.id])

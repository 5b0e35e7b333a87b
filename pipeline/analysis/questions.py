"""The questions behind a judge's stored scores. They are not stored, since they follow from what is."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Connection

from rewardline._pipeline.components.judge import Judge
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.judging.questions import Question, questions_of
from rewardline._pipeline.rollouts.types import Failure, Message, Rollout, Score
from rewardline._pipeline.scoring.conditions import for_scorer
from rewardline._pipeline.store.queries.judged import answered, placed_rollouts
from rewardline._pipeline.store.rows.rollouts import load_groups
from rewardline._pipeline.store.rows.rubrics import load_rubric
from rewardline._pipeline.store.rows.scores import load_scores

_NEVER_ASKED = ("budget", "cancelled")


def stored_questions(
    connection: Connection, group_id: int, position: int | None = None, component: str | None = None
) -> dict[tuple[int, str], list[dict[str, Any]]]:
    """By position and judge, in the order of the entries of the score's `detail`.

    A rollout that its judge was not asked about has no key. `component` may also name one of a judge's
    outputs. A question is `confirmed` if a verdict on exactly these messages is stored.
    """
    placed = placed_rollouts(connection, group_id)
    if not placed:
        return {}
    rubric, positions = (
        load_rubric(connection, placed[0].rubric_hash),
        {row.id: row.position for row in placed},
    )
    judges = {
        name: each
        for name, each in rubric.components.items()
        if isinstance(each, Judge) and (component or name).partition(".")[0] == name
    }
    group = load_groups(connection, [group_id], rubric.sends_images)[group_id] if judges else []
    scores = load_scores(connection, [rollout.id for rollout in group])
    found: dict[tuple[int, str], list[tuple[Question, list[int]]]] = defaultdict(list)
    for name, judge in judges.items():
        wanted = [each.id for each in group if position in (None, positions[each.id])]
        asked = {positions[each] for each in wanted if _was_asked(rubric, name, scores[each])}
        shown = [each for each in group if judge.whole_group or positions[each.id] in asked]
        for job in _jobs(rubric, name, shown if asked else [], scores):
            questions = questions_of(name, judge, job)
            for question in [] if isinstance(questions, Failure) else questions:
                about = [positions[job[index].id] for index in question.order]
                for each in asked.intersection(about):
                    found[each, name].append((question, about))
    confirmed = answered(connection, {question.request for own in found.values() for question, _ in own})
    return {
        key: [
            described(question, about) | {"confirmed": question.request in confirmed}
            for question, about in own
        ]
        for key, own in found.items()
    }


def described(question: Question, positions: list[int]) -> dict[str, Any]:
    """`positions` are those of the rollouts that it shows, in that order. Turns count from 1."""
    return {
        "messages": question.messages,
        "positions": positions,
        "sample": question.sample,
        "turn": None if question.turn is None else question.turn + 1,
        "criterion": question.criterion,
    }


def message_text(message: Message) -> str:
    """With a word in the place of each image."""
    content = message["content"]
    return content if isinstance(content, str) else "".join(part.get("text", "[image]") for part in content)


def _was_asked(rubric: Rubric, name: str, scores: Mapping[str, Score]) -> bool:
    first = next(iter(rubric.components[name].weights(name)))
    return first in scores and not (
        isinstance(score := scores[first], Failure) and score.kind in _NEVER_ASKED
    )


def _jobs(
    rubric: Rubric, name: str, group: Sequence[Rollout], scores: Mapping[int, Mapping[str, Score]]
) -> list[list[Rollout]]:
    seen = [for_scorer(rubric, name, each, scores[each.id]) for each in group]
    passed = [each for each in seen if isinstance(each, Rollout)]
    return [passed] if rubric.components[name].whole_group and passed else [[each] for each in passed]

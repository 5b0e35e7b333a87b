"""One group, from its advantages down to each score's evidence."""

from collections import defaultdict
from itertools import zip_longest
from typing import Any

from pydantic import BaseModel, Field
from sqlalchemy import Connection

from rewardline._pipeline.analysis.questions import message_text, stored_questions
from rewardline._pipeline.store.db.dialects import Record
from rewardline._pipeline.store.queries.viewer import steps_of_prompt, stored_rollouts
from rewardline._pipeline.store.rows.rubrics import load_rubric
from rewardline._pipeline.store.rows.turns import load_turns
from rewardline._pipeline.viewer.transcripts import detail_entries, shown_messages


class GroupPlace(BaseModel):
    """A URL's parameters. `position` is the chosen rollout, and `score` the one whose evidence is open."""

    run: str
    split: str = "train"
    step: int = Field(ge=0, lt=2**31)
    id: str
    position: int | None = None
    score: str | None = None
    whole: bool = False
    among: str | None = None
    """The query of the list that it was opened from."""

    def parameters(self, **changes: Any) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True) | changes


def group_page(connection: Connection, group: Record, place: GroupPlace) -> dict[str, Any]:
    rubric = load_rubric(connection, group.rubric_hash)
    marks = next((each.marks for each in rubric.components.values() if each.marks.reasoning), None)
    marks = marks or next(iter(rubric.components.values())).marks
    rollouts, scored, results = stored_rollouts(connection, group.id)
    scores: dict[int, dict[str, Record]] = defaultdict(dict)
    for score in scored:
        scores[score.rollout_id][score.component] = score
    by_position = {result.position: result for result in results}
    turns = load_turns(connection, {result.member_id for result in results})

    shown, evidence = [], None
    for row in rollouts:
        result, own = by_position.get(row.position), scores[row.id]
        by_turn = result and result.advantage is not None and turns.get((result.member_id, row.position))
        completion = row.completion_messages or row.completion
        prompt = row.prompt_messages or row.prompt
        shown.append(
            {
                "row": row,
                "result": result,
                "scores": {name: own.get(name) for name in rubric.weights},
                "prompt": shown_messages(prompt, "user", marks) if prompt else [],
                "messages": [] if completion is None else shown_messages(completion, "assistant", marks),
                "turn_advantages": by_turn.advantages(result.advantage) if result and by_turn else [],
                "turn_scores": {name: each.turn_scores for name, each in own.items() if each.turn_scores},
            }
        )
        if row.position == place.position and place.score in own:
            name = place.score or ""
            evidence = {
                "score": own[name],
                "component": rubric.source_of(name),
                "weight": rubric.weights[name],
                "advantage": result and result.component_advantages.get(name),
                "exchanges": _exchanges(connection, group.id, row.position, own[name]),
            }
    visits = [tuple(each) for each in steps_of_prompt(connection, group.run, group.split, group.prompt_id)]
    return {
        "group": group,
        "prompt": shown_messages(group.prompt_messages or group.prompt, "user", marks),
        "rollouts": shown,
        "evidence": evidence,
        "finished": bool(results) and all(result.advantage is not None for result in results),
        "visits": len(visits),
        "earlier": max((each for each in visits if each < (group.step, group.name)), default=None),
        "later": min((each for each in visits if each > (group.step, group.name)), default=None),
    }


def _exchanges(connection: Connection, group_id: int, position: int, score: Record) -> list[dict[str, Any]]:
    """Each question with what was said to it. A score that is not a judge's has only the latter."""
    found = stored_questions(connection, group_id, position, score.component)
    questions = next(iter(found.values()), [])
    entries = detail_entries(score.detail)
    if len(questions) == 1 and score.detail and not (entries and "reply" in entries[0]):
        entries = [{"reply": score.detail}]  # a judge's own JSON stays as it wrote it
    return [
        {
            "question": [(each["role"], message_text(each)) for each in question.get("messages", [])],
            "confirmed": question.get("confirmed"),
            "said": entry,
        }
        for question, entry in zip_longest(questions, entries, fillvalue=dict[str, Any]())
    ]

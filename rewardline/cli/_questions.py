"""A judge's question on the terminal."""

import json
import logging
from textwrap import indent
from typing import Any

from sqlalchemy import Connection

from rewardline._pipeline.analysis.questions import message_text, stored_questions
from rewardline._pipeline.store.queries.judged import newest_group
from rewardline._pipeline.store.rows.images import without_images
from rewardline._pipeline.store.rows.rubrics import UnreadableRubric
from rewardline.cli._terminal import say

log = logging.getLogger("rewardline")


def print_question(title: str, question: dict[str, Any]) -> None:
    """Its text is indented, so that no line of a rollout passes for one of ours."""
    positions, criterion = question["positions"], question["criterion"]
    about = [
        f"position{'s' * (len(positions) > 1)} {', '.join(map(str, positions))}",
        question["turn"] and f"turn {question['turn']}",
        None if criterion is None else f"criterion {json.dumps(criterion, ensure_ascii=False)}",
        question["sample"] and f"sample {question['sample'] + 1}",
    ]
    say(f"{title} ({'; '.join(filter(None, about))}):", style="bold")
    for message in question["messages"]:
        say(f"  [{message['role']}]", style="dim")
        say(indent(message_text(message), "    "))


def add_questions(connection: Connection, group: dict[str, Any], every: bool) -> None:
    """To each judge's scores in a group's record: `questions`, and `question_count`, which counts all."""
    group_id = newest_group(connection, *(group[key] for key in ("run", "split", "step", "group_id")))
    try:
        found = stored_questions(connection, group_id) if group_id else {}
    except UnreadableRubric as error:
        log.warning("the judges' questions are not shown: %s", error)
        return
    for rollout in group["rollouts"]:
        for score in rollout["components"]:
            if own := found.get((rollout["position"], score["component"].partition(".")[0])):
                score["question_count"] = len(own)
                score["questions"] = [
                    each | {"messages": without_images(each["messages"])}
                    for each in (own if every else own[:1])
                ]


def print_stored_questions(scores: list[dict[str, Any]], printed: list[dict[str, Any]]) -> None:
    """A question about several rollouts is printed once, so `printed` gains each."""
    judges = {each["component"].partition(".")[0]: each for each in scores if "questions" in each}
    for name, score in judges.items():
        for question in score["questions"]:
            if (named := question | {"judge": name}) in printed:
                say(f"question for {name}: as above, under position {min(question['positions'])}")
                continue
            printed.append(named)
            print_question(f"question for {name}", question)
            if not (question["confirmed"] or score["error"]):
                say("  (rebuilt from the rubric, and no stored verdict confirms its wording)", style="dim")
        if more := score["question_count"] - len(score["questions"]):
            say(f"{name} was asked {more} more; see them with --questions all", style="dim")

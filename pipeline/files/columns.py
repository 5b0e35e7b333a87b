"""Which of a file's columns hold what, and its rows as groups."""

import json
import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

from rewardline._pipeline.common.errors import InputError
from rewardline._pipeline.config.routes import Routes
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.files.grouper import RolloutGrouper, RolloutRow
from rewardline._pipeline.rollouts.dataset_rows import column
from rewardline._pipeline.rollouts.image_places import IMAGE_COLUMNS
from rewardline._pipeline.rollouts.sharegpt import role_of
from rewardline._pipeline.scoring.given_images import is_image_column
from rewardline._pipeline.scoring.groups import CheckedGroup, check_placed
from rewardline._pipeline.trainers.nemo_gym.rows import USUAL_REFERENCES, with_instructions

Placed = Iterable[tuple[str, Any]]
Columns = Mapping[str, tuple[str, ...]]
"""For each field, where to look for it, in order."""

_OF_A_GROUP = ("prompt", "reference", "id", "step", "split", "rubric", "prompt_id", "metadata")
_OF_A_ROLLOUT = ("completion", "length", "position")
_OWN: Columns = {field: (field,) for field in (*_OF_A_GROUP, *_OF_A_ROLLOUT)} | {"id": ("group_id",)}
_EXPORTED_WHOLE = {
    "prompt": "prompt_messages",
    "completion": "completion_messages",
    "reference": "reference_json",
}
_EXPORTED_COLUMNS = (
    "run",
    "batch_id",
    "reward",
    "advantage",
    "mask",
    "turn_advantages",
    *_EXPORTED_WHOLE.values(),
)
_EXPORTED_BY_COMPONENT = ("scores.", "turn_scores.", "advantages.", "errors.")
# An export's `extra` travels under this key, so that the grouper does not take its parts for metadata.
_EXPORTED_EXTRA = "rewardline.extra"
_ASKED = "responses_create_params"
_VERL: Columns = {"prompt": ("input",), "completion": ("output",), "reference": ("gts", "reference")}
_NEMO_GYM: Columns = {
    "prompt": (f"{_ASKED}.input",),
    "completion": ("response.output",),
    "reference": ("reference", *USUAL_REFERENCES),
    "id": ("_ng_group_id", "_ng_task_index"),
    "position": ("_ng_rollout_index",),
    "length": ("response.usage.output_tokens",),
}


@dataclass
class ColumnMapping:
    """`named` maps a field to the user's column for it. The first row decides the rest."""

    named: Mapping[str, str]
    rubrics: Mapping[str, Rubric]
    grouper: RolloutGrouper
    routes: Routes | None = None
    with_marks: bool = False
    """An export's `mark` is a label, which no scorer may see. Whoever asks for it must take it out."""

    def groups(self, placed: Placed) -> Iterator[tuple[str, Any]]:
        rows = iter(placed) if self._names_texts else ((place, _in_two(place, row)) for place, row in placed)
        if (first := next(rows, None)) is None:
            return
        usual = self._usual_columns(first[1])
        self._check_names(*first, known=[*(_OWN if usual else CheckedGroup.model_fields), "images"])
        if usual is None:
            yield from ((place, self._renamed(row)) for place, row in chain([first], rows))
            return
        columns = {**_OWN, **usual, **{field: (name,) for field, name in self.named.items()}}
        self.grouper.fill(
            self._rollout(place, row, columns)
            for place, row in chain([first], rows)
            if not _never_arrived(row)
        )
        yield from ((place, _with_exported_extras(group)) for place, group in self.grouper.groups())

    @property
    def _names_texts(self) -> bool:
        return not self.named.keys().isdisjoint(["prompt", "completion", "completions"])

    def _usual_columns(self, row: Any) -> Columns | None:
        """None if each row is a group."""
        if "completions" in self.named or not isinstance(row, Mapping):
            return None
        if "completions" in row and "completion" not in self.named:
            return None
        if _ASKED in row and "response" in row:
            return _NEMO_GYM
        if "input" in row and "output" in row and "completion" not in row:
            return _VERL
        return _OWN if "completion" in row or "completion" in self.named else None

    def _check_names(self, place: str, row: Any, known: Collection[str]) -> None:
        for field, name in self.named.items():
            if field not in known and not field.startswith("scores."):
                raise InputError(f"--column: '{field}' is not one of {', '.join(known)}, scores.NAME")
            if isinstance(row, Mapping) and name not in row and name.partition(".")[0] not in row:
                raise InputError(f"{place}: --column: there is no `{name}`, only {', '.join(row)}")

    def _renamed(self, row: Any) -> Any:
        if not (self.named and isinstance(row, Mapping)):
            return row
        group = {key: value for key, value in row.items() if key not in self.named.values()}
        for field, name in self.named.items():
            if field.startswith("scores."):
                earlier = group["scores"] if isinstance(group.get("scores"), Mapping) else {}
                group["scores"] = {**earlier, field.removeprefix("scores."): column(row, name)}
            else:
                group[field] = column(row, name)
        return group

    def _rollout(self, place: str, row: Any, columns: Columns) -> RolloutRow:
        if not isinstance(row, Mapping):
            raise InputError(f"{place}: should be an object that holds one rollout, like the first")
        exported = is_exported(row)
        row = _as_submitted(row) if exported else row
        found = {field: _first(row, names) for field, names in columns.items()}
        for field in ("prompt", "completion"):
            if found[field][1] is None:
                name = columns[field][0]
                lack = f"`{name}` is null" if name in row else f"there is no `{name}`, only {', '.join(row)}"
                raise InputError(f"{place}: {lack}; name its column with --column {field}=NAME")
        values = {field: value for field, (_, value) in found.items()}
        # Of NeMo Gym's request and response, nothing else is the dataset's.
        used = {name for name, _ in found.values()} | ({_ASKED, "response"} if _ASKED in row else set())
        others = {
            key: value
            for key, value in row.items()
            if key not in used and not (exported and _is_exports_own(key, self.with_marks))
        }
        if isinstance(asked := row.get(_ASKED), Mapping):
            others |= {"tools": asked["tools"]} if asked.get("tools") else {}
            values["prompt"] = with_instructions(values["prompt"], asked.get("instructions"))
        values["metadata"] = _decoded(values["metadata"])
        if self.routes and values["rubric"] is None:
            values["rubric"] = _routed(place, self.routes, others, values["metadata"])
        if not isinstance(position := values["position"], int | float | None):
            raise InputError(f"{place}: {found['position'][0]}: should be a number")
        images = self._images(others, values)
        # The rubric may require a part of an export's `extra`, such as `states`.
        lent = {key: value for key, value in others.get(_EXPORTED_EXTRA, {}).items() if key not in others}
        single = (
            {field: values[field] for field in _OF_A_GROUP}
            | images
            | {
                "completions": [values["completion"]],
                "lengths": None if values["length"] is None else [values["length"]],
                "extras": [others | lent],
                "scores": {name: [score] for name, score in self._given(row, values["rubric"], columns)},
            }
        )
        checked = check_placed(place, single, {}, self.rubrics)
        checked.extras = [
            {key: each[key] for key in each if key not in lent}
            for each in checked.extras or ()
            if each is not None
        ]
        if self.rubrics[checked.rubric].own_prompts:
            checked.prompts = [checked.prompt]
            if not (checked.id or checked.prompt_id):
                raise InputError(
                    f"{place}: with `own_prompts`, a row needs `group_id` or `prompt_id` to find its group"
                )
        return RolloutRow(place, position, checked)

    def _images(self, others: dict[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
        """Takes them out of `others`, since they belong to the prompt. An `image` may also be Docker's."""
        if "images" in values:
            return {"images": values["images"]}
        rubric = self.rubrics.get(str(values["rubric"] or "default"))
        return {
            key: others.pop(key)
            for key in IMAGE_COLUMNS
            if key in others and ((rubric and rubric.sends_images) or is_image_column(key, others[key]))
        }

    def _given(self, row: Mapping[str, Any], rubric: Any, columns: Columns) -> Iterator[tuple[str, Any]]:
        """A `given` component reads the column of its own name, unless another is named."""
        if found := self.rubrics.get(str(rubric or "default")):
            for score in found.given:
                names = columns.get(f"scores.{score}", (f"scores.{score}", score))
                if is_exported(row) and names[0] == f"scores.{score}" and names[0] in row:
                    # A null is "does not apply", unless an error stands beside it.
                    by_turn = score in found.per_turn
                    stored = (
                        _decoded(row.get(f"turn_scores.{score}", row[names[0]])) if by_turn else row[names[0]]
                    )
                    yield score, math.nan if row.get(f"errors.{score}") else stored
                    continue
                name, value = _first(row, names)
                if name or not row.keys().isdisjoint(names):
                    yield score, value


def _routed(place: str, routes: Routes, others: dict[str, Any], metadata: Any) -> str:
    """A rollout's other columns become metadata only once its group is whole."""
    try:
        return routes.rubric_for(others | metadata if isinstance(metadata, dict) else others)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def _in_two(place: str, row: Any) -> Any:
    """ShareGPT has a whole conversation in one column. All after the user's last turn is the completion."""
    if not (isinstance(row, dict) and isinstance(row.get("conversations"), list)) or "prompt" in row:
        return row
    rest = dict(row)
    turns = rest.pop("conversations")
    if not rest.keys().isdisjoint(["completion", "completions"]):
        return rest | {"prompt": turns}
    if "input" in row and "output" in row:
        return row
    end = max((at for at, turn in enumerate(turns, 1) if role_of(turn) == "user"), default=0)
    if not 0 < end < len(turns):
        raise InputError(f"{place}: conversations: should have a turn from human, and end with the reply")
    system = [{"role": "system", "content": rest.pop("system")}] if rest.get("system") else []
    return rest | {"prompt": system + turns[:end], "completion": turns[end:]}


def _decoded(value: Any) -> Any:
    """`export` writes JSON to Parquet as text."""
    with suppress(ValueError, RecursionError):
        return json.loads(value) if isinstance(value, str) else value
    return value


def is_exported(columns: Collection[str]) -> bool:
    return "completion_messages" in columns and "batch_id" in columns


def _is_exports_own(name: str, with_marks: bool) -> bool:
    """Any other column was added by the user."""
    if name == "mark":
        return not with_marks
    return name in _EXPORTED_COLUMNS or name.startswith(_EXPORTED_BY_COMPONENT) or (name,) in _OWN.values()


def _as_submitted(row: Mapping[str, Any]) -> Mapping[str, Any]:
    """A row of `export` with its messages and reference in place of their text."""
    whole = dict(row)
    for field, name in _EXPORTED_WHOLE.items():
        if (value := _decoded(row.get(name))) is not None:
            whole[field] = value
    extra = _decoded(whole.pop("extra", None))
    return whole | {_EXPORTED_EXTRA: extra} if isinstance(extra, Mapping) else whole


def _with_exported_extras(group: dict[str, Any]) -> dict[str, Any]:
    group["metadata"].pop(_EXPORTED_EXTRA, None)
    for extra in group["extras"]:
        # A column that the user has added, such as corrected labels, is the newer of the two.
        extra.update(extra.pop(_EXPORTED_EXTRA, {}) | extra)
    return group


def _never_arrived(row: Any) -> bool:
    """`export` writes a row for such a rollout too."""
    return isinstance(row, Mapping) and "batch_id" in row and row.get("completion", "") is None


def _first(row: Mapping[str, Any], names: Iterable[str]) -> tuple[str | None, Any]:
    return next(((name, value) for name in names if (value := column(row, name)) is not None), (None, None))

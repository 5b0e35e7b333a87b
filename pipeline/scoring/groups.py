"""Groups as users hand them over, checked and brought into one form."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    PlainValidator,
    ValidationError,
    model_validator,
)

from rewardline._pipeline.common.errors import InputError
from rewardline._pipeline.common.json_values import sanitize_text, to_jsonable
from rewardline._pipeline.common.logs import warn_once
from rewardline._pipeline.common.sizes import size_of
from rewardline._pipeline.common.validation import cause, dotted
from rewardline._pipeline.config.routes import Routes
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.responses_api import to_chat
from rewardline._pipeline.rollouts.sharegpt import from_sharegpt
from rewardline._pipeline.rollouts.turns import turn_count
from rewardline._pipeline.rollouts.types import Content
from rewardline._pipeline.scoring.given_images import field_as_json, is_image_column, take_images
from rewardline._pipeline.scoring.given_scores import given_score, require_one_number_each
from rewardline._pipeline.scoring.input_warnings import warn_of_unseen_input
from rewardline._pipeline.scoring.turn_advantages import UnusableStates, comparison_keys

LARGEST_GROUP = 10_000
LONGEST_NAME = 200
_ROLES = ("system", "developer", "user", "assistant", "tool")
_MESSAGE_BODIES = ("content", "tool_calls", "function_call", "reasoning_content", "reasoning")


@dataclass(frozen=True, kw_only=True)
class Group:
    """The rollouts of one prompt. `lengths`, `extras` and each of `scores` run parallel to `completions`.

    So do `prompts`, which may stand in the place of `prompt` if the rubric has `own_prompts`.
    """

    prompt: Content | None = None
    completions: Sequence[Content]
    prompts: Sequence[Content] | None = None
    id: str | int | None = None
    step: int | None = None
    split: str | None = None
    rubric: str | None = None
    prompt_id: str | int | None = None
    reference: Any = None
    lengths: Sequence[int] | None = None
    extras: Sequence[Mapping[str, Any]] | None = None
    scores: Mapping[str, Sequence[float | Sequence[float | None] | None]] | None = None
    metadata: Mapping[str, Any] | None = None
    options: Mapping[str, Any] | Sequence[Any] | None = None


def _content(value: Any) -> Content:
    if isinstance(value, str):
        return value
    if not isinstance(value, list):
        raise ValueError("should be text or a list of chat messages")
    messages = to_chat([_with_usual_role(item) for item in value])
    for number, message in enumerate(messages, 1):
        if not isinstance(message, dict) or not isinstance(message.get("role"), str):
            raise ValueError(f"message {number} should be an object with a `role`")
        if message.keys().isdisjoint(_MESSAGE_BODIES):
            raise ValueError(f"message {number} has no `content`")
        content, calls = message.get("content"), message.get("tool_calls")
        if not (content is None or isinstance(content, str) or _list_of(content, str | dict)):
            raise ValueError(f"the `content` of message {number} should be text or a list of parts")
        if not (calls is None or _list_of(calls, dict)):
            raise ValueError(f"the `tool_calls` of message {number} should be a list of objects")
    return messages


def _with_usual_role(item: Any) -> Any:
    """A turn of `Assistant` would be passed over, and an earlier turn scored as the answer."""
    role = item.get("role") if isinstance(item, dict) else None
    if role is None and isinstance(item, dict) and "from" in item:
        return from_sharegpt(item)
    if isinstance(role, str) and role not in _ROLES and (usual := role.strip().lower()) in _ROLES:
        return item | {"role": usual}
    return item


def _completion(value: Any) -> Content:
    content = _content(value)
    if isinstance(content, list) and content and all(turn["role"] != "assistant" for turn in content):
        raise ValueError("has no message whose `role` is assistant")
    return content


def _list_of(value: Any, kind: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, kind) for item in value)


def number_as_text(value: Any) -> Any:
    if isinstance(value, (str, bool)) or not isinstance(value, int | float):
        return value
    return str(int(value)) if value == int(value) else format(Decimal(repr(value)), "f")


def _no_options(options: dict[str, Any]) -> dict[str, Any]:
    if options:
        raise ValueError(f"this version has no option '{min(options)}'")
    return options


CheckedContent = Annotated[Any, PlainValidator(_content)]
Identifier = Annotated[str, Field(min_length=1, max_length=LONGEST_NAME), BeforeValidator(number_as_text)]
Count = Annotated[int, Field(ge=0, lt=2**31)]


class CheckedGroup(BaseModel):
    id: Identifier | None = None
    step: Count = 0
    split: Identifier = "train"
    rubric: Identifier = "default"
    prompt: CheckedContent
    prompts: list[CheckedContent] | None = None
    prompt_id: Identifier | None = None
    reference: Annotated[Any, AfterValidator(number_as_text)] = None
    completions: list[Annotated[Any, PlainValidator(_completion)]] = Field(
        min_length=1, max_length=LARGEST_GROUP
    )
    lengths: list[Count] | None = None
    extras: list[dict[str, Any] | None] | None = None
    scores: dict[
        Annotated[str, AfterValidator(sanitize_text)], list[Annotated[Any, AfterValidator(given_score)]]
    ] = Field(default_factory=dict)
    metadata: dict[str, Any] = Field(default_factory=dict)
    options: Annotated[dict[str, Any], AfterValidator(_no_options)] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _lists_run_parallel(self) -> Self:
        if self.lengths is None and self.extras is None and self.prompts is None and not self.scores:
            return self
        scores = {f"scores.{name}": values for name, values in self.scores.items()}
        for name, values in {
            "lengths": self.lengths,
            "extras": self.extras,
            "prompts": self.prompts,
            **scores,
        }.items():
            if values is not None and len(values) != len(self.completions):
                raise ValueError(f"{name}: has {len(values)} entries for {len(self.completions)} completions")
        return self

    def as_given(self) -> dict[str, Any]:
        """Without `prompts` unless it has some, since an older gateway would take the key for metadata."""
        return {key: value for key, value in vars(self).items() if key != "prompts" or value is not None}

    @property
    def total_bytes(self) -> int:
        return self._shared_bytes + self._own_bytes

    @property
    def rollout_bytes(self) -> int:
        """About what a scorer holds for one of its rollouts."""
        return self._shared_bytes + self._own_bytes // len(self.completions)

    @property
    def _shared_bytes(self) -> int:
        return size_of([self.prompt, self.reference, self.metadata])

    @property
    def _own_bytes(self) -> int:
        return size_of([self.completions, self.extras]) + sum(map(size_of, self.prompts or ()))


_FIELDS = frozenset(CheckedGroup.model_fields)
# A data frame writes NaN for a gap. Here it would put the group in another batch or under another rubric.
_FIELDS_WITH_DEFAULTS = ("step", "split", "rubric")


def check_group(
    given: Any, defaults: Mapping[str, Any], rubrics: Mapping[str, Rubric], routes: Routes | None = None
) -> CheckedGroup:
    """Raises InputError with the key and the cause; the caller says which group it was."""
    if isinstance(given, Group):
        given = vars(given)
    if not isinstance(given, Mapping):
        listed = "; give each group its own line or entry" if isinstance(given, list) else ""
        raise InputError(f"a group should be an object with `prompt` and `completions`{listed}")
    # Before anything is copied.
    if isinstance(completions := given.get("completions"), list) and len(completions) > LARGEST_GROUP:
        raise InputError(f"completions: has {len(completions)} entries; a group may have {LARGEST_GROUP}")
    fields: dict[str, Any] = {}
    others: dict[str, Any] = {}
    for key, value in [*defaults.items(), *given.items()]:
        try:
            if key not in _FIELDS:
                others |= {} if is_image_column(key, value) else to_jsonable({key: value})
            elif (
                value is not None
                and (copy := value if key == "scores" else field_as_json(key, value)) is not None
            ):
                fields[key] = copy
            elif value is not None and key in _FIELDS_WITH_DEFAULTS:
                raise ValueError(f"is {value}; give it a value, or leave it out")
        except ValueError as error:
            raise InputError(f"{key}: {error}") from None
    if isinstance(fields.get("options"), list):  # a question's, as in MMLU-Pro, and not ours
        others["options"] = fields.pop("options")
    prompts = fields.pop("prompts", None)
    only_own = prompts is not None and "prompt" not in fields
    group = _validated(fields | {"prompt": "", "prompts": prompts} if only_own else fields)
    _join_metadata(group, others)
    if routes and "rubric" not in fields:
        group.rubric = routes.rubric_for(group.metadata)
    _check_rubric_fits(group, rubrics)
    if group.prompts:
        group.prompt = group.prompts[0]
    elif prompts is not None and rubrics[group.rubric].own_prompts:
        group.prompts = _validated(fields | {"prompts": prompts}).prompts
    elif prompts is not None:  # a column of the data set's
        warn_once(
            "a group has `prompt` and `prompts`; the second is metadata, as its rubric lacks `own_prompts`"
        )
        _join_metadata(group, {"prompts": prompts})
    take_images(group, given, rubrics[group.rubric])
    warn_of_unseen_input(group.prompt, group.completions, rubrics[group.rubric])
    return group


def _validated(fields: dict[str, Any]) -> CheckedGroup:
    try:
        return CheckedGroup.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(": ".join(filter(None, [dotted(first["loc"]), cause(first)]))) from None


def _join_metadata(group: CheckedGroup, others: dict[str, Any]) -> None:
    if others:
        if clash := [key for key, value in others.items() if group.metadata.get(key, value) != value]:
            raise InputError(f"{clash[0]}: differs from metadata.{clash[0]}, which it would join")
        group.metadata = others | group.metadata


def _check_rubric_fits(group: CheckedGroup, rubrics: Mapping[str, Rubric]) -> None:
    rubric = rubrics.get(group.rubric)
    if rubric is None:
        raise InputError(f"rubric: the config has no '{group.rubric}', only {', '.join(rubrics)}")
    if group.lengths is None and (why := why_lengths_are_needed(rubric)):
        raise InputError(f"lengths: are required{why}")
    if group.prompts and not rubric.own_prompts:
        raise InputError(
            f"prompts: give one `prompt`, or set `own_prompts: true` in the rubric '{group.rubric}'"
        )
    for name in group.scores.keys() - rubric.per_turn:
        require_one_number_each(name, group.scores[name])
    if (turns := rubric.advantage.turns) and turns.compare == "state":
        for at, completion in enumerate(group.completions):
            try:
                comparison_keys("state", turn_count(completion), (group.extras and group.extras[at]) or {})
            except UnusableStates as error:
                raise InputError(f"{dotted(['extras', at])}: {error}") from None


def why_lengths_are_needed(rubric: Rubric) -> str | None:
    """The end of a sentence that begins "they are required"."""
    if rubric.advantage.estimator == "opo":
        return ", since opo weighs each reward by its length"
    if rubric.advantage.scales_by_token:
        return f", since {rubric.advantage.convention} scales a batch by token"
    for name, component in rubric.components.items():
        if component.needs_lengths and not component.when:
            return f" by `{name}`, unless it has `unit: characters`"
    return None


def check_placed(
    place: str,
    given: Any,
    defaults: Mapping[str, Any],
    rubrics: Mapping[str, Rubric],
    routes: Routes | None = None,
) -> CheckedGroup:
    try:
        return check_group(given, defaults, rubrics, routes)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def id_used_twice(group: CheckedGroup, place: str, first: str) -> InputError:
    return InputError(f"{place}: id: '{group.id}' is already used in this step and split, at {first}")


def check_groups(
    placed: Iterable[tuple[str, Any]],
    defaults: Mapping[str, Any],
    rubrics: Mapping[str, Rubric],
    routes: Routes | None = None,
) -> list[CheckedGroup]:
    """Check groups, each given with the place by which an error should name it."""
    groups = []
    places: dict[tuple[str, int, str], str] = {}
    for place, given in placed:
        group = check_placed(place, given, defaults, rubrics, routes)
        if group.id and (first := places.setdefault((group.split, group.step, group.id), place)) != place:
            raise id_used_twice(group, place, first)
        groups.append(group)
    return groups

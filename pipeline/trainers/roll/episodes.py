"""A step of ROLL's agentic pipeline: its rows as groups of episodes, and an advantage for each turn."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rewardline._pipeline.common.errors import ConfigError
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.trainers import TrainerAdapter, TrainerCapabilities
from rewardline._pipeline.trainers.group_fields import joined
from rewardline._pipeline.trainers.transcripts import TokenRow, transcript_of
from rewardline._pipeline.trainers.turn_masks import by_row, turn_spans

_AGENTIC = TrainerCapabilities(
    "ROLL's agentic pipeline", holds="batch", masks=True, turns="advantages", package="roll"
)
_ENVIRONMENTS_SCORE = "env"


@dataclass(frozen=True)
class EpisodeRow:
    """One step of an episode, or all of it. `tokens` has no padding."""

    tokens: TokenRow
    columns: Mapping[str, Any]


class EpisodeScoring:
    """`pipeline` is ROLL's AgenticConfig."""

    def __init__(self, pipeline: Any) -> None:
        _check_advantages_pass(pipeline)
        self.adapter = TrainerAdapter(
            _AGENTIC, output="advantage", default_run=pipeline.exp_name, connect=False
        )

    def advantages(self, tokenizer: Any, rows: Sequence[EpisodeRow], step: int) -> list[list[float]]:
        """For each row, those of its turns."""
        groups: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for at in sorted(range(len(rows)), key=lambda at: rows[at].columns.get("step", 0)):
            groups[rows[at].columns["traj_group_id"]][rows[at].columns["traj_id"]].append(at)
        sent = [
            self._group(tokenizer, name, [[rows[at] for at in own] for own in episodes.values()])
            for name, episodes in groups.items()
        ]
        found: dict[int, list[float]] = {}
        for episodes, results in zip(
            groups.values(), self.adapter.score_groups(sent, step=step), strict=True
        ):
            for own, one in zip(episodes.values(), results, strict=True):
                masks, turns = [rows[at].tokens.mask for at in own], one.turn_advantages
                if turns is None:
                    turns = [one.advantage or 0.0] * sum(len(turn_spans(mask)) for mask in masks)
                found.update(zip(own, by_row(turns, masks), strict=True))
        return [found[at] for at in range(len(rows))]

    def _group(self, tokenizer: Any, name: str, episodes: list[list[EpisodeRow]]) -> dict[str, Any]:
        fields = self.adapter.fields({"tag": episodes[0][0].columns.get("tags")})
        rubric = self.adapter.rubrics[fields["rubric"]]
        return (
            fields | {"id": name} | joined(rubric, [_rollout(rubric, tokenizer, each) for each in episodes])
        )


def _rollout(rubric: Rubric, tokenizer: Any, rows: Sequence[EpisodeRow]) -> dict[str, Any]:
    rewards: list[float] = []
    for row in rows:
        paid = row.columns["step_scores"]
        rewards += map(float, paid if hasattr(paid, "__len__") else [paid])
    extra: dict[str, Any] = {"step_scores": rewards}
    if "state_hash" in rows[0].columns:
        extra["states"] = [row.columns["state_hash"] for row in rows]
    score = rewards if _ENVIRONMENTS_SCORE in rubric.per_turn else sum(rewards)
    return {
        "prompt": tokenizer.decode(rows[0].tokens.prompt, skip_special_tokens=False),
        "completion": transcript_of(tokenizer, [row.tokens for row in rows]),
        "length": sum(sum(row.tokens.mask) for row in rows),
        "extra": extra,
        "scores": {_ENVIRONMENTS_SCORE: score} if _ENVIRONMENTS_SCORE in rubric.given else {},
    }


def _check_advantages_pass(pipeline: Any) -> None:
    if pipeline.adv_estimator != "reinforce":
        raise ConfigError(
            f"adv_estimator: {pipeline.adv_estimator} would take our advantages for rewards; choose reinforce"
        )
    if pipeline.gamma != 1:
        raise ConfigError("gamma: would discount our advantages by token; set it to 1, and use the rubric's")
    for key in ("norm_mean_type", "norm_std_type"):
        if getattr(pipeline.reward_normalization, key):
            raise ConfigError(
                f"reward_normalization.{key}: would normalise our advantages again; use `method: identity`"
            )
    for key in ("whiten_rewards", "whiten_advantages"):
        if getattr(pipeline, key):
            raise ConfigError(f"{key}: would normalise our advantages again; leave it unset")

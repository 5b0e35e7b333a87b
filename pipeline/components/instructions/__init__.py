"""`type: instructions`: does the reply follow the instructions that the reference lists?"""

from typing import Literal

from rewardline._pipeline.components.verifier import Verifier
from rewardline._pipeline.rollouts.types import Rollout


class Instructions(Verifier):
    fingerprint = "instructions@1"

    type: Literal["instructions"]
    score: Literal["all", "share"] = "all"
    loose: bool = False

    def warm_up(self) -> None:
        from rewardline._pipeline.components.instructions.language import detectors

        detectors()

    def verify(self, rollout: Rollout) -> tuple[float, str]:
        from rewardline._pipeline.components.instructions.references import read_checks

        checks, text = read_checks(rollout.reference), self.text(rollout)
        replies = [reply for reply in (_variants(text) if self.loose else [text]) if reply.strip()]
        followed = [any(map(check, replies)) for _, check in checks]
        detail = ", ".join(
            f"{name} {'passed' if passed else 'failed'}"
            for (name, _), passed in zip(checks, followed, strict=True)
        )
        return float(all(followed)) if self.score == "all" else sum(followed) / len(followed), detail


def _variants(text: str) -> list[str]:
    """With and without the first line, the last line and the asterisks."""
    lines = text.split("\n")
    cut = [text, *("\n".join(kept).strip() for kept in (lines[1:], lines[:-1], lines[1:-1]))]
    return list(dict.fromkeys(cut + [each.replace("*", "") for each in cut]))

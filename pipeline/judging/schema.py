"""The JSON schema of a verdict, for `structured: true`."""

from typing import Any

from rewardline._pipeline.components.judge import Judge, VerdictForm


def verdict_schema(judge: Judge) -> dict[str, Any] | None:
    """The reasons come first, so that they can inform the verdict."""
    if not judge.structured:
        return None
    form = judge.form
    value: dict[str, Any] = {
        "type": "string",
        "enum": list(form.choices or []) if isinstance(form, VerdictForm) else ["yes", "no"],
    }
    if form == "number":
        value = {"type": "number", "description": f"from {judge.scale[0]:g} to {judge.scale[1]:g}"}
    fields = dict.fromkeys(judge.outputs or ["score" if form == "number" else "verdict"], value)
    if judge.scope == "group":
        entry = _object(fields) if judge.outputs else value
        fields = {
            "scores": {"type": "array", "items": entry, "description": "one for each, in the order shown"}
        }
    return _object({"reasons": {"type": "string"}, **fields})


def _object(fields: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}

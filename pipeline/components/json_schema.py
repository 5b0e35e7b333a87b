"""`type: json_schema`: is the answer JSON that fits the reference, a schema?"""

from collections.abc import Mapping
from functools import lru_cache
from importlib import import_module
from typing import Any, Literal, NoReturn

from rewardline._pipeline.common.errors import first_line
from rewardline._pipeline.common.json_values import to_json
from rewardline._pipeline.components.verifier import Verifier
from rewardline._pipeline.rollouts.decoding import BadReference, decoded, strict_json, unfenced
from rewardline._pipeline.rollouts.types import Failure, Rollout

# Validators ignore unknown keywords, so an object with none of these would pass every answer.
_KEYWORDS = """
    $schema $ref $dynamicRef $recursiveRef type enum const allOf anyOf oneOf not if format pattern
    properties patternProperties additionalProperties unevaluatedProperties propertyNames required
    dependencies dependentRequired dependentSchemas minProperties maxProperties
    items prefixItems unevaluatedItems contains minItems maxItems uniqueItems
    minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minLength maxLength
"""


class JsonSchema(Verifier):
    fingerprint = "json_schema@1"

    type: Literal["json_schema"]

    def warm_up(self) -> None:
        import_module("jsonschema_rs")

    def verify(self, rollout: Rollout) -> tuple[float | Failure, str]:
        from jsonschema_rs import ValidationError, ValidationErrorKind

        validator = _validator(to_json(_schema(rollout.reference)))
        try:
            validator.validate(strict_json(unfenced(self.text(rollout))))
        except ValidationError as error:
            if isinstance(error.kind, ValidationErrorKind.BacktrackLimitExceeded):
                return Failure("timeout", "a `pattern` of the schema takes too long on this answer"), ""
            return 0.0, f"at /{'/'.join(map(str, error.instance_path))}: {error.message}"
        except ValueError as error:
            return 0.0, f"not JSON: {first_line(error)}"
        return 1.0, "fits the schema"


def _schema(reference: Any) -> Any:
    schema = decoded(reference)
    if isinstance(schema, Mapping) and "schema_str" in schema:  # NeMo Gym's
        if (kind := schema.get("schema_type") or "json") != "json":
            raise BadReference(f"the reference asks for {kind}, not JSON")
        schema = decoded(schema["schema_str"])
    if isinstance(schema, str):
        schema = {"true": True, "false": False}.get(schema.strip(), schema)
    if not isinstance(schema, Mapping | bool):
        raise BadReference(f"the reference should be a JSON Schema, not {reference!r:.80}")
    if isinstance(schema, Mapping) and schema and schema.keys().isdisjoint(_KEYWORDS.split()):
        raise BadReference(f"the reference has no keyword of JSON Schema: {reference!r:.80}")
    return schema


@lru_cache(maxsize=64)
def _validator(schema: str) -> Any:
    from jsonschema_rs import ReferencingError, validator_for

    try:
        return validator_for(strict_json(schema), validate_formats=False, retriever=_never_fetch)
    except (ValueError, ReferencingError) as error:
        raise BadReference(f"the reference is not a usable JSON Schema: {first_line(error)}") from None


def _never_fetch(uri: str) -> NoReturn:
    raise LookupError("a `$ref` outside the schema is never fetched")

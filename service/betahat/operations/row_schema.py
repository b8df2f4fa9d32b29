"""The JSON Schema of one row for a version, by which a caller can check its rows before it sends them."""

import json
from contextlib import suppress
from typing import Any

from betahat.operations.service import Service
from betahat_models.schema.features import Feature, Schema
from betahat_models.tables import Cell, cell_text

_JSON_TYPES = {bool: "boolean", int: "number", float: "number", str: "string"}


def row_schema(service: Service, reference: str) -> dict[str, Any]:
    """Describe a row in its plain form. The service also reads other spellings, such as a number sent as text."""
    model = service.model(reference)
    if model.state.scorer is None:
        description = "Another model's probability of each class, for this calibrator to repair."
        probability = {"type": "number", "minimum": 0, "maximum": 1}
        properties = {f"probability_{cell_text(label)}": probability for label in model.state.outcome.classes}
    else:
        schema = model.state.scorer.design.schema
        description = "One record of `rows`. `X` takes the same values in this order. Other keys are passed over."
        properties = {feature.name: _property(feature, schema) for feature in schema.inputs}
        for offset in schema.offsets:  # Nothing can stand in for one.
            properties[offset.name] |= {"type": ["number"], "title": f"The {offset.role}"}
            properties[offset.name] |= {"exclusiveMinimum": 0} if offset.role == "exposure" else {}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"{model.version.model}:{model.version.version}",
        "description": description,
        "type": "object",
        "properties": properties,
        "required": list(properties),
    }


def _property(feature: Feature, schema: Schema) -> dict[str, Any]:
    """A value outside the training range is predicted, with a warning, so the range is no bound."""
    takes_gaps = schema.missing != "error"
    entry: dict[str, Any] = {}
    if feature.type == "text":
        levels = [spelling for level in feature.levels for spelling in _spellings(level)]
        types = list(dict.fromkeys(["string", *(_JSON_TYPES[type(level)] for level in levels)]))
        entry = {"enum": levels + [None] * takes_gaps} if schema.unseen == "error" else {"examples": levels}
    elif feature.type == "boolean":
        types = ["boolean"]
    else:
        types = ["string" if feature.type == "date" else "number"]
        entry["description"] = f"In training, from {feature.shown(feature.low)} to {feature.shown(feature.high)}."
        if feature.type == "date":
            entry["anyOf"] = [{"format": "date"}, {"format": "date-time"}]
    return {"type": types + ["null"] * takes_gaps} | entry


def _spellings(level: str) -> list[Cell]:
    """A level as text and, where it is a code such as 3 or true, also as JSON has that."""
    with suppress(ValueError, RecursionError):
        value = json.loads(level, parse_constant=str)
        if isinstance(value, int | float) and cell_text(value) == level:
            return [level, value]
    return [level]

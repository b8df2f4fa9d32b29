"""The whole equation of a model as JSON, and back.

It is what an artifact stores of a predictor, by the same tables of fields and with the same checks, but with arrays
written out, names in place of indices, and no field that is `of_rows`.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from betahat_models.core import container
from betahat_models.core.container import Array, Fields, InlineMembers
from betahat_models.core.errors import ArtifactError, DataError, quote
from betahat_models.model import artifact
from betahat_models.model.predictor import Predictor
from betahat_models.model.short_form import finite
from betahat_models.schema.features import TEXT_TYPES
from betahat_models.terms.spelling import bad_equation
from betahat_models.terms.stated import NO_FILL

FORMAT = "betahat-equation"
_BESIDE: Fields = {
    "input_classes": container.Field(holds=lambda classes: type(classes) is list, optional=True),
    "intercept_shift": Array(optional=True),
}
"""An artifact has these in its report."""
_LINE = 120


def equation_of(predictor: Predictor) -> dict[str, Any]:
    """Give all that a prediction is worked out from."""
    members = InlineMembers()
    stored = artifact.write_predictor(predictor, members)
    document = {"format": FORMAT, "format_version": container.FORMAT_VERSION, "outcome": None, "scorer": None}
    if (scorer := predictor.scorer) is not None:
        entry = stored["scorer"]
        names = [feature.name for feature in scorer.design.schema.indexed]
        for term in entry["terms"]:
            term["inputs"] = [names[index] for index in term["inputs"]]
        fills = zip(scorer.design.schema.numbers, entry["fill"], strict=True)
        entry["fill"] = {each.name: fill for each, fill in fills if each.takes_gaps}
        columns = zip(scorer.design.names, scorer.coefficients.T.tolist(), entry.pop("means"), strict=True)
        entry["coefficients"] = [
            {"term": name, "estimate": numbers if len(numbers) > 1 else numbers[0], "mean": mean}
            for name, numbers, mean in columns
        ]
    return dict(json.loads(json.dumps(document | stored | members.write(predictor, _BESIDE))))  # With no tuples.


def equation_text(predictor: Predictor) -> bytes:
    """Write the equation for a person to read, with every digit of each number."""
    return (_laid_out(equation_of(predictor), "") + "\n").encode()


def _laid_out(value: Any, indent: str) -> str:
    """Give a line to each entry, but for an object that is short, or a list of plain values."""
    inner = indent + "  "
    if isinstance(value, list) and value and isinstance(value[0], dict | list):
        return "[\n" + ",\n".join(inner + _laid_out(each, inner) for each in value) + f"\n{indent}]"
    text = json.dumps(value, ensure_ascii=False, allow_nan=False)
    if not isinstance(value, dict) or len(text) <= _LINE:
        return text
    entries = (f"{inner}{_laid_out(key, inner)}: {_laid_out(each, inner)}" for key, each in value.items())
    return "{\n" + ",\n".join(entries) + f"\n{indent}}}"


def parse(text: bytes | str) -> Any:
    """Parse JSON. A number that is not finite is let through, to be refused by the name of its term."""

    def distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        entries = {}
        for key, value in pairs:
            if key in entries:
                raise bad_equation(f"{quote(key)} is given twice")
            entries[key] = value
        return entries

    document = json.loads(text, object_pairs_hook=distinct)
    json.dumps(document, ensure_ascii=False).encode()  # Fails on half of a surrogate pair, which is no text.
    return document


def is_whole(document: Mapping[str, Any]) -> bool:
    """Tell the whole equation from its short form."""
    return "format" in document


def read_equation(document: Mapping[str, Any]) -> Predictor:
    """Make the predictor again, or name what is wrong."""
    version = document.get("format_version")
    if document["format"] != FORMAT or type(version) is not int:
        raise bad_equation(f'a whole equation has the format "{FORMAT}" and a format_version, and a short form neither')
    if version > container.FORMAT_VERSION:
        detail = f"the equation has format version {version}, and this release reads up to {container.FORMAT_VERSION}"
        raise DataError("artifact_too_new", f"{detail}; upgrade betahat")
    try:
        with container.any_failure_as_damage("it is not laid out as an export is", DataError):
            return _read(dict(document), InlineMembers(version))
    except ArtifactError as error:
        raise bad_equation(f"the equation cannot be used: {error.detail}") from error


def _read(document: dict[str, Any], members: InlineMembers) -> Predictor:
    entry = document["scorer"]
    stored = document if entry is None else document | {"scorer": _as_stored(entry)}
    predictor = replace(artifact.read_predictor(stored, members), **members.read(document, _BESIDE))
    artifact.check_predictor(predictor)
    if unknown := document.keys() - equation_of(predictor).keys():
        raise bad_equation(f"a whole equation has no field {quote(min(unknown))}")
    if predictor.scorer is not None:
        for listed, name in zip(entry["coefficients"], predictor.scorer.design.names, strict=True):
            if listed["term"] != name:
                raise bad_equation(f"the term {quote(listed['term'])} is unknown: in its place belongs {quote(name)}")
    return predictor


def _as_stored(entry: dict[str, Any]) -> dict[str, Any]:
    """Put indices in place of a scorer's names."""
    features = sorted(entry["features"], key=lambda feature: feature["type"] in TEXT_TYPES)
    indices = {feature["name"]: index for index, feature in enumerate(features)}
    for name in (*entry["fill"], *(name for term in entry["terms"] for name in term["inputs"])):
        if name not in indices:
            raise bad_equation(f"{quote(name)} is not one of the equation's features")
    estimates = [
        [finite(number, column["term"]) for number in np.array(column["estimate"], dtype=object, ndmin=1)]
        for column in entry["coefficients"]
    ]
    for column, of_column in zip(entry["coefficients"], estimates, strict=True):
        if len(of_column) != len(estimates[0]):
            raise bad_equation(f"the term {quote(column['term'])} has not as many numbers as the first")
    numbers = [feature for feature in features if feature["type"] not in TEXT_TYPES]
    return entry | {
        "terms": [term | {"inputs": [indices[name] for name in term["inputs"]]} for term in entry["terms"]],
        "fill": [entry["fill"][each["name"]] if each["takes_gaps"] else NO_FILL for each in numbers],
        "coefficients": [list(of_score) for of_score in zip(*estimates, strict=True)],
        "means": [column["mean"] for column in entry["coefficients"]],
    }

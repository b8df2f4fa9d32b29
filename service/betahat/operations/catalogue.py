"""Operations on stored models as such: listing, describing, deleting and exporting them, and moving their aliases."""

import json
from contextlib import suppress
from dataclasses import asdict
from typing import Any, Literal, NamedTuple, TypeAlias

from betahat.operations.registry import Loaded, Reference, parse_alias, parse_name, parse_reference
from betahat.operations.service import Service
from betahat.store.aliases import Move
from betahat.store.versions import LATEST, PRODUCTION, Version
from betahat_models.core.declared import conflict
from betahat_models.core.errors import Notice, OptionError, quote
from betahat_models.evaluation.summary import summary_text
from betahat_models.schema.features import Feature
from betahat_models.schema.schema import Schema
from betahat_models.tables import Cell, cell_text

Format: TypeAlias = Literal["onnx", "joblib", "sql", "json"]
_JSON_TYPES = {bool: "boolean", int: "number", float: "number", str: "string"}


def models(service: Service, limit: int, offset: int) -> dict[str, Any]:
    newest, total = service.versions.newest(limit, offset)
    return page_of("models", list(map(asdict, newest)), total, offset)


def versions(service: Service, name: str, limit: int, offset: int) -> dict[str, Any]:
    page, total = service.versions.of_name(parse_name(name), limit, offset)
    return {"model": name} | page_of("versions", list(map(asdict, page)), total, offset)


def page_of(field: str, entries: list[dict[str, Any]], total: int, offset: int) -> dict[str, Any]:
    end = offset + len(entries)
    return {field: entries, "total": total, "next_offset": end if end < total else None}


def summary(service: Service, reference: str) -> str:
    model = service.model(reference)
    title = f"{model.version.model}:{model.version.version}"
    verdict = "" if model.state.evidence is None else model.state.calibration["verdict"]
    return summary_text(title, model.state.report, verdict)


def delete(service: Service, text: str, expected_latest: int | None, expected_live: int | None) -> None:
    """Delete a version. A bare name deletes every version."""
    reference = parse_reference(text)
    version = None if reference.bare else service.versions.find(*reference).version
    service.versions.delete(reference.name, version, expected_latest, expected_live)


def artifact_size(service: Service, text: str) -> int:
    return service.versions.artifact_size(service.versions.find(*parse_reference(text)))


def download(service: Service, text: str) -> tuple[Version, bytes]:
    version = service.versions.find(*parse_reference(text))
    return version, service.registry.content(version)


class Export(NamedTuple):
    file_name: str
    content: bytes
    notices: list[Notice]
    """Where the file differs from the service."""
    media_type: str = "application/octet-stream"


def export(service: Service, reference: str, format: Format, dialect: str | None, table: str | None) -> Export:
    if format != "sql" and (dialect, table) != (None, None):
        raise conflict("dialect and table are for a query; add format=sql")
    version, artifact = download(service, reference)
    state = Loaded.of(version, artifact).state  # For joblib too: no file is handed out that could not be opened.
    name = f"{version.model}-{version.version}.{format}"
    if format == "joblib":
        from betahat.exports.joblib_file import joblib_file

        return Export(name, joblib_file(artifact), [])
    if format == "json":
        from betahat_models.model.equation import equation_text

        return Export(name, equation_text(state), [], "application/json")
    if format == "sql":
        from betahat.exports.sql_file import sql_file

        query, notices = sql_file(state, version.model, version.version, dialect or "postgres", table or "rows")
        return Export(name, query, notices, "application/sql; charset=utf-8")
    from betahat.exports.onnx_file import onnx_file

    return Export(name, *onnx_file(state, version.model, version.version))


def aliases(service: Service, name: str) -> dict[str, Any]:
    return {"model": name, "aliases": service.aliases.of_name(parse_name(name))}


def history(service: Service, name: str, alias: str, limit: int, offset: int) -> dict[str, Any]:
    last, moves, total, earlier = service.aliases.history(parse_name(name), parse_alias(alias), limit, offset)
    page = page_of("history", [asdict(move) for move in moves], total, offset)
    return _alias(name, alias, last) | {"rollback_version": earlier} | page


def set_alias(service: Service, name: str, alias: str, version: int, expected: int | None) -> dict[str, Any]:
    name, alias = parse_name(name), parse_alias(alias)
    if alias != PRODUCTION and alias.lower() in (PRODUCTION, LATEST):
        advice = "write it in lower case" if alias.lower() == PRODUCTION else "choose another alias"
        detail = f"{quote(alias)} would look like {quote(alias.lower())}, and have none of its effect; {advice}"
        raise OptionError("invalid_option", detail)
    service.registry.get(Reference(name, version))  # A version that cannot be loaded does not go live.
    return _alias(name, alias, service.aliases.set(name, alias, version, expected))


def roll_back(service: Service, name: str, alias: str, version: int | None, expected: int | None) -> dict[str, Any]:
    return _alias(name, alias, service.aliases.roll_back(parse_name(name), parse_alias(alias), version, expected))


def delete_alias(service: Service, name: str, alias: str, expected: int | None, expected_live: int | None) -> None:
    service.aliases.delete(parse_name(name), parse_alias(alias), expected, expected_live)


def _alias(name: str, alias: str, last: Move) -> dict[str, Any]:
    return {"model": name, "alias": alias, **asdict(last)}


def row_schema(service: Service, reference: str) -> dict[str, Any]:
    """Return the JSON Schema of one row, by which a caller can check its rows before it sends them.

    It has their plain form. The service also reads other spellings, such as a number sent as text.
    """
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
    """Describe a feature. A value outside the training range is predicted, with a warning, so that is no bound."""
    takes_gaps = schema.missing != "error" and feature.takes_gaps
    entry: dict[str, Any] = {}
    if feature.type == "text":
        levels = [spelling for level in feature.levels for spelling in _spellings(level)]
        types = list(dict.fromkeys(["string", *(_JSON_TYPES[type(level)] for level in levels)]))
        is_closed = schema.unseen == "error" or feature.refuses_unlisted
        entry = {"enum": levels + [None] * takes_gaps} if is_closed else {"examples": levels}
    elif feature.type == "free_text":
        types = ["string"]
    elif feature.type == "boolean":
        types = ["boolean"]
    else:
        types = ["string" if feature.type == "date" else "number"]
        if feature.has_range:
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

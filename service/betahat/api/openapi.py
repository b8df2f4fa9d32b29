"""The OpenAPI document, from the table of routes and their schemas."""

import json
import re
from typing import Any

from pydantic.json_schema import models_json_schema

from betahat import __version__
from betahat.api import examples
from betahat.api.messages import JSON
from betahat.api.problems import PROBLEM
from betahat.api.route import Place, Route
from betahat.api.routes import EVERY_ROUTE
from betahat.api.schemas.jobs import Job
from betahat.api.schemas.models import Problem
from betahat.api.schemas.requests import PREDICT

_ABOUT = """\
Fits, serves and checks linear models.

Rows come as JSON (`rows` by name, `X` by position), or as a file: the whole body, or the multipart field `file`.
A file's content decides its format. Options go in the JSON body, the query or the form, under the same names.
"""
_TEXT = {"type": "string"}
_FILE = {"type": "string", "format": "binary"}
_JOB_HEADERS = {
    "Prefer": "`respond-async` makes it a job, and the answer 202.",
    "Idempotency-Key": "Any text of up to 255 characters. A repeat with the same key adds no second version.",
}
_FAILURES = {
    "400": "The body or the query cannot be read",
    "401": "No valid API key",
    "403": "The key lacks the scope, or the Host or Origin is foreign",
    "404": "No such model, alias, job or data set",
    "408": "The upload was too slow",
    "409": "What is stored does not allow it, or is damaged",
    "413": "Past a limit",
    "415": "The data is of no known format",
    "422": "The request was read, but is wrong",
    "429": "Past the key's rate limit",
    "503": "Busy, or the database is unavailable",
}


def document() -> dict[str, Any]:
    models: list[Any] = [Problem, *(route.request.model for route in EVERY_ROUTE if route.request.data)]
    models += [model for route in EVERY_ROUTE for model in (route.body, route.failure) if model is not None]
    models += [answer for route in EVERY_ROUTE for answer in route.answers if not isinstance(answer, str)]
    template = "#/components/schemas/{model}"
    schemas = models_json_schema([(model, "validation") for model in models], ref_template=template)[1]["$defs"]
    for schema in schemas.values():
        for field in schema.get("properties", {}).values():
            field.pop("title", None)
    for model in {route.body or route.request.model for route in EVERY_ROUTE if route.body or route.request.data}:
        for field in schemas[model.__name__]["properties"].values():
            _describe_default(field)
    paths: dict[str, dict[str, Any]] = {}
    for route in EVERY_ROUTE:
        # Paths may not differ in their parameters' names alone, so `name` goes by `ref` where both occur.
        path = route.path.replace("{name}/artifact", "{ref}/artifact")
        paths.setdefault(path, {})[route.method.lower()] = _operation(route, path)
    failure = {PROBLEM: {"schema": _reference(Problem)}}
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "betahat",
            "version": __version__,
            "description": _ABOUT,
            "license": {"name": "MIT", "identifier": "MIT"},
        },
        "paths": paths,
        "components": {
            "schemas": schemas,
            "responses": {
                f"Problem{status}": {"description": about, "content": failure} for status, about in _FAILURES.items()
            },
            "securitySchemes": {
                "key": {"type": "http", "scheme": "bearer", "description": "From `betahat keys create`."}
            },
        },
    }


def _describe_default(field: dict[str, Any]) -> None:
    """In words, since a generated client would send it beside the same option in the query, and for ever."""
    if (default := field.pop("default", None)) is not None:
        field["description"] = f"{field.get('description', '')} By default, `{json.dumps(default)}`.".lstrip()


def _reference(model: Any) -> dict[str, str]:
    return {"$ref": f"#/components/schemas/{model.__name__}"}


def _operation(route: Route, path: str) -> dict[str, Any]:
    name = route.handler.__name__
    statuses = [status for status in _FAILURES if route.method in ("POST", "PUT") or status not in ("408", "415")]
    operation: dict[str, Any] = {
        "operationId": name,
        "summary": route.summary,
        "tags": [route.tag or _tag(route)],
        "parameters": _parameters(route, path, {**examples.PARAMETERS.get(name, {}), **route.parameters}),
        "responses": {str(route.status): _success(route)}
        | {status: {"$ref": f"#/components/responses/Problem{status}"} for status in statuses},
    }
    if route.failure is not None:
        failure = {"description": "Any failure", "content": {JSON: {"schema": _reference(route.failure)}}}
        operation["responses"] = {str(route.status): _success(route), "default": failure}
        operation["operationId"] += "_of_version" * ("{version}" in path)
    if route.place is Place.FIT_CHILD:
        operation["parameters"] += [
            {"name": header, "in": "header", "description": about, "schema": {"type": "string"}}
            for header, about in _JOB_HEADERS.items()
        ]
    if route.place is Place.FIT_CHILD or route.request is PREDICT:
        operation["responses"]["202"] = {
            "description": "Accepted as a job" + ", because `dataset` was given" * (route.request is PREDICT),
            "headers": {"Location": {"description": "The job.", "schema": {"type": "string"}}},
            "content": {JSON: {"schema": _reference(Job)}},
        }
    if route.scopes:
        operation["description"] = (
            f"Where keys are in use, it needs the scope {' or '.join(f'`{scope}`' for scope in route.scopes)}."
        )
        operation["security"] = [{"key": []}, {}]
    shown = {title: {"value": value} for title, value in (route.examples or examples.BODIES.get(name, {})).items()}
    if route.body is not None:
        described = {"schema": _reference(route.body), "examples": shown}
        operation["requestBody"] = {"required": True, "content": {JSON: described}}
    elif route.method == "POST":
        content: dict[str, Any] = {}
        if route.request.data:
            content[JSON] = {"schema": _reference(route.request.model), "examples": shown}
        content["multipart/form-data"] = {
            "schema": {"type": "object", "properties": {"file": _FILE}, "required": ["file"]}
        }
        operation["requestBody"] = {
            "required": True,
            "content": content | {"application/octet-stream": {"schema": _FILE}},
        }
    return operation


def _tag(route: Route) -> str:
    if not route.scopes:
        return "Probes"
    if "calibra" in route.path or "plots" in route.path:
        return "Calibration"
    return "Models" if route.path.startswith("/models") else "Fitting and predicting"


def _parameters(route: Route, path: str, shown: dict[str, str]) -> list[dict[str, Any]]:
    about = "A model's name." if "{name}" in route.path else "`name`, `name:3`, `name@alias` or `name@latest`."
    abouts = {"alias": "Such as `production`, for which a bare name then stands.", "id": "A job's id."}
    if path.startswith("/datasets"):
        abouts["id"] = "A data set's id."
    abouts["version"] = "A version's number."
    abouts["plot"] = "A plot's name, as `GET /models/{ref}/plots` lists them."
    parameters = [
        {"name": name, "in": "path", "required": True, "description": abouts.get(name, about), "schema": _TEXT}
        | ({} if name == "id" else {"example": shown.get(name, "wdbc")})
        for name in re.findall(r"{(\w+)}", path)
    ]
    for name, schema in route.request.model.model_json_schema()["properties"].items():
        if name in route.request.annotations or name in ("probabilities", "logits"):
            parameter = {
                "name": name,
                "in": "query",
                "description": schema["description"],
                "schema": _as_text(schema),
            }
            parameters.append(parameter | ({"example": shown[name]} if name in shown else {}))
    return parameters


def _as_text(schema: dict[str, Any]) -> dict[str, Any]:
    """An option's schema in a query. It has no default, which a form would send beside the body's value."""
    kinds = [kind for kind in schema.get("anyOf", [schema]) if kind.get("type") != "null"]
    if all("enum" in kind or "const" in kind for kind in kinds):
        return {
            "type": "string",
            "enum": [value for kind in kinds for value in kind.get("enum", [kind.get("const")])],
        }
    bounds = {name: bound for name, bound in schema.items() if name.lower().endswith(("minimum", "maximum"))}
    return kinds[0] | bounds if len(kinds) == 1 and kinds[0]["type"] != "array" else {"type": "string"}


def _success(route: Route) -> dict[str, Any]:
    response: dict[str, Any] = {"description": route.summary}
    schemas = [_reference(answer) for answer in route.answers if not isinstance(answer, str)]
    content: dict[str, Any] = (
        {JSON: {"schema": schemas[0] if len(schemas) == 1 else {"anyOf": schemas}}} if schemas else {}
    )
    for answer in (answer for answer in route.answers if isinstance(answer, str)):
        content[answer] = {"schema": _FILE if answer.startswith("application/") else _TEXT}
    if route.status == 201:
        response["headers"] = {"Location": {"description": "What was made.", "schema": {"type": "string"}}}
    return response | ({"content": content} if content else {})

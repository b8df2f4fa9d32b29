"""What FastAPI cannot see when it writes the OpenAPI document, the examples, and the page that shows them."""

from collections.abc import Iterable
from typing import Any

from fastapi import FastAPI, Request
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import HTMLResponse
from fastapi.routing import APIRoute
from fastapi.staticfiles import StaticFiles
from pydantic.json_schema import models_json_schema

from betahat.api.dependencies import body_model
from betahat.api.problems import FAILURES, PROBLEM
from betahat.api.responses import BYTES, JSON
from betahat.api.schemas.base import RequestModel

DESCRIPTION = """\
Fits, serves and checks linear models.

Rows come as JSON (`rows` by name, `X` by position), or as a file: the whole body, or the multipart field `file`.
A file's content decides its format. Options go in the JSON body, the query or the form, under the same names.

The examples build on one another, so try them from the top. Where an id or a file can only come from an earlier
answer, its description says which.
"""

_ASSETS = "/static-offline-docs"
_SCHEMAS = "#/components/schemas/"
_FILE = {"type": "string", "format": "binary"}
_BODY_FIRST = """<style>
.opblock-section:has(.opblock-section-request-body) { display: flex; flex-direction: column; }
.opblock-section:has(.opblock-section-request-body) > .parameters-container { max-height: 22em; overflow-y: scroll; }
.opblock-section-request-body { order: -1; }
</style>"""
"""A route that takes rows has dozens of options, which Swagger UI lists above the body."""

# fmt: off
_CUSTOMERS = [
    (2, "basic", "yes"), (30, "plus", "no"), (5, "plus", "yes"), (44, "basic", "no"), (12, "basic", "yes"),
    (9, "plus", "no"), (27, "basic", "yes"), (51, "plus", "no"), (3, "basic", "yes"), (19, "basic", "no"),
]
_LATER = {
    "X": [[1, "basic"], [4, "plus"], [7, "basic"], [11, "plus"], [14, "basic"], [18, "plus"],
          [23, "basic"], [29, "plus"], [35, "basic"], [40, "plus"], [48, "basic"], [55, "plus"]],
    "y": ["yes", "yes", "no", "yes", "yes", "no", "yes", "no", "no", "yes", "no", "no"],
}
_SCORES = {
    "probabilities": [0.01, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 0.9, 0.95, 0.98, 0.99],
    "y": [0, 0, 1, 0, 0, 1, 0, 1, 1, 0, 1, 1],
}
# fmt: on
_ROWS = [dict(zip(("months", "plan", "left"), row, strict=True)) for row in _CUSTOMERS]
_NEW_ROWS = [{"customer": "c-1", "months": 4, "plan": "basic"}, {"customer": "c-2", "months": 36, "plan": "plus"}]
_DATASET_ROWS = {"Two rows": {"rows": [{"months": 2, "left": "yes"}, {"months": 30, "left": "no"}]}}
_TENSORS = [
    {"name": "months", "shape": [1], "datatype": "FP64", "data": [4]},
    {"name": "plan", "shape": [1], "datatype": "BYTES", "data": ["basic"]},
]
_EXAMPLES: dict[str, dict[str, Any]] = {
    "fit": {
        "Named rows, for the examples that follow": {
            "model": "churn",
            "target": "left",
            "binned": ["months"],
            "rows": _ROWS,
        },
        "A straight line": {"model": "line", "X": [[1], [2], [3]], "y": [2, 4, 6]},
    },
    "predict_proba": {
        "By name, and recorded": {"model": "churn", "rows": _NEW_ROWS, "id_column": "customer", "record": True},
        "By position": {"model": "churn", "X": [[4, "basic"]]},
    },
    "predict": {
        "A class, with its reasons": {"model": "churn", "rows": [{"months": 4, "plan": "basic"}], "explain": True},
        "A number": {"model": "line", "X": [[4]]},
    },
    "evaluate": {"Labelled rows": {"model": "churn", **_LATER}},
    "measure_calibration": {
        "Any model's probabilities": {**_SCORES, "bins": 5},
        "A stored model": {"model": "churn", **_LATER},
    },
    "add_calibrator": {"Platt scaling, as a job": {"model": "forest", "calibrate": "platt", **_SCORES}},
    "recalibrate": {"Temperature scaling": {"calibrate": "temperature", **_LATER}},
    "compare": {"Two versions, on labelled rows": {"models": ["churn:1", "churn:2"], **_LATER}},
    "import_equation": {
        "A published risk score": {
            "family": "logistic",
            "classes": [0, 1],
            "levels": {"race": ["white", "black", "other"]},
            "coefficients": {"(intercept)": 0.33, "age": -0.02, "race=black": 1.23, "race=other": 0.94},
        }
    },
    "set_alias": {"The first version": {"version": 1}},
    "set_shadow": {"The first version": {"version": 1}},
    "roll_back_alias": {"Whatever it points at": {}},
    "add_outcomes": {"Two labels": {"model": "churn", "ids": ["c-1", "c-2"], "y": ["yes", "no"]}},
    "add_dataset": _DATASET_ROWS,
    "add_dataset_part": _DATASET_ROWS,
    "infer": {"One row": {"inputs": _TENSORS}},
    "infer_of_version": {"One row": {"inputs": _TENSORS}},
}
"""The JSON bodies of each operation, by their titles. They work on an empty server, in the document's order."""


def add_docs(app: FastAPI, routes: Iterable[APIRoute]) -> None:
    """Serve Swagger UI at /docs, and have the document completed when it is first asked for."""
    written_by_fastapi = app.openapi

    def openapi() -> dict[str, Any]:
        return app.openapi_schema or _complete(written_by_fastapi(), routes)

    app.openapi = openapi  # type: ignore[method-assign]
    app.mount(_ASSETS, StaticFiles(packages=[("fastapi_offline", "static")]))

    @app.get("/docs", include_in_schema=False)
    async def docs(request: Request) -> HTMLResponse:
        root = request.scope.get("root_path", "")
        page = get_swagger_ui_html(
            openapi_url=f"{root}/openapi.json",
            title="betahat - Swagger UI",
            swagger_js_url=f"{root}{_ASSETS}/swagger-ui-bundle.js",
            swagger_css_url=f"{root}{_ASSETS}/swagger-ui.css",
            swagger_favicon_url=f"{root}{_ASSETS}/favicon.png",
            # By default it sends the document's address to an online validator.
            swagger_ui_parameters={"validatorUrl": None, "defaultModelsExpandDepth": 0, "tryItOutEnabled": True},
        )
        return HTMLResponse(bytes(page.body).decode().replace("</head>", f"{_BODY_FIRST}</head>"))


def _complete(document: dict[str, Any], routes: Iterable[APIRoute]) -> dict[str, Any]:
    paths = document["paths"] = {"/fit": document["paths"]["/fit"]} | document["paths"]  # The examples start there.
    components = document["components"]
    bodies = {route.name: body for route in routes if (body := body_model(route.endpoint)) is not None}
    models = [(body.message or body, "validation") for body in bodies.values() if body.message or body.model_fields]
    components["schemas"] |= models_json_schema(models, ref_template=_SCHEMAS + "{model}")[1]["$defs"]  # type: ignore[arg-type]
    for schema in components["schemas"].values():
        for field in schema.get("properties", {}).values():
            field.pop("title", None)
            if field.get("default", 0) is None:
                del field["default"]
    problem = {PROBLEM: {"schema": {"$ref": _SCHEMAS + "Problem"}}}
    components["responses"] = {
        f"Problem{status}": {"description": about, "content": problem} for status, about in FAILURES.items()
    }
    # Two paths may not differ in their parameters' names alone.
    upload = paths["/models/{ref}/artifact"]["post"] = paths.pop("/models/{name}/artifact")["post"]
    upload["parameters"][0]["name"] = "ref"
    # One example makes a job, so that the routes of jobs have one to show.
    prefer = next(each for each in paths["/calibrators"]["post"]["parameters"] if each["name"] == "Prefer")
    prefer["example"] = "respond-async"
    for operation in (operation for path in paths.values() for operation in path.values()):
        _describe_scopes(operation)
        for parameter in operation.setdefault("parameters", []):
            if examples := parameter["schema"].pop("examples", None):  # Swagger UI fills in only this form.
                parameter["example"] = examples[0]
        if (body := bodies.get(operation["operationId"])) is not None:
            _describe_body(operation, body, components["schemas"])
    return document


def _describe_scopes(operation: dict[str, Any]) -> None:
    """Say that one scope is enough, and none where there are no keys. FastAPI lists them as if all were needed."""
    if "security" in operation:
        scopes = operation["security"][0]["key"]
        operation["security"] = [*({"key": [scope]} for scope in scopes), {}]
        needed = f"Where keys are in use, it needs the scope `{'` or `'.join(scopes)}`."
        operation["description"] = f"{operation.get('description', '')} {needed}".lstrip()


def _describe_body(operation: dict[str, Any], body: type[RequestModel], schemas: dict[str, Any]) -> None:
    """Add the forms that a body takes, and its options once more as the query parameters that they also are."""
    name = (body.message or body).__name__
    content: dict[str, Any] = {}
    operation["requestBody"] = {"content": content, "required": True}
    if examples := _EXAMPLES.get(operation["operationId"]):
        shown = {title: {"value": example} for title, example in examples.items()}
        content[JSON] = {"examples": shown, "schema": {"$ref": _SCHEMAS + name}}
    if body.message is not None:
        return
    options = {
        option: {"description": schema["description"], "schema": _as_text(schema)}
        for option, schema in schemas.get(name, {}).get("properties", {}).items()
        if option not in ("rows", "X", "y", *body.body_only)
    }
    if body.data_fields() or JSON not in content:
        # With no default, Swagger UI would fill these in with the word "string".
        fields = {option: {"type": "string", "default": ""} for option in ("model", "target") if option in options}
        form = {"type": "object", "properties": {"file": _FILE, **fields}, "required": ["file"]}
        content |= {"multipart/form-data": {"schema": form}, BYTES: {"schema": _FILE}}
    operation["parameters"] += [{"name": option, "in": "query", **options[option]} for option in options]


def _as_text(schema: dict[str, Any]) -> dict[str, Any]:
    """Make the schema of an option in a query, where a list or a value of several types is just text."""
    kinds = [kind for kind in schema["anyOf"] if kind.get("type") != "null"]
    if all("enum" in kind or "const" in kind for kind in kinds):
        return {"type": "string", "enum": [value for kind in kinds for value in kind.get("enum", [kind.get("const")])]}
    return kinds[0] if len(kinds) == 1 and kinds[0]["type"] != "array" else {"type": "string"}

"""The OpenAPI document, its examples and Swagger UI."""

import json
import re
import subprocess
import sys

import pytest
import yaml
from openapi_spec_validator import validate

from tests.integration.checks import answer
from tests.server import running_server
from tests.service.openapi_file import PATH


@pytest.fixture(scope="module")
def document():
    return yaml.safe_load(PATH.read_bytes())


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """It starts with no models, as a newcomer's may."""
    with running_server(tmp_path_factory.mktemp("openapi")) as server:
        yield server


def test_the_file_is_what_the_server_publishes(client, document):
    assert document == answer(client.get("/openapi.json")), "openapi.yaml is stale: run `make openapi`"


def test_the_file_is_valid(document):
    validate(document)


def test_every_example_works_in_the_order_shown(server, document):
    """An id or a file is taken from the answer of the route that its description names."""
    answers, count = {}, 0

    def answer_named_in(described):
        return answers[re.search(r"`([A-Z]+ /[^`]*)`", described["description"])[1]]

    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            given = {"path": {}, "query": {}, "header": {}}
            for parameter in operation["parameters"]:
                if "example" in parameter:
                    given[parameter["in"]][parameter["name"]] = parameter["example"]
                elif parameter.get("required"):
                    given[parameter["in"]][parameter["name"]] = answer_named_in(parameter).json()["id"]
            if operation["operationId"] == "cancel_job":
                body = json.loads(re.search(r"`(\{[^`]*)`", operation["description"])[1])
                slow = server.client.post("/fit", json=body, headers={"prefer": "respond-async"})
                given["path"]["id"] = answer(slow, 202)["id"]
            if "requestBody" not in operation:
                bodies = [{}]
            elif shown := operation["requestBody"]["content"].get("application/json"):
                bodies = [{"json": example["value"]} for example in shown["examples"].values()]
            else:
                bodies = [{"files": {"file": answer_named_in(operation).content}}]
            for body in bodies:
                url = path.format_map(given["path"])
                response = server.client.request(method, url, params=given["query"], headers=given["header"], **body)
                assert response.is_success, (url, response.text)
                answers[f"{method.upper()} {path}"] = response
                count += 1
    assert count > 40


def test_swagger_ui_groups_the_routes_without_changing_their_order(document):
    tags = [operation["tags"] for operations in document["paths"].values() for operation in operations.values()]
    assert tags == sorted(tags, key=tags.index)


def test_swagger_ui_loads_everything_from_the_service(client):
    page = client.get("/docs")
    assert "SwaggerUIBundle" in page.text and '"validatorUrl": null' in page.text
    links = re.findall(r'(?:src|href)="([^"]+)"', page.text)
    assert len(links) == 3 and "://" not in page.text
    assert all(re.match(r"/\w", link) and client.get(link).is_success for link in links)


def test_schemathesis_finds_no_500_and_no_answer_off_its_schema(server, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [sys.executable, "-m", "schemathesis.cli", "run", PATH, "--url", str(server.client.base_url)]
    command += ["--checks", checks, "--phases", "examples,fuzzing", "--max-examples", "10", "--seed", "1"]
    command += ["--generation-database", "none", "--suppress-health-check", "all", "--no-shrink"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert run.returncode == 0, run.stdout[-6000:] + run.stderr
    assert int(re.search(r"(\d+) generated", run.stdout)[1]) > 100

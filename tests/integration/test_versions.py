"""References, versions, aliases, provenance, lists and deleting."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from betahat import __version__
from betahat.api.schemas.models import ModelReport
from betahat.api.schemas.resources import Alias, AliasHistory, AliasList, ModelList, VersionList
from tests.integration.checks import LINE, answer, fitted, refusal, warning_codes
from tests.server import running_server


@pytest.fixture(scope="module")
def client(tmp_path_factory, new_store):
    with running_server(tmp_path_factory.mktemp("versions"), **new_store()) as server:
        for name in ("a-b", "B", "ab"):
            fitted(server.client, name)
        yield server.client


def with_slope(client, model, slope):
    return fitted(client, model, y=[slope, 2 * slope, 3 * slope], penalty=0)["version"]


def slope_of(client, reference):
    return round(answer(client.post("/predict", json={"model": reference, "X": [[1]]}))["predictions"][0])


def test_a_reference_names_a_version_or_the_newest(client):
    assert [with_slope(client, "refs", slope) for slope in (10, 20)] == [1, 2]
    assert [slope_of(client, reference) for reference in ("refs:1", "refs:2", "refs", "refs@latest")] == [
        10,
        20,
        20,
        20,
    ]
    for reference in ("refs:3", "refs:0", "refs@staging"):
        refusal(client.get(f"/models/{reference}"), 404, "model_not_found")
    assert '"refs"' in refusal(client.get("/models/reffs"), 404, "model_not_found")
    refusal(client.get("/models/refs:two"), 422, "invalid_option")


def test_a_number_is_never_used_again(client):
    with_slope(client, "gone", 10), with_slope(client, "gone", 20)
    assert slope_of(client, "gone") == 20
    assert client.delete("/models/gone:2").status_code == 204
    assert slope_of(client, "gone") == 10
    refusal(client.delete("/models/gone:2"), 404, "model_not_found")
    assert with_slope(client, "gone", 30) == 3
    assert client.delete("/models/gone").status_code == 204
    for path in ("/models/gone", "/models/gone:1", "/models/gone/versions", "/calibration?model=gone"):
        refusal(client.get(path), 404, "model_not_found")
    assert with_slope(client, "gone", 40) == 4


def test_concurrent_fits_each_get_a_version_of_their_own(client):
    with ThreadPoolExecutor(12) as threads:
        versions = list(threads.map(lambda slope: with_slope(client, "race", slope), range(1, 13)))
    assert sorted(versions) == list(range(1, 13))
    assert [slope_of(client, f"race:{version}") for version in versions] == list(range(1, 13))


def test_lists_come_in_pages(client):
    for slope in (1, 2, 3):
        with_slope(client, "paged", slope)
    first = VersionList.model_validate(answer(client.get("/models/paged/versions?limit=2")))
    last = VersionList.model_validate(answer(client.get("/models/paged/versions?limit=2&offset=2")))
    assert [entry.version for entry in first.versions + last.versions] == [3, 2, 1]
    assert (first.total, first.next_offset, last.next_offset) == (3, 2, None)

    everything = ModelList.model_validate(answer(client.get("/models?limit=1000")))
    assert [entry.model for entry in everything.models] == sorted(entry.model for entry in everything.models)
    assert [entry.version for entry in everything.models if entry.model == "paged"] == [3]
    assert ModelList.model_validate(answer(client.get("/models?limit=2&offset=1"))).models == everything.models[1:3]


@pytest.mark.parametrize("query", ["limit=0", "limit=1001", "offset=-1", f"offset={10**30}"])
def test_a_page_out_of_range_is_refused(client, query):
    refusal(client.get(f"/models?{query}"), 422, "invalid_option")


def test_a_refit_that_changes_the_family_warns(client):
    assert "family_changed" not in warning_codes(fitted(client, "changing"))
    assert "family_changed" in warning_codes(fitted(client, "changing", X=[[1], [2], [3], [4]], y=[0, 1, 0, 1]))


def point(client, model, version, alias="production", **options):
    return client.put(f"/models/{model}/aliases/{alias}", json={"version": version, **options})


def roll_back(client, model, **options):
    return client.post(f"/models/{model}/aliases/production/rollback", params=options)


def test_a_bare_name_is_production_where_that_is_set(client):
    with_slope(client, "live", 10), with_slope(client, "live", 20)
    moved = Alias.model_validate(answer(point(client, "live", 1)))
    assert (moved.model, moved.alias, moved.version, moved.previous_version) == ("live", "production", 1, None)
    answer(client.put("/models/live/aliases/staging?version=2"))
    with_slope(client, "live", 30)
    references = ("live", "live@production", "live@staging", "live@latest")
    assert [slope_of(client, reference) for reference in references] == [10, 10, 20, 30]
    assert answer(client.post("/predict?model=live", content="x0\n1\n"))["version"] == 1
    assert client.get("/models/live/artifact").content == client.get("/models/live:1/artifact").content
    listed = AliasList.model_validate(answer(client.get("/models/live/aliases"))).aliases
    assert [(each.alias, each.version) for each in listed] == [("production", 1), ("staging", 2)]
    assert '"staging"' in refusal(client.get("/models/live@stagng"), 404, "model_not_found")

    assert client.delete("/models/live/aliases/production").status_code == 204
    assert slope_of(client, "live") == 30
    assert answer(client.post("/predict?model=live", content="x0\n1\n"))["version"] == 3
    refusal(client.delete("/models/live/aliases/production"), 404, "model_not_found")


def test_each_rollback_goes_one_release_further_back(client):
    for slope in (10, 20, 30):
        version = with_slope(client, "rolled", slope)
        answer(point(client, "rolled", version)), answer(point(client, "rolled", version))
    client.delete("/models/rolled/aliases/production")
    for slope in (30, 20, 10):
        answer(roll_back(client, "rolled"))
        assert slope_of(client, "rolled") == slope
    refusal(roll_back(client, "rolled"), 409, "nothing_to_roll_back")
    history = AliasHistory.model_validate(answer(client.get("/models/rolled/aliases/production?limit=5")))
    assert (history.version, history.total, history.next_offset) == (1, 7, 5)
    assert [(move.action, move.previous_version, move.version) for move in history.history] == [
        ("rollback", 2, 1),
        ("rollback", 3, 2),
        ("rollback", None, 3),
        ("delete", 3, None),
        ("set", 2, 3),
    ]


def test_of_rival_moves_from_one_expected_version_one_wins(client):
    versions = [with_slope(client, "rivals", slope) for slope in range(1, 7)]
    answer(point(client, "rivals", 1))
    with ThreadPoolExecutor(5) as threads:
        responses = list(threads.map(lambda to: point(client, "rivals", to, expected_version=1), versions[1:]))
    assert sorted(response.status_code for response in responses) == [200, 409, 409, 409, 409]
    [winner] = (response.json()["version"] for response in responses if response.is_success)
    assert answer(roll_back(client, "rivals", expected_version=winner))["version"] == 1
    refusal(roll_back(client, "rivals", expected_version=winner), 409, "alias_moved")


def released(client, model, *versions):
    """Three versions, whose slopes are their numbers, of which these were production in turn."""
    for slope in (1, 2, 3):
        with_slope(client, model, slope)
    for version in versions:
        answer(point(client, model, version))


def test_a_change_that_says_what_it_expects_happens_once_however_often_it_is_sent(client):
    released(client, "twice", 1, 2, 3)
    alias = "/models/twice/aliases/production"
    for method, path, status, slope in [
        ("POST", f"{alias}/rollback?expected_version=3&version=2", 200, 2),
        ("DELETE", f"{alias}?expected_version=2&expected_live=3", 204, 3),
        ("POST", f"{alias}/rollback?expected_version=0&version=2", 200, 2),
        ("PUT", "/models/twice/shadow?expected_version=0&version=3", 200, 2),
        ("DELETE", "/models/twice/shadow?expected_version=3", 204, 2),
    ]:
        with ThreadPoolExecutor(4) as threads:
            responses = list(threads.map(client.request, [method] * 4, [path] * 4))
        assert [response.status_code for response in responses] == [status] * 4
        assert slope_of(client, "twice") == slope
    history = answer(client.get(alias))
    assert (history["total"], history["rollback_version"]) == (6, 1)
    refusal(client.delete("/models/twice/shadow"), 404, "model_not_found")


def test_a_change_that_expects_something_else_is_refused_and_says_what_is_there(client):
    released(client, "stale", 1, 2)
    answer(client.put("/models/stale/shadow?version=1"))
    before, alias = answer(client.get("/models/stale/aliases")), "/models/stale/aliases/production"
    for method, path, code, words in [
        ("PUT", f"{alias}?version=3&expected_version=0", "alias_moved", "version 2 now, but no version was"),
        ("DELETE", f"{alias}?expected_version=1", "alias_moved", "version 2 now, but version 1 was"),
        ("DELETE", f"{alias}?expected_live=2", "versions_changed", "would get version 3"),
        ("POST", f"{alias}/rollback?expected_version=2&version=3", "alias_moved", "leads to version 1"),
        ("PUT", "/models/stale/shadow?version=3&expected_version=0", "shadow_changed", "is version 1"),
        ("DELETE", "/models/stale/shadow?expected_version=3", "shadow_changed", "is version 1"),
        ("DELETE", "/models/stale:3?expected_live=1", "versions_changed", "would get version 2"),
        ("DELETE", "/models/stale:3?expected_latest=2", "versions_changed", "is version 3"),
    ]:
        assert words in refusal(client.request(method, path), 409, code)
    for query, code in [("expected_version=-1", "invalid_option"), ("expected=2", "unknown_option")]:
        refusal(client.delete(f"{alias}?{query}"), 422, code)
    assert answer(client.get("/models/stale/aliases")) == before
    assert client.delete("/models/stale:3?expected_live=2&expected_latest=3").status_code == 204


def test_of_rival_first_shadows_one_wins(client):
    released(client, "shaded")
    paths = [f"/models/shaded/shadow?expected_version=0&version={version}" for version in (1, 2, 3)]
    with ThreadPoolExecutor(3) as threads:
        assert sorted(response.status_code for response in threads.map(client.put, paths)) == [200, 409, 409]


def test_a_rollback_passes_over_the_version_that_the_alias_is_at(client):
    released(client, "again", 1, 3)
    client.delete("/models/again/aliases/production")
    answer(point(client, "again", 3))
    assert answer(roll_back(client, "again"))["version"] == 1


def test_what_an_alias_points_at_cannot_be_deleted(client):
    for slope in (10, 20):
        answer(point(client, "held", with_slope(client, "held", slope)))
    for reference in ("held", "held:2", "held@latest", "held@production"):
        assert '"production"' in refusal(client.delete(f"/models/{reference}"), 409, "version_in_use")
    assert client.delete("/models/held:1").status_code == 204
    assert "deleted" in refusal(roll_back(client, "held"), 409, "nothing_to_roll_back")
    assert slope_of(client, "held") == 20
    client.delete("/models/held/aliases/production")
    assert client.delete("/models/held").status_code == 204
    with_slope(client, "held", 30)
    refusal(client.get("/models/held/aliases/production"), 404, "model_not_found")


@pytest.mark.parametrize(
    ("path", "body", "status", "code"),
    [
        ("ab/aliases/x", '{"version": 2}', 404, "model_not_found"),
        ("absent/aliases/x", '{"version": 1}', 404, "model_not_found"),
        ("ab/aliases/latest", '{"version": 1}', 422, "invalid_option"),
        ("ab/aliases/Production", '{"version": 1}', 422, "invalid_option"),
        ("ab/aliases/LATEST", '{"version": 1}', 422, "invalid_option"),
        ("ab/aliases/%00", '{"version": 1}', 422, "invalid_option"),
        ("ab:1/aliases/x", '{"version": 1}', 422, "invalid_option"),
        ("ab/aliases/x", '{"version": true}', 422, "invalid_option"),
        ("ab/aliases/x", '{"version": 99999999999}', 422, "invalid_option"),
        ("ab/aliases/x", '{"versoin": 1}', 422, "unknown_option"),
        ("ab/aliases/x?version=2", '{"version": 1}', 422, "conflicting_option"),
        ("ab/aliases/x", "", 422, "missing_option"),
        ("ab/aliases/x", "1", 400, "unreadable"),
    ],
)
def test_a_wrong_move_is_refused(client, path, body, status, code):
    refusal(client.put(f"/models/{path}", content=body), status, code)
    assert answer(client.get("/models/ab/aliases"))["aliases"] == []


def test_a_large_file_has_its_own_hash_whether_it_is_the_body_or_in_a_form(client):
    content = b"x,y\n" + b"".join(b"%d.000000000000000000,%d\n" % (row % 97, row % 89) for row in range(150_000))
    for sent in ({"content": content}, {"files": {"file": content}}):
        report = answer(client.post("/fit?model=hashed&target=y&family=linear&penalty=0&folds=0", **sent), 201)
        assert report["provenance"]["data_sha256"] == hashlib.sha256(content).hexdigest()


def test_a_version_records_its_options_its_file_and_the_software(client, examples):
    content, options = (examples / "iris.csv").read_bytes(), {"model": "traced", "target": "species", "penalty": 0.1}
    report = answer(client.post("/fit", data=options, files={"file": content}), 201)
    origin = ModelReport.model_validate(report).provenance
    assert (origin.operation, origin.data_sha256) == ("fit", hashlib.sha256(content).hexdigest())
    assert origin.options.items() >= {"target": "species", "penalty": 0.1, "seed": 0}.items()
    assert origin.software["betahat"] == __version__
    copy = client.post("/models/traced-copy/artifact", content=client.get("/models/traced/artifact").content)
    assert answer(copy, 201)["provenance"] == report["provenance"]
    repaired = answer(client.post("/models/traced/recalibrate?prevalence=0.2,0.3,0.5"), 201)["provenance"]
    assert (repaired["operation"], repaired["data_sha256"]) == ("recalibrate", None)


def test_the_hash_of_json_data_follows_its_cells_alone(client):
    def hashed(body, **layout):
        return answer(client.post("/fit", content=json.dumps(body, **layout)), 201)["provenance"]["data_sha256"]

    rows = [{"a": a, "b": b} for a, b in zip((1, 2, 3, 5), "xyxy", strict=True)]
    body = {"model": "hashed", "rows": rows, "y": [2, 4, 7, 9]}
    respelled = [{"b": row["b"], "a": float(row["a"])} for row in rows]
    assert hashed(body) == hashed(body | {"model": "rehashed", "penalty": 1, "rows": respelled}, indent=2)
    changes = [{}, {"y": [2, 4, 7, 8]}, {"weights": [1, 1, 1, 2]}, {"rows": [*rows[:3], {"a": 5, "b": "x"}]}]
    assert len({hashed(body | change) for change in changes}) == 4


def test_an_option_past_64_bits_is_recorded_as_a_float(client):
    report = answer(client.post(f"/fit?model=vast&penalty_grid=1,{10**30}&header={10**30}", json=LINE), 201)
    assert report["provenance"]["options"].items() >= {"penalty_grid": [1, 1e30], "header": 1e30}.items()

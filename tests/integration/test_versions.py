"""References, versions, lists and deleting."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from betahat.api.schemas.models import ModelList, VersionList
from tests.integration.checks import answer, fitted, refusal, warning_codes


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
    assert [entry.version for entry in everything.models if entry.model == "paged"] == [3]
    assert ModelList.model_validate(answer(client.get("/models?limit=2&offset=1"))).models == everything.models[1:3]


@pytest.mark.parametrize("query", ["limit=0", "limit=1001", "offset=-1", f"offset={10**30}"])
def test_a_page_out_of_range_is_refused(client, query):
    refusal(client.get(f"/models?{query}"), 422, "invalid_option")


def test_a_refit_that_changes_the_family_warns(client):
    assert "family_changed" not in warning_codes(fitted(client, "changing"))
    assert "family_changed" in warning_codes(fitted(client, "changing", X=[[1], [2], [3], [4]], y=[0, 1, 0, 1]))

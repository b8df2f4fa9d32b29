"""The ledger against what the service holds, asked over HTTP."""

from collections import Counter, defaultdict

from benchmarks.faults.load import MODEL, WATCHED

KINDS = (
    "model lost",
    "model doubled",
    "job lost",
    "job doubled",
    "cancelled job stored",
    "release lost or doubled",
    "outcome lost",
    "outcome doubled",
)


def listed(load, path, field):
    entries, offset = [], 0
    while offset is not None:
        page = load.insist("GET", path, (200, 404), params={"limit": 1000, "offset": offset})
        entries, offset = entries + page.get(field, []), page.get("next_offset")
    return entries


def audit(load):
    """How many of each kind of fault there are."""
    ledger, found = load.ledger, Counter()
    stored = defaultdict(list)
    for version in (entry["version"] for entry in listed(load, f"/models/{MODEL}/versions", "versions")):
        [slope] = load.insist("POST", "/predict", json={"model": f"{MODEL}:{version}", "X": [[1]]})["predictions"]
        stored[round(slope)].append(version)
    found["model lost"] = sum(version not in stored[number] for number, version in ledger.versions.items())
    found["model doubled"] = sum(len(versions) > 1 for versions in stored.values())

    jobs = {job["id"]: job for job in listed(load, "/jobs", "jobs")}
    for number, job in ((number, jobs.get(job, {})) for number, job in ledger.jobs.items()):
        if number in ledger.cancelled:
            found["cancelled job stored"] += len(stored[number])
            found["job lost"] += job.get("state") != "cancelled"
        else:
            found["job lost"] += job.get("location") not in [f"/models/{MODEL}:{each}" for each in stored[number]]
            found["job doubled"] += len(stored[number]) > 1

    moves = [move["version"] for move in listed(load, f"/models/{MODEL}/aliases/production", "history")]
    live = load.insist("GET", f"/models/{MODEL}", (200, 404)).get("version")
    found["release lost or doubled"] = int(moves[::-1] != ledger.releases or [live] != ledger.releases[-1:])

    # The counts come first, since sending an outcome again would store one that had been lost.
    counts = load.insist("GET", f"/models/{WATCHED}/monitor?windows=0")
    found["outcome doubled"] = max(0, max(counts["outcome_count"], counts["prediction_count"]) - len(ledger.outcomes))
    again = {"model": WATCHED, "ids": [*ledger.outcomes], "y": [*ledger.outcomes.values()]}
    found["outcome lost"] = len(ledger.outcomes) - load.insist("POST", "/outcomes", json=again)["repeated"]
    return +found

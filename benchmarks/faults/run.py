"""The faults in a random order under load, the audit, and the proof that the audit can fail."""

import copy
import random
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from benchmarks.faults.audit import KINDS, audit, listed
from benchmarks.faults.fleet import LEASE_SECONDS, running_fleet
from benchmarks.faults.load import WATCHED, Ledger, Load, fit_body
from tests.integration.checks import betahat


@dataclass
class Result:
    ledger: Ledger
    faults: Counter
    found: Counter
    """What the audit found, which should be nothing."""
    missed: set
    """The kinds of harm that were done on purpose afterwards, and that the audit did not find."""
    jobs_run_again: int
    is_own_disk: bool
    log: str


def fault_run(database, kills, others, seed, mount=True):
    """`others` is how many there are of each other kind of fault."""
    chance = random.Random(seed)
    kinds = ["child killed", "paused", "disk full", *(["database crashed"] if database == "postgresql" else [])]
    faults = [(kind, 1) for kind in kinds * others]
    while kills:  # From one process to all four at once.
        faults.append(("killed", count := min(kills, chance.randint(1, 4))))
        kills -= count
    chance.shuffle(faults)
    inflicted = Counter()
    with running_fleet(database, mount) as fleet, tempfile.TemporaryDirectory() as folder:
        load, backup = Load(fleet.ports, seed), Path(folder) / "backup.db"
        try:
            load.start()
            for done, (fault, count) in enumerate(faults):
                _until_writes_succeed(fleet, load.ledger)
                if done == len(faults) // 2:
                    betahat("backup", backup, env=fleet.environment(), check=True)
                time.sleep(chance.uniform(0, 1))
                for victim in chance.sample(list(fleet.commands), count):
                    _inflict(fault, victim, fleet, load.ledger)
                    inflicted[fault] += 1
                print(f"{database}: {dict(inflicted)}", file=sys.stderr)
            _until_writes_succeed(fleet, load.ledger)
        except BaseException:
            load.stop(abandon=True)
            raise
        load.stop()
        found, again = audit(load), sum(job["attempts"] > 1 for job in listed(load, "/jobs", "jobs"))
        ledger = load.ledger
        missed = set(KINDS) - _found_after_harm(fleet, load, backup)
        return Result(ledger, inflicted, found, missed, again, fleet.is_own_disk, fleet.log.read_text())


def _wait(condition, meanwhile):
    deadline = time.monotonic() + 600
    while not condition():
        assert time.monotonic() < deadline, "the run is stuck"
        meanwhile()
        time.sleep(0.05)


def _until_writes_succeed(fleet, ledger):
    """So that each fault meets a service at work, however slow the machine."""

    def sizes():
        return len(ledger.versions), len(ledger.jobs), len(ledger.outcomes)

    fleet.revive()
    before = sizes()
    _wait(lambda: all(now > then for now, then in zip(sizes(), before, strict=True)), fleet.revive)


def _inflict(fault, victim, fleet, ledger):
    def until_refused(meanwhile=lambda: None):
        enough = ledger.refusals["store_unavailable"] + 30
        _wait(lambda: ledger.refusals["store_unavailable"] > enough, meanwhile)

    if fault == "killed":
        fleet.kill(victim)
    elif fault == "child killed":
        fleet.kill_children(victim)
    elif fault == "paused":
        with fleet.paused(victim):
            time.sleep(LEASE_SECONDS + 1)
    elif fault == "disk full":
        with fleet.disk_full() as take_room:
            until_refused(take_room)
    else:
        with fleet.database_down():
            until_refused()


def _found_after_harm(fleet, load, backup):
    """Writes are repeated behind the ledger's back, and then lost by going back to a backup."""
    ledger = load.ledger = copy.deepcopy(load.ledger)
    job = next(number for number in ledger.jobs if number not in ledger.cancelled)
    falsely = next(number for number in ledger.jobs if number not in {job, *ledger.cancelled})
    ledger.cancelled.add(falsely)
    load.insist("POST", "/fit", (201,), content=fit_body(job))
    load.insist("POST", "/predict", json={"model": WATCHED, "X": [[1]], "record": True})
    doubled = set(audit(load))
    betahat("restore", backup, "--replace", env=fleet.environment(), check=True)
    ledger.cancelled.remove(falsely)
    time.sleep(1)
    return {kind for kind in doubled if "lost" not in kind} | {kind for kind in audit(load) if "lost" in kind}

import argparse
import sys

from benchmarks.faults.run import fault_run
from benchmarks.measuring import print_table

parser = argparse.ArgumentParser(description="Harm a service under load, and check what it had acknowledged.")
parser.add_argument("--database", choices=["sqlite", "postgresql"], action="append", help="By default, both.")
parser.add_argument("--kills", type=int, default=100)
parser.add_argument("--others", type=int, default=3, help="How many there are of each other kind of fault.")
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()

columns, failed = {}, False
for database in arguments.database or ["sqlite", "postgresql"]:
    result = fault_run(database, arguments.kills, arguments.others, arguments.seed)
    ledger, tracebacks = result.ledger, result.log.count("Traceback")
    columns[database] = {
        "servers and workers killed": result.faults["killed"],
        "fitting processes killed": result.faults["child killed"],
        "processes paused past their lease": result.faults["paused"],
        "database crashes": result.faults["database crashed"],
        "full disks": f"{result.faults['disk full']} ({'ENOSPC' if result.is_own_disk else 'EFBIG'})",
        "requests cut off": ledger.refusals["cut"],
        "jobs run more than once": result.jobs_run_again,
        "fits acknowledged": len(ledger.versions),
        "jobs acknowledged": len(ledger.jobs),
        "cancellations acknowledged": len(ledger.cancelled),
        "alias moves acknowledged": len(ledger.releases),
        "outcomes acknowledged": len(ledger.outcomes),
        "lost or doubled": dict(result.found) or 0,
        "wrong answers, or tracebacks": len(ledger.surprises) + tracebacks,
        "planted faults that the audit missed": sorted(result.missed) or 0,
    }
    print(
        *ledger.surprises[:20],
        result.log[result.log.find("Traceback") :][:8000] * bool(tracebacks),
        sep="\n",
        file=sys.stderr,
    )
    failed |= bool(result.found or result.missed or ledger.surprises or tracebacks)
print_table([{"": row} | {name: column[row] for name, column in columns.items()} for row in columns[database]])
sys.exit(failed)

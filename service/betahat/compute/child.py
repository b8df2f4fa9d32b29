"""The child process: it runs the tasks that its parent writes to it, and ends when the parent does."""

import importlib
import os
import signal
import sys

from betahat.compute.collector import collect_cycles, relax_collector, settle_collector
from betahat.compute.link import PARENT, Kind
from betahat.compute.memory import volunteer

_NICENESS = 2
"""The server's small requests come first, but on a busy machine a child is not starved."""


def main() -> None:
    # Ctrl-C and a service manager's SIGTERM reach the whole process group, and the parent decides what they end.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.nice(_NICENESS)
    volunteer()
    PARENT.open()
    relax_collector()
    for module in sys.argv[1:]:
        importlib.import_module(module)
    settle_collector()
    while True:
        function, arguments = PARENT.receive()
        PARENT.send(Kind.BEGUN)
        PARENT.send_result(function(*arguments))
        del arguments
        collect_cycles()


if __name__ == "__main__":
    main()

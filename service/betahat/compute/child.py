"""The child process: it runs the tasks that its parent writes to it, and ends when the parent does."""

import gc
import importlib
import os
import pickle
import queue
import signal
import struct
import sys
import threading
from typing import BinaryIO

from betahat.compute.collector import settle_collector

LENGTH = struct.Struct("<Q")


def _listen(source: BinaryIO, tasks: "queue.Queue[bytes]") -> None:
    while len(header := source.read(LENGTH.size)) == LENGTH.size:
        tasks.put(source.read(LENGTH.unpack(header)[0]))
    os._exit(0)  # The pipe closes even if the parent was killed, and then nobody waits for the task.


def main() -> None:
    # Ctrl-C reaches the whole process group, and the parent decides what that ends.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.nice(int(sys.argv[1]))
    source, results = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # A stray print must not land among the results.
    tasks: queue.Queue[bytes] = queue.Queue()
    threading.Thread(target=_listen, args=(source, tasks), daemon=True).start()
    gc.disable()  # Imports make no garbage, and collecting during them takes a tenth of their time.
    for module in sys.argv[2:]:
        importlib.import_module(module)
    settle_collector()
    while True:
        function, arguments = pickle.loads(tasks.get())
        result = pickle.dumps(function(*arguments))
        results.write(LENGTH.pack(len(result)))
        results.write(result)
        results.flush()
        del arguments, result


if __name__ == "__main__":
    main()

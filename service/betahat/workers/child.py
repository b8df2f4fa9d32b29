"""The child process, and its end of the pipe to its parent.

It runs the tasks that its parent writes to it, and ends when the parent does. Only our own values are pickled, and the
pipe is private.
"""

import importlib
import io
import os
import pickle
import queue
import signal
import struct
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum, auto
from typing import Any, BinaryIO

from betahat.workers.memory import collect_cycles, relax_collector, settle_collector, volunteer

LENGTH = struct.Struct("<Q")
"""What comes before each message from the parent."""
HEADER = struct.Struct("<BQ")
"""What comes before each message from the child: its kind and its length."""
COMMAND = (sys.executable, "-P", "-c", "from betahat.workers.child import main; main()")
"""-P keeps the working directory off the import path."""
ENDING_SECONDS = 20
"""How long a child that is told to end gets for the work that its tasks have left behind."""
_SPOOLED_BYTES = 2**20
_NICENESS = 2
"""The server's small requests come first, but on a busy machine a child is not starved."""


class Kind(IntEnum):
    """What a child tells its parent. The parent answers all but the first three."""

    BEGUN = auto()
    ATTACHMENT = auto()
    """Large bytes of the result that follows, sent apart so that the parent need not hold them in memory."""
    RESULT = auto()
    QUESTION = auto()
    STOP_CLOCK = auto()
    PROTECT = auto()
    UNPROTECT = auto()


class _Link:
    def __init__(self) -> None:
        self._received: queue.Queue[bytes] = queue.Queue()
        self._asking = threading.Lock()
        self._target: BinaryIO | None = None
        self._last_duties: list[Callable[[], None]] = []

    def open(self) -> None:
        source, self._target = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)  # A stray print must not land among the results.
        threading.Thread(target=self._listen, args=(source,), daemon=True).start()

    def receive(self) -> Any:
        return pickle.loads(self._received.get())

    def send(self, kind: Kind, content: bytes = b"") -> None:
        assert self._target is not None
        try:
            self._target.write(HEADER.pack(kind, len(content)))
            self._target.write(content)
            self._target.flush()
        except ConnectionError:
            os._exit(0)  # The parent has gone, and the listener has yet to notice.

    def send_result(self, result: Any) -> None:
        _ResultPickler(file := io.BytesIO()).dump(result)
        self.send(Kind.RESULT, file.getvalue())

    def ask(self, question: Any) -> Any:
        """Ask the parent in the middle of a task, and return its answer or raise its error."""
        return self._exchange(Kind.QUESTION, pickle.dumps(question))

    def at_end(self, duty: Callable[[], None]) -> None:
        """Have a function run when the parent closes the pipe. It does nothing outside a child."""
        if self._target is not None:
            self._last_duties.append(duty)

    def stop_clock(self) -> None:
        """Lift the task's time limit before a commit, so that no work is both stored and refused as too slow."""
        if self._target is not None:
            self._exchange(Kind.STOP_CLOCK)

    @contextmanager
    def uninterrupted(self) -> Iterator[None]:
        """Put off a hang-up or the time limit until the block ends. It is for writes of several transactions.

        Like `stop_clock`, it does nothing outside a child.
        """
        if self._target is None:
            yield
            return
        self._exchange(Kind.PROTECT)
        try:
            yield
        finally:
            self._exchange(Kind.UNPROTECT)

    def _exchange(self, kind: Kind, content: bytes = b"") -> Any:
        with self._asking:
            self.send(kind, content)
            error, answer = self.receive()
        if error is not None:
            raise error
        return answer

    def _listen(self, source: BinaryIO) -> None:
        while len(header := source.read(LENGTH.size)) == LENGTH.size:
            size = LENGTH.unpack(header)[0]
            if len(message := source.read(size)) < size:
                break
            self._received.put(message)
            del message  # It can be large, and the next may be long in coming.
        for duty in self._last_duties:
            duty()
        os._exit(0)  # The pipe closes even if the parent was killed, and then nobody waits for the task.


class _ResultPickler(pickle.Pickler):
    def persistent_id(self, value: Any) -> bool | None:
        if not isinstance(value, bytes) or len(value) <= _SPOOLED_BYTES:
            return None
        PARENT.send(Kind.ATTACHMENT, value)
        return True


PARENT = _Link()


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

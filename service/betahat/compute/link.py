"""A child's end of the pipe to its parent. Only our own values are pickled, and the pipe is private."""

import os
import pickle
import queue
import struct
import threading
from typing import Any, BinaryIO

LENGTH = struct.Struct("<Q")


class _Link:
    def __init__(self) -> None:
        self._received: queue.Queue[bytes] = queue.Queue()
        self._asking = threading.Lock()

    def open(self) -> None:
        source, self._target = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)  # A stray print must not land among the results.
        threading.Thread(target=self._listen, args=(source,), daemon=True).start()

    def receive(self) -> Any:
        return pickle.loads(self._received.get())

    def send(self, value: Any, is_result: bool) -> None:
        message = pickle.dumps((is_result, value))
        try:
            self._target.write(LENGTH.pack(len(message)))
            self._target.write(message)
            self._target.flush()
        except ConnectionError:
            os._exit(0)  # The parent has gone, and the listener has yet to notice.

    def ask(self, question: Any) -> Any:
        """In the middle of a task. It raises what the parent raised in answering."""
        with self._asking:
            self.send(question, is_result=False)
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
        os._exit(0)  # The pipe closes even if the parent was killed, and then nobody waits for the task.


PARENT = _Link()

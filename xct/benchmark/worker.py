"""A second process that does the work, so that a method which crashes or hangs ends only its own trial.

It is started with `subprocess`, since `multiprocessing` would run the user's script again.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

from xct.errors import XctError
from xct.progress import Progress

_START = "import sys; sys.path[:] = sys.argv[2:]; from xct.benchmark.worker import serve; serve(int(sys.argv[1]))"
_REDRAW = 0.2  # seconds


class _Forwarded(Progress):
    def __init__(self, link: Connection) -> None:
        super().__init__()
        self._link, self._due = link, 0.0

    def note(self, text: str) -> None:
        self._link.send(("note", text))

    def advance(self, stage: str, done: int, total: int) -> None:
        if done in (0, total) or time.monotonic() > self._due:
            self._due = time.monotonic() + _REDRAW
            self._link.send(("advance", stage, done, total))


def serve(descriptor: int) -> None:
    def end_with_the_parent() -> None:
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)

    lifeline, link = os.dup(0), Connection(descriptor)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.set_inheritable(descriptor, False)
    threading.Thread(target=end_with_the_parent, daemon=True).start()
    while True:
        job, arguments = link.recv()
        link.send(("result", job(*arguments, _Forwarded(link))))


class Worker:
    """The process starts when it is first needed, and again after any call that did not return."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def _start(self) -> "subprocess.Popen[bytes]":
        self._link, theirs = Pipe()
        # It works alone, even when this process is one of several ranks.
        alone = {name: value for name, value in os.environ.items() if name not in ("RANK", "LOCAL_RANK")}
        with theirs:
            return subprocess.Popen(
                [sys.executable, "-c", _START, str(theirs.fileno()), *map(str, sys.path)],
                stdin=subprocess.PIPE,
                stdout=2,  # what a method prints must not mix with the results
                env=alone | {"WORLD_SIZE": "1"},
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def call(self, job: Callable[..., Any], arguments: tuple[Any, ...], progress: Progress, limit: float) -> Any:
        """Return `job(*arguments, progress)`. Raises XctError if it ends its process or lasts `limit` seconds."""
        process = self._process = self._process or self._start()
        deadline = time.monotonic() + limit
        try:
            self._link.send((job, arguments))
            while time.monotonic() < deadline:
                if progress.stopped:
                    raise KeyboardInterrupt
                if self._link.poll(_REDRAW):
                    kind, *content = self._link.recv()
                    if kind == "result":
                        return content[0]
                    getattr(progress, kind)(*content)
                elif process.poll() is not None:  # a child of its own keeps the link open
                    raise EOFError
            raise XctError(f"It was stopped after {limit:g} s. Raise --timeout, or choose quicker settings.")
        except (EOFError, ConnectionError):
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)  # for its own exit status
            self.close()
            raise XctError(_ending(process.returncode)) from None
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if process := self._process:
            self._process = None
            with process, self._link, suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)


def _ending(code: int) -> str:
    if code == -signal.SIGKILL:
        return "Its process was killed, most likely for lack of memory. Choose a coarser grid with --size."
    cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
    return f"Its process crashed ({cause}). Run the method alone with `xct recon` to learn more."

"""Runs work in a child process, since native code cannot be stopped in any other way."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from time import monotonic
from typing import Generic, TypeVar

_Finding = TypeVar("_Finding")

#: An alarm ends the child this long after its time, should its parent have been killed.
_ORPHAN_GRACE_S = 10
#: The longest wait that `poll` and `alarm` take everywhere.
_LONGEST_S = 1e6


class Unfinished(RuntimeError):
    """Work in a child process failed, or ran out of time. The message is whole as it stands."""


@dataclass(frozen=True, slots=True)
class Ending(Generic[_Finding]):
    #: What the work yielded.
    findings: list[_Finding]
    #: Why it did not finish, if it did not.
    problem: str | None = None
    timed_out: bool = False

    @property
    def latest(self) -> _Finding | None:
        return self.findings[-1] if self.findings else None

    def require(self) -> _Finding:
        """The latest finding, even if time ran out after it. Raises Unfinished for any other problem."""
        if not self.findings or (self.problem and not self.timed_out):
            raise Unfinished(self.problem)
        return self.findings[-1]


def within(seconds: float, work: Callable[[], Iterable[_Finding]]) -> Ending[_Finding]:
    """The child is forked, so it shares the caller's arrays. The caller must not have started CUDA."""
    seconds = min(seconds, _LONGEST_S)
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_serve, args=(work, sender, seconds))
    deadline = monotonic() + seconds
    child.start()
    sender.close()
    findings: list[_Finding] = []
    try:
        while receiver.poll(max(deadline - monotonic(), 0)):
            is_final, message = receiver.recv()
            if is_final:
                return Ending(findings, message)
            findings.append(message)
        return Ending(findings, f"stopped at its cap of {seconds:.3g} s", timed_out=True)
    except (EOFError, OSError):
        child.join()
        return Ending(findings, f"its process ended with status {child.exitcode}")
    finally:
        assert child.pid is not None
        # The group holds whatever compilers the child started. On macOS a group of zombies refuses signals.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)
        child.kill()
        child.join()
        receiver.close()


def _serve(work: Callable[[], Iterable[object]], sender: Connection, seconds: float) -> None:
    os.setsid()
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(int(seconds) + _ORPHAN_GRACE_S)
    problem = None
    try:
        for finding in work():
            sender.send((False, finding))
    except Exception as error:
        problem = f"{type(error).__name__}: {error}"
    sys.stdout.flush()
    sys.stderr.flush()
    sender.send((True, problem))

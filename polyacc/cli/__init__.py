"""The `polyacc` command. Its exit status is 0, 1 for bad input or a failed run, and 2 for bad usage."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Sequence

from polyacc.cli.usage import parse_arguments
from polyacc.errors import CompileError
from polyacc.measuring.isolation import Unfinished

__all__ = ["main"]

_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    try:
        options = parse_arguments(argv)
    except SystemExit as stop:
        return int(stop.code or 0)
    from polyacc.cli import commands  # `--help` need not wait for the compiler's imports

    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _report(f"polyacc: warning: {message}")
            status = commands.COMMANDS[options.command](options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:  # as under `| head`; Python would report it again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as error:
        if options.traceback:
            raise
        _report(_describe(error))
        return 1
    return status


def _report(message: str) -> None:
    print(message, file=sys.stderr)


def _describe(error: Exception) -> str:
    if isinstance(error, CompileError):
        return str(error)
    if isinstance(error, OSError) and error.filename:
        return f"polyacc: {error.filename}: {error.strerror}"
    if isinstance(error, TypeError | ValueError | OverflowError | Unfinished):
        return f"polyacc: {error}"
    return f"polyacc: {type(error).__name__}: {error}"

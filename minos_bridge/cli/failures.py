"""How a command ends: the one place where an exception becomes a line on standard error and an exit status."""

import io
import logging
import os
import sys
from collections.abc import Callable
from traceback import walk_tb

from .terminal import say

FAILED = 1
"""The command ran, and a call, a check or the system failed."""
BAD_INPUT = 2
"""The arguments, an input file or the configuration are wrong."""
INTERRUPTED = 130
"""Ctrl-C, as a shell reports it."""
PIPE_CLOSED = 141
"""The reader of the output went away, as a shell reports it."""

own_modules: set[str] = set()
"""The user's modules that `--provider` imported. An exception that passed through one keeps its traceback."""


def reported(command: Callable[[], int]) -> int:
    """Run a command. `ValueError`, `ImportError` and a missing file are bad input; a bug keeps its traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.getLogger("asyncio").addFilter(_is_not_ctrl_c)
    try:
        try:
            return command()
        finally:
            sys.stdout.flush()
    except SystemExit as finished:  # --help and --version
        if isinstance(finished.code, str):
            raise
        if _passed_through_own_code(finished):  # its status of 0 would pass for that of a finished run or a gate
            return _line("The code that --provider names called exit before the command was done.", FAILED)
        return finished.code or 0
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        # Python flushes once more on exit, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except (ValueError, ImportError, OSError) as error:
        if _passed_through_own_code(error):
            raise
        if isinstance(error, ValueError | ImportError):
            return _line(str(error), BAD_INPUT)
        message = f"{error.filename}: {error.strerror}." if error.filename else str(error)
        wrong_path = isinstance(error, FileNotFoundError | IsADirectoryError | NotADirectoryError)
        return _line(message, BAD_INPUT if wrong_path else FAILED)
    except Exception as error:
        from ..minos import DecisionError

        if not isinstance(error, DecisionError):
            raise
        return _line(str(error) + (f" (request {error.request_id})" if error.request_id else ""), FAILED)


def _passed_through_own_code(error: BaseException) -> bool:
    return any(frame.f_globals.get("__name__") in own_modules for frame, _ in walk_tb(error.__traceback__))


def _is_not_ctrl_c(record: logging.LogRecord) -> bool:
    """Ctrl-C lands in whichever task is running, and asyncio would log that task's traceback."""
    return not (record.exc_info and isinstance(record.exc_info[1], KeyboardInterrupt))


def _line(message: str, status: int) -> int:
    say(f"minos-bridge: {' '.join(message.split())}", sys.stderr)
    return status

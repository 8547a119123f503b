"""Runs other programs, none of them for ever."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

GRACE_S = 3
QUOTED_LINES = 12


class RaceError(Exception):
    """Something could not be installed, built or run. The message is for the user."""


def say(message: str) -> None:
    print(f"{Path(sys.argv[0]).name}: {message}", file=sys.stderr, flush=True)


def run(
    command: Sequence[str | Path],
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    timeout_s: float = 3600,
) -> str:
    """Returns the standard output of a command that succeeds. `env` adds to ours."""
    program = Path(command[0]).name
    try:
        child = subprocess.Popen(
            command,
            env={**os.environ, **(env or {})},
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            errors="replace",
            start_new_session=True,
        )
    except OSError as error:
        raise RaceError(f"cannot run {command[0]}: {error.strerror}") from error
    with child:
        try:
            output, errors = child.communicate(timeout=timeout_s)
        except subprocess.TimeoutExpired:
            raise RaceError(f"{program} timed out after {timeout_s} s") from None
        finally:
            if child.returncode is None:
                stop(child)
    if child.returncode != 0:
        last = (errors or output).strip().splitlines()[-QUOTED_LINES:]
        raise RaceError("\n".join([f"{program} ended with status {child.returncode}", *last]))
    return output


def stop(child: subprocess.Popen[str]) -> None:
    """Asks first: ranks are in other process groups, and only their launcher knows which."""
    for number in signal.SIGTERM, signal.SIGKILL:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, number)
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(GRACE_S)
            return

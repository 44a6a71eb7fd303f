"""Running other programs, and saying why a step failed."""

import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
Word = str | int | Path


class Failure(Exception):
    """Its message is all that the user needs."""


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def attempt(
    *command: Word, env: Mapping[str, str] | None = None, cwd: Path = ROOT, limit_s: float | None = None
) -> tuple[int, str]:
    """The exit status and all the output. `env`, if given, is the whole environment."""
    words = [str(word) for word in command]
    try:
        done = subprocess.run(
            words,
            env=env,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=limit_s,
            check=False,
        )
    except subprocess.TimeoutExpired as error:
        raise Failure(f"{' '.join(words)} did not exit within {limit_s} seconds") from error
    except OSError as error:
        raise Failure(f"cannot run {words[0]}: {error.strerror}") from error
    return done.returncode, done.stdout.decode(errors="replace")


def output(*command: Word, env: Mapping[str, str] | None = None, cwd: Path = ROOT) -> str:
    status, text = attempt(*command, env=env, cwd=cwd)
    if status != 0:
        raise Failure(f"{command[0]} failed with status {status}:\n{text[-3000:]}")
    return text


def run(*command: Word, extra_env: Mapping[str, str] | None = None, cwd: Path = ROOT) -> None:
    """For a long step, whose own output is its progress."""
    try:
        subprocess.run([str(word) for word in command], env={**os.environ, **(extra_env or {})}, cwd=cwd, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise Failure(f"{command[0]} failed: {getattr(error, 'strerror', 'see its output above')}") from error

"""The `expert-arena` command, with the host that the tests built."""

import json
import os
import subprocess

from places import COMMAND, HOST

ENVIRONMENT = os.environ | {"EXPERT_ARENA_HOST": str(HOST)}


def command(*arguments, **variables):
    words = [str(word) for word in (COMMAND, *arguments)]
    return subprocess.run(words, check=False, capture_output=True, text=True, env=ENVIRONMENT | variables, timeout=600)


def report(verb, *arguments, **variables):
    done = command(verb, "--json", *arguments, **variables)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def complaint(*arguments, **variables):
    """The message of a command that must fail, and must not crash."""
    done = command(*arguments, **variables)
    assert done.returncode in (1, 2) and "panicked" not in done.stderr, done
    return done.stderr

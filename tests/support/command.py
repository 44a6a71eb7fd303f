"""The `expert-arena` command, with the host that the tests built."""

import contextlib
import json
import os
import signal
import subprocess

import openai
from places import COMMAND, HOST
from serving import wait_until

from harness.server import free_port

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


@contextlib.contextmanager
def serving(model, *flags, **variables):
    port = free_port()
    words = [str(word) for word in (COMMAND, "serve", model, "--", "--port", port, *flags)]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True, env=ENVIRONMENT | variables) as process:
        try:
            assert process.stdout.readline().endswith(f"chat at http://127.0.0.1:{port}/\n")
            assert f"http://127.0.0.1:{port}/v1 " in process.stdout.readline()
            direct = openai.DefaultHttpxClient(trust_env=False)
            client = openai.OpenAI(
                base_url=f"http://127.0.0.1:{port}/v1", api_key="-", http_client=direct, max_retries=0
            )

            def is_ready():
                assert process.poll() is None
                with contextlib.suppress(openai.APIError):
                    return client.models.list()

            wait_until(is_ready)
            yield client
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0

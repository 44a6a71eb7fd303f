"""One model in a process has the cache, and each of its contexts has an L1 of its own."""

import os
import subprocess

import pytest
from places import HOST, ROOT, SOURCE, STOCK
from remote import Device, placement

CACHE_FLAGS = ["--expert-cache", "--expert-cache-l2-mib", 2, "--no-expert-cache-warm"]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """It uses only upstream's API, so it runs on the libraries of either host."""
    built = tmp_path_factory.mktemp("two_users") / "two_users"
    includes = [f"-isystem{SOURCE / name}" for name in ("include", "ggml/include", "common", "vendor")]
    libraries = [f"-L{STOCK}", "-lllama-common", "-lllama", "-lggml", "-lggml-base"]
    source = ROOT / "tests/support/two_users.cpp"
    subprocess.run(["c++", "-std=c++17", "-Wall", "-Werror", *includes, source, "-o", built, *libraries], check=True)
    return built


def run(program, host, scenario, *flags):
    """Its results by name, and its log."""
    command = [str(word) for word in (program, scenario, "--no-repack", "-t", 2, "-c", 256, *flags)]
    environment = os.environ | {"LD_LIBRARY_PATH": str(host)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-2000:]
    return dict(line.split() for line in done.stdout.splitlines()), done.stderr


def test_a_second_model_is_refused_until_the_first_is_freed(program, tiny):
    truth, _ = run(program, STOCK, "models", "-m", tiny)
    assert truth["second"] == "loaded" and "failed" not in truth.values()

    results, log = run(program, HOST, "models", "-m", tiny, *CACHE_FLAGS)
    assert results == truth | {"second": "refused"}
    assert "another model in this process has the cache" in log


def test_a_second_context_does_not_take_the_place_of_the_first_ones_l1(program, tiny):
    with Device() as device:
        flags = ["-m", tiny, *placement(device)]
        truth, _ = run(program, STOCK, "contexts", *flags)
        results, _ = run(program, HOST, "contexts", *flags, *CACHE_FLAGS, "--expert-cache-l1-k", 12)
    assert len(truth) == 3 and "failed" not in truth.values()
    assert results == truth

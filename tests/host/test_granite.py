"""The real model gives stock's token ids and log-probabilities."""

import functools
import subprocess

import pytest
from places import GRANITE, STOCK
from serving import budgets, cached, prompt, stock

POLICIES = ["reuse", "lru", "lfu", "slfu", "wtinylfu"]
BUDGETS = ["smallest", "half", "full"]


@pytest.fixture(scope="module", params=["Q8_0", "Q4_K_M"])
def model(request):
    path = GRANITE.with_name(GRANITE.name.replace("Q8_0", request.param))
    if not path.exists():
        partial = path.with_suffix(".partial")
        command = [STOCK / "llama-quantize", "--allow-requantize", GRANITE, partial, request.param]
        subprocess.run(command, check=True, capture_output=True)
        partial.replace(path)
    return path


def several_requests(server):
    story = "The allotment committee met on Tuesday, and agreed to fit a meter on each of the three supply lines."
    return [server.complete(text, 4) for text in ("Why is the sea salty?", story, "def merge(")]


def deep_request(server):
    return server.complete(prompt(2040, vocabulary=49000), 16)


@functools.cache
def expected(model, requests):
    with stock(model, "-c", 2304) as server:
        return requests(server)


def check(model, budget, policy, requests):
    mib = budgets(model)[budget]
    with cached(model, mib, "-c", 2304, "--expert-cache-l2-policy", policy) as server:
        assert server.stats()["source"]["bytes_read"] == 0, "start-up read experts"
        assert requests(server) == expected(model, requests)
        l2 = server.stats()["l2"]
    assert (l2["policy"], l2["budget_bytes"], l2["leases"]) == (policy, mib << 20, 0)
    assert l2["allocated_bytes"] <= mib << 20
    assert (l2["evictions"] > 0) == (budget != "full")


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("budget", BUDGETS)
def test_several_requests(model, budget, policy):
    check(model, budget, policy, several_requests)


@pytest.mark.parametrize(
    ("budget", "policy"),
    [
        pytest.param(budget, policy, marks=[] if (budget, policy) == ("half", "reuse") else pytest.mark.full)
        for budget in BUDGETS
        for policy in POLICIES
    ],
)
def test_2048_tokens_deep(model, budget, policy):
    check(model, budget, policy, deep_request)

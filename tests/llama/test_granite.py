"""The real model gives stock's token ids and log-probabilities."""

import pytest
from granite import granite
from serving import budgets, cached, completion_request, prompt, steps_of, stock

POLICIES = ["reuse", "lru", "lfu", "slfu", "wtinylfu"]
BUDGETS = ["smallest", "half", "full"]


@pytest.fixture(scope="module", params=["Q8_0", pytest.param("Q4_K_M", marks=pytest.mark.full)])
def model(request):
    return granite(request.param)


FLAGS = ("-c", 2304, "-cram", 0, "--ctx-checkpoints", 0)
LONG = prompt(2060, vocabulary=49000)


def long_prompt(server):
    return server.complete(LONG[:2048], 8, cache_prompt=True)


def several_requests(server):
    story = "The allotment committee met on Tuesday, and agreed to fit a meter on each of the three supply lines."
    answers = [server.complete(text, 3) for text in ("Why is the sea salty?", story)]
    # One KV cache for the long prompt spares each combination from computing it again.
    server.ok("/slots/0?action=restore", {"filename": "deep"})
    reply = server.ok("/completion", completion_request(LONG, 3, cache_prompt=True))
    assert reply["timings"]["cache_n"] >= 2048
    return [*answers, steps_of(reply)]


@pytest.fixture(scope="module")
def expected(model, tmp_path_factory):
    """The flags that find the saved KV cache, and stock's answers from it."""
    flags = (*FLAGS, "--slot-save-path", tmp_path_factory.mktemp("slots"))
    with cached(model, None, *flags) as server:
        long_prompt(server)
        server.ok("/slots/0?action=save", {"filename": "deep"})
    with stock(model, *flags) as server:
        return flags, several_requests(server)


@pytest.fixture(scope="module")
def expected_long(model):
    with stock(model, *FLAGS) as server:
        return FLAGS, long_prompt(server)


def check(model, expected, budget, policy, requests):
    flags, answers = expected
    mib = budgets(model)[budget]
    with cached(model, mib, *flags, "--expert-cache-l2-policy", policy) as server:
        assert server.stats()["source"]["bytes_read"] == 0, "start-up read experts"
        assert requests(server) == answers
        l2 = server.stats()["l2"]
    assert (l2["policy"], l2["budget_bytes"], l2["leases"]) == (policy, mib << 20, 0)
    assert l2["allocated_bytes"] <= mib << 20
    assert (l2["evictions"] > 0) == (budget != "full")


# Every run has each policy and each budget; a full one has each pair.
@pytest.mark.parametrize(
    "policy, budget",
    [
        pytest.param(policy, budget, marks=[] if row % 3 == column else pytest.mark.full)
        for row, policy in enumerate(POLICIES)
        for column, budget in enumerate(BUDGETS)
    ],
)
def test_several_requests_and_one_2048_tokens_deep(model, expected, budget, policy):
    check(model, expected, budget, policy, several_requests)


@pytest.mark.full
@pytest.mark.parametrize("budget", BUDGETS)
def test_a_2048_token_prompt(model, expected_long, budget):
    check(model, expected_long, budget, "reuse", long_prompt)

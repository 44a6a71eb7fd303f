"""Every kernel gives the bits of the host's own op, and modes can be switched in a running server."""

import ctypes
import json
import re
import subprocess

import numpy as np
import pytest
from c_programs import shared_library
from kernels import CODED, COVERED, LIBRARY, both_ops, both_products
from models import Shape, Type, gguf, quantise, write_model
from places import HOST, STOCK
from serving import Server, cached, completion_request, conversation, prompt, stock, wait_until

from harness.architectures import with_mtp_block

MODES = {"hoisted": 1, "vnni": 2}
ROUTE = "/expert-cache/kernel"


def is_supported(mode):
    return LIBRARY.expert_arena_has_kernel(MODES[mode], int(Type.Q8_0), ctypes.c_size_t(32)) == 0


def weights_for(random, kind, rows, width):
    """Ordinary weights, any bytes at all, or every code at one extreme."""
    # Quantising to a codebook is slow, so those types' rows repeat.
    distinct = min(rows, 5) if kind.name in CODED else rows
    weights = quantise(random.normal(0, 10.0 ** random.integers(-4, 3), (distinct, width)), kind)
    weights = weights[np.arange(rows) % distinct]
    style = random.integers(3)
    if style == 1:
        return random.integers(0, 256, weights.shape, np.uint8)
    if style == 2:
        blocks = weights.reshape(-1, gguf.GGML_QUANT_SIZES[kind][1])
        # Both ends are left alone, as one of them holds the block's scale.
        blocks[:, 4:-4] = random.choice([0x00, 0xFF, 0x7F, 0x80], (len(blocks), 1))
    return weights


def inputs_for(random, tokens, width):
    inputs = random.normal(0, 1, (tokens, width)) * 10.0 ** random.integers(-6, 4, (tokens, 1))
    styles = random.integers(6, size=tokens)
    for style, constant in enumerate((0, 3, -3)):
        inputs[styles == style] = constant
    return inputs.astype(np.float32)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", COVERED)
def test_ragged_shapes_and_extreme_values(name, mode):
    if not is_supported(mode):
        pytest.skip(f"this CPU cannot run {mode}")
    random = np.random.default_rng(COVERED.index(name))
    kind = Type[name]
    finite = 0
    grain = max(64, gguf.GGML_QUANT_SIZES[kind][0])
    for tokens in [*range(1, 36), 257, 300] * 2:
        rows = int(random.integers(1, 70))
        width = grain * int(random.integers(1, 6))
        weights = weights_for(random, kind, rows, width)
        expected, actual = both_products(MODES[mode], kind, weights, inputs_for(random, tokens, width))
        # Which NaN comes out depends on the order of an instruction's operands.
        assert np.array_equal(np.isnan(actual), np.isnan(expected)), (tokens, rows, width)
        numbers = ~np.isnan(expected)
        assert np.array_equal(actual[numbers].view(np.uint32), expected[numbers].view(np.uint32)), (tokens, rows, width)
        finite += np.isfinite(expected).mean()
    assert finite > 50


def test_a_wrong_codebook_is_refused():
    both_ops()
    LIBRARY.expert_arena_last_error.restype = ctypes.c_char_p
    for kind, size, cause in [("Q8_0", 8, b"has no"), ("IQ3_S", 8, b"2048 bytes"), ("IQ3_S", 2048, b"already has")]:
        assert LIBRARY.expert_arena_set_codebook(int(Type[kind]), bytes(size), ctypes.c_size_t(size)) != 0
        assert cause in LIBRARY.expert_arena_last_error()


def test_every_mode_in_one_process(tmp_path):
    model = write_model(tmp_path / "model.gguf", Shape(layers=7, experts=4, expert_types=(*COVERED, "Q4_1")))

    def talk(server):
        # More tokens for one expert than go to a kernel at once.
        return [*conversation(server), server.complete(prompt(1030))]

    flags = ["-c", 2048, "-ub", 2048]
    with stock(model, *flags) as server:
        truth = talk(server)
    with cached(model, 2, *flags, "--expert-cache-control") as server:
        assert server.ok(ROUTE) == {"mode": "auto", "generation": 0} and talk(server) == truth
        assert re.search(r"q4_1 experts.* baseline kernel: the type is not covered", server.log)
        assert "does not give this host's bits" not in server.log
        for generation, mode in enumerate(["baseline", *filter(is_supported, MODES)], 1):
            state = {"mode": mode, "generation": generation}
            assert server.ok(ROUTE, {"mode": mode}) == state == server.ok(ROUTE) and talk(server) == truth
            assert server.ok("/completion", completion_request([5]))["expert_cache_kernel"] == state
        chat = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 4, "stream": True}
        with server.open("/v1/chat/completions", chat) as reply:
            assert reply.headers["X-Expert-Cache-Kernel-Mode"] == mode
            events = [json.loads(line[6:]) for line in reply if line.startswith(b"data: {")]
        assert len(events) > 1 and all(event["expert_cache_kernel"] == state for event in events)


def test_the_switch_refuses(tiny):
    with cached(tiny, 2) as server:
        assert server.call(ROUTE)[0] == server.call(ROUTE, {"mode": "baseline"})[0] == 404
        assert "expert_cache_kernel" not in server.ok("/completion", completion_request([5]))
    with cached(tiny, 1, "--expert-cache-control", "--cors-origins", "*", "-c", 4096) as server:
        unsupported = [{"mode": mode} for mode in MODES if not is_supported(mode)]
        for body in [{"mode": "fast"}, {"mode": "quick"}, {"mode": 1}, {}, [], *unsupported]:
            assert server.call(ROUTE, body)[0] == 400
        for headers in [
            {"Origin": "http://elsewhere.example"},
            {"Origin": "null"},
            {"Sec-Fetch-Site": "cross-site"},
            {"Host": "rebound.example", "Origin": "http://rebound.example"},
            {"X-Forwarded-For": "192.0.2.1"},
        ]:
            assert server.call(ROUTE, {"mode": "baseline"}, headers)[0] == 403
        with server.open("/completion", completion_request([5], 4000, stream=True)) as running:
            running.readline()
            assert server.call(ROUTE, {"mode": "baseline"})[0] == 409
        assert server.ok(ROUTE)["generation"] == 0
        wait_until(lambda: server.call(ROUTE, {"mode": "baseline"})[0] == 200)


def test_the_switch_refuses_a_peer_that_is_not_loopback(tiny):
    """In a network namespace of its own, which has one more address and no way out."""
    setup = 'ip link set lo up && ip address add 192.0.2.1/32 dev lo && exec "$@"'
    isolated = ["unshare", "--net", "sh", "-c", setup, "sh"]
    tried = subprocess.run([*isolated, "true"], check=False, capture_output=True)
    if tried.returncode != 0:
        pytest.skip("a network namespace cannot be made here")
    server = cached(tiny, 2, "--expert-cache-control", "--host", "0.0.0.0", wrapper=isolated)

    def status(address, route):
        client = ["nsenter", "--target", str(server.process.pid), "--net", "curl", "--noproxy", "*", "-so/dev/null"]
        body = ["-d", '{"mode": "baseline"}'] if route == ROUTE else []
        url = f"http://{address}:{server.port}{route}"
        return subprocess.run(
            [*client, "-w%{http_code}", *body, url], check=False, capture_output=True, text=True
        ).stdout

    try:
        wait_until(lambda: "expert cache" in server.log and status("127.0.0.1", "/health") == "200")
        assert (status("192.0.2.1", "/health"), status("192.0.2.1", ROUTE)) == ("200", "403")
        assert status("127.0.0.1", ROUTE) == "200"
    finally:
        server.stop()


def test_the_switch_is_not_implemented_in_multi_model_serving(tiny_copy):
    with Server(HOST, None, "--models-dir", tiny_copy.parent, "--expert-cache", "--expert-cache-control") as router:
        assert router.call(ROUTE)[0] == router.call(ROUTE, {"mode": "baseline"})[0] == 501


def test_the_draft_mtp_loop_allocates_nothing_of_its_own(generator, tmp_path):
    model, flags = with_mtp_block(generator, tmp_path)
    counter = shared_library("count_draft_allocations.c", tmp_path / "counter.so", "-ldl")

    flags += ["--spec-type", "draft-mtp", "--spec-draft-p-min", 0]

    def run(programs, *more):
        tally = tmp_path / "tally"
        env = {"LD_PRELOAD": str(counter), "TALLY_FILE": str(tally)}
        with Server(programs, model, *flags, *more, env=env) as server:
            # The first request sizes the buffers, and is not counted.
            server.ok("/completion", completion_request(prompt(4), 6, n_probs=0))
            tally.touch()
            reply = server.ok("/completion", completion_request(prompt(20), 12, n_probs=0, return_tokens=True))
        count = tally.stat().st_size
        timings = reply["timings"]
        tally.unlink()
        return count, (reply["tokens"], timings["draft_n"], timings["draft_n_accepted"])

    before, truth = run(STOCK)
    after, answer = run(HOST, "--expert-cache", "--expert-cache-l2-mib", 3)
    print(f"allocations: {before} in stock, {after} patched; drafted and accepted: {truth[1:]}")
    assert answer == truth and truth[1] > 0
    assert before > 10 and after == 0

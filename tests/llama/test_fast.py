"""With the fast kernels, output is the same for any budget, threads, micro-batch, prefix reuse or neighbours."""

import shutil

import pytest
from kernels import COVERED
from models import Shape, write_lora, write_model
from places import GRANITE
from remote import Device, placement
from serving import Refused, cached, completion_request, prompt, refusal, steps_of, stock

from harness.architectures import LEFT_OUT, generate

FAST = ("--expert-cache-kernel", "fast", "--fit", "off", "--no-warmup", "--repack")
WARNING = "output may depend on threads and batches"
GO_ON = "--expert-cache-allow-varying"
NAMED = ["granitemoe", "qwen3moe", "gpt-oss"]
# These are refused.
VARYING = ["grok", "inkling2", "laguna", "metis16", "minimax-01", "minimax-m3", "zaya1"]

SETTINGS = [
    ["-t", 3, "-ub", 24, "-b", 72],
    ["-t", 16, "-ub", 7, "--expert-cache-l2-policy", "lru"],
    ["-np", 3, "--kv-unified", "-ub", 50],
]


def prompts_of(length):
    first = prompt(length)
    return [first, first[: length * 2 // 3] + prompt(9, 1), prompt(3, 2)]


def alone(server, prompts):
    return [server.complete(tokens) for tokens in prompts]


def with_reuse(server, prompts):
    return [server.complete(tokens, cache_prompt=True) for tokens in prompts]


def at_once(server, prompts):
    return [steps_of(answer) for answer in server.ok("/completion", completion_request(prompts))]


def start(model, mib, length, *flags):
    return cached(model, mib, *FAST, "-c", 3 * (length + 20), *flags)


def assert_invariant(model, length, *flags, settings=SETTINGS, small_mib=None):
    prompts = prompts_of(length)
    with start(model, None, length, *flags, "-t", 1) as server:
        truth = alone(server, prompts)
        # A reply's tokens were computed one at a time, and are now part of a prompt.
        replied = [step[0][0] for step in truth[0][:5]]
        assert server.complete(prompts[0] + replied, 3) == truth[0][5:]
    for own_flags in settings:
        with start(model, small_mib, length, *flags, *own_flags) as server:
            assert with_reuse(server, prompts) == truth, own_flags
            assert at_once(server, prompts) == truth, own_flags
            assert WARNING not in server.log
    return truth


@pytest.mark.full
@pytest.mark.parametrize("flags", [[], ["-ctk", "q8_0", "-ctv", "q8_0"]], ids=str)
def test_a_long_prompt(tiny, flags):
    separate_caches = ["-np", 3, "--no-kv-unified"]
    assert_invariant(tiny, 600, *flags, settings=[*SETTINGS, separate_caches], small_mib=2)


@pytest.mark.full
@pytest.mark.parametrize("name", NAMED)
def test_architectures(generator, tmp_path, name):
    (model,) = generate(generator, tmp_path, f"^{name}$")
    assert_invariant(model, 600, "--override-kv", f"{name}.context_length=int:4096")


@pytest.mark.full
def test_every_type_and_an_adapter(tmp_path):
    shape = Shape(layers=7, experts=4, dense_type="Q4_K", expert_types=(*COVERED, "Q4_1", "F16", "BF16"))
    adapter = write_lora(tmp_path / "lora.gguf", shape)
    assert_invariant(write_model(tmp_path / "model.gguf", shape), 70, "--lora-init-without-apply", "--lora", adapter)


def test_replies_that_share_a_prompt(tiny):
    with start(tiny, None, 100, "-np", 3, "--kv-unified") as server:
        truth = server.complete(prompt(100))
        replies = server.ok("/completion", completion_request(prompt(100), n_cmpl=3))
        assert [steps_of(reply) for reply in replies] == [truth] * 3


def test_it_is_near_to_stock_and_never_chosen_unasked(tiny):
    with stock(tiny) as server:
        theirs = server.complete(prompt(100), 1)
    with cached(tiny, None) as server:
        assert server.complete(prompt(100), 1) == theirs and "fast" not in server.log
    with start(tiny, None, 100, "--expert-cache-control") as server:
        ours = server.complete(prompt(100), 1)
        status, reply = server.call("/expert-cache/kernel", {"mode": "auto"})
        assert status == 400 and "only at start" in reply["error"]["message"]
    assert ours != theirs and ours[0][0] == pytest.approx(theirs[0][0], abs=0.05)


@pytest.mark.parametrize(
    "flags", [["-fa", "off"], ["-ctk", "q4_0"], ["--context-shift"], ["--cache-reuse", 64]], ids=str
)
def test_what_it_does_not_cover_is_refused_by_name(tiny, flags):
    line = next(line for line in refusal(start(tiny, None, 100, *flags)).splitlines() if WARNING in line)
    assert flags[0] in line and GO_ON in line
    with start(tiny, None, 100, *flags, GO_ON) as server:
        server.complete(prompt(5), n_cache_reuse=64)
        assert server.log.count(WARNING) == 1


def test_a_device_and_a_window_for_each_slot_are_refused(tiny, generator, tmp_path):
    with Device() as device:
        assert "what a device computes" in refusal(start(tiny, None, 100, *placement(device)))
    (model,) = generate(generator, tmp_path, "^gpt-oss$")
    assert "need --kv-unified" in refusal(start(model, None, 50, "-np", 2))


def test_a_request_to_shift_cached_keys_is_refused(tiny):
    with start(tiny, None, 100) as server:
        status, reply = server.call("/completion", completion_request(prompt(5), n_cache_reuse=64))
        assert status == 400 and "n_cache_reuse" in reply["error"]["message"]
        server.complete(prompt(5))


@pytest.mark.full
def test_granite():
    assert_invariant(GRANITE, 600, small_mib=400)


@pytest.mark.full
def test_all_architectures(generator, tmp_path):
    varying = []
    for model in generate(generator, tmp_path):
        name = model.name.removesuffix("-moe.gguf")
        try:
            if name not in LEFT_OUT:
                assert_invariant(model, 70, settings=[["-t", 3, "-np", 3, "--kv-unified", "-ub", 24]])
        except Refused as refused:
            assert WARNING in str(refused), name
            varying.append(name)
    shutil.rmtree(tmp_path)
    assert sorted(varying) == VARYING

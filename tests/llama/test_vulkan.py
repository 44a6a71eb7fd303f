"""The device tier on Vulkan, with Mesa's lavapipe: real events, buffer limits and op offload. Run `ci/test --devices`."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from c_programs import preloadable
from models import Shape, write_model
from places import CACHE, COMMAND, HOST
from remote import DeviceSize
from serving import cached, completion_request, prompt, stock

from harness.architectures import generate
from lavapipe.build import module
from release import conda

pytestmark = pytest.mark.devices

PLACEMENT = ["-dev", "Vulkan0", "-ngl", 99, "-cmoe", "-fa", "off", "--fit", "off", "--no-warmup"]
LEAST = ["--expert-cache-l1-k", 2, "--expert-cache-exchange-r", 4, "--expert-cache-elevator-p", 4]
QUARTER = ["--expert-cache-l1-k", 12]
OFFLOAD_ALL = {"GGML_OP_OFFLOAD_MIN_BATCH": "1"}
SMALL = Shape(width=64, expert_width=64, heads=1, kv_heads=1)


@pytest.fixture(scope="module")
def vulkan():
    os.environ.setdefault("EXPERT_ARENA_CACHE", str(CACHE))
    return conda.lavapipe() | {"GGML_BACKEND_PATH": str(module())}


def decode(server):
    """From one token every batch is decode, where upstream's cache builds the same graph as ours."""
    return [server.complete([token], 24) for token in (9, 30)]


def prefill(server):
    return [server.complete(prompt(70, seed), 1) for seed in (1, 2)]


@pytest.fixture(scope="module")
def upstreams_decode(tiny, vulkan):
    with stock(tiny, *PLACEMENT, "--moe-cache-mib", 4, env=vulkan) as server:
        return decode(server)


@pytest.fixture(scope="module")
def offloaded_prefill(tiny, vulkan):
    """With an L1, even a prompt's last layer, which has one token, is on the device."""
    with stock(tiny, *PLACEMENT, env=vulkan | OFFLOAD_ALL) as server:
        truth = prefill(server)
    with stock(tiny, *PLACEMENT, "--no-op-offload", env=vulkan) as server:
        assert prefill(server) != truth, "the device did not compute the prompt's experts"
    return truth


@pytest.mark.parametrize(
    ("l2_mib", "flags"),
    [
        (1, LEAST),
        (1, [*LEAST, "--demote-k-hot", "on", "--expert-cache-l1-policy", "lru"]),
        (2, [*QUARTER, "--demote-k-hot", "on"]),
        (0, QUARTER),
        (None, ["--expert-cache-l1-k", 48]),
    ],
    ids=["least", "least with demotion", "demotion", "no L2", "all"],
)
def test_every_cache_state_equals_upstreams_cache(tiny, vulkan, upstreams_decode, offloaded_prefill, l2_mib, flags):
    with cached(tiny, l2_mib, *PLACEMENT, *flags, env=vulkan) as server:
        assert decode(server) == upstreams_decode
        assert prefill(server) == offloaded_prefill
        assert decode(server) == upstreams_decode
        l1 = server.stats()["l1"]
    assert l1["misses"] > 0 and l1["leases"] == 0 and (l1["bytes_downloaded"] > 0) == ("--demote-k-hot" in flags)


@pytest.mark.parametrize("flags", [[], QUARTER], ids=["no L1", "L1"])
def test_a_fault_in_prefill_on_the_device_fails_one_request(tiny, vulkan, offloaded_prefill, fault, flags):
    with cached(tiny, 1, *PLACEMENT, *flags, env=vulkan | OFFLOAD_ALL | fault[1]) as server:
        assert prefill(server) == offloaded_prefill
        fault[0].write_text("eio")
        status, reply = server.call("/completion", completion_request(prompt(70, 1)))
        assert status == 500 and "stage read" in reply["error"]["message"]
        fault[0].unlink()
        assert prefill(server) == offloaded_prefill


def test_with_no_l1_a_prompt_is_offloaded_and_decode_is_not(tiny, vulkan):
    with stock(tiny, *PLACEMENT, env=vulkan) as plain, cached(tiny, 1, *PLACEMENT, env=vulkan) as server:
        assert server.complete(prompt(70)) == plain.complete(prompt(70))


@pytest.mark.parametrize("flags", [[], QUARTER], ids=["no L1", "L1"])
def test_a_pass_uploads_a_layer_ahead(vulkan, tmp_path, flags):
    model = write_model(tmp_path / "model.gguf", Shape(layers=5, expert_width=704))
    shared = [*PLACEMENT, "-ub", 48]
    with stock(model, *shared, env=vulkan | OFFLOAD_ALL) as server:
        truth = server.complete(prompt(150), 1)
    with cached(model, None, *shared, *flags, env=vulkan | OFFLOAD_ALL) as server:
        for _ in range(2):
            assert server.complete(prompt(150), 1) == truth
            server.complete([9], 4)
        assert server.stats()["gathered"]["bytes_uploaded_ahead"] > 0


def test_stocks_placement_gives_stocks_answers_on_a_device_of_any_size(tiny, vulkan, tmp_path):
    def experts_in_ram(spare_mib):
        env = vulkan | DeviceSize(tmp_path, 1024 + spare_mib).variables
        flags = ["-dev", "Vulkan0", "-fa", "off", "--no-warmup", "-ub", 48]
        with stock(tiny, *flags, env=env) as server:
            truth = server.complete(prompt(70), 3)
        with cached(tiny, None, *flags, env=env) as server:
            assert server.complete(prompt(70), 3) == truth
            cached_bytes = server.stats().get("source", {}).get("expert_bytes", 0)
        assert ("the cache steps aside" in server.log) == (cached_bytes == 0)
        return cached_bytes

    most, some, none = map(experts_in_ram, (8, 12, 2000))
    assert most > some > none == 0


def test_plan_keeps_experts_off_a_gpu_that_shares_the_ram(tiny, vulkan, tmp_path):
    """ggml also looks for back ends in the current directory, which leaves its variable free for our question."""
    (tmp_path / module().name).symlink_to(module())
    sized = DeviceSize(tmp_path, 1030).variables
    odd = preloadable("odd_device.c", tmp_path)

    def planned(oddity):
        env = os.environ | conda.lavapipe() | sized | {"LD_PRELOAD": f"{sized['LD_PRELOAD']} {odd}", "ODDITY": oddity}
        return subprocess.check_output([COMMAND, "plan", tiny, "--programs", HOST], env=env, cwd=tmp_path, text=True)

    assert "As in stock" in planned("none")
    assert "-ngl 99 -cmoe" in planned("unified")


def test_banks_stay_within_the_largest_buffer(tmp_path, vulkan):
    model = write_model(tmp_path / "model.gguf", Shape(layers=6))
    with stock(model, *PLACEMENT, "--moe-cache-mib", 4, env=vulkan) as server:
        truth = decode(server)
    limited = vulkan | {"GGML_VK_FORCE_MAX_BUFFER_SIZE": str(4 << 20), "GGML_VK_SUBALLOCATION_BLOCK_SIZE": str(4 << 20)}
    with cached(model, 2, *PLACEMENT, "--expert-cache-l1-k", 96, "-ub", 32, "-lv", 4, env=limited) as server:
        assert decode(server) == truth
        assert len(re.findall(r"3 layers, q8_0", server.log)) == 2
        assert server.stats()["l1"]["slots"] == 96


def test_front_rolling(generator, tmp_path, vulkan):
    (model,) = generate(generator, tmp_path, "deepseek4")
    with stock(model, *PLACEMENT, "--moe-cache-mib", 256, env=vulkan) as server:
        truth = server.complete([9], 8)
    with cached(
        model, None, *PLACEMENT, "--expert-cache-l1-k", 8, "--expert-cache-roll", "deepseek4", env=vulkan
    ) as server:
        assert server.complete([9], 8) == truth
        assert server.stats()["front"]["uploads"] > 8


def test_the_validation_layer_finds_nothing_that_upstreams_cache_does_not(tiny, vulkan):
    def findings(server):
        with server:
            decode(server)
            prefill(server)
        assert "VK_LAYER_KHRONOS_validation" in server.log
        return set(re.findall(r"\b(?:VUID|SYNC-HAZARD|UNASSIGNED)-[\w-]+", server.log))

    env = vulkan | {"VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation", "VK_LOADER_DEBUG": "layer"}
    upstreams = findings(stock(tiny, *PLACEMENT, "--moe-cache-mib", 4, env=env))
    assert findings(cached(tiny, 2, *PLACEMENT, *QUARTER, "--demote-k-hot", "on", env=env)) <= upstreams


def test_events_and_memory_are_flat_over_5000_tokens(tmp_path, vulkan):
    events = tmp_path / "events"
    env = vulkan | {"LD_PRELOAD": preloadable("count_vulkan_events.c", tmp_path), "EVENTS_FILE": str(events)}
    model = write_model(tmp_path / "model.gguf", SMALL)

    def after(server, requests):
        for _ in range(requests):
            server.generate([9], 250, n_probs=0)
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        return events.stat().st_size, int(re.search(r"RssAnon:\s+(\d+)", status)[1])

    with cached(model, 1, *PLACEMENT, *QUARTER, "--demote-k-hot", "on", "--cache-ram", 0, env=env) as server:
        early_events, early_kib = after(server, 2)
        late_events, late_kib = after(server, 18)
    assert 0 < early_events == late_events < 32
    assert late_kib < early_kib + 8192

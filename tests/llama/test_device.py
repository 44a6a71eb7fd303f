"""With an L1, output equals the same placement with no cache."""

import json
import shlex

import pytest
from models import Shape, write_lora, write_model
from places import HOST
from remote import Device, endpoints, placement
from serving import Server, budgets, cached, completion_request, conversation, prompt, refusal, steps_of, stock

from harness.architectures import generate

SILIANG = shlex.split(
    "-ngl 99 -ncmoe 43 -nkvo --no-op-offload -c 4096 -b 512 -ub 512 -t 2 -tb 2 --parallel 1 --expert-cache"
    " --expert-cache-l2-mib 8192 --expert-cache-l2-policy lru --expert-cache-l1-k 216 --expert-cache-exchange-r 12"
    " --expert-cache-elevator-p 12 --expert-cache-l1-policy slfu --admit-k-cold on --demote-k-hot on"
    " --expert-cache-roll deepseek4 --no-expert-cache-prefill"
)
LEAST = ["--expert-cache-l1-k", 2, "--expert-cache-exchange-r", 4, "--expert-cache-elevator-p", 4]
QUARTER = ["--expert-cache-l1-k", 12]


@pytest.fixture(scope="module")
def device():
    with Device() as running:
        yield running


def talk(server):
    return [*conversation(server), server.complete(prompt(9, 5), 48)]


@pytest.fixture(scope="module")
def placed_truth(tiny, device):
    with stock(tiny, *placement(device)) as server:
        return talk(server)


def run(model, mib, flags, truth, requests=talk):
    with cached(model, mib, *flags) as server:
        assert requests(server) == truth
        stats = server.stats()
    assert stats["l1"]["leases"] == 0 and stats["l1"]["misses"] > 0 and stats["l1"]["bytes_uploaded"] > 0
    assert stats["l1"]["allocated_bytes"] <= stats["l1"]["budget_bytes"]
    return stats


def both(model, mib, shared_flags, flags, requests=talk):
    with stock(model, *shared_flags) as server:
        truth = requests(server)
    return run(model, mib, [*shared_flags, *flags], truth, requests)


@pytest.mark.parametrize("policy", ["reuse", "lru", "lfu", "slfu", "wtinylfu"])
@pytest.mark.parametrize("size", [LEAST, QUARTER], ids=["least", "quarter"])
@pytest.mark.parametrize("demote", ["on", "off"])
def test_policies(tiny, device, placed_truth, policy, size, demote):
    flags = [*placement(device), *size, "--expert-cache-l1-policy", policy, "--demote-k-hot", demote]
    l1 = run(tiny, 2, flags, placed_truth)["l1"]
    assert (l1["policy"], l1["slots"]) == (policy, size[1]) and l1["fence_waits"] > 0
    assert (l1["demotions"] > 0) == (demote == "on" and l1["evictions"] > 0)
    assert l1["hits"] > 0 or size is LEAST


@pytest.mark.parametrize("prefill", ["--expert-cache-prefill", "--no-expert-cache-prefill"])
@pytest.mark.parametrize("cold", ["on", "off"])
@pytest.mark.parametrize("l2_mib", [0, 1, None])
def test_switches_with_and_without_l2(tiny, device, placed_truth, prefill, cold, l2_mib):
    stats = run(tiny, l2_mib, [*placement(device), *QUARTER, prefill, "--admit-k-cold", cold], placed_truth)
    assert ("l2" in stats) == (l2_mib != 0)


def test_only_prefill_on_the_device_uploads_a_prompts_experts(tiny, device):
    for flag, uploads in (("--expert-cache-prefill", True), ("--no-expert-cache-prefill", False)):
        with cached(tiny, 2, *placement(device), *QUARTER, flag) as server:
            server.complete(prompt(70), 1)
            l1 = server.stats()["l1"]
        assert (l1["bytes_uploaded"] > 0, l1["resident"]) == (uploads, 0)


@pytest.mark.parametrize(("size", "slots"), [("4", 15), ("auto", 48)])
def test_a_size_in_mib(tiny, device, placed_truth, size, slots):
    flags = [*placement(device), "--expert-cache-l1-mib", size, "--fit", "on"]
    assert run(tiny, 2, flags, placed_truth)["l1"]["slots"] == slots


def test_reports(tiny, device):
    with cached(tiny, 2, *placement(device), *QUARTER, "--metrics", "--expert-cache-route-stats") as server:
        talk(server)
        stats, metrics = server.stats(), server.ok("/metrics")
    assert sum(layer["l1_hits"] for layer in stats["layers"]) == stats["l1"]["hits"] > 0
    assert f'hits_total{{tier="l1"}} {stats["l1"]["hits"]}\n' in metrics
    assert "L1 hit rate" in server.log and "routes from L1" in server.log


@pytest.mark.parametrize("size", [LEAST[:2], QUARTER], ids=["least", "quarter"])
def test_parallel_slots(tiny, device, size):
    request = completion_request([prompt(5 + 9 * seed, seed) for seed in range(4)], 12)

    def requests(server):
        return [steps_of(reply) for reply in server.ok("/completion", request)]

    both(tiny, 2, [*placement(device), "-np", 4], [*size, "--demote-k-hot", "on"], requests)


def test_lora(tiny, device, tmp_path):
    both(tiny, 2, [*placement(device), "--lora", write_lora(tmp_path / "lora.gguf", Shape())], QUARTER)


def test_mixed_schemas_on_two_devices(device, tmp_path):
    model = write_model(tmp_path / "model.gguf", Shape(layers=6, expert_types=("Q8_0", "Q4_0", "MXFP4", "Q5_0")))
    with Device() as second:
        stats = both(model, 4, placement(device, second), ["--expert-cache-l1-k", 30, "--demote-k-hot", "on"])
    assert all(layer["l1_hits"] > 0 for layer in stats["layers"])


def test_rows_that_are_no_multiple_of_512_wide_in_every_slot(device, tmp_path):
    model = write_model(tmp_path / "model.gguf", Shape(expert_width=704, expert_types=("Q4_0", "Q8_0")))
    # So few slots that the last is used over and over.
    both(model, 4, placement(device), LEAST)


def test_some_layers_left_on_the_cpu(tiny, device):
    stats = both(tiny, 2, [*endpoints(device), "-ngl", 2, "-cmoe"], QUARTER)
    assert [layer["l1_hits"] > 0 for layer in stats["layers"]] == [False, False, True]


def test_a_device_with_no_l1(tiny, device, placed_truth):
    with cached(tiny, 2, *placement(device)) as server:
        assert talk(server) == placed_truth and "l1" not in server.stats()


def test_a_read_fault_under_l1_fails_one_request(tiny, device, placed_truth, fault):
    fault_file, env = fault
    with cached(tiny, 1, *placement(device), *QUARTER, "--demote-k-hot", "on", env=env) as server:
        stream = server.open("/completion", completion_request(prompt(3), 900, stream=True))
        stream.readline()
        fault_file.write_text("eio")
        assert b"Input/output error" in stream.read()
        fault_file.unlink()
        assert talk(server) == placed_truth


@pytest.mark.parametrize("moment", ["idle", "generating"])
def test_a_device_that_disappears(tiny, moment):
    with Device() as doomed:
        with stock(tiny, *placement(doomed)) as server:
            truth = server.ok("/completion", completion_request(prompt(3), 900))["content"]
        with cached(tiny, 2, *placement(doomed), *QUARTER) as server:
            if moment == "generating":
                stream = server.open("/completion", completion_request(prompt(3), 900, stream=True))
                events = [stream.readline()]
            doomed.process.kill()
            doomed.process.wait()
            if moment == "generating":
                *tokens, last = [json.loads(line.split(b":", 1)[1]) for line in events + list(stream) if line.strip()]
                assert truth.startswith("".join(token["content"] for token in tokens))
                assert "RPC device was lost" in str(last)
            for length in (3, 70):
                status, reply = server.call("/completion", completion_request(prompt(length)))
                assert status in (500, 503) and doomed.address in reply["error"]["message"]


@pytest.fixture(scope="module")
def deepseek4(generator, tmp_path_factory):
    return generate(generator, tmp_path_factory.mktemp("deepseek4"), "deepseek4")[0]


@pytest.mark.full
def test_the_siliang_engines_command(deepseek4, device):
    split = SILIANG.index("--expert-cache")
    stats = both(deepseek4, None, [*endpoints(device), *SILIANG[:split]], SILIANG[split:])
    assert stats["front"]["uploads"] > 200 and stats["front"]["fence_waits"] > 0


@pytest.mark.full
@pytest.mark.parametrize("devices", [1, 2])
def test_rolling_under_pressure(deepseek4, device, devices):
    flags = ["--expert-cache-roll", "deepseek4", "--expert-cache-l1-k", 8, "--demote-k-hot", "on"]
    with Device() as second:
        shared_flags = [*placement(*[device, second][:devices]), *(["-ts", "3,2"] if devices == 2 else [])]
        assert both(deepseek4, budgets(deepseek4)["smallest"], shared_flags, flags)["front"]["uploads"] > 100


@pytest.mark.parametrize(
    ("flags", "rule"),
    [
        (["--expert-cache-l1-k", 1], "K is 1, and must be at least top-k"),
        ([*QUARTER, "--expert-cache-exchange-r", 3], "R is 3, and must be at least 2 x top-k"),
        ([*QUARTER, "--expert-cache-elevator-p", 3], "P is 3, and must be at least 2 x top-k"),
        (["--expert-cache-l1-mib", 1], "the smallest that works is 2 MiB"),
        ([*QUARTER, "--expert-cache-l1-mib", 4], "give one"),
        (["--expert-cache-exchange-r", 4], "needs an L1"),
        (["--expert-cache-elevator-p", 4], "needs an L1"),
        (["--demote-k-hot", "on"], "needs an L1"),
        (["--expert-cache-l2-mib", 0], "needs an L1"),
        ([*QUARTER, "--demote-k-hot", "on", "--expert-cache-l2-mib", 0], "moves experts into L2"),
        (["--expert-cache-roll", "deepseek4"], "needs a deepseek4 model, and this is qwen3moe"),
        ([*QUARTER, "-ngl", 0], "L1 needs layers that are on a device"),
        ([*QUARTER, "--moe-cache-mib", 4], "use --expert-cache-l1-mib"),
    ],
    ids=lambda value: " ".join(map(str, value)) if isinstance(value, list) else "",
)
def test_an_impossible_combination_is_refused_with_its_rule(tiny, device, flags, rule):
    assert rule in refusal(cached(tiny, None, *placement(device), *flags))


def test_upstreams_own_cache_works_without_our_flag(tiny, device):
    flags = [*placement(device), "--moe-cache-mib", 4]
    with stock(tiny, *flags) as server:
        expected = conversation(server)
    with Server(HOST, tiny, *flags) as server:
        assert conversation(server) == expected


def test_l1_or_rolling_with_no_device_is_refused(tiny, deepseek4):
    assert "L1 needs a device" in refusal(cached(tiny, 2, *QUARTER, "-dev", "none"))
    assert "roll needs a device" in refusal(cached(deepseek4, None, "--expert-cache-roll", "deepseek4", "-dev", "none"))


@pytest.mark.parametrize("k", [2, 40])
def test_the_size_of_l1_does_not_decide_a_batchs_path(tiny, device, k):
    """Only a batch that runs from slots brings experts into K."""
    request = completion_request([prompt(5, seed) for seed in range(4)], 6)
    with cached(tiny, 2, *placement(device), "-np", 4, "--kv-unified", "--expert-cache-l1-k", k) as server:
        server.ok("/completion", request)
        assert server.stats()["l1"]["resident"] > 0


def test_an_l1_too_small_for_the_longest_decode_batch_is_refused(tiny, device):
    flags = [*placement(device), "-np", 8]
    assert "it must be at least 12, to hold the experts of the longest" in refusal(cached(tiny, 2, *flags, *LEAST))
    assert "the smallest that works is 4 MiB" in refusal(cached(tiny, 2, *flags, "--expert-cache-l1-mib", 3))

"""What `serve` puts on devices of several sizes, with the defaults, and what happens when one fills up later."""

import json
import re

import pytest
from command import ENVIRONMENT, command, report
from models import Shape, write_lora, write_model
from places import COMMAND, HOST, STOCK
from remote import DeviceSize, placement
from serving import TypedServer, cached, completion_request, conversation, prompt, stock

# Six layers, each with 13 MiB of experts in three tensors.
SHAPE = Shape(layers=6, experts=32, expert_width=512, context=512)
EXPERT_BYTES = 6 * 32 * 3 * 512 * 272
# Besides what the model takes, llama.cpp leaves this free.
MARGIN_MIB = 1024


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("placement") / "model.gguf", SHAPE)


def served(model, device, programs=HOST, **variables):
    return TypedServer(
        [COMMAND, "serve", model, "--programs", programs, "--", "--rpc", device.address], ENVIRONMENT | variables
    )


def stocks_answers(model, device):
    with TypedServer(
        [STOCK / "llama-server", "-m", model, "--no-repack", "-c", 512, "--rpc", device.address]
    ) as server:
        return conversation(server)


@pytest.mark.parametrize("programs", [HOST, STOCK], ids=["patched", "plug-in"])
@pytest.mark.parametrize("spare_mib", [8, 40, pytest.param(45, marks=pytest.mark.full), 50, 2000])
def test_serve_gives_stocks_answers_on_a_device_of_any_size(model, tmp_path, spare_mib, programs):
    with DeviceSize(tmp_path, MARGIN_MIB + spare_mib).device() as device:
        truth = stocks_answers(model, device)
        # Unless it is asked for, the plug-in is left out for a model that fits in RAM.
        with served(model, device, programs, LLAMA_ARG_EXPERT_CACHE="1") as server:
            assert conversation(server) == truth
    assert "-cmoe" not in server.log and "-ngl" not in server.log
    assert ("The whole model should fit" in server.log) == (spare_mib == 2000) != ("As in stock" in server.log)


def test_the_cache_has_what_does_not_fit_even_part_of_a_layer(model, tmp_path):
    def tensors_in_ram(spare_mib):
        with DeviceSize(tmp_path, MARGIN_MIB + spare_mib).device() as device, served(model, device) as server:
            cached_bytes = server.stats().get("source", {}).get("expert_bytes", 0)
        assert ("the cache steps aside" in server.log) == (cached_bytes == 0)
        return cached_bytes * 18 // EXPERT_BYTES

    counts = [tensors_in_ram(spare_mib) for spare_mib in (8, 40, 45, 50, 2000)]
    assert counts == sorted(set(counts), reverse=True) and (counts[0], counts[-1]) == (18, 0)
    assert any(count % 3 for count in counts)


@pytest.mark.full
def test_plan_predicts_both_placements(model, tmp_path):
    def predicted(spare_mib):
        with DeviceSize(tmp_path, MARGIN_MIB + spare_mib).device() as device:
            return report("plan", model, "--", "--rpc", device.address)["predicted"]["with_gpu"]

    small, large = map(predicted, (410, 450))
    assert 0 < small["share_on_device"] < large["share_on_device"] < 1 and not small["is_link_measured"]
    for speed in ("whole_layers_tokens_per_second", "l1_tokens_per_second"):
        assert 0 < small[speed] < large[speed]


@pytest.mark.full
def test_serve_takes_the_winner_of_doctors_race_for_that_model_and_device(model, tiny, tmp_path):
    size = DeviceSize(tmp_path, MARGIN_MIB + 45)
    with size.device() as device, size.device() as another:
        variables = {"EXPERT_ARENA_CACHE": str(tmp_path), "LLAMA_ARG_RPC": device.address}
        assert "doctor --gpu" in command("plan", model, **variables).stdout
        check = report("doctor", "--gpu", model, **variables)["gpu_check"]
        assert check["passed"] and check["is_same_in_any_cache_state"] and check["link_bytes_per_second"] > 1e6
        (record,) = tmp_path.glob("gpu-checks/*.json")
        (race,) = json.loads(record.read_text())["races"]
        assert report("plan", model, **variables)["predicted"]["with_gpu"]["is_link_measured"]

        # Which wins here says nothing of a GPU, so each verdict is written in.
        for factor, has_l1 in ((0.7, False), (1.5, True)):
            race["l1"] = {phase: factor * rate for phase, rate in race["whole_layers"].items()}
            record.write_text(json.dumps(check | {"races": [race]}))
            with served(model, device, EXPERT_ARENA_CACHE=str(tmp_path)) as server:
                server.complete([9])
                assert ("l1" in server.stats()) == has_l1
            assert re.search(f"L1 {'won' if has_l1 else 'did not win'} its race with whole layers: ", server.log)

        assert "-cmoe" not in report("plan", tiny, **variables)["command"]
        assert "-cmoe" not in report("plan", model, **variables | {"LLAMA_ARG_RPC": another.address})["command"]


@pytest.mark.parametrize(("spare_mib", "ahead"), [(10, None), (30, 0), (40, 1), (200, 3)])
def test_a_pass_stages_as_much_as_the_device_can_spare(model, tmp_path, spare_mib, ahead):
    """`ahead` of a layer's three tensors have a second buffer. With None, not even one layer is kept."""
    size = DeviceSize(tmp_path, 4000)
    tokens = prompt(500, vocabulary=256)
    with size.device() as device:
        flags = [*placement(device), "-ub", 128]
        with stock(model, *flags) as server:
            truth = server.complete(tokens)
        with cached(model, None, *flags, "--expert-cache-l1-k", 8) as server:
            # Half of what is free may be taken, and the server's own buffers have about 14 MiB.
            size.set(14 + spare_mib)
            assert server.complete(tokens) == truth
            before = server.stats()["gathered"]
            assert server.complete(tokens) == truth
            uploaded = {
                name: (count - before[name]) / EXPERT_BYTES for name, count in server.stats()["gathered"].items()
            }
    assert (uploaded["bytes_uploaded"] > 1) == (ahead is None) == ("too little free memory" in server.log)
    # The first layer has none before it, and the last is skipped for all but one token.
    assert uploaded["bytes_uploaded_ahead"] == pytest.approx((ahead or 0) / 3 * 4 / 6, abs=0.06)


def test_a_device_that_runs_out_of_memory_late_fails_one_request(tiny, tmp_path):
    """A large adapter that was off at start makes the compute buffers grow."""
    size = DeviceSize(tmp_path, 4000)
    request = completion_request(prompt(70), lora=[{"id": 0, "scale": 0.5}])
    with size.device() as device:
        flags = [*placement(device), "--lora-scaled", f"{write_lora(tmp_path / 'lora.gguf', Shape(), 4096)}:0"]
        with stock(tiny, *flags) as server:
            truth = server.ok("/completion", request)["completion_probabilities"]
        with cached(tiny, 2, *flags, "--expert-cache-l1-k", 12) as server:
            server.complete([9])
            size.set(1)
            status, reply = server.call("/completion", request)
            assert status == 503 and re.search("out of memory: .*RPC0 has 0 MiB free", reply["error"]["message"])
            size.set(4000)
            assert server.ok("/completion", request)["completion_probabilities"] == truth

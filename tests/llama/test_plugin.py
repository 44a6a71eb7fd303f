"""The stock pin gives the same bits with the plug-in as without it."""

import dataclasses
import re
import shutil
from pathlib import Path

import pytest
from c_programs import shared_library
from command import complaint
from models import TYPES, Shape, expert_tensors, shift_experts, write_lora, write_model
from places import GRANITE, SOURCE, STOCK
from plugin import PluginServer, same_as_without
from remote import Device, placement
from serving import budgets, completion_request, conversation, drafted, prompt, steps_of, stock, wait_until

from harness.architectures import LEFT_OUT, generate, with_mtp_block
from harness.shell import Failure

SOME_ARCHITECTURES = {"deepseek4", "gpt-oss", "grovemoe", "k2-horizon", "llama4", "nemotron_h_moe", "qwen35moe"}


@pytest.mark.parametrize("kernel", ["auto", "baseline"])
@pytest.mark.parametrize("mib", [1, 5, None])
def test_any_budget(tiny, truth, mib, kernel):
    with PluginServer(tiny, mib, "--expert-cache-kernel", kernel) as server:
        assert conversation(server) == truth
        assert (server.stats()["l2"]["evictions"] > 0) == (mib is not None)
        assert "warning: expert cache" not in server.log


@pytest.mark.parametrize("kernel", ["auto", "baseline"])
def test_mixed_types_and_odd_threads(tmp_path, kernel):
    types = ("Q4_K", "Q4_K", "Q6_K", "F16", "Q4_0", "IQ2_XXS", "MXFP4", "Q5_K", "BF16")
    model = write_model(tmp_path / "mixed.gguf", Shape(expert_types=types))
    flags = ["-t", 3, "-tb", 5]
    with stock(model, *flags) as plain, PluginServer(model, 3, *flags, "--expert-cache-kernel", kernel) as server:
        assert conversation(server) == conversation(plain)
        has_kernel = re.search("iq2_xxs experts, 256 wide, use the (vnni|hoisted) kernel", server.log)
        assert bool(has_kernel) == (kernel == "auto")


def test_a_type_that_only_the_host_knows(tmp_path, monkeypatch):
    monkeypatch.setitem(TYPES, "NEW", dataclasses.replace(TYPES["Q8_0"], number=4))
    model = write_model(tmp_path / "new.gguf", Shape(expert_types=("NEW", "NEW", "Q8_0", "NEW")))
    ggml = [f"-I{SOURCE}/ggml/include", f"-L{STOCK}", f"-Wl,-rpath,{STOCK}", "-lggml-base", "-lggml-cpu"]
    newer_host = {"LD_PRELOAD": str(shared_library("new_type.c", tmp_path / "new_type.so", *ggml))}
    with stock(model, env=newer_host) as plain, PluginServer(model, 2, env=newer_host) as server:
        assert conversation(server) == conversation(plain)
        assert "type 4 experts, 256 wide, use the baseline kernel" in server.log
        assert server.stats()["l2"]["evictions"] > 0
    assert "unknown type 4. If that is from a newer llama.cpp" in complaint("plan", model)


def test_a_file_that_is_mapped_only_for_its_tables_gets_no_warning(generator, tmp_path):
    (model,) = generate(generator, tmp_path, "^gemma4$")
    with PluginServer(model, None, "--lazy-mode", "on", "-c", 256, "--fit", "off") as server:
        assert str(model) in Path(f"/proc/{server.process.pid}/maps").read_text()
        assert "tensors of experts" in server.log and "warning: expert cache" not in server.log


def test_the_kernels_prefetch_and_the_ssd_tier_are_used(tiny, truth, tmp_path):
    with PluginServer(
        tiny, 5, "--expert-cache-ssd", tmp_path, "--expert-cache-ssd-mode", "inclusive", "-lv", 4
    ) as server:
        assert conversation(server) == truth
        wait_until(lambda: conversation(server) == truth and server.stats()["ssd"]["bytes_read"] > 0)
        assert server.stats()["prefetch"]["issued"] > 0
        assert re.search("q8_0 experts, 256 wide, use the (vnni|hoisted) kernel", server.log)
        # One of ours for each of three layers, and the CPU's around them.
        assert re.search(r"splits = 7\b", server.log)


def test_the_loader_reads_no_experts():
    with PluginServer(GRANITE, 300) as server:
        with open(f"/proc/{server.process.pid}/io") as counters:
            read = int(re.search(r"rchar: (\d+)", counters.read())[1])
        with open(f"/proc/{server.process.pid}/maps") as maps:
            assert str(GRANITE) not in maps.read()
        source = server.stats()["source"]
    assert read - source["bytes_read"] < GRANITE.stat().st_size - source["expert_bytes"] + (200 << 20)


def test_shards_whose_real_names_say_nothing(shards, truth, tmp_path):
    for number, shard in enumerate(reversed(shards)):
        shard.symlink_to(shard.rename(tmp_path / f"blob{number}"))
    with PluginServer(shards[0], 1) as server:
        assert conversation(server) == truth


def test_lora_on_the_experts(tiny, truth, tmp_path):
    answers, _ = same_as_without(tiny, 1, ["--lora", write_lora(tmp_path / "lora.gguf", Shape())], conversation)
    assert answers != truth


def test_a_draft_of_the_same_shape_is_not_taken_for_the_model(tiny, tmp_path):
    draft = write_model(tmp_path / "draft.gguf", Shape(seed=2))
    _, server = same_as_without(
        tiny, 1, ["-md", draft, "--spec-type", "draft-simple", "--spec-draft-p-min", 0], drafted
    )
    assert "one model is cached at a time" in server.log


def test_draft_mtp(generator, tmp_path):
    model, flags = with_mtp_block(generator, tmp_path)
    _, server = same_as_without(model, 3, [*flags, "--spec-type", "draft-mtp", "--spec-draft-p-min", 0], drafted)
    assert server.last_stats["layers"][-1]["misses"] > 0


def test_parallel_slots(tiny):
    request = completion_request([prompt(5 + 9 * seed, seed) for seed in range(4)], 12)
    same_as_without(
        tiny, 1, ["-np", 4], lambda server: [steps_of(reply) for reply in server.ok("/completion", request)]
    )


@pytest.mark.parametrize("layers_in_ram", [3, 2])
def test_dense_layers_on_a_device(tiny, layers_in_ram):
    with Device() as device:
        flags = [*placement(device)[:-1], "-ncmoe", layers_in_ram, "--no-op-offload"]
        with stock(tiny, *flags) as server:
            truth = conversation(server)
        with PluginServer(tiny, 1, *flags) as server:
            assert conversation(server) == truth
            assert len(server.stats()["layers"]) == layers_in_ram


def test_sleep_and_wake(tiny, truth):
    with PluginServer(tiny, 2, "--sleep-idle-seconds", 1) as server:
        assert conversation(server) == truth
        wait_until(lambda: server.stats() == {})
        assert conversation(server) == truth
        assert "warning: expert cache" not in server.log


def test_multi_model_serving(tiny, truth, tmp_path):
    shutil.copyfile(tiny, tmp_path / "one.gguf")
    with PluginServer(None, 2, "--models-dir", tmp_path) as router:
        assert router.complete(prompt(3), model="one") == truth[0]
        assert router.stats()["l2"]["budget_bytes"] == 2 << 20


@pytest.mark.parametrize("kernel", ["auto", "baseline"])
def test_a_read_fault_fails_its_request_and_the_next_is_exact(tiny, truth, fault, kernel):
    with PluginServer(tiny, 1, "--expert-cache-kernel", kernel, env=fault[1]) as server:
        assert conversation(server) == truth
        fault[0].write_text("eio")
        assert server.call("/completion", completion_request(prompt(70, 1)))[0] == 500
        assert re.search(r"error: expert cache: stage read, layer \d+, expert \d+, .*Input/output error", server.log)
        assert server.stats()["l2"]["leases"] == 0
        fault[0].unlink()
        assert conversation(server) == truth


def assert_exact(model, budget_names):
    flags = ("-t", 1, "-c", 256, "--fit", "off", "--no-warmup")
    with stock(model, *flags) as server:
        truth = conversation(server)
    sizes = budgets(model, *flags)
    for name in budget_names:
        with PluginServer(model, sizes[name], *flags) as server:
            assert conversation(server) == truth, f"differs at the {name} budget"
            assert server.stats()["source"]["expert_bytes"] == sum(tensor.n_bytes for tensor in expert_tensors(model))
    shift_experts(model)
    with PluginServer(model, sizes["half"], *flags) as server:
        assert conversation(server) != truth, "a wrong expert changes nothing"


@pytest.mark.full
def test_architectures(generator, tmp_path):
    models = generate(generator, tmp_path, ".*")
    models = {model.name.removesuffix("-moe.gguf"): model for model in models}
    assert SOME_ARCHITECTURES <= set(models)
    failures = {}
    for name in sorted(set(models) - set(LEFT_OUT)):
        try:
            assert_exact(models[name], ["smallest", "half"])
        except (Failure, AssertionError) as error:
            failures[name] = str(error)[-600:]
        models[name].unlink()
    assert not failures

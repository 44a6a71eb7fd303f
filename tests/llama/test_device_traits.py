"""What differs between real GPUs, on an RPC device that is made to seem like them."""

import os
import re
import subprocess

import pytest
from c_programs import preloadable
from command import report
from models import Shape, write_image_encoder, write_model
from places import GRANITE, HOST, ROOT
from remote import Device, placement
from serving import cached, completion_request, conversation, drafted, prompt, refusal, steps_of, stock

AUTO = ["--expert-cache-l1-mib", "auto"]
RESERVES = r"L1 leaves (\S+) MiB for compute, (\S+) for a draft, (\S+) for an encoder and (\S+) for --fit-target"


@pytest.fixture(scope="module")
def device():
    with Device() as running:
        yield running


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    library = preloadable("odd_device.c", tmp_path_factory.mktemp("odd"))
    return lambda oddity: {"LD_PRELOAD": library, "ODDITY": oddity}


@pytest.fixture(scope="module")
def placed_truth(tiny, device):
    with stock(tiny, *placement(device)) as server:
        return conversation(server)


def test_an_accelerator_that_would_read_cached_experts_is_refused_at_start(tiny, device, odd):
    log = refusal(cached(tiny, 2, "--rpc", device.address, env=odd("accelerator")))
    assert "RPC0 would compute this model's experts" in log


def test_a_device_whose_uploads_go_wrong_is_refused_at_start(tiny, device, odd):
    log = refusal(cached(tiny, 2, *placement(device), "--expert-cache-l1-k", 12, env=odd("broken uploads")))
    assert re.search(r"L1 cannot be trusted on RPC.*: an expert that was uploaded into moe_cache.*gave another", log)


def test_a_large_l1_is_split_over_banks_that_fit(tiny, device, placed_truth, odd):
    # A part has 68 KiB, so a bank of 1 MiB has room for ten besides R and the spare.
    flags = [*placement(device), "--expert-cache-l1-k", 27, "-lv", 4]
    with cached(tiny, 2, *flags, env=odd("small buffers")) as server:
        assert conversation(server) == placed_truth
        assert re.findall(r"(\d+) layers, q8_0: +(\d+) slots", server.log) == [("1", "13")] * 3
        assert all(layer["l1_hits"] > 0 for layer in server.stats()["layers"])
    cramped = cached(tiny, 2, *flags, "--expert-cache-exchange-r", 14, env=odd("small buffers"))
    assert "a buffer on the device holds only 15 experts" in refusal(cramped)


def test_unified_memory_is_one_pool(tiny, device, placed_truth, odd):
    with cached(tiny, 8, *placement(device), *AUTO, env=odd("unified")) as server:
        assert conversation(server) == placed_truth
        assert "l1" not in server.stats() and "the GPU shares the machine's RAM" in server.log
    with cached(tiny, 8, *placement(device), "--expert-cache-l1-mib", 4, env=odd("unified")) as server:
        assert conversation(server) == placed_truth
        stats = server.stats()
    assert 7 << 20 < stats["l1"]["allocated_bytes"] + stats["l2"]["allocated_bytes"] <= 8 << 20


@pytest.mark.parametrize("requests", [4, 5, 8])
def test_with_cudas_kernels_longer_batches_are_gathered_and_still_fill_l1(tiny, device, odd, requests):
    request = completion_request([prompt(5, seed) for seed in range(requests)], 6)
    flags = [*placement(device), "-np", requests, "--kv-unified"]
    with stock(tiny, *flags) as server:
        truth = [steps_of(reply) for reply in server.ok("/completion", request)]
    with cached(tiny, 2, *flags, "--expert-cache-l1-k", 40, env=odd("cuda kernels")) as server:
        assert [steps_of(reply) for reply in server.ok("/completion", request)] == truth
        before = server.stats()
        assert [steps_of(reply) for reply in server.ok("/completion", request)] == truth
        after = server.stats()
    # Either way, the misses of generated tokens stay.
    assert before["l1"]["resident"] > 0 and after["l1"]["misses"] - before["l1"]["misses"] < before["l1"]["misses"]


@pytest.mark.parametrize("k", [2, 12, 48])
def test_with_cudas_kernels_a_long_draft_has_the_same_bits_in_any_cache_state(tiny, device, odd, tmp_path, k):
    draft = write_model(tmp_path / "draft.gguf", Shape(layers=1))
    flags = [
        *placement(device),
        "-md",
        draft,
        "--spec-type",
        "draft-simple",
        "--spec-draft-n-max",
        7,
        "--spec-draft-p-min",
        0,
    ]
    with stock(tiny, *flags) as server:
        truth = [drafted(server) for _ in range(2)]
    with cached(tiny, 2, *flags, "--expert-cache-l1-k", k, env=odd("cuda kernels")) as server:
        assert [drafted(server) for _ in range(2)] == truth


@pytest.mark.parametrize("fit", ["on", "off"])
def test_auto_leaves_room_for_what_is_allocated_after_it(tiny, device, tmp_path, fit):
    def reserves(*flags):
        with cached(tiny, 2, *placement(device), *AUTO, "--fit", fit, *flags) as server:
            return [float(mib) for mib in re.search(RESERVES, server.log).groups()]

    compute, *others = reserves()
    assert compute > 0 and others == [0, 0, 1024]
    draft = ["-md", write_model(tmp_path / "draft.gguf", Shape(layers=2)), "--spec-type", "draft-simple", "-ngld", 99]
    encoder = ["--mmproj", write_image_encoder(tmp_path / "encoder.gguf", Shape())]
    more_compute, for_draft, for_encoder, target = reserves(*draft, *encoder, "-ub", 1024, "--fit-target", 77)
    assert more_compute > compute and for_draft > 6 and for_encoder > 0 and target == 77


def test_auto_obeys_the_fit_target(tiny, device):
    assert "too small" in refusal(cached(tiny, 2, *placement(device), *AUTO, "--fit-target", 1 << 24))


@pytest.mark.full
def test_layers_in_l1_are_prefetched_from_the_disk(device):
    def run(switch):
        with cached(GRANITE, 300, *placement(device), "--expert-cache-l1-mib", 300, switch) as server:
            return server.complete("Why is the sea salty?", 48), server.stats()

    (with_prefetch, stats), (without, plain) = map(run, ["--expert-cache-prefetch", "--no-expert-cache-prefetch"])
    assert with_prefetch == without
    assert stats["prefetch"]["used"] > stats["prefetch"]["issued"] / 2 > 0 == plain["prefetch"]["issued"]


@pytest.mark.full
def test_a_failed_check_is_recorded_and_keeps_l1_off(tiny, device, tmp_path, odd):
    variables = {"EXPERT_ARENA_CACHE": str(tmp_path), "LLAMA_ARG_RPC": device.address}
    found = report("doctor", "--gpu", tiny, **variables, **odd("broken uploads"))
    assert not found["gpu_check"]["passed"] and "L1 cannot be trusted" in found["gpu_check"]["failure"]
    assert any("L1" in item["problem"] for item in found["problems"])
    assert AUTO[0] not in report("plan", tiny, **variables)["command"]


@pytest.mark.parametrize("version", ["13.1.115", "13.2.51", "13.2.78", "13.2.86", "13.3.33"])
def test_a_build_refuses_an_nvcc_that_miscompiles(version):
    words = ["cmake", f"-Dnvcc_version={version}", "-P", ROOT / "src/host/nvcc-check.cmake"]
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    assert (
        (f"nvcc {version} miscompiles" in done.stderr) == (version in ("13.2.51", "13.2.78")) == bool(done.returncode)
    )


def test_installed_programs_look_for_libraries_only_beside_themselves():
    for name in ("llama-server", "libllama.so", "libggml.so"):
        path = subprocess.check_output(["patchelf", "--print-rpath", os.path.realpath(HOST / name)], text=True)
        assert path.strip() == "$ORIGIN"

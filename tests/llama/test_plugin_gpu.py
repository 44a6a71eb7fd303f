"""`expert-arena run` beside a GPU, for which an RPC device stands in."""

import pytest
from c_programs import preloadable
from command import command
from models import Shape, write_model
from places import COMMAND, STOCK
from remote import DeviceSize
from serving import TypedServer, conversation

SERVER = STOCK / "llama-server"
ASIDE = "The cache is left out, as this model does not need it"
SLOWER = "The CPU computes cached experts, even for a prompt"
# Its KV cache would take 3 TB, which is a cheap way to have a model that fits in no RAM.
TOO_LARGE = ["-c", 2_000_000_000]


@pytest.fixture
def size(tmp_path):
    return DeviceSize(tmp_path, 4096)


@pytest.fixture
def rpc(size):
    with size.device() as device:
        yield ["--rpc", device.address]


def notes(*flags, **variables):
    done = command("run", SERVER, *flags, "--version", **variables)
    assert done.returncode == 0, done.stderr
    return done.stderr


def test_a_model_that_fits_runs_as_it_was_typed_unless_the_cache_is_asked_for(tmp_path, rpc):
    # Stock repacks this type, and the plug-in would stop that.
    model = write_model(tmp_path / "model.gguf", Shape(expert_types=("Q4_K",)))
    typed = [SERVER, "-m", model, *rpc, "-cmoe", "-t", 2, "-c", 1024, "-np", 1]
    with TypedServer(typed) as server:
        truth = conversation(server)
    with TypedServer([COMMAND, "run", *typed]) as server:
        assert conversation(server) == truth
        assert ASIDE in server.log and "expert cache:" not in server.log and "Added" not in server.log
    with TypedServer([COMMAND, "run", *typed, "--expert-cache"]) as server:
        assert "has 9 tensors of experts" in server.log and SLOWER in server.log


def test_serve_leaves_the_plugin_out_too_and_keeps_its_bits(tmp_path, rpc):
    model = write_model(tmp_path / "model.gguf", Shape(expert_types=("Q4_K",)))
    serve = [COMMAND, "serve", model, "--programs", STOCK, "--", *rpc, "-cmoe"]
    with TypedServer([*serve, "--expert-cache"]) as server:
        assert ASIDE not in server.log and "tensors of experts" in server.log
        truth = conversation(server)
    with TypedServer(serve) as server:
        assert ASIDE in server.log and "expert cache:" not in server.log
        assert conversation(server) == truth


def test_the_gpus_memory_counts_unless_it_is_left_unused(tiny, size, rpc):
    assert SLOWER in notes("-m", tiny, *rpc, *TOO_LARGE)
    size.set(8 << 20)
    assert ASIDE in notes("-m", tiny, *rpc, *TOO_LARGE)
    assert SLOWER in notes("-m", tiny, *rpc, *TOO_LARGE, "-ngl", 0)


def test_without_a_gpu_the_cache_stays(tiny, rpc):
    for flags in ([], [*rpc, "-dev", "none"]):
        printed = notes("-m", tiny, *flags)
        assert "Added GGML_BACKEND_PATH" in printed and SLOWER not in printed


def test_a_model_by_name_is_measured_once_it_is_here(tiny, tmp_path, rpc):
    flags = ["-hf", "someone/m-GGUF:Q8_0", *rpc]
    variables = {"LLAMA_CACHE": str(tmp_path), "EXPERT_ARENA_CACHE": str(tmp_path / "ours")}
    assert "size is not known yet" in notes(*flags, **variables)
    downloaded = tmp_path / "models--someone--m-GGUF/snapshots/a/m-Q8_0.gguf"
    downloaded.parent.mkdir(parents=True)
    downloaded.symlink_to(tiny)
    assert ASIDE in notes(*flags, **variables)


def test_a_gpu_that_shares_ram_leaves_it_to_the_cache_unless_the_user_has_placed_the_model(tiny, tmp_path, rpc):
    metal = {"LD_PRELOAD": preloadable("strange_host.c", tmp_path), "STRANGE": "metal"}
    assert "Added -cmoe" in notes("-m", tiny, *rpc, *TOO_LARGE, **metal)
    assert "Added -cmoe" not in notes("-m", tiny, *rpc, *TOO_LARGE, "-ncmoe", 1, **metal)
    assert "Added -cmoe" not in notes("-m", tiny, *rpc, *TOO_LARGE)
    assert ASIDE in notes("-m", tiny, *rpc, **metal)


def test_stocks_own_cache_is_not_lost_in_silence(tiny, rpc):
    assert "warning: --moe-cache-mib does nothing" in notes("-m", tiny, *rpc, *TOO_LARGE, "--moe-cache-mib", 100)

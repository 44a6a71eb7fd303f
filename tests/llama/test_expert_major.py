"""Expert-major files, from `expert-arena repack` and from a writer that knows only the format's description."""

import math
import resource
import signal
import subprocess

import numpy as np
import pytest
from command import complaint, report
from models import Shape, gguf, write_model
from places import COMMAND, HOST
from remote import Device, endpoints
from serving import Server, cached, conversation, refusal, stock

from harness.architectures import generate

MIXED = Shape(expert_types=("Q4_K", "Q8_0", "Q6_K", "MXFP4"), expert_scales=True)
PARTS = ("gate", "up", "down")


def pack_independently(source, target, change=lambda keys: None):
    reader = gguf.GGUFReader(source)
    writer = gguf.GGUFWriter(target, "qwen3moe")
    for name, field in reader.fields.items():
        if not name.startswith(("GGUF.", "general.architecture")):
            writer.add_key_value(name, field.contents(), *field.types)
    writer.add_custom_alignment(512)
    tensors = {tensor.name: tensor for tensor in reader.tensors}
    layers = [[tensors.pop(f"blk.{layer}.ffn_{part}_exps.weight") for part in PARTS] for layer in range(3)]
    for tensor in tensors.values():
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    strides = []
    parts = [part for layer in layers for part in layer]
    for number, layer in enumerate(layers):
        experts = np.hstack([part.data.reshape(16, -1) for part in layer])
        grain = math.lcm(512, *(gguf.GGML_QUANT_SIZES[part.tensor_type][1] for part in layer))
        experts = np.pad(experts, ((0, 0), (0, -experts.shape[1] % grain)))
        strides.append(experts.shape[1])
        writer.add_tensor(f"blk.{number}.ffn_exps_packed.weight", experts.ravel().view(np.int8))
    keys = {
        "n_experts": 16,
        "part_names": ",".join(PARTS),
        "expert_bytes": strides,
        "layer_index": [0, 1, 2],
        "part_bytes": [part.n_bytes // 16 for part in parts],
        "part_types": [part.tensor_type for part in parts],
        "part_ne0": [part.shape[0] for part in parts],
        "part_ne1": [part.shape[1] for part in parts],
    }
    change(keys)
    writer.add_bool("siliangem.expert_major", True)
    for name, value in keys.items():
        if isinstance(value, list):
            kinds = gguf.GGUFValueType.ARRAY, gguf.GGUFValueType.UINT32
            writer.add_key_value(f"siliangem.{name}", [int(item) for item in value], *kinds)
        elif isinstance(value, str):
            writer.add_string(f"siliangem.{name}", value)
        else:
            writer.add_uint32(f"siliangem.{name}", value)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return target


def contents(path):
    tensors = gguf.GGUFReader(path).tensors
    return {tensor.name: (tensor.tensor_type, list(tensor.shape), tensor.data.tobytes()) for tensor in tensors}


def repack(source, name, *flags):
    report("repack", source, source.with_name(name), *flags)
    return source.with_name(name)


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("mixed") / "standard.gguf", MIXED)


def test_both_writers_agree_and_an_expert_takes_one_read(mixed, tmp_path):
    ours = repack(mixed, "packed.gguf")
    theirs = pack_independently(mixed, tmp_path / "theirs.gguf")
    assert contents(ours) == contents(theirs)
    assert repack(ours, "undone.gguf", "--undo").read_bytes() == mixed.read_bytes()
    assert contents(repack(theirs, "undone.gguf", "--undo")) == contents(mixed)
    with stock(mixed) as server:
        truth = conversation(server)
    for model in (ours, theirs):
        with cached(model, 5, "--no-expert-cache-prefetch") as server:
            server.complete([5], 20)
            assert server.stats()["source"]["reads"] == server.stats()["l2"]["misses"] > 0
            assert conversation(server) == truth
    assert "with --expert-cache" in refusal(Server(HOST, ours))
    # Without -cmoe too, as only the cache can read such experts.
    report("cache", "warm", tmp_path / "ssd", ours)
    with Device() as device:
        with stock(mixed, *endpoints(device), "-ngl", 99, "-cmoe") as server:
            truth = conversation(server)
        flags = [*endpoints(device), "-ngl", 99, "--expert-cache-l1-k", 12, "--expert-cache-ssd", tmp_path / "ssd"]
        with cached(ours, 1, *flags) as server:
            assert conversation(server) == truth and server.stats()["source"]["bytes_read"] == 0


@pytest.mark.full
@pytest.mark.parametrize("architecture", ["gpt-oss", "gemma4", "nemotron_h_moe", "grovemoe", "deepseek2"])
def test_biases_fused_gates_no_gates_second_sets_and_dense_layers(generator, tmp_path, architecture):
    model = generate(generator, tmp_path, architecture)[0]
    packed = repack(model, "packed")
    assert repack(packed, "undone", "--undo").read_bytes() == model.read_bytes()
    with stock(model) as server, cached(packed, 8) as ours:
        assert conversation(ours) == conversation(server)


def test_shards_become_one_file(tiny, shards):
    assert contents(repack(repack(shards[1], "packed"), "undone", "--undo")) == contents(tiny)
    shards[2].unlink()
    assert shards[2].name in complaint("repack", shards[0], shards[0].with_name("out"))


@pytest.mark.parametrize(
    "key, value",
    [
        ("n_experts", 15),
        ("part_names", "gate,gate,down"),
        ("layer_index", [0, 1, 1]),
        ("expert_bytes", [512] * 3),
        ("part_bytes", [36864] * 9),
        ("part_types", [99] * 9),
        ("part_ne0", [100] * 9),
        ("part_ne1", [256] * 8),
        ("part_ne1", None),
    ],
)
def test_inconsistent_metadata_is_refused_by_name(mixed, tmp_path, key, value):
    def damage(keys):
        if value is None:
            del keys[key]
        else:
            keys[key] = value

    broken = pack_independently(mixed, tmp_path / "in", damage)
    for message in (refusal(cached(broken, 4)), complaint("repack", "--undo", broken, tmp_path / "out")):
        assert "siliangem." in message and key in message


def test_a_failure_leaves_nothing_and_touches_nothing(tiny_copy, tiny, tmp_path):
    assert "exists" in complaint("repack", tiny_copy, tiny_copy)
    assert "nothing to undo" in complaint("repack", "--undo", tiny_copy, tmp_path / "out")

    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    done = subprocess.run(
        [COMMAND, "repack", tiny_copy, tmp_path / "out"], preexec_fn=limit_files, check=False, capture_output=True
    )
    assert done.returncode == 1 and b"was not written" in done.stderr
    assert list(tmp_path.iterdir()) == [tiny_copy] and tiny_copy.read_bytes() == tiny.read_bytes()


def test_free_space_is_checked_first(tiny, small_disk):
    assert "2.0 MiB free" in complaint("repack", tiny, small_disk / "out") and not list(small_disk.iterdir())

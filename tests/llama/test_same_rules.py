"""The command reads a model by the rules that the server reads it by. Each test runs both on the same file."""

import re
import shutil
import struct

import numpy as np
import pytest
from command import complaint, report
from models import Shape, expert_tensors, gguf, write_model
from places import SOURCE
from serving import cached, prompt, refusal, stock

from harness.architectures import WITHOUT_LOGITS, generate, with_mtp_block
from harness.server import Refused
from harness.shell import Failure

FLAGS = ("-t", 1, "-c", 256, "--fit", "off", "--no-warmup", "--expert-cache-memory-report")
MIB = 1 << 20
Kind = gguf.GGUFValueType


def u32(value):
    return gguf.GGUFValue(value, Kind.UINT32)


def array(items, kind=Kind.UINT32):
    return gguf.GGUFValue(items, Kind.ARRAY, kind)


def rewrite(source, target, keys=None, tensors=None):
    """A copy with some keys and tensors replaced. `None` removes one."""
    reader = gguf.GGUFReader(source)
    writer = gguf.GGUFWriter(target, reader.fields["general.architecture"].contents())
    writer.data_alignment = int(reader.alignment)
    old_keys = {name: gguf.GGUFValue(field.contents(), *field.types) for name, field in reader.fields.items()}
    for name, value in (old_keys | (keys or {})).items():
        # The writer cannot store an empty array.
        if value is not None and value.value != [] and not name.startswith(("GGUF.", "general.architecture")):
            writer.add_key_value(name, value.value, value.type, value.sub_type)
    types = {tensor.name: tensor.tensor_type for tensor in reader.tensors}
    for name, data in ({tensor.name: tensor.data for tensor in reader.tensors} | (tensors or {})).items():
        if data is not None:
            writer.add_tensor(name, data, raw_dtype=types.get(name))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return target


def complaints(model):
    """From every command that reads a model. Each must refuse it."""
    folder = model.parent
    messages = [complaint(verb, model) for verb in ("plan", "doctor", "profile")]
    # The unknown flag ends a server that should never have been started.
    messages += [complaint(verb, model, "--", "--no-such-flag") for verb in ("serve", "bench")]
    messages.append(complaint("cache", "warm", folder / "ssd", model))
    messages.append(complaint("repack", model, folder / "out"))
    messages.append(complaint("repack", "--undo", model, folder / "out"))
    assert not (folder / "out").exists()
    return messages


def exit_of(server):
    with pytest.raises(Refused) as refused, server:
        pass
    return str(refused.value).splitlines()[0]


def assert_server_does_not_start(model):
    """It may crash only as stock does, which aborts on some of these files."""
    assert exit_of(cached(model, 4)) in ("exit 1", exit_of(stock(model)))


@pytest.fixture(scope="module")
def packed(tiny, tmp_path_factory):
    path = tmp_path_factory.mktemp("packed") / "packed.gguf"
    report("repack", tiny, path)
    return path


PART_BYTES = 256 * 272
STRIDE = 3 * PART_BYTES
DAMAGED_KEYS = {
    "the mark is a number": ("expert_major", u32(1)),
    "the count is a u64": ("n_experts", gguf.GGUFValue(16, Kind.UINT64)),
    "the count is an array": ("n_experts", array([16])),
    "no experts": ("n_experts", u32(0)),
    "too many experts": ("n_experts", u32(16_385)),
    "no count": ("n_experts", None),
    "no names": ("part_names", gguf.GGUFValue("", Kind.STRING)),
    "an unknown name": ("part_names", gguf.GGUFValue("gate,up,across", Kind.STRING)),
    "a name twice": ("part_names", gguf.GGUFValue("gate,up,up", Kind.STRING)),
    "names are a number": ("part_names", u32(3)),
    "signed layers": ("layer_index", array([0, 1, 2], Kind.INT32)),
    "too many layers": ("layer_index", array(list(range(1025)))),
    "an absent layer": ("layer_index", array([0, 1, 7])),
    "wide strides": ("expert_bytes", array([STRIDE] * 3, Kind.UINT64)),
    "too few strides": ("expert_bytes", array([STRIDE] * 2)),
    "a wrong stride": ("expert_bytes", array([STRIDE, STRIDE, 2 * STRIDE])),
    "empty parts": ("part_bytes", array([0] * 9)),
    "narrow types": ("part_types", array([8] * 9, Kind.UINT8)),
    "a retired type": ("part_types", array([4] * 9)),
    "rows of nothing": ("part_ne0", array([0] * 9)),
    "half a block": ("part_ne0", array([16] * 9)),
    "no rows": ("part_ne1", array([0] * 9)),
}


@pytest.mark.parametrize("damage", DAMAGED_KEYS)
def test_both_refuse_a_damaged_expert_major_file_and_name_the_key(packed, tmp_path, damage):
    key, value = DAMAGED_KEYS[damage]
    broken = rewrite(packed, tmp_path / "in.gguf", {f"siliangem.{key}": value})
    for message in [refusal(cached(broken, 4)), *complaints(broken)]:
        assert "siliangem." in message and key in message


def test_both_take_a_list_of_parts_that_ends_in_a_comma(packed, tmp_path):
    names = gguf.GGUFValue("gate,up,down,", Kind.STRING)
    assert_same_figures(rewrite(packed, tmp_path / "in.gguf", {"siliangem.part_names": names}), tmp_path)


def test_both_refuse_packed_tensors_in_a_file_that_is_not_marked(packed, tmp_path):
    broken = rewrite(packed, tmp_path / "in.gguf", {"siliangem.expert_major": None})
    assert_server_does_not_start(broken)
    assert all("expert_major is not set" in message for message in complaints(broken))


@pytest.mark.full
@pytest.mark.parametrize(
    "key, value, cause",
    [
        ("expert_used_count", u32(0), "expert_used_count is 0: the limit is 1 to 16"),
        ("expert_used_count", u32(17), "expert_used_count is 17: the limit is 1 to 16"),
        ("expert_used_count", None, "expert_used_count is missing"),
        ("expert_used_count", array([2, 2]), "2 items, for 3 blocks"),
        ("expert_count", u32(1 << 20), "the limit is 16384"),
    ],
    ids=["top-k of 0", "top-k above the experts", "no top-k", "top-k for too few blocks", "too many experts"],
)
def test_both_refuse_impossible_counts(tiny, tmp_path, key, value, cause):
    broken = rewrite(tiny, tmp_path / "in.gguf", {f"qwen3moe.{key}": value})
    assert_server_does_not_start(broken)
    assert all(cause in message for message in complaints(broken))


def set_in_list_of_tensors(path, name, field, value):
    """For a tensor of three dimensions."""
    position = {"width": 4, "rows": 12, "experts": 20, "offset": 32}[field]
    data = bytearray(path.read_bytes())
    struct.pack_into("<Q", data, data.index(name.encode()) + len(name) + position, value)
    path.write_bytes(data)


@pytest.mark.parametrize(
    "field, value, cause",
    [
        ("width", 0, "a dimension of zero"),
        ("rows", 0, "a dimension of zero"),
        ("experts", 0, "a dimension of zero"),
        ("experts", 1 << 20, "the limit is 16384"),
        ("offset", 0, "overlap"),
    ],
)
def test_both_refuse_an_impossible_tensor(tiny_copy, field, value, cause):
    set_in_list_of_tensors(tiny_copy, "blk.2.ffn_down_exps.weight", field, value)
    assert_server_does_not_start(tiny_copy)
    assert all(cause in message for message in complaints(tiny_copy))


@pytest.mark.parametrize(
    "old, new",
    [(b"blk.1.attn_k.weight", b"blk.0.attn_k.weight"), (b"qwen3moe.context_length", b"qwen3moe.expert_count")],
)
def test_both_refuse_a_name_that_is_listed_twice(tiny_copy, old, new):
    # The model's own name makes up for any change in length, so that the data stays where it is.
    def stored(text):
        return struct.pack("<Q", len(text)) + text

    data = tiny_copy.read_bytes().replace(stored(old), stored(new), 1)
    tiny_copy.write_bytes(data.replace(stored(b"generated"), stored(b"generated" + b"x" * (len(old) - len(new))), 1))
    assert_server_does_not_start(tiny_copy)
    assert all("twice" in message for message in complaints(tiny_copy))


def smallest_planned(model):
    """In MiB, where it is more than 1."""
    return int(re.search(r"needs at least (\d+)", complaint("plan", model, "--l2-mib", 1))[1])


def assert_same_figures(model, folder, *flags):
    """Returns the plan."""
    plan = report("plan", model, "-c", 256)
    ssd = folder / "ssd"
    warmed = report("cache", "warm", ssd, model)
    with cached(model, None, *FLAGS, "--no-expert-cache-prefetch", "--expert-cache-ssd", ssd, *flags) as server:
        stats = server.stats()
        log = server.log
        if model.name.removesuffix("-moe.gguf") not in WITHOUT_LOGITS:
            server.complete(prompt(12))
        assert server.stats()["source"]["bytes_read"] == 0
    shutil.rmtree(ssd)
    experts = sum(layer["experts"] for layer in stats["layers"])
    assert plan["model"]["moe_layers"] == len(stats["layers"])
    assert plan["model"]["experts"] == warmed["experts"] == stats["ssd"]["resident"] == experts
    assert plan["model"]["expert_bytes"] == stats["source"]["expert_bytes"]
    assert plan["predicted"]["l2_bytes"] == stats["l2"]["budget_bytes"]
    smallest = int(re.search(r"smallest budget is (\d+) MiB", log)[1])
    assert smallest == 1 or smallest_planned(model) == smallest
    return plan


def test_the_least_arena_that_plan_takes_is_the_least_that_the_server_takes(tmp_path):
    olmoe = write_model(tmp_path / "olmoe.gguf", Shape(layers=1, experts=9, top_k=8, width=2048, expert_width=1024))
    for tensor in expert_tensors(olmoe):
        assert tensor.n_bytes == 9 * 2_228_224 and tensor.data_offset % 4096 != 0
    assert "the smallest that works is 52 MiB" in refusal(cached(olmoe, 51))
    assert "needs at least 52" in complaint("plan", olmoe, "--l2-mib", 51)
    assert report("plan", olmoe, "--l2-mib", 52)["command"][-2:] == ["--expert-cache-l2-mib", "52"]
    with cached(olmoe, 52) as server:
        assert server.stats()["l2"]["slots"] == 8


def test_each_block_has_its_own_top_k(tmp_path):
    # The block that routes to most has the smallest experts.
    source = write_model(tmp_path / "source.gguf", Shape(expert_types=("Q4_0",) * 3 + ("Q8_0",) * 6))
    model = rewrite(source, tmp_path / "in.gguf", {"qwen3moe.expert_used_count": array([12, 1, 2])})
    plan = assert_same_figures(model, tmp_path)
    assert plan["model"]["routed_per_token"] == 15
    assert plan["model"]["expert_bytes_per_token"] == 12 * 3 * 256 * 144 + 3 * STRIDE


@pytest.mark.full
def test_an_mtp_block_is_left_out_as_the_server_leaves_it(generator, tmp_path):
    generated, flags = with_mtp_block(generator, tmp_path)
    # The generator adds optional scales, and llama.cpp refuses those in a block that it skips.
    scales = [tensor.name for tensor in gguf.GGUFReader(generated).tensors if tensor.name.endswith("scale")]
    model = rewrite(generated, tmp_path / "in.gguf", tensors=dict.fromkeys(scales))
    plan = assert_same_figures(model, tmp_path, *flags)
    assert plan["model"]["expert_bytes"] < sum(tensor.n_bytes for tensor in expert_tensors(model))


@pytest.mark.full
@pytest.mark.parametrize("case", ["large", "small", "tied", "dense"])
def test_the_same_lookup_tables_stay_on_disk(tmp_path, case):
    # Rows of 16 KiB, so 8,192 of them are the least that counts as large.
    rows = 8191 if case == "small" else 8192
    counts = {"experts": 0, "top_k": 0} if case == "dense" else {"experts": 2, "top_k": 1}
    shape = Shape(layers=1, width=4096, expert_width=32, vocabulary=rows, dense_type="Q4_0", **counts)
    source = write_model(tmp_path / "source.gguf", shape)
    model = tmp_path / "in.gguf"
    rewrite(source, model, tensors={"token_embd.weight": None} | ({"output.weight": None} if case == "tied" else {}))
    rewrite(shutil.move(model, source), model, tensors={"token_embd.weight": np.zeros((rows, 4096), np.float32)})
    with cached(model, None, *FLAGS) as server:
        found = re.search(r"(\d+) MiB of lookup tables", server.log)
    on_disk = int(found[1]) * MIB if found else 0
    assert report("plan", model)["model"]["table_bytes"] == on_disk == (128 * MIB if case == "large" else 0)
    model.unlink()


def test_every_tensor_that_llama_cpp_multiplies_by_id_counts_as_experts(tiny, tmp_path):
    """The server caches each of these, so a new one at a new pin must be added to the command."""
    table = (SOURCE / "src/llama-arch.cpp").read_text()
    roles = re.findall(r"\{(LLM_TENSOR_\w+),\s*\{\w+, GGML_OP_MUL_MAT_ID\}", table)
    names = [re.search(rf'{role},\s*"(blk\.%d\.\w+)"', table)[1] % 9 + ".weight" for role in roles]
    assert "blk.9.ffn_up_exps.weight" in names
    experts = np.zeros((16, 4, 32), np.float32)
    model = rewrite(tiny, tmp_path / "in.gguf", tensors=dict.fromkeys(names, experts))
    assert report("plan", model)["model"]["expert_bytes"] == 48 * STRIDE + len(names) * experts.nbytes


@pytest.mark.full
@pytest.mark.parametrize("architecture", ["grovemoe", "k2-horizon", "gemma4"])
def test_the_same_figures_for_second_sets_attention_experts_and_fused_gates(generator, tmp_path, architecture):
    assert_same_figures(generate(generator, tmp_path, architecture)[0], tmp_path)


@pytest.mark.full
def test_the_same_figures_for_every_architecture(generator, tmp_path):
    models = [model for model in generate(generator, tmp_path) if expert_tensors(model)]
    assert len(models) >= 70
    failures = {}
    for model in models:
        try:
            assert_same_figures(model, tmp_path)
        except (Failure, AssertionError) as error:
            failures[model.name] = str(error)[-300:]
        model.unlink()
    assert not failures

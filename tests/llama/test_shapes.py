"""Files as users have them."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from models import Shape, expert_tensors, gguf, write_model
from serving import budgets, cached, completion_request, conversation, refusal, stock

K_TYPES = ("Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_XS", "IQ2_XXS", "IQ3_S", "IQ1_M")
SHAPES = {
    "types differ by layer and part": Shape(expert_types=("Q4_K", "Q8_0", "Q6_K", "F16", "Q4_0", "Q5_0", "BF16")),
    "K and IQ types": Shape(expert_types=K_TYPES),
    "MXFP4 and IQ4_NL": Shape(expert_types=("MXFP4", "IQ4_NL")),
    "NVFP4 with per-expert scales": Shape(expert_types=("NVFP4",), expert_scales=True),
    "odd widths": Shape(width=96, expert_width=160, expert_types=("MXFP4", "Q8_0", "Q4_0", "Q5_1")),
    "1,024 experts": Shape(experts=1024, top_k=10, width=64, expert_width=32),
}


def assert_exact(model, truth):
    for budget in ("smallest", "half"):
        with cached(model, budgets(model)[budget]) as server:
            assert conversation(server) == truth
            assert server.stats()["l2"]["evictions"] > 0 or budget == "half"


@pytest.mark.parametrize("name", SHAPES)
def test_shape(name, tmp_path):
    model = write_model(tmp_path / "model.gguf", SHAPES[name])
    with stock(model) as server:
        assert_exact(model, conversation(server))


def test_unaligned_offsets_and_no_final_pad(tmp_path):
    model = write_model(tmp_path / "model.gguf", Shape(experts=67, width=96, expert_width=32, expert_types=("MXFP4",)))
    last = expert_tensors(model)[-1]
    assert last.data_offset % 4096 and (last.n_bytes // 67) % 512 and (last.data_offset + last.n_bytes) % 512
    os.truncate(model, last.data_offset + last.n_bytes)
    with stock(model) as server, cached(model, 1) as ours:
        assert conversation(ours) == conversation(server)


def test_shards_whose_first_holds_no_tensors(shards, truth):
    assert len(shards) > 3 and not gguf.GGUFReader(shards[0]).tensors
    assert_exact(shards[0], truth)


@pytest.mark.parametrize("damage", ["missing", "truncated"])
def test_a_damaged_shard_is_refused_at_start(shards, damage):
    if damage == "missing":
        shards[2].unlink()
        expected = shards[2].name
    else:
        os.truncate(shards[2], shards[2].stat().st_size // 2)
        expected = "corrupted or incomplete"
    assert expected in refusal(cached(shards[0], 5))


def test_a_link_with_spaces_and_accents_to_a_blob_with_no_extension(tiny, truth, tmp_path):
    (tmp_path / "mes modèles 模型").mkdir()
    blob = shutil.copyfile(tiny, tmp_path / "mes modèles 模型" / "0a1b2c")
    blob.chmod(0o444)
    (tmp_path / "le modèle").symlink_to(blob)
    assert_exact(tmp_path / "le modèle", truth)
    assert np.array_equal(np.fromfile(blob, np.uint8), np.fromfile(tiny, np.uint8))


def test_a_dense_model_runs_with_a_warning(tmp_path):
    model = write_model(tmp_path / "dense.gguf", Shape(experts=0, top_k=0))
    with stock(model) as server, cached(model, None) as ours:
        assert conversation(ours) == conversation(server)
        assert "nothing to do, as this is a dense model" in ours.log and ours.stats() == {}


def test_a_large_lookup_table_is_read_by_row(tmp_path):
    model = write_model(tmp_path / "model.gguf", Shape(vocabulary=66_000, width=512, dense_type="F32", layers=1))
    with stock(model) as server:
        truth = conversation(server)
    with cached(model, 2) as server:
        assert conversation(server) == truth and "129 MiB of lookup tables that stay on disk" in server.log
        mapped = re.search(r"model.gguf\n(?:.*\n)*?Rss: +(\d+)", Path(f"/proc/{server.process.pid}/smaps").read_text())
        assert int(mapped[1]) < 16 << 10
        os.truncate(model, 1 << 20)
        status, reply = server.call("/completion", completion_request([65_000]))
        assert status == 500 and "truncated" in reply["error"]["message"]

"""Both hosts serve the bytes of the file that they loaded, or say why they cannot."""

import mmap
import os
import shutil
import subprocess

import pytest
from c_programs import preloadable
from command import command, complaint, report
from models import Shape, expert_tensors, gguf, write_model
from plugin import PluginServer
from serving import cached, completion_request, conversation, prompt, refusal, stock

ALLOW = "--expert-cache-allow-holes"
NOTHING_AHEAD = ["--no-expert-cache-prefetch", "--no-expert-cache-warm"]
both_hosts = pytest.mark.parametrize("host", [cached, PluginServer], ids=["patched", "plug-in"])


def tensor_named(path, name):
    return next(tensor for tensor in gguf.GGUFReader(path).tensors if tensor.name == name)


def overwrite(path, offset, data):
    with open(path, "r+b") as file:
        os.pwrite(file.fileno(), data, offset)


def make_sparse(path):
    subprocess.run(["fallocate", "--dig-holes", path], check=True)
    with open(path, "rb") as file:
        if os.lseek(file.fileno(), 0, os.SEEK_HOLE) == path.stat().st_size:
            pytest.skip("this file system keeps no holes")


def punch(path, name):
    """One block, in the middle of the tensor."""
    tensor = tensor_named(path, name)
    overwrite(path, (tensor.data_offset + tensor.n_bytes // 2) // 4096 * 4096, bytes(4096))
    make_sparse(path)


@both_hosts
@pytest.mark.parametrize("name", ["blk.1.ffn_up_exps.weight", "blk.2.attn_q.weight"])
def test_a_hole_is_refused_unless_it_is_allowed(tiny_copy, host, name):
    punch(tiny_copy, name)
    log = refusal(host(tiny_copy, 5))
    assert f"{tiny_copy} has a hole in {name}" in log and ALLOW in log
    with stock(tiny_copy) as plain, host(tiny_copy, 5, ALLOW) as server:
        assert conversation(server) == conversation(plain)


@pytest.mark.full
def test_the_commands_refuse_or_name_a_hole(tiny, tiny_copy, tmp_path):
    os.truncate(tiny_copy, expert_tensors(tiny)[-1].data_offset)
    os.truncate(tiny_copy, tiny.stat().st_size)
    make_sparse(tiny_copy)
    named = f"{tiny_copy} has a hole in blk.2.ffn_down_exps.weight"
    assert any(named in found["problem"] for found in report("doctor", tiny_copy)["problems"])
    assert f"warning: {named}" in command("plan", tiny_copy).stderr
    out = tmp_path / "packed.gguf"
    assert named in complaint("repack", tiny_copy, out) and not out.exists()
    assert report("repack", "--allow-holes", tiny_copy, out)["verified"]


def test_a_file_that_is_rightly_sparse_is_served(tmp_path):
    model = write_model(tmp_path / "model.gguf", Shape(vocabulary=8192))
    row_bytes = 272
    table = tensor_named(model, "token_embd.weight")
    overwrite(model, table.data_offset + table.n_bytes - 400 * row_bytes, bytes(400 * row_bytes))
    overwrite(model, expert_tensors(model)[4].data_offset + 7 * row_bytes, bytes(40 * row_bytes))
    make_sparse(model)
    with stock(model) as plain, cached(model, 5) as server:
        assert conversation(server) == conversation(plain)
    assert "hole" not in command("repack", model, tmp_path / "packed.gguf").stderr


def write_through_a_mapping(path, offset, data):
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        mapping[offset : offset + len(data)] = data


def place_in_no_sample(path, tensor):
    """The samples taken at start are 128 sectors, evenly spread."""
    sectors = -(-path.stat().st_size // 4096)
    sampled = {number * sectors // 128 for number in range(128)}
    first = tensor.data_offset // 4096 + 1
    return next(sector for sector in range(first, sectors) if sector not in sampled) * 4096


def assert_refuses_requests(server):
    status, reply = server.call("/completion", completion_request(prompt(70, 1)))
    assert status == 500 and "cannot be vouched for" in reply["error"]["message"] + server.log


@both_hosts
@pytest.mark.parametrize("write", [overwrite, write_through_a_mapping], ids=["told", "untold"])
def test_a_write_to_an_expert_that_has_not_been_read(tiny_copy, host, write):
    with host(tiny_copy, 1, *NOTHING_AHEAD) as server:
        write(tiny_copy, place_in_no_sample(tiny_copy, expert_tensors(tiny_copy)[0]), b"new")
        assert_refuses_requests(server)


@pytest.mark.parametrize(
    ("host", "flags"),
    [(cached, ["--lazy-mode", "on"]), (PluginServer, ["--load-mode", "mmap"])],
    ids=["patched", "plug-in"],
)
def test_a_write_to_a_table_that_is_read_by_row(tiny_copy, truth, host, flags):
    with host(tiny_copy, None, *flags) as server:
        assert conversation(server) == truth
        overwrite(tiny_copy, place_in_no_sample(tiny_copy, tensor_named(tiny_copy, "token_embd.weight")), b"new")
        assert_refuses_requests(server)


@both_hosts
def test_touch_chmod_and_a_rename_leave_unread_experts_trusted(tiny_copy, truth, host):
    with host(tiny_copy, 1, *NOTHING_AHEAD, "--lazy-mode", "on") as server:
        subprocess.run(["touch", tiny_copy], check=True)
        tiny_copy.chmod(0o400)
        tiny_copy.touch()
        tiny_copy.rename(tiny_copy.with_suffix(".old"))
        assert conversation(server) == truth


@pytest.mark.parametrize("moment", ["fopen", "fclose"])
def test_the_plug_in_serves_the_file_that_its_host_opened(tiny_copy, truth, tmp_path, moment):
    other = write_model(tmp_path / "other.gguf", Shape(seed=2))
    swap = {"SWAP_FROM": str(other), "SWAP_TO": str(tiny_copy), "SWAP_AT": moment}
    env = {"LD_PRELOAD": preloadable("swapped_model.c", tmp_path), **swap}
    flags = ["--fit", "off", "--load-mode", "none", "--cache-ram", 64]
    with PluginServer(tiny_copy, 1, *flags, env=env) as server:
        assert not other.exists() and conversation(server) == truth


@pytest.mark.parametrize(
    ("host", "place"),
    [(cached, "expert 9 of layer 1"), (PluginServer, "blk.1.ffn_up_exps")],
    ids=["patched", "plug-in"],
)
def test_check_tensors_covers_the_experts(tiny, truth, tmp_path, host, place):
    with host(tiny, 5, "--check-tensors") as server:
        assert conversation(server) == truth
    damaged = shutil.copyfile(tiny, tmp_path / "damaged.gguf")
    tensor = expert_tensors(damaged)[4]
    not_a_number = b"\x00\x7e"
    overwrite(damaged, tensor.data_offset + tensor.n_bytes // 16 * 9, not_a_number)
    assert place in refusal(host(damaged, 5, "--check-tensors"))

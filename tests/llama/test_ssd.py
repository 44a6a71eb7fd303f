"""The SSD tier in the real server, and `expert-arena cache`."""

import os
import random
import subprocess
import threading

import pytest
from command import command, report
from models import Shape, expert_tensors, write_model
from remote import Device, placement
from serving import cached, completion_request, conversation, prompt, refusal, stock

EXPERTS = 48


def with_ssd(model, folder, *flags, mib=3, cap=64):
    return cached(model, mib, "--expert-cache-ssd", folder, "--expert-cache-ssd-mib", cap, *flags)


def served(server, truth):
    with server:
        assert conversation(server) == truth
        return server.stats()


def disk_usage(folder):
    return sum(path.lstat().st_blocks * 512 for path in folder.rglob("*"))


def entries(folder):
    return sorted(folder.rglob("*.expert"))


@pytest.mark.parametrize("mode", ["exclusive", "inclusive"])
@pytest.mark.parametrize("mib", [1, 5])
@pytest.mark.parametrize("cap", [4, 64])
def test_output_is_stocks_cold_and_after_a_restart(tiny, truth, tmp_path, mode, mib, cap):
    for is_restart in (False, True):
        ssd = served(with_ssd(tiny, tmp_path, "--expert-cache-ssd-mode", mode, mib=mib, cap=cap), truth)["ssd"]
        assert ssd["hits"] > 0 or not is_restart
        assert (ssd["corrupt"], ssd["budget_bytes"], ssd["inclusive"]) == (0, cap << 20, mode == "inclusive")
        assert 0 < disk_usage(tmp_path) <= cap << 20


@pytest.mark.parametrize("flags", [["--demote-k-hot", "on"], ["--demote-k-hot", "off"], ["--expert-cache-l2-mib", 0]])
def test_all_three_tiers(tiny, tmp_path, flags):
    with Device() as device:
        with stock(tiny, *placement(device)) as server:
            truth = conversation(server)
        for _ in range(2):
            stats = served(with_ssd(tiny, tmp_path, *placement(device), "--expert-cache-l1-k", 8, *flags, cap=6), truth)
    assert min(stats["l1"]["hits"], stats["ssd"]["hits"], stats["source"]["bytes_read"]) > 0


def test_a_warmed_cache_spares_the_source_and_bad_entries_are_replaced(tiny, truth, tmp_path):
    folder = tmp_path / "mon cache 缓存"
    assert report("cache", "warm", folder, tiny, "--mib", 64)["ssd"]["resident"] == EXPERTS
    assert report("cache", "warm", folder, tiny)["ssd"]["bytes_written"] == 0
    with with_ssd(tiny, folder, "--metrics") as server:
        assert conversation(server) == truth and report("cache", "list", folder)["models"][0]["in_use"]
        stats = server.stats()
        assert f"llamacpp:expert_cache_ssd_hits_total {stats['ssd']['hits']}\n" in server.ok("/metrics")
    assert (stats["source"]["bytes_read"], stats["ssd"]["misses"], stats["ssd"]["bytes_written"]) == (0, 0, 0)

    def flip_a_bit(path):
        data = bytearray(path.read_bytes())
        data[len(data) // 2] ^= 1
        path.write_bytes(data)

    flip_a_bit(entries(folder)[0])
    done = command("cache", "verify", folder)
    assert done.returncode == 1 and "47 entries are sound" in done.stdout and len(entries(folder)) == EXPERTS - 1
    assert "1 entry was bad" in done.stderr
    for path in entries(folder):
        flip_a_bit(path)
    assert served(with_ssd(tiny, folder), truth)["ssd"]["corrupt"] > EXPERTS / 2
    (folder / "notes.txt").write_text("mine")
    assert report("cache", "clear", folder)["removed"] > 0 and report("cache", "list", folder) == {"models": []}
    assert (folder / "notes.txt").read_text() == "mine"


def test_a_fine_tune_with_the_same_name_size_and_time_gets_none_of_the_old_experts(tiny_copy, truth, tmp_path):
    report("cache", "warm", tmp_path / "ssd", tiny_copy)
    before = tiny_copy.stat()
    for tensor in expert_tensors(tiny_copy, "r+"):
        tensor.data[:, 100, 2:34] = 100
    os.utime(tiny_copy, ns=(before.st_atime_ns, before.st_mtime_ns))
    with stock(tiny_copy) as server:
        tuned = conversation(server)
    assert tuned != truth
    served(with_ssd(tiny_copy, tmp_path / "ssd"), tuned)
    assert len(report("cache", "list", tmp_path / "ssd")["models"]) == 2


def test_kill_9_at_any_point_and_a_smaller_cap_each_time(tiny, truth, tmp_path):
    moments = random.Random(1)
    for cap in (8, 7, 6, 5, 4, 3):
        server = with_ssd(tiny, tmp_path, mib=2, cap=cap).__enter__()
        assert conversation(server) == truth
        threading.Timer(moments.uniform(0, 0.2), server.process.kill).start()
        with pytest.raises(OSError):
            while True:
                server.call("/completion", completion_request(prompt(5), 500))
        server.process.wait()
        assert disk_usage(tmp_path) <= cap << 20 and report("cache", "verify", tmp_path)["sound"] > 0


def test_two_servers_and_two_models_under_one_cap(tiny, truth, tmp_path):
    other = write_model(tmp_path / "other.gguf", Shape(seed=2))
    with stock(other) as server:
        other_truth = conversation(server)
    folder = tmp_path / "ssd"
    with with_ssd(tiny, folder, cap=6) as one, with_ssd(tiny, folder, cap=6) as two:
        assert conversation(one) == truth == conversation(two)
        served(with_ssd(other, folder, cap=6), other_truth)
        assert conversation(one) == truth and disk_usage(folder) <= 6 << 20
    assert [model["entries"] > 0 for model in report("cache", "list", folder)["models"]] == [True, True]


def test_a_disk_that_is_full_and_then_read_only(tiny, truth, small_disk):
    server = with_ssd(tiny, small_disk)
    with server:
        assert conversation(server) == truth
    assert "No space left" in server.log and report("cache", "verify", small_disk)["sound"] > 0
    subprocess.run(["mount", "-o", "remount,ro", small_disk], check=True)
    server = with_ssd(tiny, small_disk)
    assert served(server, truth)["ssd"]["hits"] > 0 and "nothing will be added" in server.log


def test_mistakes_are_named(tiny, tmp_path):
    assert "add --expert-cache-ssd DIR" in refusal(cached(tiny, 3, "--expert-cache-ssd-mib", 5))
    wide = write_model(tmp_path / "wide.gguf", Shape(layers=1, experts=4, expert_width=2048))
    assert "the smallest that works is 2 MiB" in refusal(with_ssd(wide, tmp_path, mib=8, cap=1))
    assert "is not a directory" in command("cache", "list", tmp_path / "none").stderr

"""Several directories in the SSD tier, and several disks, in the real server."""

import shutil
import tempfile
from pathlib import Path

import pytest
from c_programs import preloadable
from command import report
from places import HOST
from serving import Server, cached, conversation, prompt, refusal, wait_until


@pytest.fixture
def other_disk(tiny):
    if not Path("/dev/shm").is_dir() or Path("/dev/shm").stat().st_dev == tiny.stat().st_dev:
        pytest.skip("there is no second file system here")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as name:
        yield Path(name)


def ssd_flags(*folders):
    return [word for folder in folders for word in ("--expert-cache-ssd", folder)]


def paths(stats):
    return [[directory["path"] for directory in disk["directories"]] for disk in stats["disks"]]


def test_every_disk_is_read_and_one_that_vanishes_costs_no_request(tiny, truth, tmp_path, other_disk):
    folders = [tmp_path / "near", other_disk / "far"]
    for folder in folders:
        report("cache", "warm", folder, tiny, "--mib", 64)
    with cached(tiny, 2, *ssd_flags(*folders), "--metrics") as server:
        assert conversation(server) == truth
        stats = server.stats()
        assert paths(stats) == [[str(folder)] for folder in folders] and stats["ssd"]["resident"] == 48
        assert all(disk["bytes_read"] > 0 and disk["bytes_per_second"] > 0 for disk in stats["disks"])
        # The model shares its disk with a directory, so reading it too would gain nothing.
        assert stats["source"]["bytes_read"] == 0
        assert 'llamacpp:expert_cache_disk_read_bytes_total{disk="1"} ' in server.ok("/metrics")
        for folder in folders:
            shutil.rmtree(folder)
            assert conversation(server) == truth
        assert server.stats()["source"]["bytes_read"] > 0
    assert "DEPRECATED" not in server.log


def test_a_disk_that_hangs_and_then_returns_rubbish_costs_no_request(tiny, truth, tmp_path, other_disk):
    report("cache", "warm", other_disk, tiny, "--mib", 64)
    marker = other_disk / "hang"
    env = {"LD_PRELOAD": preloadable("hung_disk.c", tmp_path), "HANG_FILE": str(marker)}
    with cached(tiny, 2, *ssd_flags(other_disk), env=env) as server:

        def tier_after_a_conversation():
            assert conversation(server) == truth
            return server.stats()["disks"][1]

        marker.touch()
        tier = tier_after_a_conversation()
        assert tier["hung"] and tier["abandoned_reads"] > 0 and "is not answering" in server.log
        assert tier_after_a_conversation()["abandoned_reads"] == tier["abandoned_reads"]
        marker.unlink()
        wait_until(lambda: not tier_after_a_conversation()["hung"])
        assert server.stats()["ssd"]["corrupt"] == 0


def test_a_server_stops_while_a_disk_hangs(tiny, truth, tmp_path, other_disk):
    report("cache", "warm", other_disk, tiny, "--mib", 64)
    (other_disk / "hang").touch()
    env = {"LD_PRELOAD": preloadable("hung_disk.c", tmp_path), "HANG_FILE": str(other_disk / "hang")}
    with cached(tiny, 2, *ssd_flags(other_disk), env=env) as server:
        assert conversation(server) == truth and server.stats()["disks"][1]["hung"]
    assert server.process.returncode == 0


def test_empty_directories_fill_within_their_own_caps(tiny, truth, tmp_path, other_disk):
    for _ in range(2):
        with cached(tiny, 2, *ssd_flags(tmp_path, other_disk), "--expert-cache-ssd-mib", 4) as server:
            assert conversation(server) == truth
            stats = server.stats()
    directories = [disk["directories"][0] for disk in stats["disks"]]
    assert all(0 < directory["used_bytes"] <= directory["budget_bytes"] == 4 << 20 for directory in directories)
    assert stats["ssd"]["budget_bytes"] == 8 << 20
    assert stats["ssd"]["resident"] > max(directory["resident"] for directory in directories)


def test_the_command_line_replaces_the_environment_and_a_link_is_no_second_directory(tiny, tmp_path):
    first, second, link = tmp_path / "a,b:c", tmp_path / "second", tmp_path / "link"
    link.symlink_to(first)
    env = {"LLAMA_ARG_EXPERT_CACHE_SSD": f"{tmp_path}/x\n{tmp_path}/y"}
    with cached(tiny, 2, *ssd_flags(first, link, second), env=env) as server:
        assert paths(server.stats()) == [[str(first), str(second)]] and "was given twice" in server.log
    with cached(tiny, 2, env=env) as server:
        assert paths(server.stats()) == [[f"{tmp_path}/x", f"{tmp_path}/y"]]


def test_multi_model_serving_passes_every_directory_on(tiny_copy, truth, tmp_path, other_disk):
    folders = [other_disk / "one", other_disk / "two"]
    with Server(HOST, None, "--models-dir", tmp_path, "--expert-cache", *ssd_flags(*folders)) as router:
        assert router.complete(prompt(3), model=tiny_copy.stem) == truth[0]
        assert paths(router.ok(f"/expert-cache?model={tiny_copy.stem}")) == [[], [str(folder) for folder in folders]]


def test_mistakes_are_named(tiny, tmp_path):
    nine = [tmp_path / str(number) for number in range(9)]
    assert "was given 9 directories: the limit is 8" in refusal(cached(tiny, 2, *ssd_flags(*nine)))
    assert "expected a directory" in refusal(cached(tiny, 2, *ssd_flags(tmp_path, "")))

"""The directory of `--expert-cache-prompts`: who may read it, its cap, its faults, and `expert-arena cache`."""

import fcntl
import shutil
import signal
import stat

import pytest
from c_programs import preloadable
from command import command, report
from places import HOST, ROOT
from serving import Server, cached, prompt, refusal, stock, wait_until
from stored_prompts import OPENING, ask, ask_once, counters, entries, keeping, root_of, second_turn, wait_for_writes


@pytest.fixture(scope="module")
def afresh(tiny):
    return ask_once(stock(tiny), OPENING)


def test_nothing_is_kept_unless_it_is_asked_for(tiny, tmp_path):
    with cached(tiny, None, env={"EXPERT_ARENA_CACHE": str(tmp_path)}) as server:
        ask(server, OPENING)
        assert "prompts" not in server.stats()
    with Server(HOST, tiny, "--expert-cache-prompts", tmp_path) as server:
        ask(server, OPENING)
    assert "--expert-cache-prompts has no effect without --expert-cache" in server.log
    ask_once(keeping(tiny, tmp_path), OPENING, cache_prompt=False)
    assert not list(tmp_path.rglob("*.prompt"))


def test_files_are_private_whatever_the_umask(tiny, tmp_path):
    ask_once(keeping(tiny, tmp_path / "mes requêtes", wrapper=["sh", "-c", 'umask 0 && exec "$@"', "sh"]), OPENING)
    root = root_of(tmp_path / "mes requêtes")
    assert [stat.S_IMODE(path.stat().st_mode) for path in (root, *root.iterdir())] == [0o700, 0o600, 0o600]


def test_two_servers_under_one_cap(tiny, tmp_path):
    cap = ["--expert-cache-prompts-mib", 3]
    with keeping(tiny, tmp_path, *cap) as one, keeping(tiny, tmp_path, *cap, "--cache-ram", 0) as two:
        for seed in range(3):
            for offset, server in enumerate((one, two)):
                ask(server, prompt(600, 2 * seed + offset))
                wait_for_writes(server, seed + 1)
                assert sum(path.lstat().st_blocks * 512 for path in tmp_path.rglob("*")) <= 3 << 20
        assert counters(two)["evictions"] > 0
        assert [ask(two, prompt(600, seed)).computed for seed in (4, 0)] == [1, 600]


def test_a_prompt_beyond_the_cap_is_named(tiny, afresh, tmp_path):
    with keeping(tiny, tmp_path, "--expert-cache-prompts-mib", 1) as server:
        assert ask(server, OPENING) == afresh
    assert "is not kept, as it needs a cap of 2 MiB" in server.log
    assert not entries(tmp_path)


def test_requests_are_answered_while_another_server_has_the_lock(tiny, afresh, tmp_path):
    with keeping(tiny, tmp_path) as server, (root_of(tmp_path) / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert ask(server, OPENING) == afresh
        ask(server, second_turn(afresh))
        ask(server, prompt(100, 5))
        wait_until(lambda: counters(server)["pending"] == 3)
        assert counters(server)["writes"] == 0
        fcntl.flock(lock, fcntl.LOCK_UN)
        wait_for_writes(server, 3)
        assert (counters(server)["pending_bytes"], len(entries(tmp_path))) == (0, 2)

        fcntl.flock(lock, fcntl.LOCK_EX)
        ask(server, prompt(100, 6))
        server.stop()
    assert "a conversation's last turn is not kept" in server.log
    assert len(entries(tmp_path)) == 2


def test_damage_costs_a_miss(tiny, tmp_path):
    # Over two blocks, so that the last fails once the first is in the KV cache.
    text = prompt(900)
    truth = ask_once(keeping(tiny, tmp_path), text)
    (entry,) = entries(tmp_path)
    sound = entry.read_bytes()
    assert len(sound) > 1 << 20

    def flipped(index):
        return sound[:index] + bytes([sound[index] ^ 1]) + sound[index + 1 :]

    for damaged in (flipped(100), flipped(10_000), flipped(len(sound) - 100), sound[:-1], b""):
        entry.write_bytes(damaged)
        with keeping(tiny, tmp_path) as server:
            assert ask(server, text) == truth
            assert (counters(server)["corrupt"], counters(server)["hits"]) == (1, 0)
        assert entry.read_bytes() == sound


def test_with_room_for_one_state_the_turn_before_is_never_risked(tiny, afresh, tmp_path):
    cap = ["--expert-cache-prompts-mib", 2]
    ask_once(keeping(tiny, tmp_path, *cap), OPENING)
    before = entries(tmp_path)
    with keeping(tiny, tmp_path, *cap, env={"LD_PRELOAD": preloadable("killed_writer.c", tmp_path)}) as server:
        ask(server, second_turn(afresh))
        wait_until(lambda: "beside its previous turn it needs a cap of 3 MiB" in server.log)
    assert entries(tmp_path) == before


def test_kill_9_loses_only_the_turn_that_is_being_written(tiny, afresh, tmp_path):
    text = second_turn(afresh)
    with stock(tiny) as server:
        ask(server, OPENING)
        truth = ask(server, text)

    server = keeping(tiny, tmp_path).__enter__()
    ask(server, OPENING)
    wait_for_writes(server, 1)
    server.process.kill()
    server.process.wait()

    server = keeping(tiny, tmp_path, env={"LD_PRELOAD": preloadable("killed_writer.c", tmp_path)}).__enter__()
    server.open("/completion", {"prompt": text, "n_predict": 8, "stream": True}).close()
    assert server.process.wait(60) == -signal.SIGKILL
    torn = root_of(tmp_path) / "incoming"
    assert torn.stat().st_size > 0

    with keeping(tiny, tmp_path) as server:
        assert not torn.exists()
        assert ask(server, text) == truth


def test_a_damaged_entry_does_not_cost_what_the_slot_holds(tiny, tmp_path):
    text = prompt(900)
    ask_once(keeping(tiny, tmp_path), text)
    (entry,) = entries(tmp_path)
    with keeping(tiny, tmp_path) as server:
        ask(server, text[:300], cache_prompt=False)
        entry.write_bytes(entry.read_bytes()[:-100] + bytes(100))
        assert ask(server, text).computed == 600


def test_a_full_disk_costs_a_miss(tiny, afresh, small_disk):
    (small_disk / "ballast").write_bytes(bytes(1500 << 10))
    with keeping(tiny, small_disk, "--expert-cache-prompts-mib", 64) as server:
        assert ask(server, OPENING) == afresh
        wait_until(lambda: counters(server)["failed_writes"] == 1)
    assert "No space left" in server.log
    assert [path.name for path in root_of(small_disk).iterdir()] == ["lock"]
    with keeping(tiny, small_disk, "--expert-cache-prompts-mib", 64) as server:
        (small_disk / "ballast").unlink()
        assert ask(server, OPENING) == afresh
        wait_for_writes(server, 1)


def test_the_command_lists_checks_and_clears_beside_experts(tiny, tmp_path):
    shutil.copytree(ROOT / "tests/abi/prompts-v1", tmp_path, dirs_exist_ok=True)
    report("cache", "warm", tmp_path, tiny, "--mib", 2)
    with keeping(tiny, tmp_path, "--cache-ram", 0) as server:
        ask(server, OPENING)
        ask(server, prompt(100, 5))
        wait_for_writes(server, 2)
        listed = {model["source"]: model for model in report("cache", "list", tmp_path)["prompts"]}
        assert (listed["sample.gguf"]["entries"], listed["sample.gguf"]["tokens"]) == (1, 64)
        assert (listed[str(tiny)]["entries"], listed[str(tiny)]["tokens"]) == (2, 607 + 107)
        assert "sample.gguf" in command("cache", "list", tmp_path).stdout
        assert report("cache", "verify", tmp_path)["corrupt"] == []

        assert report("cache", "clear", tmp_path, "--only", listed[str(tiny)]["identity"])["removed"] == 2
        assert ask(server, OPENING).computed == len(OPENING)
    assert len(entries(tmp_path)) == 2
    max(entries(tmp_path), key=lambda path: path.stat().st_size).write_bytes(b"damaged")
    assert command("cache", "verify", tmp_path).returncode == 1
    assert len(entries(tmp_path)) == 1
    report("cache", "clear", tmp_path)
    assert report("cache", "list", tmp_path) == {"models": []}


def test_mistakes_are_named(tiny, tmp_path):
    assert "add --expert-cache-prompts DIR" in refusal(cached(tiny, None, "--expert-cache-prompts-mib", 5))
    assert "such as 8G" in refusal(keeping(tiny, tmp_path, "--expert-cache-prompts-mib", "8X"))
    assert "such as 90m" in refusal(keeping(tiny, tmp_path, "--expert-cache-prompts-max-age", 30))
    assert "expected a directory" in refusal(keeping(tiny, ""))
    assert f"cannot keep prompts in {tiny}" in refusal(keeping(tiny, tiny))

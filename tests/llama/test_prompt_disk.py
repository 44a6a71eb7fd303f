"""A disk of stored prompts that hangs, crawls or is frozen costs a miss, and holds up nothing else."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from c_programs import preloadable
from serving import completion_request, prompt, stock, wait_until
from stored_prompts import OPENING, ask, ask_once, counters, keeping, second_turn, wait_for_writes

SLOTS = ["-np", 2, "-c", 8192]


@pytest.fixture(scope="module")
def afresh(tiny):
    return ask_once(stock(tiny, *SLOTS), OPENING)


@pytest.fixture
def hanging(tiny, tmp_path):
    """The file that makes reads of entries hang, and a server with one stored prompt that obeys it."""
    ask_once(keeping(tiny, tmp_path, *SLOTS), OPENING)
    env = {"LD_PRELOAD": preloadable("hung_prompts.c", tmp_path), "HANG_FILE": str(tmp_path / "hang")}
    with keeping(tiny, tmp_path, *SLOTS, env=env) as server:
        (tmp_path / "hang").touch()
        yield tmp_path / "hang", server


def test_a_read_that_hangs_is_a_miss_and_the_store_recovers(hanging, afresh):
    hang, server = hanging
    assert ask(server, OPENING) == afresh
    assert ask(server, prompt(200, 3)).computed == 200
    assert counters(server)["timeouts"] == 2 and "is too slow" in server.log
    hang.unlink()
    wait_for_writes(server, 2)


def test_other_requests_are_answered_while_one_waits_for_the_disk(hanging):
    _, server = hanging
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(ask, server, OPENING)
        wait_until(lambda: counters(server)["lookups"] == 1)
        with server.open("/completion", completion_request(prompt(3), 2, stream=True)) as stream:
            json.loads(stream.readline().removeprefix(b"data:"))
        assert counters(server)["timeouts"] == 0 and not waiting.done()


def test_a_server_stops_while_a_read_hangs(hanging):
    _, server = hanging
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(server.call, "/completion", {"prompt": OPENING, "n_predict": 1})
        wait_until(lambda: counters(server)["lookups"] == 1)
        server.stop()
    assert server.process.returncode == 0 and reply.result()[0] == 503


@pytest.fixture
def own_disk(tmp_path):
    image = tmp_path / "image"
    folder = tmp_path / "disk"
    folder.mkdir()
    for step in (["mkfs.ext4", "-q", image, "32M"], ["mount", "-o", "loop", image, folder]):
        if subprocess.run(["env", *step], check=False, capture_output=True).returncode != 0:
            pytest.skip("a file system cannot be mounted here")
    yield folder
    subprocess.run(["fsfreeze", "--unfreeze", folder], check=False, capture_output=True)
    subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_frozen_disk_is_still_read_and_a_stop_is_not_held_up(tiny, afresh, own_disk):
    ask_once(keeping(tiny, own_disk, *SLOTS), OPENING)
    with ThreadPoolExecutor() as pool, keeping(tiny, own_disk, *SLOTS) as server:
        subprocess.run(["fsfreeze", "--freeze", own_disk], check=True)
        try:
            # A thread that met the frozen disk could not even be killed, so nothing here waits without a limit.
            assert pool.submit(ask, server, second_turn(afresh)).result(60).computed < 50
            assert pool.submit(ask, server, prompt(200, 3)).result(60).computed == 200
            server.process.terminate()
            server.process.wait(60)
        finally:
            subprocess.run(["fsfreeze", "--unfreeze", own_disk], check=True)
    assert "a conversation's last turn is not kept" in server.log

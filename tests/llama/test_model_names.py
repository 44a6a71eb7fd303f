"""Models by their Hugging Face names, from a hub on loopback."""

import fcntl
import hashlib
import json
import subprocess
from pathlib import Path

import pytest
from command import ENVIRONMENT, command, complaint, report, serving
from hub import LARGEST_RANGE, NAME, SocksProxy, hub_of, running
from models import Shape, write_model
from places import COMMAND


@pytest.fixture
def hub(tiny, shards, tmp_path):
    files = {f"Q8_0/{shard.name.replace('part', 'm-Q8_0')}": shard.read_bytes() for shard in shards}
    small = write_model(tmp_path / "small.gguf", Shape(expert_types=("Q4_K",)))
    files |= {"Mödel 1-Q4_K_M-imat.gguf": small.read_bytes(), "m-F16.gguf": tiny.read_bytes()}
    files |= {"model-mtp-Q8_0.gguf": b"a draft head", "mmproj-Q8_0.gguf": b"a projector", "../up-Q5_0.gguf": b"no"}
    with hub_of(files, tmp_path) as server:
        yield server


def downloaded(tmp_path):
    return {path.name: path.read_bytes() for path in tmp_path.glob("hub/*/snapshots/**/*.gguf") if path.exists()}


def fetch(hub, tag, **variables):
    return command("profile", f"{NAME}:{tag}", "--tokens", 2, "--prompt-tokens", 8, **hub.variables | variables)


def test_every_shard_is_fetched_and_then_served_with_no_network(hub, tmp_path):
    for is_first in (True, False):
        hub.requests = 0
        with serving(f"{NAME}:q8_0", "--no-expert-cache-warm", **hub.variables) as client:
            assert client.completions.create(model="any", prompt=[5, 6], max_tokens=3).usage.completion_tokens > 0
        assert (hub.requests > 0) == is_first
    wanted = {Path(path).name: data for path, data in hub.files.items() if path.startswith("Q8_0/")}
    assert downloaded(tmp_path) == wanted


def test_a_name_that_is_not_there_says_what_is(hub):
    message = complaint("serve", f"{NAME}:Q5_0", **hub.variables)
    assert "one of these: Q4_K_M-imat, Q8_0, F16" in message
    assert "check the name" in complaint("serve", "someone/else", **hub.variables)


@pytest.mark.full
def test_plan_fetches_only_headers_and_compares_them_all(hub, tiny, tmp_path):
    smallest, *others = report("plan", NAME, "--free-mib", "1G", **hub.variables)["quantisations"]
    assert smallest["name"] == f"{NAME}:Q4_K_M-imat"
    assert [found["error"] for found in others] == [None, None]
    assert [found["plan"]["model"] for found in others] == [report("plan", tiny)["model"]] * 2
    assert hub.bytes_sent < sum(map(len, hub.files.values())) / 10 and not downloaded(tmp_path)
    plan = report("plan", f"{NAME}:Q4_K_M", **hub.variables)
    assert plan["model"] == smallest["plan"]["model"] and plan["command"][1:3] == ["serve", f"{NAME}:Q4_K_M"]


@pytest.mark.full
def test_a_download_resumes_within_a_run_and_after_one(hub, tiny, tmp_path):
    hub.most_in_one_reply = 1 << 20
    hub.most_in_all = 3 << 20
    assert "again to resume" in fetch(hub, "F16").stderr and not downloaded(tmp_path)
    hub.most_in_all = float("inf")
    done = fetch(hub, "F16")
    assert done.returncode == 0 and "Resuming m-F16.gguf" in done.stderr
    assert downloaded(tmp_path) == {"m-F16.gguf": tiny.read_bytes()} and hub.bytes_sent == tiny.stat().st_size


def test_a_damaged_download_is_not_kept(hub, tmp_path):
    hub.damages = True
    assert "arrived damaged" in fetch(hub, "F16").stderr and not list(tmp_path.glob("hub/*/blobs/*"))


def test_a_gated_repository(hub):
    hub.token = "hf_secret"
    assert f"{NAME} is gated: accept its terms" in fetch(hub, "Q4_K_M").stderr
    assert fetch(hub, "Q4_K_M", HF_TOKEN="hf_secret\r\n").returncode == 0


def test_a_gated_repository_that_hides_its_hashes(hub):
    hub.hides_hashes = True
    assert f"{NAME} is gated" in fetch(hub, "F16").stderr


@pytest.mark.full
def test_a_stale_token_is_left_out_and_named_only_where_one_is_needed(hub, tmp_path):
    saved = tmp_path / "home/token"
    saved.parent.mkdir()
    saved.write_text("hf_expired\n")
    assert fetch(hub, "F16").returncode == 0
    hub.token = "hf_secret"
    message = fetch(hub, "Q4_K_M").stderr
    assert "is gated" in message and f"The token in {saved} was refused" in message and "hf_expired" not in message
    (tmp_path / "elsewhere").write_text("hf_secret")
    assert fetch(hub, "Q4_K_M", HF_TOKEN_PATH=str(tmp_path / "elsewhere")).returncode == 0


@pytest.mark.full
def test_a_rate_limit_is_waited_out_unless_it_is_long(hub):
    hub.limited_requests = {1, 6}
    done = command("plan", f"{NAME}:F16", **hub.variables)
    assert done.returncode == 0 and done.stderr.count("too many requests. Waiting 1 s") == 2
    hub.limited_requests = {hub.requests + 1}
    hub.seconds_to_reset = 3600
    assert "again in 3601 s, or set HF_TOKEN" in complaint("plan", f"{NAME}:F16", **hub.variables)


@pytest.mark.full
def test_a_refusal_by_the_host_of_the_files_is_tried_again_and_is_not_a_missing_model(hub):
    hub.file_errors = [403]
    assert command("plan", f"{NAME}:F16", **hub.variables).returncode == 0
    hub.file_errors = [403] * 3
    assert f"to resume: localhost:{hub.server_port} answered 403" in fetch(hub, "F16").stderr


@pytest.mark.full
def test_a_file_larger_than_the_hub_sends_at_once(tmp_path):
    size = LARGEST_RANGE + 5
    with hub_of({"m-Q8_0.gguf": bytes(size)}, tmp_path) as hub:
        assert "it is not a GGUF file" in fetch(hub, "Q8_0").stderr
    (blob,) = tmp_path.glob("hub/*/blobs/*")
    assert blob.stat().st_size == hub.bytes_sent == size
    blob.unlink()


def test_a_mirror_that_ignores_ranges_can_resume(hub, tiny, tmp_path):
    hub.knows_ranges = False
    partial = blob_of(hub, tmp_path, "m-F16.gguf").with_suffix(".expert-arena-partial")
    partial.parent.mkdir(parents=True)
    partial.write_bytes(tiny.read_bytes()[:1000])
    assert "Resuming" in fetch(hub, "F16").stderr and downloaded(tmp_path) == {"m-F16.gguf": tiny.read_bytes()}


def test_a_socks_proxy_carries_every_request(hub):
    with running(SocksProxy(hub)) as proxy:
        done = fetch(hub, "F16", ALL_PROXY=proxy.url, NO_PROXY="", no_proxy="")
    assert done.returncode == 0 and proxy.connections == hub.requests


@pytest.mark.full
def test_offline_asks_the_hub_nothing(hub):
    assert "HF_HUB_OFFLINE is set" in fetch(hub, "F16", HF_HUB_OFFLINE="1").stderr and hub.requests == 0
    assert fetch(hub, "F16", HF_HUB_OFFLINE="0").returncode == 0
    assert fetch(hub, "F16", HF_HUB_OFFLINE="true").returncode == 0


def test_a_model_in_pieces_is_not_passed_over_in_silence(hub):
    hub.files |= {"m.Q6_K.gguf.part1of2": b"one", "m.Q6_K.gguf.part2of2": b"two"}
    assert "join yourself: m.Q6_K\n" in fetch(hub, "Q6_K").stderr


def test_a_download_by_hugging_faces_client_is_waited_for_and_not_repeated(hub, tmp_path):
    blob = blob_of(hub, tmp_path, "m-F16.gguf")
    lock = tmp_path / f"hub/.locks/models--someone--m-GGUF/{blob.name}.lock"
    lock.parent.mkdir(parents=True)
    words = [COMMAND, "profile", f"{NAME}:F16", "--tokens", "2", "--prompt-tokens", "8"]
    with lock.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        ours = subprocess.Popen(words, env=ENVIRONMENT | hub.variables, stderr=subprocess.PIPE, text=True)
        first_line = ours.stderr.readline()
        blob.write_bytes(hub.files["m-F16.gguf"])
    ours.communicate()
    assert first_line == "Waiting for another program to finish with m-F16.gguf\n"
    assert ours.returncode == 0 and hub.bytes_sent == 0


def test_a_full_disk_is_found_before_the_download(tiny, small_disk):
    with hub_of({"m-Q8_0.gguf": tiny.read_bytes()}, small_disk) as hub:
        assert "make room" in complaint("doctor", NAME, **hub.variables) and hub.bytes_sent == 0


def test_clean_removes_our_downloads_and_no_other_programs(hub, tiny, tmp_path):
    assert fetch(hub, "F16").returncode == 0
    (ours,) = tmp_path.glob("hub/*/snapshots/*/*.gguf")
    others = [ours.with_name("theirs.gguf"), tmp_path / "ours/models/own.gguf"]
    for other in others:
        other.parent.mkdir(exist_ok=True)
        other.write_text("keep")
    items = report("disk", **hub.variables)["items"]
    assert sum(item["bytes"] for item in items if item["kind"] == "models") == tiny.stat().st_size
    assert command("clean", "models", **hub.variables).returncode == 0
    assert downloaded(tmp_path) == {"theirs.gguf": b"keep"} and others[1].exists()
    assert not list(tmp_path.glob("hub/*/blobs/*"))


def blob_of(hub, tmp_path, name):
    return tmp_path / "hub/models--someone--m-GGUF/blobs" / hashlib.sha256(hub.files[name]).hexdigest()


@pytest.mark.parametrize("ours", ["failed", "finished"])
@pytest.mark.full
def test_clean_leaves_what_another_program_fetched_after_our_own_attempt(hub, tmp_path, ours):
    if ours == "failed":
        hub.most_in_all = 1 << 20
    assert (fetch(hub, "F16").returncode == 0) == (ours == "finished")
    blob = blob_of(hub, tmp_path, "m-F16.gguf")
    blob.unlink(missing_ok=True)
    blob.write_bytes(hub.files["m-F16.gguf"])
    assert fetch(hub, "F16").returncode == 0
    assert command("clean", "models", **hub.variables).returncode == 0
    assert list(downloaded(tmp_path)) == ["m-F16.gguf"] and list(blob.parent.iterdir()) == [blob]


def test_another_programs_unfinished_download_is_left_to_it(hub, tmp_path):
    theirs = blob_of(hub, tmp_path, "m-F16.gguf").with_suffix(".incomplete")
    theirs.parent.mkdir(parents=True)
    theirs.write_bytes(hub.files["m-F16.gguf"][:1000])
    assert fetch(hub, "F16").returncode == 0
    assert command("clean", "models", **hub.variables).returncode == 0
    assert theirs.stat().st_size == 1000


def test_a_ledger_of_version_1_is_listed_whole_and_cleaned_where_it_is_sure(hub, tmp_path):
    files = [blob_of(hub, tmp_path, "m-F16.gguf"), tmp_path / "ours/models/converted.gguf"]
    ledger = tmp_path / "ours/downloads/files.json"
    for path in (*files, ledger):
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps({"version": 1, "files": list(map(str, files))}))
    assert [item["path"] for item in report("disk", **hub.variables)["items"]] == list(map(str, files))
    for _ in range(2):
        assert str(files[0]) in complaint("clean", "models", **hub.variables)
        assert [path.exists() for path in files] == [True, False]


@pytest.mark.full
def test_a_name_with_no_tag_does_not_mean_whatever_is_here(hub, tmp_path):
    def fetch_usual(**variables):
        return command("profile", NAME, "--tokens", 2, "--prompt-tokens", 8, **hub.variables | variables)

    del hub.files["Mödel 1-Q4_K_M-imat.gguf"]
    assert fetch(hub, "F16").returncode == 0
    unreachable = {"MODEL_ENDPOINT": f"{hub.url}/nothing"}
    assert f"as in {NAME}:F16" in fetch_usual(**unreachable).stderr
    assert fetch_usual().returncode == 0 and any("Q8_0" in name for name in downloaded(tmp_path))
    assert "m-Q8_0-00001" in fetch_usual(**unreachable).stderr

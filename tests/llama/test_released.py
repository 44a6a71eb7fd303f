"""The release's flags, routes, JSON, metrics and stored files still work. See tests/abi/released/README.md."""

import hashlib
import json
import shutil
import subprocess

import pytest
from command import command, report
from places import HOST, ROOT
from remote import Device, placement
from serving import Server, cached, completion_request, conversation, prompt, stock
from surface import command_flags, json_fields, llama_flags, metrics

from harness.architectures import generate

RELEASED = ROOT / "tests/abi/released"
SAMPLES = RELEASED / "samples"
SURFACE = json.loads((RELEASED / "surface.json").read_text())
SUBCOMMANDS = [name.removeprefix("flags of expert-arena") for name in SURFACE if name.startswith("flags of expert-")]
# These are null on a machine that cannot tell.
MACHINE_DEPENDENT = ("memory_limit_headroom_bytes", "lockable_memory", "disk_bytes", "peak_memory_bytes")


def is_kept(name, released_kind, kind):
    if kind is None:
        return False
    if kind == "null" and name.endswith(MACHINE_DEPENDENT):
        return True
    if (released_kind, kind) == ("required", "optional"):
        return True
    return released_kind in (kind, "null")


def assert_keeps(released, current):
    assert released
    lost = {name: current.get(name) for name, kind in released.items() if not is_kept(name, kind, current.get(name))}
    assert not lost


def assert_released(title, current):
    assert_keeps(SURFACE[title], current)


def assert_json(title, value):
    assert_released(f"JSON of {title}", json_fields(value))


def test_only_additions_pass():
    released = json_fields({"l2": {"hits": 1}})
    assert_keeps(released, json_fields({"l2": {"hits": 2, "added": True}}))
    for changed in ({"l2": {}}, {"l2": {"hits": "1"}}, {"l2": {"hits": None}}, {"ram": {"hits": 1}}):
        with pytest.raises(AssertionError):
            assert_keeps(released, json_fields(changed))


@pytest.mark.parametrize("program", ["llama-server", "llama-cli", "llama-perplexity"])
def test_llama_flags_and_variables(program):
    assert_released("flags of llama.cpp", llama_flags(HOST / program))


def test_llama_bench_takes_the_same_flags():
    words = []
    for flag, kind in SURFACE["flags of llama.cpp"].items():
        if kind == "switch" and flag != "--expert-cache-version":
            words.append(flag)
    done = subprocess.run([HOST / "llama-bench", *words, "--help"], capture_output=True, text=True, check=True)
    for flag, kind in SURFACE["flags of llama.cpp"].items():
        if kind == "takes a value":
            assert f"  {flag} " in done.stdout


@pytest.mark.parametrize("subcommand", SUBCOMMANDS, ids=str.strip)
def test_subcommands_and_their_flags(subcommand):
    assert_released(f"flags of expert-arena{subcommand}", command_flags(subcommand))


def test_routes_json_and_metrics_with_every_tier(generator, tmp_path):
    (model,) = generate(generator, tmp_path, "deepseek4")
    tiers = ["--expert-cache-l1-k", 8, "--expert-cache-roll", "deepseek4", "--expert-cache-ssd", tmp_path / "ssd"]
    with Device() as device, cached(model, 16, *placement(device), *tiers, "--metrics") as server:
        server.complete(prompt(3), 4)
        assert_json("GET /expert-cache", server.stats())
        assert_json("GET /expert-cache/map", server.ok("/expert-cache/map"))
        assert_released("metrics", metrics(server.ok("/metrics")))
        assert "<canvas" in server.ok("/expert-cache/view")


def test_the_kernel_route(tiny):
    with cached(tiny, 2, "--expert-cache-control") as server:
        assert_json("GET /expert-cache/kernel", server.ok("/expert-cache/kernel"))
        assert_json("POST /expert-cache/kernel", server.ok("/expert-cache/kernel", {"mode": "baseline"}))
        with server.open("/completion", completion_request([5], 1)) as reply:
            assert_json("a completion's expert_cache_kernel", json.load(reply)["expert_cache_kernel"])
            ours = {name: "header" for name in reply.headers if name.startswith("X-Expert")}
    assert_released("headers of a completion", ours)


def test_routes_in_multi_model_serving(tiny_copy):
    with Server(HOST, None, "--models-dir", tiny_copy.parent, "--expert-cache") as router:
        router.complete([5], 1, model="copy")
        assert "l2" in router.ok("/expert-cache?model=copy")
        assert_json("GET /expert-cache/map", router.ok("/expert-cache/map?model=copy"))
        assert "<canvas" in router.ok("/expert-cache/view")


def test_json_of_doctor_plan_and_profile(tiny, tiny_copy):
    assert_json("doctor", report("doctor", tiny))
    tiny_copy.write_bytes(tiny.read_bytes()[:100_000])
    assert_json("doctor's problems", report("doctor", tiny_copy)["problems"])
    assert_json("plan", report("plan", tiny, "--free-mib", 1000))
    assert_json("profile", report("profile", tiny, "--tokens", 4, "--", "--expert-cache-l2-mib", 1))


def test_json_of_cache(tiny, tmp_path):
    assert_json("cache warm", report("cache", "warm", tmp_path, tiny, "--mib", 2))
    assert_json("cache list", report("cache", "list", tmp_path))
    min(tmp_path.rglob("*.expert")).write_bytes(b"damaged")
    assert_json("cache verify", json.loads(command("cache", "verify", "--json", tmp_path).stdout))
    assert_json("cache clear", report("cache", "clear", tmp_path))


def test_a_stored_trace_is_replayed_and_appended_to(tiny, tmp_path):
    trace = shutil.copyfile(SAMPLES / "trace.jsonl", tmp_path / "trace.jsonl")
    point = report("replay", trace, "--slots", 12, "--policy", "lru")
    assert point == point | json.loads((SAMPLES / "trace-lru.json").read_text())
    assert_json("replay of one point", point)
    assert_json("replay of a curve", report("replay", trace))

    with cached(tiny, 5, "--expert-cache-trace", trace) as server:
        server.complete(prompt(30), 10)
    assert trace.read_bytes().startswith((SAMPLES / "trace.jsonl").read_bytes())
    assert report("replay", trace)["trace"]["tokens"] == point["trace"]["tokens"] + 9


def test_a_stored_repacked_model_is_undone_repacked_and_served(tmp_path):
    packed = SAMPLES / "packed.gguf"
    standard = tmp_path / "standard.gguf"
    assert_json("repack --undo", report("repack", "--undo", packed, standard))
    assert hashlib.sha256(standard.read_bytes()).hexdigest() == (SAMPLES / "standard.sha256").read_text().strip()
    assert_json("repack", report("repack", standard, tmp_path / "again.gguf"))
    with stock(standard) as plain, cached(packed, 1) as ours:
        assert conversation(ours) == conversation(plain)


def test_a_new_benchmark_record_has_every_field_of_a_stored_one(tiny, tmp_path):
    """Nothing of ours reads a record, so what must keep working is the user's own reader."""
    stored = json.loads((SAMPLES / "record.json").read_text())
    quick = ["--force", "--rounds", 2, "--tokens", 4, "--prompt-tokens", 8]
    record = report("bench", tiny, *quick, "--record", tmp_path / "record.json")
    assert record == json.loads((tmp_path / "record.json").read_text())
    assert record["version"] == stored["version"]
    assert_keeps(json_fields(stored), json_fields(record))


def test_stored_receipts_verify(tmp_path):
    archive = SAMPLES / "release.tar.gz"
    found = report("verify", archive)
    assert found == found | json.loads((SAMPLES / "release-verified.json").read_text())

    shutil.unpack_archive(archive, tmp_path)
    assert report("verify", tmp_path / "release")["files"] == found["files"]
    (tmp_path / "release/README.md").write_text("changed")
    assert json.loads(command("verify", "--json", tmp_path / "release").stdout)["changed"] == ["README.md"]

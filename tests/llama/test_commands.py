"""doctor, plan, serve, bench, profile and replay."""

import json
import re
import shlex
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from command import command, complaint, report, serving
from models import Shape, gguf, write_model
from places import CACHE, GRANITE, SHARED, STOCK
from serving import cached, prompt


def test_doctor(tiny_copy, tmp_path):
    found = report("doctor", tiny_copy)
    assert "library ABI 4, host ABI 4" in found["host"]["build"] and found["host"]["devices"] == []
    assert min(found["memory_bytes_per_second"], found["disk"]["bytes_per_second"], found["machine"]["cores"]) > 0
    tiny_copy.write_bytes(tiny_copy.read_bytes()[:100_000])
    text = command("doctor", tiny_copy, "--programs", STOCK).stdout
    assert (
        "is incomplete" in text and "the plug-in supports it" in text and text.count("Problem") == text.count("Remedy")
    )
    assert list(tmp_path.iterdir()) == [tiny_copy]
    assert "problems found" in complaint("doctor", tiny_copy, "--strict")


@pytest.mark.full
def test_plan_needs_only_the_header(tmp_path):
    tensors = gguf.GGUFReader(GRANITE).tensors
    partial = tmp_path / "mon modèle.gguf.part"
    with GRANITE.open("rb") as whole:
        partial.write_bytes(whole.read(tensors[0].data_offset))
    plan = report("plan", partial, "--free-mib", 1000, "-c", 2048)
    experts = sum(tensor.n_bytes for tensor in tensors if "_exps" in tensor.name)
    assert (plan["model"]["expert_bytes"], plan["model"]["expert_bytes_per_token"]) == (experts, experts * 8 // 32)
    assert plan["model"]["dense_bytes"] == sum(tensor.n_bytes for tensor in tensors) - experts
    assert plan["predicted"]["kv_cache_bytes"] == 96 << 20 and 500 < plan["predicted"]["l2_bytes"] >> 20 < 750
    speed = plan["predicted"]["tokens_per_second"]
    assert 0 < speed["low"] < speed["likely"] < speed["high"]
    first = plan["predicted"]["first_token"]
    assert (first["prompt_tokens"], first["passes"]) == (2048, 1)
    assert first["read_bytes"] == pytest.approx(experts * (1 - plan["predicted"]["share_cached"]))
    assert 0 < first["low_seconds"] < first["likely_seconds"] < first["high_seconds"]
    assert "40000 tokens, which reads" in command("plan", partial, "--prompt-tokens", 40000).stdout
    assert "does not fit a context of 9" in complaint("plan", partial, "--prompt-tokens", 10, "-c", 9)
    assert plan["command"][1:] == ["-m", str(partial), "-c", "2048", "--expert-cache"]
    assert "It will not fit" in command("plan", partial, "--free-mib", 200).stdout
    for length, message in [(0, "not a GGUF"), (100_000, "download more of it")]:
        broken = tmp_path / "broken"
        broken.write_bytes(partial.read_bytes()[:length])
        assert message in complaint("plan", broken)


@pytest.mark.full
def test_plan_takes_the_servers_flags_and_chooses_a_context():
    def plan(free, *flags):
        return report("plan", GRANITE, "--free-mib", free, "--", *flags)

    quantised = plan("1000M", "-c", 2048, "-ctk", "q8_0", "--cache-type-v", "q8_0")
    assert quantised["predicted"]["kv_cache_bytes"] == 51 << 20 and quantised["command"].count("-c") == 1
    assert quantised["measured"]["available_memory_source"] == "given"
    assert [plan(free)["predicted"]["context"] for free in ("1G", "4G", "64G")] == [8192, 32768, 131072]
    assert plan("64G", "-np", 2)["predicted"]["context"] == 2 * 65536
    assert "-ctk" in complaint("plan", GRANITE, "--", "-ctk", "q9")


def test_damaged_headers_are_refused_and_every_type_has_its_size(tiny, tmp_path):
    header = tiny.read_bytes()[:12_000]
    broken = tmp_path / "broken"
    for at in range(4, 9000, 97):
        broken.write_bytes(header[:at] + b"\xff" * 8 + header[at + 8 :])
        assert "error: " in complaint("repack", broken, tmp_path / "out")
    for kind, (values, size) in gguf.GGML_QUANT_SIZES.items():
        writer = gguf.GGUFWriter(broken, "any")
        writer.add_tensor_info("table", (3, values), float, 3 * size, kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        writer.close()
        start = -(-broken.stat().st_size // 32) * 32
        assert f" of {start + 3 * size} bytes" in complaint("repack", broken, tmp_path / "out"), kind


def test_serve_by_name_to_the_openai_client():
    name = "ibm-granite/granite-3.1-1b-a400m-instruct"
    with serving(name, "-c", 512, "--expert-cache-l2-mib", 700, "--no-expert-cache-warm") as client:
        assert [model.id for model in client.models.list()] == [name]
        question = {"model": name, "messages": [{"role": "user", "content": "What is the capital of France?"}]}
        whole = client.chat.completions.create(**question, temperature=0, max_tokens=12).choices[0].message.content
        chunks = client.chat.completions.create(**question, temperature=0, max_tokens=12, stream=True)
        assert "Paris" in whole and "Paris" in "".join(chunk.choices[0].delta.content or "" for chunk in chunks)


def test_serve_says_what_it_chose_and_passes_on_failure(tiny):
    done = command("serve", GRANITE, "--", "--no-expert-cache", "--version")
    chosen = re.search(r"A request may have (\d+) tokens", done.stderr)[1]
    assert f" -c {chosen} " in done.stderr
    assert "/v1" in done.stdout and "expert-cache/view" not in done.stdout and "chat" not in done.stdout
    assert "--no-such-flag" in complaint("serve", tiny, "--", "--no-such-flag")
    assert "cannot read" in complaint("serve", CACHE / "absent.gguf")


QUICK = ["--force", "--rounds", 2, "--tokens", 4, "--prompt-tokens", 8]


def test_bench_writes_a_record_and_a_plot(tiny, tmp_path):
    ours = "--no-repack --expert-cache --expert-cache-l2-mib 1 --alias '<&>'"
    outputs = ["--record", tmp_path / "record.json", "--plot", tmp_path / "plot.svg"]
    record = report("bench", tiny, *QUICK, "--a-programs", STOCK, "--b", ours, *outputs)
    assert record == json.loads((tmp_path / "record.json").read_text())
    base, again, challenger = record["levels"][0]["arms"]
    assert base["flags"] == again["flags"] == ["--no-repack"] and challenger["flags"] == shlex.split(ours)
    assert len({sample["output"] for arm in (base, again, challenger) for sample in arm["samples"]}) == 1
    assert challenger["decode"]["low"] <= challenger["decode"]["ratio"] <= challenger["decode"]["high"]
    assert challenger["samples"][1]["hit_rate"] < 0.5 and base["samples"][1]["hit_rate"] is None
    assert (
        record["verdict"] in ("promote", "reject", "within noise") and record["model"]["bytes"] == tiny.stat().st_size
    )
    for sample in challenger["samples"]:
        # Three prompts of 8 tokens, whose answers of 4 take three steps of decode.
        assert sample["busy_seconds"] == pytest.approx(3 * 8 / sample["prefill"] + 3 * 3 / sample["decode"])
        # The rest comes from the page cache, where the system has read ahead of the mapped dense weights.
        assert sample["source_bytes"] > 0 and sample["disk_bytes"] <= 1.25 * sample["source_bytes"]
    assert "<&>" in "".join(ElementTree.parse(tmp_path / "plot.svg").getroot().itertext())
    assert "exists" in complaint("bench", tiny, *QUICK, *outputs)


@pytest.mark.full
@pytest.mark.parametrize(
    "flags, fault",
    [
        (["--b", "--no-repack --rope-freq-base 77"], "output differs"),
        (["--canary-answer", "four"], "canary's answer lacks"),
    ],
)
def test_bench_rejects_runs_that_do_not_count(tiny, tmp_path, flags, fault):
    done = command("bench", tiny, *QUICK, *flags, "--record", tmp_path / "record")
    assert done.returncode == 1 and fault in done.stdout
    assert json.loads((tmp_path / "record").read_text())["verdict"] == "reject"


def test_bench_keeps_its_record_when_an_arm_does_not_start(tiny, tmp_path):
    done = command("bench", tiny, *QUICK, "--b=--no-such-flag", "--record", tmp_path / "record")
    assert done.returncode == 1 and "--no-such-flag" in done.stderr and "read nothing from disk" in done.stdout
    base, _, broken = json.loads((tmp_path / "record").read_text())["levels"][0]["arms"]
    assert len(base["samples"]) == 2 and broken["failure"] and broken["verdict"] == "reject"


def test_bench_holds_a_conversation(tiny, tmp_path):
    done = command("bench", tiny, *QUICK[:-2], "--turns", 3, "--prompt-tokens", 700, "--record", tmp_path / "record")
    assert done.returncode == 0 and "First token, s" in done.stdout
    for arm in json.loads((tmp_path / "record").read_text())["levels"][0]["arms"]:
        sample = arm["samples"][0]
        assert [turn["depth"] for turn in sample["turns"]] == [700, 1404, 2108]
        first_tokens = sum(turn["first_token_seconds"] for turn in sample["turns"])
        assert sample["prefill"] == pytest.approx((700 + 701 + 701) / first_tokens)


def test_bench_races_a_peer(tiny, tmp_path):
    """Stock plays the peer, with a cache of another type so that its output differs."""
    peer = ["--peer", STOCK / "llama-server", "--a", "-ctk q4_0"]
    base, _, ours = report("bench", tiny, *QUICK, *peer, "--record", tmp_path / "record")["levels"][0]["arms"]
    assert base["name"] == "peer -ctk q4_0" and base["program"] == str(STOCK / "llama-server") != ours["program"]
    assert ours["decode"]["ratio"] > 0
    assert "is not a file" in complaint("bench", tiny, *QUICK, "--peer", tmp_path, "--record", tmp_path / "other")


@pytest.mark.full
def test_bench_compares_kernels_and_drafts(tiny, tmp_path):
    record = report("bench", tiny, *QUICK, "--kernels", "baseline,auto", "--record", tmp_path / "kernels")
    assert len({sample["ready_seconds"] for arm in record["levels"][0]["arms"] for sample in arm["samples"]}) == 1
    draft = write_model(tmp_path / "draft.gguf", Shape(layers=1, experts=0, top_k=0))
    record = report("bench", tiny, *QUICK, "--draft", draft, "--levels", "1,4", "--record", tmp_path / "drafts")
    losing = [found["level"] for found in record["levels"] if found["arms"][2]["verdict"] != "promote"]
    assert len(record["levels"]) == 2 and record["speculation_stops_paying_at"] == min(losing, default=None)


def test_bench_refuses_a_busy_machine(tiny):
    spinners = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(2)]
    try:
        assert "add --force" in complaint("bench", tiny)
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


@pytest.mark.full
def test_profile(tiny):
    found = report("profile", tiny, "--tokens", 16, "--", "--expert-cache-l2-mib", 1, "--no-expert-cache-prefetch")
    disk, upload, experts, rest = found["stages"]
    assert (
        disk["bytes"] == pytest.approx((1 - found["hit_rate"]) * experts["bytes"])
        and experts["bytes"] == 6 * 3 * 256 * 272
    )
    assert min(disk["seconds"], experts["seconds"], rest["seconds"]) > 0
    assert (upload["seconds"], upload["limit_seconds"]) == (0, None)
    long = found["prompt"]
    assert long["tokens"] == 1024 and long["reads_of_experts"] > 1
    assert sum(stage["seconds"] for stage in long["stages"]) == pytest.approx(long["seconds"])
    assert "A prompt of 254 tokens" in command("profile", tiny, "--tokens", 2, "--", "-c", 256).stdout


@pytest.mark.parametrize("policy", ["reuse", "lru"])
def test_replay_misses_what_the_server_missed(tiny, tmp_path, policy):
    trace = tmp_path / "trace.jsonl"
    flags = ["--expert-cache-trace", trace, "--no-expert-cache-prefetch", "--expert-cache-l2-policy", policy]
    with cached(tiny, 3, *flags) as server:
        server.complete(prompt(1), 200)
        l2 = server.stats()["l2"]
    found = report("replay", trace, "--slots", l2["slots"], "--policy", policy)
    assert found["belady_miss_rate"] < found["miss_rate"] == pytest.approx(l2["misses"] / 1200, abs=0.02)
    in_mib = report("replay", trace, "-m", tiny, "--l2-mib", "3M", "--policy", policy)
    assert in_mib["miss_rate"] == found["miss_rate"] and in_mib["l2_bytes"] == l2["allocated_bytes"]
    lines = trace.read_text().splitlines()
    trace.write_bytes(("\ufeff" + "\r\n\r\n".join(lines)).encode())
    assert report("replay", trace, "--slots", l2["slots"], "--policy", policy) == found
    curve = [point["belady_miss_rate"] for point in report("replay", trace)["results"]]
    assert len(curve) > 5 and curve == sorted(curve, reverse=True)


@pytest.mark.parametrize(
    "line",
    ["{", '{"layers": [[-1], [2]]}', '{"layers": [[1]]}', '{"layers": [[4000000000], [2]]}', "[" * (2 << 20)],
    ids=len,
)
def test_replay_names_a_bad_line(tmp_path, line):
    (tmp_path / "trace").write_text('{"layers": [[1], [2]]}\n\n' + line)
    assert "trace, line 3: " in complaint("replay", tmp_path / "trace")


def ratios_to_the_optimum(trace):
    """At an eighth and a quarter of the experts. No other policy may do better there, or at a half."""
    shape = report("replay", trace, "--slots", 64)["trace"]
    ratios = []
    for share in (8, 4, 2):
        slots = shape["layers"] * shape["experts"] // share
        reuse, *others = report("replay", trace, "--slots", slots, "--policy", "reuse,lru,slfu")["results"]
        assert reuse["miss_rate"] <= min(other["miss_rate"] for other in others), (trace.name, share)
        ratios.append(reuse["miss_rate"] / reuse["belady_miss_rate"])
    return ratios[:2]


@pytest.mark.full
def test_the_default_policy_on_routes_that_granite_takes(tmp_path):
    trace = tmp_path / "granite.jsonl"
    with cached(GRANITE, None, "--expert-cache-trace", trace) as server:
        for question in ("Why is the sea salty?", "def quicksort(items):", "Il était une fois"):
            server.complete(question, 100)
    assert max(ratios_to_the_optimum(trace)) <= 1.5


@pytest.mark.parametrize(
    ("names", "most"),
    [(["qwen3", "gptoss", "olmoe"], 1.40), (["gptoss-long", "deepseek2-lite"], 1.65)],
    ids=["fitted", "held out"],
)
def test_the_default_policy_on_other_models_traces(names, most):
    traces = [SHARED / "traces" / f"{name}.jsonl" for name in names]
    if not all(trace.exists() for trace in traces):
        pytest.skip(f"{SHARED} lacks the traces")
    ratios = [ratio for trace in traces for ratio in ratios_to_the_optimum(trace)]
    assert sum(ratios) / len(ratios) <= most

"""What a server meets in a day besides requests: stops, tight limits, unfinished files and a home that is not there."""

import json
import os
import re
import subprocess

import pytest
from c_programs import preloadable
from models import Shape, write_model
from places import STOCK
from serving import cached, conversation, prompt, refusal, stock, wait_until

from harness.architectures import with_mtp_block


def limited(option):
    """A command prefix that sets a `ulimit`."""
    return ["sh", "-c", f'ulimit {option} && exec "$@"', "sh"]


def test_a_stop_that_interrupts_the_task_queue(tiny, tmp_path):
    cue = tmp_path / "cue"
    env = {"LD_PRELOAD": preloadable("untimely_signal.c", tmp_path), "SIGNAL_WHEN": str(cue)}
    with cached(tiny, None, env=env) as server:
        cue.touch()
        wait_until(lambda: server.process.poll() is not None)
    assert server.process.returncode == 0


@pytest.mark.parametrize("seconds", [None, 120])
def test_parking_takes_the_hottest_first_and_has_a_limit(tiny, tmp_path, seconds):
    flags = ["--expert-cache-ssd", tmp_path / "ssd"]
    if seconds:
        flags += ["--expert-cache-ssd-park-timeout", seconds]
    with cached(tiny, None, *flags, env={"LD_PRELOAD": preloadable("slow_writes.c", tmp_path)}) as server:
        conversation(server)
        layers = server.ok("/expert-cache/map")["layers"]
    uses = {
        (layer["layer"], expert): count
        for layer in layers
        for expert, count in enumerate(layer["uses"])
        if layer["tiers"][expert] == "2"
    }
    parked = {tuple(map(int, path.name.split("-")[:2])) for path in tmp_path.glob("ssd/*/*/*.expert")}
    if seconds:
        assert parked == set(uses)
    else:
        assert 0 < len(parked) < len(uses)
        assert min(uses[key] for key in parked) >= max(uses[key] for key in set(uses) - parked)


def test_many_shards_need_no_higher_limit_on_open_files_than_stock(tmp_path):
    model = write_model(tmp_path / "model.gguf", Shape(layers=4))
    split = [STOCK / "llama-gguf-split", "--split-max-tensors", "1", model, tmp_path / "part"]
    subprocess.run(split, check=True, capture_output=True)
    shards = sorted(tmp_path.glob("part-*.gguf"))
    assert len(shards) == 51
    with stock(shards[0], wrapper=limited("-Sn 64")) as server:
        truth = conversation(server)
    with cached(shards[0], 5, wrapper=limited("-Sn 64")) as server:
        assert conversation(server) == truth and server.stats()["source"]["direct"]
    log = refusal(cached(shards[0], 5, wrapper=limited("-n 64")))
    assert re.search(r"needs \d+ open files .* raise `ulimit -n`", log) and "direct reads" not in log


def trace_of(model, path, *flags):
    """Of 48 tokens, the first of which comes from the prompt's own pass."""
    with cached(model, 5, *flags, "--spec-draft-p-min", 0, "--expert-cache-trace", path) as server:
        timings = server.generate(prompt(40), 48)["timings"]
    if "--spec-type" in flags:
        assert timings["draft_n_accepted"] < timings["draft_n"]
    return [json.loads(line)["layers"] for line in path.read_text().splitlines()]


def test_rejected_drafts_stay_out_of_the_trace(tiny, tmp_path):
    draft = write_model(tmp_path / "draft.gguf", Shape(layers=2))
    plain = trace_of(tiny, tmp_path / "plain.jsonl")
    drafted = trace_of(tiny, tmp_path / "drafted.jsonl", "--spec-type", "draft-simple", "-md", draft)
    assert len(plain) == len(drafted) == 47
    # The first layer's routes follow from the token, and hardly from the last bits, which a batch's size can change.
    assert sum(ours[0] == theirs[0] for ours, theirs in zip(drafted, plain, strict=True)) >= 45


def test_a_hybrid_models_rejected_drafts_stay_out_too(generator, tmp_path):
    model, flags = with_mtp_block(generator, tmp_path)
    assert len(trace_of(model, tmp_path / "trace.jsonl", *flags, "--spec-type", "draft-mtp")) == 47


def test_a_fixed_arena_that_cannot_be_locked_works_and_its_report_says_so(tiny):
    wrapper = limited("-l 0")
    if os.geteuid() == 0:
        wrapper = ["setpriv", "--bounding-set", "-ipc_lock", "--inh-caps", "-ipc_lock", *wrapper]
    with cached(tiny, 5, "--no-expert-cache-elastic", "--expert-cache-memory-report", wrapper=wrapper) as server:
        server.complete([3, 4])
        assert "L2 is not locked in RAM" in server.log and "ulimit" not in server.log

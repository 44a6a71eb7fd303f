"""A prompt's micro-batches go through the model in one pass, with stock's bits."""

import json
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from models import Shape, write_lora, write_model
from places import HOST, ROOT, SOURCE
from remote import Device, placement
from serving import budgets, cached, completion_request, prompt, steps_of, stock, wait_until

from harness.architectures import LEFT_OUT, generate, with_mtp_block
from harness.shell import Failure, output

DEEP = Shape(layers=8)
DEEP_MIB = 12  # of 26
SMALL_BATCHES = ("-ub", 32, "-b", 96)
FLAGS = ("-t", 1, "-c", 256, "--fit", "off", "--no-warmup", *SMALL_BATCHES)
NAMED = ["deepseek4", "gpt-oss", "granitemoe", "qwen35moe", "qwen3moe"]
# Every other architecture must take a pass.
IN_STOCKS_ORDER = dict.fromkeys(["deepseek41", "inkling2", "mistral-large4"], "layers share cache_")
# Its generated model has only two layers with experts, so three quarters of those leave no room for a pass.
IN_STOCKS_ORDER["maion-coder"] = "an arena has no room"


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("deep") / "deep.gguf", DEEP)


@pytest.fixture(scope="module")
def models(generator, tmp_path_factory):
    folder = tmp_path_factory.mktemp("architectures")
    yield lambda name: generate(generator, folder / name, f"^{name}$", deep=True)[0]
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def device():
    with Device() as running:
        yield running


def passes(server):
    """The tokens of each."""
    return [int(tokens) for tokens in re.findall(r"one pass for (\d+) tokens", server.log)]


def times_read(server):
    source = server.stats()["source"]
    return source["bytes_read"] / source["expert_bytes"]


def reply(server, tokens, count=4):
    """With how much of the prompt was reused, which shows that checkpoints are where stock has them."""
    answer = server.generate(tokens, count, cache_prompt=True)
    return steps_of(answer), answer["timings"]["cache_n"]


def long_conversation(server):
    """The later prompts go back to checkpoints that were made in mid-pass, if the model needs those."""
    first = prompt(210)
    return [reply(server, tokens) for tokens in (first, first[:208] + prompt(42, 1), first[:180] + prompt(70, 2))]


def most_of(model):
    return budgets(model, *FLAGS)["full"] * 3 // 4


def assert_exact(model, mib, *flags, own_flags=(), requests=long_conversation):
    with stock(model, *flags) as server:
        truth = requests(server)
    with cached(model, mib, *flags, *own_flags) as server:
        assert requests(server) == truth
        assert server.stats()["l2"]["leases"] == 0
    return server


def test_each_expert_is_read_once_unless_it_is_switched_off(deep):
    with stock(deep, *SMALL_BATCHES) as server:
        truth = server.complete(prompt(600), 1)
    with cached(deep, DEEP_MIB, *SMALL_BATCHES) as server:
        assert server.complete(prompt(600), 1) == truth
        assert passes(server) == [600] and times_read(server) <= 1
    with cached(deep, DEEP_MIB, *SMALL_BATCHES, "--no-expert-cache-one-pass") as server:
        assert server.complete(prompt(600), 1) == truth
        assert passes(server) == [] and times_read(server) > 5


@pytest.mark.parametrize(
    "flags",
    [
        ["-fa", "off"],
        ["-fa", "on", "-ctk", "q8_0", "-ctv", "q8_0"],
        ["-t", 1, "-tb", 2],
        ["-np", 2, "--kv-unified"],
        ["-np", 2, "--no-kv-unified"],
        ["--spec-type", "ngram-simple"],
    ],
    ids=str,
)
def test_with_other_flags(deep, flags):
    assert passes(assert_exact(deep, DEEP_MIB, *SMALL_BATCHES, *flags))[0] == 210


def test_with_an_adapter(deep, tmp_path):
    assert passes(assert_exact(deep, DEEP_MIB, *SMALL_BATCHES, "--lora", write_lora(tmp_path / "lora.gguf", DEEP)))


def test_a_last_micro_batch_of_one_token(deep):
    def requests(server):
        return server.complete(prompt(97))

    assert passes(assert_exact(deep, DEEP_MIB, *SMALL_BATCHES, "-t", 1, "-tb", 2, requests=requests)) == [97]


def test_prompts_that_share_a_batch(deep):
    def requests(server):
        both = completion_request([prompt(150), prompt(200, 1)])
        return [steps_of(answer) for answer in server.ok("/completion", both)]

    assert passes(assert_exact(deep, DEEP_MIB, "-ub", 32, "-np", 2, requests=requests))


def test_a_prompt_too_long_for_one_pass_takes_several(deep):
    server = assert_exact(deep, 5, *SMALL_BATCHES, requests=lambda server: server.complete(prompt(900)))
    assert len(passes(server)) > 2 and sum(passes(server)) > 850


def test_stocks_order_is_explained_once(deep):
    server = assert_exact(deep, 2, *SMALL_BATCHES)
    assert passes(server) == [] and server.log.count("no room for a whole layer") == 1


def test_sampling_in_the_graph_keeps_stocks_order(deep):
    def requests(server):
        # With probabilities, the server would sample by itself.
        return server.generate(prompt(210), 4, n_probs=0, return_tokens=True)["tokens"]

    server = assert_exact(deep, DEEP_MIB, *SMALL_BATCHES, "--backend-sampling", requests=requests)
    assert passes(server) == [] and server.log.count("sampling is part of the graph") == 1


def test_resident_experts_take_no_pass(deep):
    with cached(deep, 30, *SMALL_BATCHES) as server:
        server.complete(prompt(200))
        assert passes(server) == [] and "micro-batch" not in server.log


def order_of(models, name):
    model = models(name)
    server = assert_exact(model, most_of(model), *FLAGS)
    model.unlink()
    reasons = re.findall(r"one micro-batch at a time, as (.*)", server.log)
    return reasons[0] if reasons else passes(server)[:1]


def assert_orders(models, names):
    wrong = {}
    for name in names:
        try:
            order = order_of(models, name)
        except (Failure, AssertionError) as error:
            order = "FAILED: " + str(error)[-600:]
        if not str(order).startswith(IN_STOCKS_ORDER.get(name, "[210]")):
            wrong[name] = order
    assert not wrong


@pytest.mark.full
def test_architectures(models):
    assert_orders(models, [*NAMED, "gemma4", "inkling2"])


@pytest.mark.parametrize("batch", [96, 512])
def test_an_mtp_head_gets_stocks_hidden_states(generator, tmp_path, batch):
    """The head's cache is made from them, so the drafts' probabilities in the log show any that is wrong."""
    model, flags = with_mtp_block(generator, tmp_path, deep=True)
    flags += [*FLAGS, "-b", batch, "--spec-type", "draft-mtp", "--spec-draft-p-min", 0, "-lv", 5]
    both = completion_request([prompt(100, 3), prompt(90, 4)])

    def requests(server):
        answers = long_conversation(server), [steps_of(answer) for answer in server.ok("/completion", both)]
        wait_until(lambda: server.log.count("stop processing") == 5)
        candidates = re.findall(r"draft candidate.*", server.log)
        assert candidates
        return answers, candidates

    server = assert_exact(
        model, budgets(model, *flags)["full"] * 3 // 4, *flags, "-np", 2, "-c", 512, requests=requests
    )
    assert passes(server)[0] == 210 and "one micro-batch at a time" not in server.log


@pytest.mark.full
def test_all_architectures(models, generator, tmp_path):
    names = [model.name.removesuffix("-moe.gguf") for model in generate(generator, tmp_path)]
    shutil.rmtree(tmp_path)
    assert_orders(models, [name for name in names if name not in LEFT_OUT])


@pytest.mark.full
@pytest.mark.parametrize("name", NAMED)
def test_on_a_device_each_expert_is_uploaded_once(models, device, name):
    def requests(server):
        return server.complete(prompt(210), 1)

    model = models(name)
    flags = [*FLAGS, *placement(device)]
    assert passes(assert_exact(model, most_of(model), *flags))[0] == 210
    with stock(model, *flags) as server:
        truth = requests(server)
    with cached(model, most_of(model), *flags, "--expert-cache-l1-k", 12) as server:
        assert requests(server) == truth
        stats = server.stats()
    assert 0.1 < stats["l1"]["bytes_uploaded"] / stats["source"]["expert_bytes"] <= 1


def test_on_a_device_with_experts_in_l1(deep, device):
    flags = [*SMALL_BATCHES, *placement(device)]
    assert len(passes(assert_exact(deep, 30, *flags, own_flags=["--expert-cache-l1-k", 24]))) == 3


def test_the_hot_set_survives(deep):
    def misses_in_an_answer(server):
        before = server.stats()["l2"]["misses"]
        server.complete([5], 3)
        return server.stats()["l2"]["misses"] - before

    with cached(deep, 20, *SMALL_BATCHES, "--no-expert-cache-prefetch") as server:
        cold = misses_in_an_answer(server)
        for _ in range(20):
            misses_in_an_answer(server)
        server.complete(prompt(600), 1)
        assert passes(server) == [600] and misses_in_an_answer(server) <= cold // 10


def start_prompt(server, tokens, **more):
    return server.open("/completion", completion_request(tokens, cache_prompt=True, stream=True, **more))


@pytest.mark.parametrize(
    "name", ["qwen3moe", "qwen35moe", "gpt-oss", pytest.param("deepseek4", marks=pytest.mark.full)]
)
def test_a_cancel_stops_the_pass_and_keeps_the_conversation(models, fault, name):
    model = models(name)
    start = prompt(30)
    after = start[:-2] + prompt(100, 2)
    with stock(model, *FLAGS) as server:
        reply(server, start, 1)
        truth = reply(server, after)
    with cached(model, most_of(model), *FLAGS, env=fault[1]) as server:
        reply(server, start, 1)
        earlier_passes = len(passes(server))
        fault[0].write_text("stall")
        with start_prompt(server, start + prompt(200, 1)):
            wait_until(lambda: len(passes(server)) > earlier_passes)
        wait_until(lambda: "cancel task" in server.log)
        fault[0].unlink()
        wait_until(lambda: not server.ok("/slots")[0]["is_processing"])
        kept = int(re.findall(r"stop processing: n_tokens = (\d+)", server.log)[-1])
        assert 20 < kept <= len(start)
        assert reply(server, after) == truth


@pytest.mark.parametrize("name", ["qwen3moe", "qwen35moe"])
def test_a_fault_fails_the_request_by_name_and_the_next_is_exact(models, fault, name):
    model = models(name)
    with stock(model, *FLAGS) as server:
        truth = long_conversation(server)
    with cached(model, most_of(model), *FLAGS, env=fault[1]) as server:
        fault[0].write_text("eio")
        status, answer = server.call("/completion", completion_request(prompt(210), cache_prompt=True))
        assert status == 500 and "Input/output error" in answer["error"]["message"] and passes(server) == [210]
        fault[0].unlink()
        assert long_conversation(server) == truth


@pytest.mark.full
def test_progress_is_of_work_that_has_been_done(deep, fault):
    with cached(deep, DEEP_MIB, *SMALL_BATCHES, env=fault[1]) as server:
        fault[0].write_text("slow")
        with start_prompt(server, prompt(600), return_progress=True) as stream:
            events = [json.loads(line[6:]) for line in stream if line.startswith(b"data: ")]
    processed = [event["prompt_progress"]["processed"] for event in events if "prompt_progress" in event]
    assert processed == sorted(processed) and processed[-1] == 600
    assert any(100 < tokens < 500 for tokens in processed)


def test_a_waiting_request_gets_its_turn_between_passes(deep, fault):
    flags = [*SMALL_BATCHES, "-np", 2, "-c", 4096, "-lv", 5]
    with cached(deep, 5, *flags, env=fault[1]) as server, ThreadPoolExecutor() as pool:
        fault[0].write_text("stall")
        long = pool.submit(server.complete, prompt(2000), 1)
        wait_until(lambda: passes(server))
        # Its answer comes after every earlier task has been looked at, and logged.
        server.ok("/slots")
        wait_until(lambda: "n_idle_slots" in server.log.rpartition("one pass for")[2])
        declined = server.log.count("decline task")
        short = pool.submit(server.complete, prompt(3, 1), 1)
        wait_until(lambda: server.log.count("decline task") > declined)
        fault[0].unlink()
        long.result()
        short.result()
        assert passes(server)[0] > 96 >= max(passes(server)[2:])


def test_a_slot_that_is_decoding_waits_for_one_batch_at_most(deep):
    with cached(deep, DEEP_MIB, *SMALL_BATCHES, "-np", 2, "-c", 8192) as server:
        with server.open("/completion", completion_request(prompt(3), 4000, stream=True)) as answer:
            answer.readline()
            server.complete(prompt(600), 1)
        assert len(passes(server)) > 4 and max(passes(server)) <= 96


def test_a_client_that_keeps_timing_out_gets_through(deep, fault):
    with cached(deep, DEEP_MIB, *SMALL_BATCHES, env=fault[1]) as server:
        for attempt in (1, 2, 3):
            fault[0].write_text("stall")
            with start_prompt(server, prompt(600)):
                wait_until(lambda: len(passes(server)) == attempt)  # noqa: B023
            wait_until(lambda: server.log.count("cancel task") == attempt)  # noqa: B023
            fault[0].unlink()
            wait_until(lambda: not server.ok("/slots")[0]["is_processing"])
        assert reply(server, prompt(600))[1] == 96


def test_a_stop_does_not_wait_for_the_pass(deep, fault):
    with cached(deep, DEEP_MIB, *SMALL_BATCHES, env=fault[1]) as server:
        fault[0].write_text("slow")
        with start_prompt(server, prompt(600)):
            wait_until(lambda: passes(server))
            server.process.terminate()
            wait_until(lambda: "stop processing" in server.log)
        server.process.wait()
    assert "stop processing: n_tokens = 0" in server.log


def test_packing_and_liveness_without_a_model(tmp_path):
    includes = [f"-I{ROOT / 'src/host'}", f"-I{ROOT / 'include'}", f"-isystem{SOURCE / 'ggml/include'}"]
    libraries = [f"-L{HOST}", f"-Wl,-rpath,{HOST}", "-lllama", "-lggml-cpu", "-lggml-base"]
    source = ROOT / "tests/support/pass_units.cpp"
    output("c++", "-std=c++17", "-Wall", "-Werror", *includes, source, "-o", tmp_path / "units", *libraries)
    assert subprocess.run([tmp_path / "units"], check=False).returncode == 0

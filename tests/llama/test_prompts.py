"""With `--expert-cache-prompts`, a server that has stopped answers as one that never did, and computes as little."""

import shutil

import pytest
from c_programs import preloadable
from control_group import limited_to
from models import Shape, shift_experts, write_image_encoder, write_lora, write_model
from places import HOST
from remote import Device, endpoints, placement
from serving import Server, prompt, stock, wait_until
from stored_prompts import OPENING, ask, ask_once, counters, entries, keeping, second_turn, wait_for_writes

from harness.architectures import generate, with_mtp_block


def dialogue(answer):
    """An opening, a second turn, that turn again, an edit of its end, and a turn after that."""
    opening = answer(OPENING)
    text = second_turn(opening)
    answers = [opening, answer(text), answer(text)]
    edited = text[:-2] + prompt(30, 2)
    answers.append(answer(edited))
    answers.append(answer(edited + answers[-1].tokens + prompt(20, 3)))
    return answers


def assert_restarts_change_nothing(model, folder, *flags):
    with stock(model, *flags) as server:
        truth = dialogue(lambda text: ask(server, text))
    assert max(answer.computed for answer in truth[1:]) < len(OPENING) / 4
    assert dialogue(lambda text: ask_once(keeping(model, folder / "kept", *flags), text)) == truth


@pytest.mark.parametrize(
    "flags", [[], ["-fa", "off"], ["-fa", "on", "-ctk", "q8_0", "-ctv", "q8_0"], ["-np", 4, "--kv-unified"]], ids=str
)
def test_a_restart_before_every_request(tiny, tmp_path, flags):
    assert_restarts_change_nothing(tiny, tmp_path, *flags)


def flags_for(architecture):
    """With these, the opening goes twice round a sliding window's cells."""
    longer = ["--override-kv", f"{architecture}.context_length=int:1024"]
    return [*longer, "-ub", 64, "-t", 1, "--fit", "off", "--no-warmup"]


@pytest.mark.full
@pytest.mark.parametrize(
    ("architecture", "flags"),
    [
        pytest.param("gpt-oss", [], id="sliding window"),
        pytest.param("gpt-oss", ["--swa-full"], id="full window"),
        pytest.param("gpt-oss", ["-np", 4, "--kv-unified"], id="shared window"),
        pytest.param("qwen35moe", [], id="hybrid"),
    ],
)
def test_other_kinds_of_memory(generator, tmp_path, architecture, flags):
    (model,) = generate(generator, tmp_path, architecture)
    assert_restarts_change_nothing(model, tmp_path, *flags_for(architecture), *flags)


@pytest.mark.full
def test_every_architecture(generator, tmp_path):
    for model in generate(generator, tmp_path):
        architecture = model.name.removesuffix("-moe.gguf")
        if architecture not in ("llada-moe", "rnd1"):
            assert_restarts_change_nothing(model, tmp_path, *flags_for(architecture))
            shutil.rmtree(tmp_path / "kept")
        model.unlink()


def test_a_draft_model(tiny, tmp_path):
    draft = write_model(tmp_path / "draft.gguf", Shape(layers=2, experts=20))
    assert_drafts_alike(tiny, tmp_path, "-md", draft, "--spec-type", "draft-simple")


def test_draft_mtp(generator, tmp_path):
    model, flags = with_mtp_block(generator, tmp_path)
    assert_drafts_alike(model, tmp_path, *flags, "--spec-type", "draft-mtp")


def test_a_drafter_is_part_of_an_entrys_identity_only_if_the_user_chose_it(tiny, tmp_path):
    def hits(*flags):
        with keeping(tiny, tmp_path, "--expert-cache-kernel", "fast", *flags) as server:
            ask(server, OPENING)
            return counters(server)["hits"]

    assert [hits(), hits(), hits("--spec-type", "ngram-simple")] == [0, 1, 0]


def assert_drafts_alike(model, folder, *flags):
    def drafted(server, text):
        reply = server.generate(text, 12, cache_prompt=True, n_probs=0, return_tokens=True)
        return reply["tokens"], [reply["timings"][name] for name in ("prompt_n", "draft_n", "draft_n_accepted")]

    flags += ("--spec-draft-p-min", 0)
    with keeping(model, folder / "kept", *flags) as server:
        text = prompt(150) + drafted(server, prompt(150))[0] + prompt(20, 1)
        wait_for_writes(server, 1)
        shutil.copytree(folder / "kept", folder / "copy")
        truth = drafted(server, text)
    with keeping(model, folder / "copy", *flags) as server:
        assert drafted(server, text) == truth
        assert counters(server)["hits"] == 1


def test_a_state_on_a_device(tiny, tmp_path):
    with Device() as device:
        assert_restarts_change_nothing(tiny, tmp_path, *placement(device))


def test_text_is_kept_beside_an_image_encoder(tiny, tmp_path):
    flags = ["--mmproj", write_image_encoder(tmp_path / "encoder.gguf", Shape())]
    assert_restarts_change_nothing(tiny, tmp_path, *flags)


@pytest.fixture(scope="module")
def two_turns(tiny):
    with stock(tiny) as server:
        first = ask(server, OPENING)
        return first, ask(server, second_turn(first))


def test_a_sleep(tiny, two_turns, tmp_path):
    first, second = two_turns
    with keeping(tiny, tmp_path, "--sleep-idle-seconds", 1) as server:
        assert ask(server, OPENING) == first
        wait_until(lambda: server.stats() == {})
        assert ask(server, second_turn(first)) == second


def test_a_model_swap(tiny, two_turns, tmp_path):
    first, second = two_turns
    shutil.copyfile(tiny, tmp_path / "one.gguf")
    write_model(tmp_path / "two.gguf", Shape(seed=2))
    flags = ["--models-dir", tmp_path, "--models-max", 1, "--expert-cache", "--expert-cache-prompts", tmp_path / "kept"]
    with Server(HOST, None, *flags) as router:
        assert ask(router, OPENING, model="one") == first
        assert ask(router, OPENING, model="two").computed == len(OPENING)
        assert ask(router, second_turn(first), model="one") == second
        assert router.ok("/expert-cache?model=one")["prompts"]["hits"] == 1


def test_a_conversation_that_another_has_pushed_out_of_memory(tiny, two_turns, tmp_path):
    first, second = two_turns
    with keeping(tiny, tmp_path, "--cache-ram", 0, "--metrics") as server:
        ask(server, OPENING)
        ask(server, prompt(200, 5))
        assert ask(server, second_turn(first)) == second
        spared = len(second_turn(first)) - second.computed
        assert f"llamacpp:expert_cache_prompts_restored_tokens_total {spared}\n" in server.ok("/metrics")


def test_a_request_that_fails_leaves_the_turn_before(tiny, two_turns, tmp_path):
    first, second = two_turns
    fault = tmp_path / "fault"
    env = {"LD_PRELOAD": preloadable("faulty_reads.c", tmp_path), "FAULT_FILE": str(fault)}
    with keeping(tiny, tmp_path, "--expert-cache-l2-mib", 1, env=env) as server:
        ask(server, OPENING)
        fault.write_text("eio")
        assert server.call("/completion", {"prompt": second_turn(first), "n_predict": 8})[0] == 500
    assert ask_once(keeping(tiny, tmp_path), second_turn(first)) == second


def test_a_stop_in_mid_answer_keeps_the_prompt(tiny, tmp_path):
    request = {"prompt": OPENING, "n_predict": 7000, "ignore_eos": True, "stream": True}
    server = keeping(tiny, tmp_path, "-c", 8192).__enter__()
    with server.open("/completion", request) as reply:
        reply.readline()
        server.process.terminate()
        assert b"The server is stopping" in reply.read()
    assert server.process.wait(60) == 0
    assert ask_once(keeping(tiny, tmp_path, "-c", 8192), OPENING).computed == 1


def test_a_state_that_is_streamed_for_want_of_memory(tmp_path):
    """The state is 190 MiB, and the limit leaves no room for a copy."""
    model = write_model(tmp_path / "wide.gguf", Shape(layers=20, heads=32, kv_heads=32, head_width=128))
    with limited_to(520) as group:
        with keeping(model, tmp_path, "-ub", 64, wrapper=group.wrapper) as server:
            ask(server, OPENING)
            wait_for_writes(server, 1)
            truth = ask(server, OPENING)
        assert truth.computed == 1
        assert ask_once(keeping(model, tmp_path, "-ub", 64, wrapper=group.wrapper), OPENING) == truth


@pytest.fixture
def kept(tiny, tmp_path):
    ask_once(keeping(tiny, tmp_path / "kept"), OPENING)
    return tmp_path / "kept"


def computed(server, **more):
    return ask_once(server, OPENING, **more).computed


def test_an_entry_belongs_to_one_kv_type_and_arithmetic(tiny, kept):
    others = [["-ctk", "q8_0"], ["-fa", "off"], ["-ub", 128], ["-t", 1], ["--rope-freq-base", 5000]]
    others.append(["--expert-cache-kernel", "fast"])
    others.append(["--override-kv", "qwen3moe.expert_used_count=int:1"])
    for flags in others:
        assert computed(keeping(tiny, kept, *flags)) == len(OPENING), flags
    assert computed(keeping(tiny, kept, "-c", 2048, "-b", 1024, "--expert-cache-l2-mib", 2)) == 1


def test_an_entry_belongs_to_one_placement(tiny, kept):
    with Device() as device:
        assert computed(keeping(tiny, kept, *endpoints(device), "-ngl", 0)) == len(OPENING)
        assert computed(keeping(tiny, kept, *endpoints(device), "-ngl", 2, "-cmoe")) == len(OPENING)


def test_an_entry_belongs_to_one_model(tiny_copy, tmp_path):
    assert [computed(keeping(tiny_copy, tmp_path)) for _ in range(2)] == [len(OPENING), 1]
    shift_experts(tiny_copy)
    assert computed(keeping(tiny_copy, tmp_path)) == len(OPENING)


def test_an_entry_belongs_to_every_shard(shards, tmp_path):
    assert [computed(keeping(shards[0], tmp_path)) for _ in range(2)] == [len(OPENING), 1]
    shift_experts(shards[2])
    assert computed(keeping(shards[0], tmp_path)) == len(OPENING)


def test_an_entry_belongs_to_one_set_of_adapters(tiny, kept, tmp_path):
    flags = ["--lora", write_lora(tmp_path / "lora.gguf", Shape())]
    halved = [{"id": 0, "scale": 0.5}]
    with stock(tiny, *flags) as server:
        truth = [ask(server, OPENING, lora=halved) for _ in range(2)]
    assert computed(keeping(tiny, kept, *flags)) == len(OPENING)
    assert [ask_once(keeping(tiny, kept, *flags), OPENING, lora=halved) for _ in range(2)] == truth


def test_an_entry_outlasts_an_upgrade_that_keeps_the_arithmetic(tiny, kept, tmp_path):
    host = shutil.copytree(HOST, tmp_path / "host", symlinks=True)
    for name in ("llama-server", "libllama.so", "libggml-cpu*.so", "libexpert_arena.so"):
        for program in host.glob(name):
            program.write_bytes(program.read_bytes() + b"rebuilt")
    assert computed(Server(host, tiny, "--expert-cache", "--expert-cache-prompts", kept)) == 1
    assert len(entries(kept)) == 1

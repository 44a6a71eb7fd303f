"""Under `fast`, the server drafts by itself, and no draft changes an answer."""

import pytest
from command import command
from models import Shape, write_model
from places import GRANITE, HOST
from serving import cached, completion_request, prompt, steps_of, wait_until

from harness import player
from harness.architectures import generate, with_mtp_block

FAST = ("--expert-cache-kernel", "fast")
NO_DRAFTS = ("--spec-type", "none")
SHAPE = Shape(vocabulary=512)
# The answer goes round the routes again, so the prompt foretells it, apart from the tokens that are sampled away.
ROUND_AND_A_BIT = player.tokens(SHAPE, 140)
GREEDY = {}
SEEDED = {"temperature": 1.7, "top_k": 0, "top_p": 1, "min_p": 0, "seed": 7}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return player.write_player(tmp_path_factory.mktemp("drafts") / "player.gguf", SHAPE)


def answers_and_drafts(server, tokens=ROUND_AND_A_BIT, requests=(GREEDY, SEEDED, SEEDED)):
    replies = [server.generate(tokens, 100, **more) for more in requests]
    timings = [reply["timings"] for reply in replies]
    counts = [sum(timing.get(name, 0) for timing in timings) for name in ("draft_n", "draft_n_accepted")]
    return [steps_of(reply) for reply in replies], *counts


@pytest.fixture(scope="module")
def truth(model):
    with cached(model, None, *FAST, *NO_DRAFTS) as server:
        answers, drafted, _ = answers_and_drafts(server)
    assert drafted == 0 and answers[0] != answers[1] == answers[2]
    return answers


@pytest.mark.parametrize("mib", [2, None])
def test_its_own_drafts_change_no_bit_of_a_greedy_or_a_seeded_answer(model, truth, mib):
    with cached(model, mib, *FAST) as server:
        answers, drafted, accepted = answers_and_drafts(server)
    assert answers == truth and drafted > accepted > 0


def test_nor_do_a_draft_models_which_it_shortens_when_they_fail(model, truth, tmp_path):
    stranger = write_model(tmp_path / "draft.gguf", Shape(layers=1, vocabulary=512))
    drafting = ["-md", stranger, "--spec-type", "draft-simple", "--spec-draft-n-max", 8]
    with cached(model, 2, *FAST, *drafting) as server:
        answers, drafted, _ = answers_and_drafts(server)
    # Left alone, it would draft eight for each of 300 tokens.
    assert answers == truth and 0 < drafted < 200


@pytest.mark.parametrize("flags", [[], [*FAST, "--expert-cache-allow-varying"]], ids=["stock's bits", "may vary"])
def test_it_drafts_nothing_where_that_could_change_the_answer(model, flags):
    with cached(model, None, *flags) as server:
        assert answers_and_drafts(server, requests=[GREEDY])[1] == 0


def test_a_request_for_probabilities_after_sampling_gets_them_all(model):
    request = completion_request(ROUND_AND_A_BIT, 60, post_sampling_probs=True, **SEEDED)
    with cached(model, None, *FAST) as server:
        assert all(step["top_probs"] for step in server.ok("/completion", request)["completion_probabilities"])


def test_it_still_drafts_after_a_sleep(model, truth):
    with cached(model, None, *FAST, "--sleep-idle-seconds", 1) as server:
        wait_until(lambda: server.ok("/props")["is_sleeping"])
        answers, drafted, _ = answers_and_drafts(server)
    assert answers == truth and drafted > 0


@pytest.mark.parametrize("name", ["qwen35moe", "gpt-oss"])
def test_recurrent_and_sliding_window_models_give_the_same_answers(generator, tmp_path, name):
    (model,) = generate(generator, tmp_path, f"^{name}$")
    # With few tokens to choose from, the answer keeps half repeating itself.
    narrow = {"logit_bias": [[5, 100], [6, 98]]}

    def answers(*flags):
        with cached(model, None, *FAST, "-c", 256, *flags) as server:
            return answers_and_drafts(server, prompt(8) * 6, [narrow, narrow | SEEDED, narrow | SEEDED | {"seed": 8}])

    drafted_answers, drafted, accepted = answers()
    assert drafted_answers == answers(*NO_DRAFTS)[0] and drafted > accepted > 0


def test_an_mtp_head_changes_no_bit_and_is_shortened_when_it_fails(generator, tmp_path):
    model, flags = with_mtp_block(generator, tmp_path)

    flags += ["-c", 256, "--spec-type", "draft-mtp", "--spec-draft-n-max", 4]

    def answers(least_chance):
        with cached(model, None, *FAST, *flags, "--spec-draft-p-min", least_chance) as server:
            return answers_and_drafts(server, prompt(20))

    drafted_answers, drafted, _ = answers(0)
    assert (drafted_answers, 0, 0) == answers(1) and 0 < drafted < 300


def test_with_stocks_bits_the_page_and_profile_tell_of_drafts_that_lose(model, tmp_path):
    stranger = write_model(tmp_path / "draft.gguf", Shape(vocabulary=512, seed=2))
    drafting = ["-md", stranger, "--spec-type", "draft-simple", "--spec-draft-n-max", 8, "--spec-draft-p-min", 0]
    with cached(model, 2, *drafting, "--metrics") as server:
        assert "drafts" not in server.stats()
        server.complete(ROUND_AND_A_BIT, 40)
        assert "Drafts are losing" in server.stats()["outlook"]["summary"]
        assert "expert_cache_draft_steps_total" in server.ok("/metrics")
    done = command("profile", model, "--programs", HOST, "--tokens", 16, "--prompt-tokens", 0, "--", *drafting)
    assert "Drafts are losing" in done.stdout, done.stderr


@pytest.mark.full
def test_a_real_model_that_quotes_its_prompt():
    text = (
        "Repeat this line three times: " + "the ferry leaves the north quay at ten past seven, weather allowing. " * 3
    )

    def run(*flags):
        with cached(GRANITE, 500, *FAST, *flags) as server:
            return answers_and_drafts(server, text, [GREEDY, {"temperature": 0.8, "seed": 1}])

    answers, _, accepted = run()
    assert answers == run(*NO_DRAFTS)[0] and accepted > 0

"""Every MoE architecture that upstream can generate equals stock, in a way that a wrong expert would upset."""

import shutil

import pytest
from models import expert_tensors, shift_experts
from serving import budgets, cached, completion_request, conversation, prompt, stock

from harness.architectures import LEFT_OUT, WITH_UNUSED_EXPERTS, WITHOUT_EXPERTS, WITHOUT_LOGITS, generate
from harness.shell import Failure

FLAGS = ("-t", 1, "-c", 256, "--fit", "off", "--no-warmup")
MUST_INCLUDE = {"deepseek4", "qwen3moe", "qwen35moe", "gpt-oss", "grovemoe", "k2-horizon", "nemotron_h_moe", "gemma4"}

# docs/internals/testing.md gives this number.
COMPARED = 70


@pytest.fixture(scope="module")
def models(generator, tmp_path_factory):
    folder = tmp_path_factory.mktemp("architectures")
    yield {model.name.removesuffix("-moe.gguf"): model for model in generate(generator, folder)}
    shutil.rmtree(folder)


def with_wrong_experts(model):
    wrong = shutil.copyfile(model, model.with_name("wrong"))
    shift_experts(wrong)
    return wrong


def assert_exact(model):
    with stock(model, *FLAGS) as server:
        truth = conversation(server)
    sizes = budgets(model, *FLAGS)
    for budget in ("smallest", "half"):
        with cached(model, sizes[budget], *FLAGS) as server:
            assert conversation(server) == truth, f"differs at the {budget} budget"
            stats = server.stats()
        assert stats["source"]["expert_bytes"] == sum(tensor.n_bytes for tensor in expert_tensors(model))
        assert min(layer["experts"] for layer in stats["layers"]) >= 16
        if budget == "smallest":
            assert stats["l2"]["evictions"] > 0
    with cached(with_wrong_experts(model), sizes["half"], *FLAGS) as server:
        assert conversation(server) != truth, "a wrong expert changes nothing"


@pytest.mark.parametrize("is_every", [False, pytest.param(True, marks=pytest.mark.full)], ids=["some", "all"])
def test_architectures(models, is_every):
    names = [name for name in models if name not in LEFT_OUT]
    assert len(names) == COMPARED
    failures = {}
    for name in sorted(MUST_INCLUDE.union(names) if is_every else MUST_INCLUDE):
        try:
            assert_exact(models[name])
        except (Failure, AssertionError) as error:
            failures[name] = str(error)[-600:]
    assert not failures


@pytest.mark.parametrize("name", WITHOUT_EXPERTS)
def test_left_out_as_it_has_no_experts(models, name):
    assert not expert_tensors(models[name])


@pytest.mark.parametrize("name", WITHOUT_LOGITS)
def test_left_out_as_stock_cannot_serve_it(models, name):
    with stock(models[name], *FLAGS) as server:
        status, reply = server.call("/completion", completion_request(prompt(3)))
    assert status == 500
    assert "does not support logits" in reply["error"]["message"]


@pytest.mark.parametrize("name", WITH_UNUSED_EXPERTS)
def test_left_out_as_stock_never_uses_its_experts(models, name):
    with stock(models[name], *FLAGS) as server:
        truth = conversation(server)
    with stock(with_wrong_experts(models[name]), *FLAGS) as server:
        assert conversation(server) == truth
    with cached(models[name], None, *FLAGS) as server:
        assert conversation(server) == truth

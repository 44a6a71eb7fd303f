"""Every MoE architecture that upstream can generate equals stock, in a way that a wrong expert would upset."""

import shutil

import pytest
from architectures import generate
from models import expert_tensors, shift_experts
from serving import budgets, cached, conversation, stock

from harness.shell import Failure

FLAGS = ("-t", 1, "-c", 256, "--fit", "off", "--no-warmup")
MUST_INCLUDE = {"deepseek4", "qwen3moe", "qwen35moe", "gpt-oss", "grovemoe", "k2-horizon", "nemotron_h_moe", "gemma4"}


def verdict(model):
    """'exact', 'unservable' if stock cannot serve the fixture, or what went wrong."""
    if not expert_tensors(model):
        return "unservable"
    try:
        with stock(model, *FLAGS) as server:
            truth = conversation(server)
    except (Failure, AssertionError):
        return "unservable"
    try:
        sizes = budgets(model, *FLAGS)
        for budget in ("smallest", "half"):
            with cached(model, sizes[budget], *FLAGS) as server:
                assert conversation(server) == truth, f"differs at the {budget} budget"
                stats = server.stats()
            if model.name.startswith("refact"):
                return "unservable"  # it loads experts, and its graph never uses them
            assert stats["source"]["expert_bytes"] == sum(tensor.n_bytes for tensor in expert_tensors(model))
            assert stats["l2"]["evictions"] > 0 or budget == "half"
            assert min(layer["experts"] for layer in stats["layers"]) >= 16
        wrong = shutil.copyfile(model, model.with_suffix(".wrong"))
        shift_experts(wrong)
        with cached(wrong, sizes["half"], *FLAGS) as server:
            assert conversation(server) != truth, "a wrong expert changes nothing"
        wrong.unlink()
    except (Failure, AssertionError) as error:
        return repr(error)[-600:]
    return "exact"


@pytest.fixture
def fixtures(generator, tmp_path):
    yield generate(generator, tmp_path)
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("step", [4, pytest.param(1, marks=pytest.mark.full)], ids=["every fourth", "all"])
def test_architectures(fixtures, step):
    models = {model.name.removesuffix("-moe.gguf"): model for model in fixtures}
    verdicts = {name: verdict(models[name]) for name in sorted(MUST_INCLUDE.union(list(models)[::step]))}
    exact = {name for name, outcome in verdicts.items() if outcome == "exact"}
    print(len(exact), "exact; the rest:", {name: outcome for name, outcome in verdicts.items() if name not in exact})
    assert set(verdicts.values()) <= {"exact", "unservable"}
    assert exact >= MUST_INCLUDE and len(exact) >= 60 // step

"""Attention, dense products and the sum of experts give stock's bits, and it is our kernels that give them."""

import pytest
from models import Shape, write_model
from serving import cached, completion_request, prompt, steps_of, stock

from harness.architectures import generate

FLAGS = ("-fa", "on", "--fit", "off")
Q8_0_CACHE = ["-ctk", "q8_0", "-ctv", "q8_0"]


def talk(server):
    """By tile, then decode on both sides of 512 positions, then a batch too short for tiles, then two at once."""
    first = prompt(253)
    second = first + prompt(250, 1)
    answers = [server.complete(tokens, 12, cache_prompt=True) for tokens in (first, second, second + prompt(40, 2))]
    both = server.ok("/completion", completion_request([prompt(70, 3), prompt(150, 4)]))
    return answers + [steps_of(answer) for answer in both]


def log_if_exact(model, *flags):
    with stock(model, *FLAGS, *flags) as server:
        truth = talk(server)
    with cached(model, None, *FLAGS, *flags) as server:
        assert talk(server) == truth
    return server.log


def assert_ours(model, *flags):
    log = log_if_exact(model, *flags)
    assert "uses the kernel with" in log and "does not give this host's bits" not in log
    return log


@pytest.mark.parametrize(
    "flags",
    [
        ["-t", 1],
        ["-t", 3],
        ["-t", 16],
        ["-t", 16, *Q8_0_CACHE],
        ["-ctk", "q8_0"],
        ["-ctv", "q8_0"],
        ["-np", 3, "--kv-unified"],
        ["-np", 2, "-c", 2048, "--no-kv-unified"],
    ],
    ids=str,
)
def test_threads_caches_and_sequences(tiny, flags):
    assert "q8_0 dense weights, 256 wide, use the" in assert_ours(tiny, *flags)


@pytest.mark.parametrize(("heads", "kv_heads", "width"), [(8, 1, 128), (6, 2, 192), (2, 2, 256), (132, 4, 64)])
def test_heads_of_other_shapes(tmp_path, heads, kv_heads, width):
    shape = Shape(layers=2, experts=4, top_k=3, heads=heads, kv_heads=kv_heads, head_width=width)
    assert_ours(write_model(tmp_path / "model.gguf", shape), "-t", 3)


@pytest.mark.parametrize("flags", [[], Q8_0_CACHE], ids=str)
def test_sinks_and_a_sliding_window(generator, tmp_path, flags):
    (model,) = generate(generator, tmp_path, "^gpt-oss$")
    assert_ours(model, "--override-kv", "gpt-oss.context_length=int:1024", *flags)


@pytest.mark.parametrize("name", ["Q4_0", "MXFP4", "Q4_K", "Q6_K", "IQ4_XS"])
def test_dense_weights_of_other_types(tmp_path, name):
    log = assert_ours(write_model(tmp_path / "model.gguf", Shape(layers=2, experts=4, dense_type=name)))
    assert "dense weights, 256 wide, use the baseline" not in log


def test_what_is_not_covered_is_left_to_ggml_by_name(tiny, tmp_path):
    assert "baseline kernel: the cache's type is not covered" in log_if_exact(tiny, "-ctk", "q4_0")
    odd = write_model(tmp_path / "model.gguf", Shape(layers=2, experts=4, heads=8, head_width=96))
    assert "baseline kernel: heads must be a multiple of 64 wide" in log_if_exact(odd)

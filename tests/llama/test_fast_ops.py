"""Op by op, the fast kernels are as near to float64 as ggml is, and a token's results do not depend on its batch."""

from pathlib import Path

import numpy as np
import pytest
from kernels import CODED, COVERED, both_attentions, both_products, in_float64
from models import Type, gguf, quantise

FAST = 3
# Two errors of one size differ by about this much in a sample of ours.
SAMPLING_ERROR = 1.03


def error_of(results, truth):
    return np.sqrt(np.mean((results - truth) ** 2))


def random_weights(random, kind, rows, width):
    # Quantising to a codebook is slow, so those types' blocks repeat.
    values = gguf.GGML_QUANT_SIZES[kind][0]
    blocks = quantise(random.normal(0, 1, (64 if kind.name in CODED else 2048, values)), kind)
    return blocks[random.integers(len(blocks), size=(rows, width // values))].reshape(rows, -1)


def inputs_that_quantise_exactly(random, tokens, width):
    """So that the ops' own rounding, which is far smaller than the quantiser's, can be seen."""
    codes = random.integers(-127, 128, (tokens, width // 32, 32))
    codes[:, :, 0] = 127
    return (codes / 64).astype(np.float32).reshape(tokens, width)


@pytest.mark.full
@pytest.mark.parametrize("name", COVERED)
def test_a_product_is_as_near_to_float64_as_ggmls(name):
    random = np.random.default_rng(COVERED.index(name))
    kind = Type[name]
    for width in (512, 4096):
        weights = random_weights(random, kind, 512, width)
        exact_weights = in_float64(weights, kind)
        for tokens in (7, 32):
            inputs = random.normal(0, 1, (tokens, width)).astype(np.float32)
            truth = inputs @ exact_weights.T
            theirs, ours = both_products(FAST, kind, weights, inputs)
            assert error_of(ours, truth) <= 1.0001 * error_of(theirs, truth)

            inputs = inputs_that_quantise_exactly(random, tokens, width)
            truth = inputs @ exact_weights.T
            theirs, ours = both_products(FAST, kind, weights, inputs)
            assert error_of(ours, truth) <= SAMPLING_ERROR * error_of(theirs, truth)


@pytest.mark.parametrize("name", COVERED)
def test_a_product_does_not_depend_on_the_other_tokens_or_rows(name):
    random = np.random.default_rng(COVERED.index(name))
    kind = Type[name]
    block = gguf.GGML_QUANT_SIZES[kind][0]
    for width in (block, 11 * block, 16384):
        weights = random_weights(random, kind, 70, width)
        inputs = random.normal(0, 1, (300 if width < 16384 else 40, width)).astype(np.float32)
        whole = both_products(FAST, kind, weights, inputs)[1]
        for tokens in range(1, 20):
            rows = int(random.integers(1, 70))
            part = both_products(FAST, kind, weights[-rows:], inputs[-tokens:])[1]
            assert np.array_equal(part, whole[-tokens:, -rows:]), (width, tokens, rows)


@pytest.fixture(params=[8, 16])
def lanes(request):
    if request.param == 16 and "avx512dq" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("this CPU lacks AVX-512")
    return request.param


def causal_mask(tokens, positions, window=None):
    """The tokens are at the last positions."""
    distances = np.arange(positions - tokens, positions)[:, None] - np.arange(positions)
    is_visible = (distances >= 0) & (distances < (window or positions))
    return np.where(is_visible, 0, -np.inf).astype(np.float16)


def random_operands(random, kind, tokens, positions, width, heads=8):
    queries = random.normal(0, 2, (heads, tokens, width)).astype(np.float32)
    keys, values = quantise(random.normal(0, 1, (2, 2, positions, width)), kind)
    return queries, keys, values


def attention_in_float64(kind, queries, keys, values, mask, sinks=None, softcap=0):
    heads, _, width = queries.shape
    keys, values = (np.repeat(in_float64(stored, kind), heads // len(stored), 0) for stored in (keys, values))
    scores = queries @ keys.transpose(0, 2, 1) * np.float64(1 / np.sqrt(np.float32(width)))
    if softcap:
        scores = softcap * np.tanh(scores / softcap)
    weights = np.exp(scores + mask)
    totals = weights.sum(-1, keepdims=True) + (0 if sinks is None else np.exp(sinks.astype(np.float64))[:, None, None])
    return (weights @ values / totals).transpose(1, 0, 2)


@pytest.mark.full
@pytest.mark.parametrize("name", ["F16", "Q8_0"])
@pytest.mark.parametrize("width", [64, 128])
@pytest.mark.parametrize(("tokens", "positions"), [(1, 100), (1, 3000), (20, 100), (64, 100), (100, 1500)])
def test_attention_is_as_near_to_float64_as_ggmls(lanes, name, width, tokens, positions):
    random = np.random.default_rng(positions)
    kind = Type[name]
    heads = 256 if tokens == 1 else 16
    operands = random_operands(random, kind, tokens, positions, width, heads)
    sinks = random.normal(3, 2, heads).astype(np.float32)
    for window, more in [(None, {}), (90, {"sinks": sinks}), (None, {"softcap": 5})]:
        mask = causal_mask(tokens, positions, window)
        truth = attention_in_float64(kind, *operands, mask, **more)
        theirs, ours = both_attentions(lanes, kind, *operands, mask, **more)
        assert error_of(ours, truth) <= SAMPLING_ERROR * error_of(theirs, truth)


@pytest.mark.parametrize("name", ["F16", "Q8_0"])
@pytest.mark.parametrize("window", [None, 300])
def test_attention_depends_only_on_what_its_token_sees(lanes, name, window):
    random = np.random.default_rng(1)
    kind = Type[name]
    queries, keys, values = random_operands(random, kind, 150, 700, 64)
    # Scores that grow make the softmax change its reference.
    queries *= 4
    mask = causal_mask(150, 700, window)
    whole = both_attentions(lanes, kind, queries, keys, values, mask)[1]
    for token in (0, 17, 26, 149):
        places = np.sort(random.choice(1000, 700, replace=False))
        _, far_keys, far_values = random_operands(random, kind, 1, 1000, 64)
        far_keys[:, places], far_values[:, places] = keys, values
        far_mask = np.full((1, 1000), -np.inf, np.float16)
        far_mask[0, places] = mask[token]
        query = queries[:, token : token + 1]
        for cache in [(keys, values, mask[token : token + 1]), (far_keys, far_values, far_mask)]:
            assert np.array_equal(both_attentions(lanes, kind, query, *cache)[1][0], whole[token])


def test_a_token_that_sees_nothing_gets_zeros(lanes):
    mask = causal_mask(3, 70)
    mask[1] = -np.inf
    operands = random_operands(np.random.default_rng(2), Type.F16, 3, 70, 64)
    ours = both_attentions(lanes, Type.F16, *operands, mask)[1]
    assert not ours[1].any() and ours[0].all() and ours[2].all()

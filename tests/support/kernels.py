"""The library's kernels and ggml's own ops, on the same arrays."""

import ctypes
import functools
import tempfile
from pathlib import Path

import numpy as np
from c_programs import shared_library
from models import Type, gguf
from places import HOST, ROOT, SOURCE, STOCK

CODED = ["IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"]
COVERED = ["Q8_0", "Q4_0", "Q5_0", "IQ4_NL", "MXFP4", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_XS", *CODED]
LIBRARY = ctypes.CDLL(str(HOST / "libexpert_arena.so"))


@functools.cache
def both_ops():
    """It also lends the library ggml's codebooks."""
    flags = [f"-I{ROOT / 'include'}", f"-I{SOURCE / 'ggml/include'}", HOST / "libexpert_arena.so"]
    flags += [f"-L{STOCK}", f"-Wl,-rpath,{STOCK}", "-lggml-cpu", "-lggml-base", "-lm"]
    with tempfile.TemporaryDirectory() as folder:
        helper = ctypes.CDLL(str(shared_library("both_ops.c", Path(folder) / "both.so", *flags)))
    assert all(LIBRARY.expert_arena_has_kernel(1, int(Type[name]), ctypes.c_size_t(256)) != 0 for name in CODED)
    assert helper.lend_codebooks() == 0
    return helper


def pointers_to(*arrays):
    assert all(array is None or array.flags.c_contiguous for array in arrays)
    return [None if array is None else ctypes.c_void_p(array.ctypes.data) for array in arrays]


def both_products(mode, kind, weights, inputs):
    """ggml's results and the kernel's, by token and row."""
    tokens, width = inputs.shape
    expected, actual = np.zeros((2, tokens, len(weights)), np.float32)
    pointers = pointers_to(weights, inputs, expected, actual)
    assert both_ops().both_products(mode, int(kind), len(weights), width, tokens, *pointers) == 0
    return expected, actual


def both_attentions(lanes, kind, queries, keys, values, mask, sinks=None, softcap=0):
    """ggml's results and the fast kernel's, by token and head. The operands are by head first."""
    heads, tokens, width = queries.shape
    sizes = (ctypes.c_int * 5)(width, tokens, heads, *keys.shape[:2])
    expected, actual = np.zeros((2, tokens, heads, width), np.float32)
    operands = [np.ascontiguousarray(array) for array in (queries, keys, values, mask)]
    pointers = pointers_to(*operands, sinks, expected, actual)
    assert both_ops().both_attentions(lanes, int(kind), sizes, ctypes.c_float(softcap), *pointers) == 0
    return expected, actual


def in_float64(stored, kind):
    return gguf.quants.dequantize(stored, kind).astype(np.float64)

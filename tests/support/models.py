"""Qwen3-MoE models of random weights, in any size and storage type."""

import ctypes
import functools
import importlib
from dataclasses import dataclass

import numpy as np
from places import STOCK

gguf = importlib.import_module("gguf")  # from the pinned tree, which `places` puts on the path
Type = gguf.GGMLQuantizationType


@functools.cache
def ggml_base():
    return ctypes.CDLL(str(STOCK / "libggml-base.so"))


def quantise(values, kind):
    """Rows of floats as rows of bytes, by ggml's own quantiser."""
    values = np.ascontiguousarray(values, np.float32)
    width = values.shape[-1]
    block, size = gguf.GGML_QUANT_SIZES[kind]
    out = np.zeros((*values.shape[:-1], width // block * size), np.uint8)
    importance = np.ones(width, np.float32)
    source, target, weights = (ctypes.c_void_p(array.ctypes.data) for array in (values, out, importance))
    counts = map(ctypes.c_int64, (0, values.size // width, width))
    ggml_base().ggml_quantize_chunk(int(kind), source, target, *counts, weights)
    return out


@dataclass
class Shape:
    layers: int = 3
    experts: int = 16
    top_k: int = 2
    width: int = 256
    expert_width: int = 256
    heads: int = 4
    kv_heads: int = 2
    head_width: int = 64
    vocabulary: int = 256
    dense_type: str = "Q8_0"
    # Taken in turn by each layer's gate, up and down.
    expert_types: tuple = ("Q8_0",)
    expert_scales: bool = False
    seed: int = 1
    name: str = "generated"


def tensors_of(shape):
    """Each tensor's name, dimensions and type."""
    width, queries, keys = shape.width, shape.heads * shape.head_width, shape.kv_heads * shape.head_width
    yield "token_embd.weight", (shape.vocabulary, width), shape.dense_type
    yield "output.weight", (shape.vocabulary, width), shape.dense_type
    yield "output_norm.weight", (width,), "F32"
    for layer in range(shape.layers):
        norms = {"attn": width, "attn_q": shape.head_width, "attn_k": shape.head_width, "ffn": width}
        for name, size in norms.items():
            yield f"blk.{layer}.{name}_norm.weight", (size,), "F32"
        attention = {"q": (queries, width), "k": (keys, width), "v": (keys, width), "output": (width, queries)}
        for name, size in attention.items():
            yield f"blk.{layer}.attn_{name}.weight", size, shape.dense_type
        if shape.experts:
            yield f"blk.{layer}.ffn_gate_inp.weight", (shape.experts, width), "F32"
        for index, part in enumerate(("gate", "up", "down")):
            size = (width, shape.expert_width) if part == "down" else (shape.expert_width, width)
            kind = shape.expert_types[(3 * layer + index) % len(shape.expert_types)]
            if shape.experts:
                yield f"blk.{layer}.ffn_{part}_exps.weight", (shape.experts, *size), kind
            else:
                yield f"blk.{layer}.ffn_{part}.weight", size, kind
            if shape.expert_scales:
                yield f"blk.{layer}.ffn_{part}_exps.scale", (shape.experts,), "F32"


def write_model(path, shape):
    random = np.random.default_rng(shape.seed)

    @functools.cache
    def stock_of_rows(width, kind, deviation):
        return quantise(random.normal(0, deviation, (251 if kind.startswith("IQ") else 4093, width)), Type[kind])

    def contents(name, size, kind):
        if len(size) == 1:
            return random.uniform(0.8, 1.2, size).astype(np.float32)
        # Each layer adds little to its input, as in a trained model. Else every token would route alike.
        damping = shape.layers if "attn_output" in name else 1
        deviation = 1.0 if name == "token_embd.weight" else (size[-1] * damping) ** -0.5
        rows = stock_of_rows(size[-1], kind, deviation)
        return rows[random.integers(0, len(rows), size[:-1])]

    writer = gguf.GGUFWriter(path, "qwen3moe" if shape.experts else "qwen3")
    writer.add_name(shape.name)
    writer.add_block_count(shape.layers)
    writer.add_context_length(4096)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.expert_width)
    writer.add_expert_feed_forward_length(shape.expert_width)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_key_length(shape.head_width)
    writer.add_value_length(shape.head_width)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_expert_count(shape.experts)
    writer.add_expert_used_count(shape.top_k)
    writer.add_tokenizer_model("test")
    writer.add_token_list([f"tok_{number}" for number in range(shape.vocabulary)])
    writer.add_token_scores([0.0] * shape.vocabulary)
    for name, size, kind in tensors_of(shape):
        block, block_bytes = gguf.GGML_QUANT_SIZES[Type[kind]]
        writer.add_tensor_info(name, size, np.float32, int(np.prod(size)) // block * block_bytes, Type[kind])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for tensor in tensors_of(shape):
        writer.write_tensor_data(contents(*tensor))
    writer.close()
    return path


def write_lora(path, shape):
    """An adapter on the experts themselves, and on attention."""
    random, rank = np.random.default_rng(7), 8
    writer = gguf.GGUFWriter(path, "qwen3moe")
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", 8.0)
    for name, size, _ in tensors_of(shape):
        if name.endswith(("_exps.weight", "attn_q.weight")):
            *stack, rows, width = size
            writer.add_tensor(name + ".lora_a", random.normal(0, 0.1, (*stack, rank, width)).astype(np.float32))
            writer.add_tensor(name + ".lora_b", random.normal(0, 0.1, (*stack, rows, rank)).astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def expert_tensors(path, mode="r"):
    tensors = gguf.GGUFReader(path, mode).tensors
    return [tensor for tensor in tensors if tensor.name.endswith("exps.weight") and len(tensor.shape) == 3]


def shift_experts(path):
    """Gives every expert its neighbour's weights, in place."""
    for tensor in expert_tensors(path, "r+"):
        tensor.data[:] = np.roll(tensor.data, 1, axis=0)


QWEN3_30B_A3B = Shape(
    layers=48,
    experts=128,
    top_k=8,
    width=2048,
    expert_width=768,
    heads=32,
    kv_heads=4,
    head_width=128,
    vocabulary=151936,
    dense_type="Q4_K",
    expert_types=("Q4_K",),
)

"""Qwen3-MoE models of random weights, in any size, written with the standard library alone."""

import functools
import math
import random
import struct
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

ALIGNMENT = 32
# Encoding is slow. So one sample is encoded, rows are drawn from its blocks, and matrices from those rows.
SAMPLE_VALUES = 1 << 17
DISTINCT_ROWS = 4093
# GGUF's numbers for the types of metadata.
UINT32, FLOAT32, STRING, ARRAY = 4, 6, 8, 9


@dataclass(frozen=True)
class Shape:
    layers: int = 3
    # With none, the model is a dense Qwen3.
    experts: int = 16
    top_k: int = 2
    width: int = 256
    expert_width: int = 256
    heads: int = 4
    kv_heads: int = 2
    head_width: int = 64
    vocabulary: int = 256
    # "test" is llama.cpp's own. Other engines know "llama", which needs a token for each byte.
    tokenizer: str = "test"
    dense_type: str = "Q8_0"
    # Taken in turn by each layer's gate, up and down.
    expert_types: tuple[str, ...] = ("Q8_0",)
    expert_scales: bool = False
    seed: int = 1
    name: str = "generated"
    context: int = 4096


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
    context=32768,
)


class Tensor(NamedTuple):
    name: str
    # A row's width comes last.
    size: tuple[int, ...]
    type_name: str


@dataclass(frozen=True)
class TensorType:
    number: int
    block_values: int
    block_bytes: int
    encode: Callable[[list[float]], bytes]

    def bytes_for(self, values: int) -> int:
        return values // self.block_values * self.block_bytes


def encode_f32(values: list[float]) -> bytes:
    return struct.pack(f"<{len(values)}f", *values)


def encode_q8_0(values: list[float]) -> bytes:
    encoded = bytearray()
    for start in range(0, len(values), 32):
        block = values[start : start + 32]
        scale = max(map(abs, block)) / 127
        encoded += struct.pack("<e32b", scale, *(round(value / scale) for value in block))
    return bytes(encoded)


# A caller that has ggml's quantiser can offer more.
BUILT_IN_TYPES = {"F32": TensorType(0, 1, 4, encode_f32), "Q8_0": TensorType(8, 32, 34, encode_q8_0)}


def attention_tensors(shape: Shape, layer: int) -> Iterator[Tensor]:
    norms = {"attn": shape.width, "attn_q": shape.head_width, "attn_k": shape.head_width, "ffn": shape.width}
    for name, width in norms.items():
        yield Tensor(f"blk.{layer}.{name}_norm.weight", (width,), "F32")
    queries = shape.heads * shape.head_width
    keys = shape.kv_heads * shape.head_width
    for name, rows in {"q": queries, "k": keys, "v": keys}.items():
        yield Tensor(f"blk.{layer}.attn_{name}.weight", (rows, shape.width), shape.dense_type)
    yield Tensor(f"blk.{layer}.attn_output.weight", (shape.width, queries), shape.dense_type)


def feed_forward_tensors(shape: Shape, layer: int) -> Iterator[Tensor]:
    if shape.experts:
        yield Tensor(f"blk.{layer}.ffn_gate_inp.weight", (shape.experts, shape.width), "F32")
    inward = (shape.expert_width, shape.width)
    outward = (shape.width, shape.expert_width)
    for index, (part, size) in enumerate({"gate": inward, "up": inward, "down": outward}.items()):
        type_name = shape.expert_types[(3 * layer + index) % len(shape.expert_types)]
        if shape.experts:
            yield Tensor(f"blk.{layer}.ffn_{part}_exps.weight", (shape.experts, *size), type_name)
        else:
            yield Tensor(f"blk.{layer}.ffn_{part}.weight", size, type_name)
        if shape.expert_scales:
            yield Tensor(f"blk.{layer}.ffn_{part}_exps.scale", (shape.experts,), "F32")


def tensors_of(shape: Shape) -> Iterator[Tensor]:
    yield Tensor("token_embd.weight", (shape.vocabulary, shape.width), shape.dense_type)
    yield Tensor("output.weight", (shape.vocabulary, shape.width), shape.dense_type)
    yield Tensor("output_norm.weight", (shape.width,), "F32")
    for layer in range(shape.layers):
        yield from attention_tensors(shape, layer)
        yield from feed_forward_tensors(shape, layer)


def text(value: str) -> bytes:
    encoded = value.encode()
    return struct.pack("<Q", len(encoded)) + encoded


def token_name(shape: Shape, token: int) -> str:
    byte = token - 3
    if shape.tokenizer == "llama" and 0 <= byte < 256:
        return f"<0x{byte:02X}>"
    return f"tok_{token}"


def metadata(shape: Shape) -> dict[str, bytes]:
    """Each key's type and value, encoded."""

    def string(value: str) -> bytes:
        return struct.pack("<I", STRING) + text(value)

    def number(value: int) -> bytes:
        return struct.pack("<II", UINT32, value)

    def array(item_type: int, items: list[bytes]) -> bytes:
        return struct.pack("<IIQ", ARRAY, item_type, len(items)) + b"".join(items)

    architecture = "qwen3moe" if shape.experts else "qwen3"
    return {
        "general.architecture": string(architecture),
        "general.name": string(shape.name),
        f"{architecture}.block_count": number(shape.layers),
        f"{architecture}.context_length": number(shape.context),
        f"{architecture}.embedding_length": number(shape.width),
        f"{architecture}.feed_forward_length": number(shape.expert_width),
        f"{architecture}.expert_feed_forward_length": number(shape.expert_width),
        f"{architecture}.attention.head_count": number(shape.heads),
        f"{architecture}.attention.head_count_kv": number(shape.kv_heads),
        f"{architecture}.attention.key_length": number(shape.head_width),
        f"{architecture}.attention.value_length": number(shape.head_width),
        f"{architecture}.attention.layer_norm_rms_epsilon": struct.pack("<If", FLOAT32, 1e-6),
        f"{architecture}.expert_count": number(shape.experts),
        f"{architecture}.expert_used_count": number(shape.top_k),
        "tokenizer.ggml.model": string(shape.tokenizer),
        "tokenizer.ggml.tokens": array(STRING, [text(token_name(shape, token)) for token in range(shape.vocabulary)]),
        "tokenizer.ggml.scores": array(FLOAT32, [encode_f32([0.0])] * shape.vocabulary),
    }


def header(shape: Shape, types: Mapping[str, TensorType]) -> bytes:
    keys = metadata(shape)
    tensors = list(tensors_of(shape))
    pieces = [b"GGUF", struct.pack("<IQQ", 3, len(tensors), len(keys))]
    pieces += [text(key) + value for key, value in keys.items()]
    offset = 0
    for name, size, type_name in tensors:
        kind = types[type_name]
        pieces += [text(name), struct.pack(f"<I{len(size)}QIQ", len(size), *reversed(size), kind.number, offset)]
        offset += kind.bytes_for(math.prod(size))
        offset += -offset % ALIGNMENT
    return b"".join(pieces)


@functools.cache
def normal_sample() -> list[float]:
    source = random.Random(0)
    return [source.gauss(0, 1) for _ in range(SAMPLE_VALUES)]


@functools.cache
def distinct_rows(kind: TensorType, width: int, deviation: float) -> list[bytes]:
    encoded = kind.encode([deviation * value for value in normal_sample()])
    # Types without blocks are cut into runs of 32 values, or shorter ones if a row needs that.
    run_values = max(kind.block_values, math.gcd(width, 32))
    run_bytes = kind.bytes_for(run_values)
    runs = [encoded[start : start + run_bytes] for start in range(0, len(encoded), run_bytes)]
    source = random.Random(0)
    return [b"".join(source.choices(runs, k=width // run_values)) for _ in range(DISTINCT_ROWS)]


def random_rows(kind: TensorType, width: int, deviation: float, count: int, source: random.Random) -> list[bytes]:
    return source.choices(distinct_rows(kind, width, deviation), k=count)


def deviation_of(tensor: Tensor, shape: Shape) -> float:
    if tensor.name == "token_embd.weight":
        return 1.0
    # Each layer adds little to its input, as in a trained model. Else every token would route alike.
    damping = shape.layers if "attn_output" in tensor.name else 1
    return 1 / math.sqrt(tensor.size[-1] * damping)


def weights(tensor: Tensor, shape: Shape, kind: TensorType, source: random.Random) -> bytes:
    *stack, width = tensor.size
    if not stack:
        return kind.encode([source.uniform(0.8, 1.2) for _ in range(width)])
    return b"".join(random_rows(kind, width, deviation_of(tensor, shape), math.prod(stack), source))


def padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % ALIGNMENT)


def write_tensors(
    path: Path, shape: Shape, types: Mapping[str, TensorType], weights_of: Callable[[Tensor], bytes]
) -> Path:
    with open(path, "wb") as file:
        file.write(padded(header(shape, types)))
        file.writelines(padded(weights_of(tensor)) for tensor in tensors_of(shape))
    return path


def write_model(path: Path, shape: Shape, types: Mapping[str, TensorType] = BUILT_IN_TYPES) -> Path:
    source = random.Random(shape.seed)
    return write_tensors(path, shape, types, lambda tensor: weights(tensor, shape, types[tensor.type_name], source))

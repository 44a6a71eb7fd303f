"""A Qwen3-MoE model of random Q8_0 weights, written with the standard library alone."""

import functools
import math
import random
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

F32, Q8_0 = 0, 8
ALIGNMENT = 32
VOCABULARY = 256
HEAD_WIDTH = 64
DISTINCT_ROWS = 2039


@dataclass(frozen=True)
class Shape:
    layers: int = 3
    experts: int = 16
    top_k: int = 2
    width: int = 256
    expert_width: int = 256


def tensors(shape: Shape) -> Iterator[tuple[str, tuple[int, ...], int]]:
    """Each one's name, dimensions with a row's width first, and type."""
    width = shape.width
    yield from ((f"{name}.weight", (width, VOCABULARY), Q8_0) for name in ("token_embd", "output"))
    yield "output_norm.weight", (width,), F32
    for layer in range(shape.layers):
        parts: dict[str, tuple[int, ...]] = {
            "attn_norm": (width,),
            "ffn_norm": (width,),
            "attn_q_norm": (HEAD_WIDTH,),
            "attn_k_norm": (HEAD_WIDTH,),
            "attn_q": (width, width),
            "attn_k": (width, width // 4),
            "attn_v": (width, width // 4),
            "attn_output": (width, width),
            "ffn_gate_inp": (width, shape.experts),
            "ffn_gate_exps": (width, shape.expert_width, shape.experts),
            "ffn_up_exps": (width, shape.expert_width, shape.experts),
            "ffn_down_exps": (shape.expert_width, width, shape.experts),
        }
        for name, size in parts.items():
            yield f"blk.{layer}.{name}.weight", size, F32 if len(size) == 1 or name == "ffn_gate_inp" else Q8_0


def text(value: str) -> bytes:
    return struct.pack("<Q", len(value)) + value.encode()


def metadata(shape: Shape) -> dict[str, bytes]:
    """Each key's GGUF type number and value."""
    numbers = {
        "block_count": shape.layers,
        "context_length": 4096,
        "embedding_length": shape.width,
        "feed_forward_length": shape.expert_width,
        "expert_feed_forward_length": shape.expert_width,
        "attention.head_count": shape.width // HEAD_WIDTH,
        "attention.head_count_kv": shape.width // HEAD_WIDTH // 4,
        "expert_count": shape.experts,
        "expert_used_count": shape.top_k,
    }
    words = b"".join(text(f"tok_{number}") for number in range(VOCABULARY))
    return {
        "general.architecture": struct.pack("<I", 8) + text("qwen3moe"),
        **{f"qwen3moe.{key}": struct.pack("<II", 4, value) for key, value in numbers.items()},
        "qwen3moe.attention.layer_norm_rms_epsilon": struct.pack("<If", 6, 1e-6),
        "tokenizer.ggml.model": struct.pack("<I", 8) + text("test"),
        "tokenizer.ggml.tokens": struct.pack("<IIQ", 9, 8, VOCABULARY) + words,
    }


def write_model(path: Path, shape: Shape) -> Path:
    source = random.Random(1)

    @functools.cache
    def rows(width: int, deviation: float) -> list[bytes]:
        # Uniform bytes have a deviation of 74. A quantiser never writes -128.
        scale = struct.pack("<e", deviation / 74)
        blocks = [scale + source.randbytes(32).replace(b"\x80", b"\0") for _ in range(4 * DISTINCT_ROWS)]
        return [b"".join(source.choices(blocks, k=width // 32)) for _ in range(DISTINCT_ROWS)]

    def contents(name: str, size: tuple[int, ...], kind: int) -> bytes:
        # Each layer adds little to its input, as in a trained model. Else every token would route alike.
        deviation = (
            1.0 if name.startswith("token") else (size[0] * (shape.layers if "attn_output" in name else 1)) ** -0.5
        )
        if kind == Q8_0:
            return b"".join(source.choices(rows(size[0], deviation), k=math.prod(size[1:])))
        values = [1.0 if len(size) == 1 else source.gauss(0, deviation) for _ in range(math.prod(size))]
        return struct.pack(f"<{len(values)}f", *values)

    keys, listed, offset = metadata(shape), list(tensors(shape)), 0
    header = b"GGUF" + struct.pack("<IQQ", 3, len(listed), len(keys))
    header += b"".join(text(key) + value for key, value in keys.items())
    for name, size, kind in listed:
        header += text(name) + struct.pack(f"<I{len(size)}QIQ", len(size), *size, kind, offset)
        offset += math.prod(size) * 4 if kind == F32 else math.prod(size) // 32 * 34
        offset += -offset % ALIGNMENT
    partial = path.with_suffix(".partial")
    with partial.open("wb") as file:
        file.write(header)
        for tensor in listed:
            file.write(bytes(-file.tell() % ALIGNMENT))
            file.write(contents(*tensor))
    return partial.replace(path)

"""The harness's models in every storage type that ggml has, and ways to adapt and damage them."""

import ctypes
import functools
import importlib
import subprocess

import numpy as np
from places import STOCK

from harness import model
from harness.model import Shape, tensors_of  # noqa: F401 - tests take Shape from here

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


def ggml_type(kind):
    block_values, block_bytes = gguf.GGML_QUANT_SIZES[kind]

    def encode(values):
        return quantise(np.reshape(values, (-1, 256)), kind).tobytes()

    return model.TensorType(int(kind), block_values, block_bytes, encode)


TYPES = {kind.name: ggml_type(kind) for kind in gguf.GGML_QUANT_SIZES} | model.BUILT_IN_TYPES


def write_model(path, shape):
    return model.write_model(path, shape, TYPES)


def write_lora(path, shape, attention_rank=8):
    """An adapter on the experts themselves, and on attention."""
    random = np.random.default_rng(7)
    writer = gguf.GGUFWriter(path, "qwen3moe")
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", 8.0)
    for name, size, _ in tensors_of(shape):
        if name.endswith(("_exps.weight", "attn_q.weight")):
            *stack, rows, width = size
            rank = 8 if stack else attention_rank
            writer.add_tensor(name + ".lora_a", random.normal(0, 0.1, (*stack, rank, width)).astype(np.float32))
            writer.add_tensor(name + ".lora_b", random.normal(0, 0.1, (*stack, rows, rank)).astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_image_encoder(path, shape):
    """One layer of Gemma 3's kind, whose output is as wide as the model's."""
    random = np.random.default_rng(8)
    width = 64
    patch = 14
    side = 32
    writer = gguf.GGUFWriter(path, "clip")
    writer.add_bool("clip.has_vision_encoder", True)
    writer.add_string("clip.projector_type", "gemma3")
    numbers = {
        "embedding_length": width,
        "feed_forward_length": 2 * width,
        "attention.head_count": 2,
        "block_count": 1,
        "projection_dim": shape.width,
        "image_size": patch * side,
        "patch_size": patch,
    }
    for key, number in numbers.items():
        writer.add_uint32(f"clip.vision.{key}", number)
    writer.add_float32("clip.vision.attention.layer_norm_epsilon", 1e-6)
    writer.add_array("clip.vision.image_mean", [0.5] * 3)
    writer.add_array("clip.vision.image_std", [0.5] * 3)
    sizes = {
        "v.patch_embd": (width, 3, patch, patch),
        "v.position_embd": (side * side, width),
        **{f"v.blk.0.attn_{part}": (width, width) for part in ("q", "k", "v", "out")},
        "v.blk.0.ln1": (width,),
        "v.blk.0.ln2": (width,),
        "v.blk.0.ffn_up": (2 * width, width),
        "v.blk.0.ffn_down": (width, 2 * width),
        "mm.soft_emb_norm": (width,),
        "mm.input_projection": (width, shape.width),
    }
    for name, size in sizes.items():
        writer.add_tensor(f"{name}.weight", random.normal(0, 0.1, size).astype(np.float32))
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


def shards_of(model, folder):
    """Of about two layers each."""
    split = [STOCK / "llama-gguf-split", "--split-max-tensors", "25", model, folder / "part"]
    subprocess.run(split, check=True, capture_output=True)
    return sorted(folder.glob("part-*.gguf"))

"""Write a Granite MoE checkpoint as a Q8_0 GGUF, with numpy and llama.cpp's gguf-py alone."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import numpy.typing as npt
from tqdm import tqdm

Floats = npt.NDArray[np.float32]


def checkpoint_tensors(path: Path) -> Iterator[tuple[str, Floats]]:
    data = np.memmap(path, np.uint8, "r")
    start = 8 + int.from_bytes(data[:8].tobytes(), "little")
    header = json.loads(data[8:start].tobytes())
    header.pop("__metadata__", None)
    for name, entry in tqdm(header.items(), "converting", unit="tensor", disable=None):
        if entry["dtype"] != "BF16":
            raise SystemExit(f"{name} is {entry['dtype']}, and only BF16 checkpoints are supported")
        first, last = entry["data_offsets"]
        upper_halves = data[start + first : start + last].view(np.uint16)
        yield name, (upper_halves.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])


def pair_rotary_rows(weights: Floats, heads: int) -> Floats:
    """The checkpoint rotates the two halves of a head against each other; llama.cpp rotates neighbours."""
    return weights.reshape(heads, 2, -1, weights.shape[-1]).transpose(0, 2, 1, 3).reshape(weights.shape)


def gguf_tensors(folder: Path, config: dict[str, Any]) -> Iterator[tuple[str, Floats]]:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GRANITE_MOE, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, weights in checkpoint_tensors(folder / "model.safetensors"):
        words = name.split(".")
        if words[-2] == "input_linear":
            for part, half in zip(("gate", "up"), np.split(weights, 2, axis=1), strict=True):
                yield f"blk.{words[2]}.ffn_{part}_exps.weight", half
            continue
        if words[-2] in heads:
            weights = pair_rotary_rows(weights, heads[words[-2]])
        yield names.get_name(name, try_suffixes=(".weight",)), weights


def add_hyperparameters(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_expert_count(config["num_local_experts"])
    writer.add_expert_used_count(config["num_experts_per_tok"])
    writer.add_attention_scale(config["attention_multiplier"])
    writer.add_embedding_scale(config["embedding_multiplier"])
    writer.add_residual_scale(config["residual_multiplier"])
    writer.add_logit_scale(config["logits_scaling"])


def add_tokenizer(writer: gguf.GGUFWriter, folder: Path) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    tokens = {number: (text, gguf.TokenType.NORMAL) for text, number in tokenizer["model"]["vocab"].items()}
    for added in tokenizer["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = (added["content"], kind)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("refact")
    writer.add_token_list([tokens[number][0] for number in range(len(tokens))])
    writer.add_token_types([tokens[number][1] for number in range(len(tokens))])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)


def convert(folder: Path, name: str, output: Path) -> None:
    config = json.loads((folder / "config.json").read_bytes())
    partial = output.with_suffix(".partial")
    writer = gguf.GGUFWriter(partial, "granitemoe", use_temp_file=True)
    writer.add_name(name)
    add_hyperparameters(writer, config)
    add_tokenizer(writer, folder)
    for tensor, weights in gguf_tensors(folder, config):
        keeps_precision = weights.ndim == 1 or "ffn_gate_inp" in tensor
        kind = gguf.GGMLQuantizationType.F32 if keeps_precision else gguf.GGMLQuantizationType.Q8_0
        writer.add_tensor(tensor, gguf.quantize(weights, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.replace(output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository", help="the model's name on Hugging Face")
    parser.add_argument("checkpoint", type=Path, help="the folder that has its files")
    parser.add_argument("output", type=Path)
    args = parser.parse_args()
    convert(args.checkpoint, args.repository, args.output)


if __name__ == "__main__":
    main()

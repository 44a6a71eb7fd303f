"""A tiny model of each MoE architecture, from a widened copy of upstream's own generator."""

import os
import re
from pathlib import Path

from .shell import Failure, output

# The generator's other models must all be exact. test_architectures.py shows why each of these cannot be compared.
WITHOUT_EXPERTS = ["ernie4_5", "paddleocr"]
WITHOUT_LOGITS = ["llada-moe", "rnd1"]
WITH_UNUSED_EXPERTS = ["refact"]
LEFT_OUT = WITHOUT_EXPERTS + WITHOUT_LOGITS + WITH_UNUSED_EXPERTS
# These can have experts, but upstream's generator only makes them dense.
ALSO_MOE = " || ".join(
    f"arch == LLM_ARCH_{name}" for name in ("GEMMA4", "GRANITE_HYBRID", "GRANITE_SWA", "JAMBA", "NEMOTRON_H_MOE")
)
# Upstream's fixtures have two experts, and a router bias that always picks the same ones.
WIDENING = [
    (r"static bool moe_implemented\(const llm_arch arch\) \{", r"\g<0> if (" + ALSO_MOE + ") { return true; }"),
    (r"(LLM_KV_EXPERT_COUNT,\s+)uint32_t\([^;]*\)\);", r"\1uint32_t(16));"),
    (r"(LLM_KV_ATTENTION_VALUE_EXPERT_COUNT,\s+)uint32_t\(2\)", r"\1uint32_t(16)"),
    (r"model_params.split_mode = split_mode;", r"\g<0> model_params.load_mtp = true;"),
    (
        r"ms.add_kv\(LLM_KV_BLOCK_COUNT,",
        r'if (getenv("MTP")) { n_layer++; ms.add_kv(LLM_KV_NEXTN_PREDICT_LAYERS, 1u); } \g<0>',
    ),
    (r"n_layer = std::max\(n_layer, n_layer_min\);", r'\g<0> if (getenv("DEEP")) { n_layer = std::max(n_layer, 4u); }'),
    (r"(LLM_KV_EXPERT_FEED_FORWARD_LENGTH, )n_ff\);", r'\1getenv("WIDE") ? 2048 : n_ff);'),
    # Only the dense Gemma 4 models have layers that share a KV cache.
    (r"(LLM_KV_ATTENTION_SHARED_KV_LAYERS,\s+)uint32_t\(5\)", r"\1uint32_t(0)"),
    (r"dst\[i\] = 2\.0f\*i;", "dst[i] = 0.001f*i;"),
    (
        r"for \(bool moe : \{false, true\}\) \{\n(\s+if \(moe && !moe_implemented\(arch\)\))",
        r"for (bool moe : {true}) {\n\1",
    ),
]


def build_generator(source: Path, programs: Path, folder: Path) -> Path:
    """`programs` has the libraries that were built from `source`."""
    text = (source / "tests/test-llama-archs.cpp").read_text()
    for pattern, replacement in WIDENING:
        text, count = re.subn(pattern, replacement, text)
        if not count:
            raise Failure(f"upstream's generator has changed: {pattern}")
    (folder / "generator.cpp").write_text(text)
    includes = [f"-I{source / name}" for name in ("include", "ggml/include", "common", "vendor", "tests")]
    libraries = [f"-L{programs}", f"-Wl,-rpath,{programs}", "-lllama-common", "-lllama", "-lggml", "-lggml-base"]
    output("c++", "-std=c++17", *includes, "generator.cpp", "-o", "generator", *libraries, cwd=folder)
    return folder / "generator"


def generate(
    generator: Path, folder: Path, architecture: str = ".*", mtp: bool = False, deep: bool = False, wide: bool = False
) -> list[Path]:
    """Most have two layers. With `deep` they have at least four, and with `wide` their experts are five times as large."""
    chosen = {"MTP": mtp, "DEEP": deep, "WIDE": wide}
    env = os.environ | {name: "1" for name, is_on in chosen.items() if is_on}
    folder.mkdir(exist_ok=True)
    output(generator, "-s", "1", "-a", architecture, "-o", folder, env=env)
    return sorted(folder.glob("*.gguf"))


def with_mtp_block(generator: Path, folder: Path, deep: bool = False) -> tuple[Path, list[str]]:
    """A Qwen3.5-MoE model, and the flags that load it."""
    (model,) = generate(generator, folder, "qwen35moe", mtp=True, deep=deep)
    # Upstream's saver leaves the MTP block out of this list, so it is hidden and the pattern is given instead.
    model.write_bytes(model.read_bytes().replace(b"recurrent_layers", b"recurrent_unused", 1))
    return model, ["--override-kv", "qwen35moe.full_attention_interval=int:2"]

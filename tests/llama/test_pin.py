"""Fails when a new llama.cpp pin needs a change of ours that the compiler would not ask for.

Each failure names the file of ours to compare with upstream's. Once that is right, update the table here.
"""

import hashlib
import re

import pytest
from places import ROOT, SOURCE

ARITHMETIC = "src/host/store/arithmetic.cpp"
OBSTACLES = "src/host/hooks/one-pass.cpp"
SLOT_STATE = "src/host/server/slot-state.cpp"

# By upstream's file and function: the file of ours that follows it, and the start of its SHA-256.
FOLLOWED = {
    "ggml/src/ggml-backend.cpp": {
        "ggml_backend_sched_compute_splits": ("src/host/prompt/micro-batch.cpp", "02b800dc517a"),
        "ggml_backend_sched_copy_input": ("src/host/prompt/micro-batch.cpp", "fdf7727d2190"),
    },
    "ggml/src/ggml-cpu/ggml-cpu.c": {
        "ggml_compute_forward_mul_mat": ("src/patched/ops/dense.rs", "ceb4f0bad126"),
        "ggml_compute_forward_mul_mat_id": ("src/engine/experts/op.rs", "35f814f03887"),
    },
    "ggml/src/ggml-cpu/ops.cpp": {
        "ggml_compute_forward_flash_attn_ext_f16": ("src/patched/ops/attention.rs", "64504b54c503"),
    },
    "src/llama-context.cpp": {
        "llama_context::graph_compute": ("src/host/prompt/micro-batch.cpp", "694c7d2e2148"),
        "llama_context::sched_copy_experts": ("src/host/hooks/graph.cpp", "006acc17c270"),
        "llama_context::state_seq_read_data": ("src/host/store/sequence-state.cpp", "d11b783e914d"),
        "llama_context::state_seq_write_data": ("src/host/store/sequence-state.cpp", "82fc37e46280"),
    },
    "src/llama-model-loader.cpp": {"llama_get_list_splits": ("src/host/server/state-identity.cpp", "11058f59e6a7")},
    "tools/server/server-slot-sched.cpp": {"server_prompt::get_reuse": (SLOT_STATE, "83b55c6da33a")},
}

# By upstream's file and struct: the files of ours that must know of a new field, and the fields that they need not name.
FIELDS = {
    ("src/llama-cparams.h", "llama_cparams"): (
        [ARITHMETIC, OBSTACLES],
        """n_ctx n_outputs_max n_outputs_max_per_seq nextn_layer_offset embeddings_nextn_masked auto_fa auto_fhc auto_ftkm
        auto_fkvr no_perf training moe_random_routing embeddings_layer_inp_dev embeddings_nextn_dev pooling_type
        embeddings_nextn cb_eval_user_data ctx_other ctx_state_src""",
    ),
    ("include/llama.h", "llama_context_params"): (
        [ARITHMETIC, OBSTACLES, "src/host/server/state-identity.cpp"],
        """abort_callback abort_callback_data attention_type cb_eval_user_data ctx_other flash_attn_type
        n_ctx n_outputs_max n_outputs_max_per_seq n_samplers no_perf pooling_type samplers type_k type_v
        yarn_orig_ctx""",
    ),
    # Those that place or repack tensors are counted by where each tensor has ended up.
    ("include/llama.h", "llama_model_params"): (
        [ARITHMETIC, "src/host/server/state-identity.cpp"],
        """check_tensors lazy_mode load_mode load_mtp main_gpu n_gpu_layers no_alloc no_host progress_callback
        progress_callback_user_data split_mode tensor_buft_overrides tensor_split use_extra_bufts vocab_only""",
    ),
    ("common/common.h", "common_prompt_checkpoint"): ([SLOT_STATE], "id_task"),
}

# They say what to log, or where things are, or choose between ways that give the same bits.
HARMLESS_VARIABLES = """LLAMA_BATCH_DEBUG LLAMA_DFLASH_DEV LLAMA_GRAPH_INPUT_DEBUG LLAMA_GRAPH_RESULT_DEBUG
    LLAMA_GRAPH_REUSE_DISABLE LLAMA_KV_CACHE_DEBUG LLAMA_MOE_CACHE_TRACE LLAMA_TRACE KMP_BLOCKTIME"""
# No build of ours has these back ends.
UNBUILT = ("spacemit", "kleidiai")
COMPUTING_CODE = ["src/**/*", "common/speculative.cpp", "ggml/src/*", "ggml/src/ggml-cpu/**/*"]
COMPUTING_CODE += [f"ggml/src/ggml-{name}/**/*" for name in ("cuda", "rpc", "vulkan")]


def code_of(path):
    """Without comments."""
    return re.sub(r"//.*|/\*[\s\S]*?\*/", "", path.read_text())


def digest_of_function(code, name):
    """A change of layout leaves it the same."""
    (definition,) = re.findall(rf"^\w.*\b{name}\([^;{{]*\{{[\s\S]*?^\}}", code, re.MULTILINE)
    return hashlib.sha256("".join(definition.split()).encode()).hexdigest()[:12]


def fields_of(code, name):
    body = re.search(rf"^( *)struct {name} \{{([\s\S]*?)^\1\}};", code, re.MULTILINE)[2]
    declarations = [statement.split("=")[0] for statement in body.split(";") if "(" not in statement.split("=")[0]]
    names = [re.findall(r"[a-z_]\w*", re.sub(r"\[.*\]", "", declaration)) for declaration in declarations]
    return {words[-1] for words in names if words}


def variables_in(code):
    """Some are read through a helper, and are known by the start of their names."""
    named = re.findall(r'getenv\("(\w+)"\)', code) + re.findall(r'\("(LLAMA_[A-Z0-9_]+)"[,)]', code)
    return set(named)


@pytest.mark.parametrize("file, name", [(file, name) for file in FOLLOWED for name in FOLLOWED[file]])
def test_a_function_that_we_follow_is_unchanged(file, name):
    ours, reviewed = FOLLOWED[file][name]
    assert (ROOT / ours).is_file()
    assert digest_of_function(code_of(SOURCE / file), name) == reviewed, f"compare {ours} with {name} in {file}"


@pytest.mark.parametrize("file, name", FIELDS)
def test_every_parameter_is_counted_or_known_to_leave_bits_alone(file, name):
    ours, harmless = FIELDS[file, name]
    used = {word for path in ours for word in re.findall(r"(?:\.|->)(\w+)", code_of(ROOT / path))}
    assert fields_of(code_of(SOURCE / file), name) - used == set(harmless.split()), f"review {ours}"


def test_every_variable_is_counted_or_known_to_leave_bits_alone():
    counted = re.search(r"arithmetic_variables\[\] = \{(.*?)\}", (ROOT / ARITHMETIC).read_text(), re.DOTALL)[1]
    starts = tuple(re.findall(r'"(\w+)"', counted))
    found = set()
    for pattern in COMPUTING_CODE:
        for path in SOURCE.glob(pattern):
            if path.suffix in (".c", ".cpp", ".cu", ".cuh", ".h") and path.parent.name not in UNBUILT:
                found |= variables_in(code_of(path))
    assert {name for name in found if not name.startswith(starts)} == set(HARMLESS_VARIABLES.split()), ARITHMETIC


def test_a_changed_function_a_new_field_and_a_new_variable_are_each_noticed():
    scheduler = code_of(SOURCE / "ggml/src/ggml-backend.cpp")
    name = "ggml_backend_sched_compute_splits"
    changed = scheduler.replace("split_id < sched->n_splits", "split_id + 1 < sched->n_splits")
    assert digest_of_function(changed, name) != digest_of_function(scheduler, name)
    assert digest_of_function(scheduler.replace("    ", "  "), name) == digest_of_function(scheduler, name)

    header = code_of(SOURCE / "src/llama-cparams.h")
    grown = header.replace("bool no_perf;", "bool no_perf; float sinks[2] = {}; std::vector<int> * order = make();")
    assert fields_of(grown, "llama_cparams") - fields_of(header, "llama_cparams") == {"sinks", "order"}

    assert variables_in('getenv("ROUNDING"); flag("LLAMA_FUSED", 1)') == {"ROUNDING", "LLAMA_FUSED"}

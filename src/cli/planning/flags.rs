//! The flags to serve a model with.

use std::path::Path;

use expert_arena::internal::gguf::Gguf;

use super::server_flags::{CONTEXT, GPU_LAYERS, ServerFlags};
use crate::gpu_check;

// Each list starts with a flag that a plan may give. The rest are the other ways to decide the same thing.
const ALIAS: &[&str] = &["--alias", "-a", "LLAMA_ARG_ALIAS"];
const PORT: &[&str] = &["--port", "LLAMA_ARG_PORT"];
const CACHE: &[&str] = &["--expert-cache", "--no-expert-cache", "LLAMA_ARG_EXPERT_CACHE"];
const EXPERTS_IN_RAM: &[&str] = &[
    "-cmoe",
    "--cpu-moe",
    "-ncmoe",
    "--n-cpu-moe",
    "-ot",
    "--override-tensor",
    "LLAMA_ARG_CPU_MOE",
    "LLAMA_ARG_N_CPU_MOE",
];
const DEVICE_ARENA: &[&str] = &[
    "--expert-cache-l1-mib",
    "--expert-cache-l1-k",
    "--no-expert-cache",
    "-dev",
    "--device",
    "LLAMA_ARG_EXPERT_CACHE_L1_MIB",
    "LLAMA_ARG_EXPERT_CACHE_L1_K",
];

pub(crate) struct Flag {
    /// The flags and variables with which a user makes this choice instead. The first is the flag's own name.
    settled_by: &'static [&'static str],
    value: Option<String>,
}

impl Flag {
    fn switch(settled_by: &'static [&'static str]) -> Self {
        Self { settled_by, value: None }
    }

    fn with_value(settled_by: &'static [&'static str], value: impl ToString) -> Self {
        Self { settled_by, value: Some(value.to_string()) }
    }

    pub(crate) fn alias(name: &str) -> Self {
        Self::with_value(ALIAS, name)
    }

    pub(crate) fn port(number: &str) -> Self {
        Self::with_value(PORT, number)
    }
}

/// What a server has to compute with, besides the CPU.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Gpu {
    None,
    /// It takes the dense layers.
    Unchecked,
    /// It takes experts too.
    Checked,
}

pub(crate) const HOW_TO_GET_L1: &str =
    "Experts stay in RAM until `expert-arena doctor --gpu MODEL` has seen them work in this GPU's memory";

impl Gpu {
    pub(crate) fn of(server: &Path, devices: &[String]) -> Self {
        match devices {
            [] => Self::None,
            _ if gpu_check::has_passed(server, devices) => Self::Checked,
            _ => Self::Unchecked,
        }
    }
}

/// The arenas' sizes are left to the server, which knows its own needs.
pub(crate) fn for_model(model: &Gguf, context: u64, gpu: Gpu) -> Vec<Flag> {
    let mut flags = vec![Flag::with_value(CONTEXT, context)];
    if model.layers.is_empty() {
        return flags;
    }
    flags.push(Flag::switch(CACHE));
    if gpu != Gpu::None {
        flags.push(Flag::with_value(GPU_LAYERS, 99));
        flags.push(Flag::switch(EXPERTS_IN_RAM));
    }
    if gpu == Gpu::Checked {
        flags.push(Flag::with_value(DEVICE_ARENA, "auto"));
    }
    flags
}

/// Leaves out those that the user has settled.
pub(crate) fn words(flags: &[Flag], given: ServerFlags) -> Vec<String> {
    let mut words = Vec::new();
    for flag in flags.iter().filter(|flag| given.given(flag.settled_by).is_none()) {
        words.push(flag.settled_by[0].to_owned());
        words.extend(flag.value.clone());
    }
    words
}

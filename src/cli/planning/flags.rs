//! The flags to serve a model with.

use expert_arena::internal::gguf::Gguf;

use super::server_flags::{CONTEXT, EXPERTS_IN_RAM, GPU_LAYERS, L1_SIZE, ServerFlags};

// Each list starts with a flag that a plan may give. The rest are the other ways to decide the same thing.
const ALIAS: &[&str] = &["--alias", "-a", "LLAMA_ARG_ALIAS"];
const PORT: &[&str] = &["--port", "LLAMA_ARG_PORT"];
const REPACK: &[&str] = &["--no-repack", "-nr", "--repack", "LLAMA_ARG_REPACK"];
const CACHE: &[&str] = &["--expert-cache", "--no-expert-cache", "LLAMA_ARG_EXPERT_CACHE"];

/// What goes on the GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Placement {
    /// llama.cpp's `--fit`, or the user's own flags.
    Stock,
    AllLayers,
    /// Every expert stays in RAM.
    DenseLayers,
    L1,
}

pub(crate) struct Flag {
    name: &'static str,
    /// The flags and variables with which a user makes this choice instead.
    settled_by: &'static [&'static str],
    value: Option<String>,
}

impl Flag {
    fn switch(settled_by: &'static [&'static str]) -> Self {
        Self { name: settled_by[0], settled_by, value: None }
    }

    fn with_value(settled_by: &'static [&'static str], value: impl ToString) -> Self {
        Self { value: Some(value.to_string()), ..Self::switch(settled_by) }
    }

    /// One that no flag of the user's takes the place of.
    pub(crate) fn always(name: &'static str, value: impl ToString) -> Self {
        Self { name, settled_by: &[], value: Some(value.to_string()) }
    }

    pub(crate) fn cache() -> Self {
        Self::switch(CACHE)
    }

    pub(crate) fn is_cache(&self) -> bool {
        self.settled_by == CACHE
    }

    pub(crate) fn no_repack() -> Self {
        Self::switch(REPACK)
    }

    pub(crate) fn alias(name: &str) -> Self {
        Self::with_value(ALIAS, name)
    }

    pub(crate) fn port(number: &str) -> Self {
        Self::with_value(PORT, number)
    }
}

/// The arenas' sizes are left to the server, which knows its own needs.
pub(crate) fn for_model(model: &Gguf, context: u64, placement: Placement) -> Vec<Flag> {
    let mut flags = vec![Flag::with_value(CONTEXT, context)];
    if model.layers.is_empty() {
        return flags;
    }
    flags.push(Flag::cache());
    if placement != Placement::Stock {
        flags.push(Flag::with_value(GPU_LAYERS, 99));
    }
    if matches!(placement, Placement::DenseLayers | Placement::L1) {
        flags.push(Flag::switch(EXPERTS_IN_RAM));
    }
    if placement == Placement::L1 {
        flags.push(Flag::with_value(L1_SIZE, "auto"));
    }
    flags
}

/// Leaves out those that the user has settled.
pub(crate) fn words(flags: &[Flag], given: ServerFlags) -> Vec<String> {
    let mut words = Vec::new();
    for flag in flags.iter().filter(|flag| given.given(flag.settled_by).is_none()) {
        words.push(flag.name.to_owned());
        words.extend(flag.value.clone());
    }
    words
}

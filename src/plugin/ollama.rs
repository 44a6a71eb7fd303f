//! Ollama's Go engine, which would put every tensor in our buffer and read them all itself.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::gguf::Gguf;

/// Ollama also starts it with no model, to look for GPUs.
pub(super) fn is_go_engine() -> bool {
    std::env::args_os().any(|word| word == "--ollama-engine")
}

/// A dense model loses nothing by running without the cache.
pub(super) fn refuse_experts() -> Result<()> {
    let Some(path) = std::env::args_os().skip_while(|word| word != "--model").nth(1) else { return Ok(()) };
    let is_dense = Gguf::read_headers(&PathBuf::from(path)).is_ok_and(|model| model.layers.is_empty());
    ensure!(
        is_dense,
        "ollama runs this model on its Go engine, which the cache cannot serve: give its GGUF file to \
         `expert-arena serve`, or start ollama without `expert-arena run`"
    );
    Ok(())
}

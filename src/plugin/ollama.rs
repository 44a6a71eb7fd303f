//! Ollama's Go engine, which would put every tensor in our buffer and read them all itself.

use super::log;

pub(super) fn is_go_engine() -> bool {
    std::env::args_os().any(|word| word == "--ollama-engine")
}

pub(super) fn warn_of_uncached_model() {
    // Ollama also starts it with no model, to look for GPUs.
    if std::env::args_os().any(|word| word == "--model") {
        log::warn(
            "nothing is cached: ollama runs this model on its Go engine, which the cache cannot serve. \
             `expert-arena serve` can, from a GGUF file",
        );
    }
}

//! Prompts that survive: a bounded folder of the host's state after each prompt. Whatever goes wrong is only a miss.

mod catalogue;
mod entry;
mod folder;
mod identity;
mod inspect;
mod patience;
mod prompt;
mod stats;
mod store;
#[cfg(test)]
mod tests;
mod writer;

pub use inspect::{PromptFolder, PromptModel};
pub(crate) use patience::Occasion;
pub(crate) use prompt::{MAX_SPANS, MAX_TOKENS, Prompt, Span};
pub(crate) use store::PromptStore;

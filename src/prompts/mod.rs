//! Prompts that survive: a bounded folder of the host's state after each prompt. Whatever goes wrong is only a miss.

mod catalogue;
mod entry;
mod folder;
mod identity;
mod inspect;
mod patience;
mod prompt;
mod reader;
mod restoring;
mod retention;
mod saving;
mod stats;
mod store;
#[cfg(test)]
mod tests;
mod upkeep;
mod writer;

pub use inspect::{PromptFolder, PromptModel, Selection as PromptSelection, StoredConversation};
pub(crate) use patience::Occasion;
pub(crate) use prompt::{MAX_SPANS, MAX_TOKENS, Prompt, Span};
pub(crate) use stats::PromptStats;
pub(crate) use store::{Limits, PromptStore};

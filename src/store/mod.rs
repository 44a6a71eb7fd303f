//! What the SSD tier and stored prompts share: a folder with a cap, and the identity of the files that entries come from.

mod capped_folder;
pub(crate) mod file_identity;

pub(crate) use capped_folder::{CappedFolder, Readers, is_hex, items_in};

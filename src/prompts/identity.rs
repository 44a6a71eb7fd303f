//! The hashes that name an entry.

use std::path::PathBuf;

use sha2::{Digest as _, Sha256};

use crate::error::Result;
use crate::store::file_identity;

pub(super) type Digest = [u8; 16];

pub(super) fn digest_of(bytes: &[u8]) -> Digest {
    *Sha256::digest(bytes).first_chunk().expect("SHA-256 has 32 bytes")
}

/// Hashed once more, so that `cache clear --only` can tell a model's prompts from its experts.
pub(super) fn of_model(paths: &[PathBuf]) -> Result<Digest> {
    Ok(digest_of(&file_identity::of_files(paths)?))
}

//! The hashes that name an entry.

use sha2::{Digest as _, Sha256};

pub(super) type Digest = [u8; 16];

pub(super) fn digest_of(bytes: &[u8]) -> Digest {
    *Sha256::digest(bytes).first_chunk().expect("SHA-256 has 32 bytes")
}

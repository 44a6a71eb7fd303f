//! The tables that the IQ1, IQ2 and IQ3 formats index. The host lends its own, so the two cannot differ.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{RwLock, RwLockReadGuard};

use crate::error::{Error, Result};

const MOST_WORDS: usize = 2048;

/// At a fixed address, and written once, so that a kernel's look-up is one load.
pub struct Codebook {
    words: [AtomicU64; MOST_WORDS],
    given: OnceLock<()>,
}

const fn empty() -> Codebook {
    Codebook { words: [const { AtomicU64::new(0) }; MOST_WORDS], given: OnceLock::new() }
}

pub static IQ1: Codebook = empty();
pub static IQ2_XXS: Codebook = empty();
pub static IQ2_XS: Codebook = empty();
pub static IQ2_S: Codebook = empty();
pub static IQ3_XXS: Codebook = empty();
pub static IQ3_S: Codebook = empty();

/// A GGUF type's codebook, and its size in bytes.
fn of(format: u32) -> Option<(&'static Codebook, usize)> {
    Some(match format {
        16 => (&IQ2_XXS, 256 * 8),
        17 => (&IQ2_XS, 512 * 8),
        18 => (&IQ3_XXS, 256 * 4),
        19 | 29 => (&IQ1, 2048 * 8),
        21 => (&IQ3_S, 512 * 4),
        22 => (&IQ2_S, 1024 * 8),
        _ => return None,
    })
}

static SETTING: RwLock<()> = RwLock::new(());

/// Keeps every codebook as it is, so that a kernel can be timed on one that is still blank.
pub fn freeze() -> RwLockReadGuard<'static, ()> {
    SETTING.read()
}

pub fn is_lacking(format: u32) -> bool {
    of(format).is_some_and(|(codebook, _)| codebook.given.get().is_none())
}

pub fn set(format: u32, table: &[u8]) -> Result<()> {
    let (codebook, bytes) = of(format).ok_or_else(|| Error::invalid(format!("type {format} has no codebook")))?;
    if table.len() != bytes {
        return Err(Error::invalid(format!("type {format}'s codebook has {bytes} bytes, not {}", table.len())));
    }
    let _alone = SETTING.write();
    let mut pairs = codebook.words.iter().zip(table.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)));
    codebook.given.get_or_init(|| pairs.clone().for_each(|(kept, word)| kept.store(word, Ordering::Relaxed)));
    match pairs.all(|(kept, word)| kept.load(Ordering::Relaxed) == word) {
        true => Ok(()),
        false => Err(Error::invalid(format!("type {format} already has another codebook"))),
    }
}

#[cfg(target_arch = "x86_64")]
impl Codebook {
    /// # Safety
    /// The codebook has been set or frozen, and has this entry.
    #[inline(always)]
    pub unsafe fn entry<T>(&self, index: usize) -> T {
        // SAFETY: nothing writes to such a codebook.
        unsafe { self.words.as_ptr().cast::<T>().add(index).read() }
    }
}

//! The tables that the IQ1, IQ2 and IQ3 formats index. The host lends its own, so the two cannot differ.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{RwLock, RwLockReadGuard};

use crate::error::{Error, Result};
use crate::ggml_type::GgmlType;

const MOST_WORDS: usize = 2048;

/// At a fixed address, and written once, so that a kernel's look-up is one load.
pub(crate) struct Codebook {
    words: [AtomicU64; MOST_WORDS],
    bytes: usize,
    given: OnceLock<()>,
}

const fn blank(entries: usize, entry_bytes: usize) -> Codebook {
    Codebook { words: [const { AtomicU64::new(0) }; MOST_WORDS], bytes: entries * entry_bytes, given: OnceLock::new() }
}

pub(crate) static IQ1: Codebook = blank(2048, 8);
pub(crate) static IQ2_XXS: Codebook = blank(256, 8);
pub(crate) static IQ2_XS: Codebook = blank(512, 8);
pub(crate) static IQ2_S: Codebook = blank(1024, 8);
pub(crate) static IQ3_XXS: Codebook = blank(256, 4);
pub(crate) static IQ3_S: Codebook = blank(512, 4);

/// `format` is a GGUF type number.
fn of(format: u32) -> Option<&'static Codebook> {
    match GgmlType::from_number(format)? {
        GgmlType::IQ1_S | GgmlType::IQ1_M => Some(&IQ1),
        GgmlType::IQ2_XXS => Some(&IQ2_XXS),
        GgmlType::IQ2_XS => Some(&IQ2_XS),
        GgmlType::IQ2_S => Some(&IQ2_S),
        GgmlType::IQ3_XXS => Some(&IQ3_XXS),
        GgmlType::IQ3_S => Some(&IQ3_S),
        _ => None,
    }
}

static SETTING: RwLock<()> = RwLock::new(());

/// Keeps every codebook as it is, so that a kernel can be timed on one that is still blank.
pub(crate) fn freeze() -> RwLockReadGuard<'static, ()> {
    SETTING.read()
}

pub(crate) fn is_lacking(format: u32) -> bool {
    of(format).is_some_and(|codebook| codebook.given.get().is_none())
}

/// The first table for a type is kept, and any later one must equal it.
pub(crate) fn set(format: u32, table: &[u8]) -> Result<()> {
    let codebook = of(format).ok_or_else(|| Error::invalid(format!("type {format} has no codebook")))?;
    let bytes = codebook.bytes;
    if table.len() != bytes {
        return Err(Error::invalid(format!("type {format}'s codebook has {bytes} bytes, not {}", table.len())));
    }
    let words = || table.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word));
    let _exclusive = SETTING.write();
    codebook.given.get_or_init(|| {
        for (kept, word) in codebook.words.iter().zip(words()) {
            kept.store(word, Ordering::Relaxed);
        }
    });
    let is_same = codebook.words.iter().zip(words()).all(|(kept, word)| kept.load(Ordering::Relaxed) == word);
    if !is_same {
        return Err(Error::invalid(format!("type {format} already has another codebook")));
    }
    Ok(())
}

#[cfg(target_arch = "x86_64")]
impl Codebook {
    /// # Safety
    /// The codebook has been set or frozen, and has this entry.
    #[inline(always)]
    pub(crate) unsafe fn entry<T>(&self, index: usize) -> T {
        // SAFETY: nothing writes to such a codebook.
        unsafe { self.words.as_ptr().cast::<T>().add(index).read() }
    }
}

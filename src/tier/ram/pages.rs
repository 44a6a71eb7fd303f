//! Telling whether the kernel has taken any of an extent's pages, with no copy kept of them.
//!
//! A page that was taken reads as zeros. So a page shows a sign of life if its first word is not zero, and another if
//! the rest of it is not. Losing a page lowers the count of signs, unless it held only zeros, and then nothing is lost.

use std::sync::atomic::{Ordering, fence};

use crate::os::SECTOR;

/// No system has smaller pages.
const PAGE_WORDS: usize = SECTOR / size_of::<u64>();

fn pages_of(span: *mut [u8]) -> impl Iterator<Item = *mut u64> {
    assert!(span.addr().is_multiple_of(SECTOR) && span.len().is_multiple_of(SECTOR));
    (0..span.len() / SECTOR).map(move |page| span.cast::<u64>().wrapping_add(page * PAGE_WORDS))
}

/// # Safety
/// The span is committed, and no other thread writes to it.
pub(super) unsafe fn signs_of_life(span: *mut [u8]) -> u32 {
    let mut signs = 0;
    for page in pages_of(span) {
        // SAFETY: the word lies within the page. The read is volatile, as the kernel may have replaced that.
        let is_set = |word: usize| unsafe { page.add(word).read_volatile() } != 0;
        signs += u32::from(is_set(0));
        signs += u32::from((1..PAGE_WORDS).any(is_set));
    }
    signs
}

/// Ends any offer of the pages, keeps their contents, and returns their signs of life.
///
/// If a page goes between the read and the write of its first word, that word is put back in a page of zeros. The
/// second sign, which is counted afterwards, tells of that.
///
/// # Safety
/// The span is committed, and no other thread uses it.
pub(super) unsafe fn take_back(span: *mut [u8]) -> u32 {
    for page in pages_of(span) {
        // SAFETY: the caller vouches for the page.
        unsafe { page.write_volatile(page.read_volatile()) };
    }
    fence(Ordering::SeqCst);
    // SAFETY: as above.
    unsafe { signs_of_life(span) }
}

/// Ends any offer of pages that are about to be filled. A disk's writes would not, as they bypass the page tables.
pub(super) fn take_for_filling(bytes: &mut [u8]) {
    for page in pages_of(bytes) {
        // SAFETY: the word lies within `bytes`.
        unsafe { page.write_volatile(0) };
    }
}

#[cfg(all(test, not(feature = "loom")))]
mod tests {
    use super::*;
    use crate::os::ReadBuffer;

    #[test]
    fn the_count_falls_exactly_when_a_page_has_lost_something() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut buffer = ReadBuffer::several(1, 4 * SECTOR).unwrap().remove(0);
        for _ in 0..2000 {
            let bytes = buffer.bytes();
            bytes.fill(0);
            for _ in 0..random.usize(0..8) {
                let within = if random.bool() { random.usize(0..16) } else { random.usize(0..SECTOR) };
                bytes[random.usize(0..4) * SECTOR + within] = 1;
            }
            let whole = bytes.to_vec();
            // SAFETY: the buffer is this test's own.
            let signs = unsafe { signs_of_life(bytes) };
            let kept_first_word = if random.bool() { 8 } else { 0 };
            bytes[random.usize(0..4) * SECTOR..][kept_first_word..SECTOR].fill(0);
            // SAFETY: as above.
            assert_eq!(unsafe { take_back(bytes) } == signs, *bytes == whole);
        }
    }
}

//! Buffers for direct reads, cut from huge pages where the system has them.
//!
//! The kernel pins a read's pages one by one, and hands the disk a segment for each. With small pages that costs more
//! than copying the bytes does.

use std::io;
use std::sync::Arc;

use memmap2::{MmapMut, MmapRaw};

use super::file::{HUGE_PAGE_BYTES, SECTOR};

/// Sector-aligned. Those that were made together share one mapping, which goes with the last of them.
pub(crate) struct ReadBuffer {
    mapping: Arc<MmapRaw>,
    offset: usize,
    bytes: usize,
}

impl ReadBuffer {
    /// `bytes` is a whole number of sectors.
    pub(crate) fn several(count: usize, bytes: usize) -> io::Result<Vec<Self>> {
        assert!(bytes.is_multiple_of(SECTOR));
        let mapped_bytes = (count * bytes).next_multiple_of(HUGE_PAGE_BYTES) + HUGE_PAGE_BYTES;
        let mapping = Arc::new(MmapRaw::from(MmapMut::map_anon(mapped_bytes)?));
        // Small pages are only slower.
        #[cfg(target_os = "linux")]
        let _ = mapping.advise(memmap2::Advice::HugePage);
        let address = mapping.as_ptr().addr();
        let first = address.next_multiple_of(HUGE_PAGE_BYTES) - address;
        Ok((0..count).map(|index| Self { mapping: mapping.clone(), offset: first + index * bytes, bytes }).collect())
    }

    pub(crate) fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the range lies within the mapping, which `self` keeps alive, and no other buffer overlaps it.
        unsafe { std::slice::from_raw_parts_mut(self.mapping.as_mut_ptr().add(self.offset), self.bytes) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_are_aligned_and_apart_and_outlive_each_other() {
        let mut buffers = ReadBuffer::several(5, 300 * SECTOR).unwrap();
        for (mark, buffer) in (1..).zip(&mut buffers) {
            buffer.bytes().fill(mark);
        }
        for (mark, mut buffer) in (1..).zip(buffers) {
            assert!(buffer.bytes().as_ptr().addr().is_multiple_of(SECTOR));
            assert!(buffer.bytes() == vec![mark; 300 * SECTOR]);
        }
    }
}

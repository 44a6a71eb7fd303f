//! Finds the holes that an unfinished download leaves in a file of full length.
//!
//! Only the file system's own map of the file is asked, never its count of blocks, which compression lowers too. A
//! compressing file system also stores real zeros as a hole, so a hole counts only if no model would have it: it must
//! be large, and lie in the experts' own bytes.

use std::fs::File;
use std::ops::Range;
use std::path::PathBuf;

use crate::MIB;
use crate::cache::layout::{Layer, Part};
use crate::os;

/// Downloaders fetch pieces of at least this size. A few rows that are really zero are smaller.
const LEAST_BYTES: u64 = 64 << 10;
/// A file with more holes than this is looked at no further.
const MAX_HOLES: usize = 4096;

/// How much of `hole` is this part of some expert.
fn overlap(hole: &Range<u64>, part: &Part, experts: u32) -> u64 {
    let before = |position: u64| {
        let distance = position.saturating_sub(part.offset);
        let whole = (distance / part.stride).min(experts.into());
        let begun = if whole < experts.into() { (distance % part.stride).min(part.bytes) } else { 0 };
        whole * part.bytes + begun
    };
    before(hole.end) - before(hole.start)
}

/// A warning that names the first file with holes in its experts, if there is one.
pub fn find_hole(paths: &[PathBuf], layers: &[Layer]) -> Option<String> {
    (0..).zip(paths).find_map(|(index, path)| {
        let file = File::open(path).ok()?;
        let mut missing = 0;
        let mut first_block = None;
        for hole in os::holes(&file).take(MAX_HOLES) {
            for layer in layers {
                let parts = layer.parts.iter().filter(|part| part.file == index && part.stride >= part.bytes.max(1));
                let bytes: u64 = parts.map(|part| overlap(&hole, part, layer.experts)).sum();
                if bytes >= LEAST_BYTES {
                    missing += bytes;
                    first_block.get_or_insert(layer.block);
                }
            }
        }
        Some(format!(
            "{} has holes in its experts ({} MiB, from layer {} on), as an unfinished download leaves. They read as \
             zeros, so answers will be wrong: finish the download, or check the file against its checksum",
            path.display(),
            missing.div_ceil(MIB),
            first_block?
        ))
    })
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    /// Four experts of 128 KiB, each followed by as much padding, in a file of 2 MiB.
    fn warning_with(hole_kib: Range<u64>, filling: u8) -> Option<String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(2 * MIB).unwrap();
        for kib in (0..2048).filter(|kib| !hole_kib.contains(kib)) {
            file.as_file().write_all_at(&[filling; 1024], kib << 10).unwrap();
        }
        let part = Part { file: 0, offset: 512 << 10, stride: 256 << 10, bytes: 128 << 10 };
        find_hole(&[file.path().into()], &[Layer { block: 7, experts: 4, top_k: 1, parts: vec![part] }])
    }

    #[test]
    fn a_hole_in_the_experts_is_named() {
        for hole in [768..896, 1000..2048] {
            assert!(warning_with(hole, 1).unwrap().contains("has holes in its experts (1 MiB, from layer 7 on)"));
        }
    }

    #[test]
    fn zeros_small_holes_and_holes_elsewhere_are_not() {
        assert_eq!(warning_with(0..0, 0), None);
        for hole in [768..800, 640..768, 64..512, 1408..2048] {
            assert_eq!(warning_with(hole, 1), None);
        }
    }
}

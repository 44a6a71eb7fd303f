//! Finds the holes that an unfinished download leaves in a file of full length.
//!
//! Only the file system's own map of the file is asked, never its count of blocks, which compression lowers too. Real
//! zeros can be stored as a hole as well. A model's zeros are whole rows, and few of them, whereas a download stops
//! anywhere. So a hole counts if it is large, or if it cuts a row that is not all zeros.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;

use crate::cache::layout::Part;
use crate::os;

/// A few rows that are really zero come to less.
pub(crate) const USUAL_ZERO_BYTES: u64 = 64 << 10;
/// A file with more holes than this is looked at no further.
const MAX_HOLES: usize = 4096;
const MAX_ROW_BYTES: u64 = 1 << 20;

/// Weights in a file: one matrix, or one for each expert.
pub(crate) struct Weights {
    pub name: String,
    pub part: Part,
    pub matrices: u64,
    /// 1 if it is not known.
    pub row_bytes: u64,
    /// A hole of this size is too large to be real zeros.
    pub most_zero_bytes: u64,
}

impl Weights {
    /// How many of its bytes lie before `position`.
    fn bytes_before(&self, position: u64) -> u64 {
        let Part { offset, stride, bytes, .. } = self.part;
        let distance = position.saturating_sub(offset);
        let whole = (distance / stride).min(self.matrices);
        let begun = if whole < self.matrices { (distance % stride).min(bytes) } else { 0 };
        whole * bytes + begun
    }

    /// The row that has bytes on both sides of `position`, if any.
    fn row_cut_at(&self, position: u64) -> Option<Range<u64>> {
        let into_row = self.bytes_before(position) % self.row_bytes;
        (into_row != 0).then(|| position - into_row..position - into_row + self.row_bytes)
    }

    fn is_damaged_by(&self, hole: &Range<u64>, file: &File) -> bool {
        let missing = self.bytes_before(hole.end) - self.bytes_before(hole.start);
        if missing == 0 {
            return false;
        }
        let mut cut_rows = [hole.start, hole.end].into_iter().filter_map(|edge| self.row_cut_at(edge));
        missing >= self.most_zero_bytes || cut_rows.any(|row| has_data(file, row))
    }
}

fn has_data(mut file: &File, row: Range<u64>) -> bool {
    let mut bytes = vec![0; (row.end - row.start).min(MAX_ROW_BYTES) as usize];
    let is_read = file.seek(SeekFrom::Start(row.start)).and_then(|_| file.read_exact(&mut bytes)).is_ok();
    is_read && bytes.iter().any(|&byte| byte != 0)
}

/// What is wrong, if a hole in the file at `path` lies in any of its `weights`. Messages call the file `name`.
pub(crate) fn find_hole(path: &Path, name: &Path, weights: &[Weights]) -> Option<String> {
    let file = File::open(path).ok()?;
    let holes: Vec<Range<u64>> = os::holes(&file).take(MAX_HOLES).collect();
    let sound = weights.iter().filter(|each| each.part.stride >= each.part.bytes.max(1) && each.row_bytes > 0);
    for hole in &holes {
        if let Some(damaged) = sound.clone().find(|each| each.is_damaged_by(hole, &file)) {
            return Some(format!(
                "{} has a hole in {} ({} KiB, at byte {}), as an unfinished download leaves. It reads as zeros, so \
                 answers would be wrong: finish the download, or check the file against its checksum",
                name.display(),
                damaged.name,
                (hole.end - hole.start).div_ceil(1024),
                hole.start
            ));
        }
    }
    None
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    /// Four experts of 40 rows of 3 KiB, each padded to 256 KiB, in a file of 2 MiB. All is stored but `hole_kib`.
    fn complaint_with(hole_kib: Range<u64>, zero_kib: Range<u64>) -> Option<String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(2 << 20).unwrap();
        for kib in (0..2048).filter(|kib| !hole_kib.contains(kib)) {
            let filling = u8::from(!zero_kib.contains(&kib));
            file.as_file().write_all_at(&[filling; 1024], kib << 10).unwrap();
        }
        let part = Part { file: 0, offset: 512 << 10, stride: 256 << 10, bytes: 120 << 10 };
        let name = "the experts".to_owned();
        let weights = Weights { name, part, matrices: 4, row_bytes: 3 << 10, most_zero_bytes: USUAL_ZERO_BYTES };
        find_hole(file.path(), "model".as_ref(), &[weights])
    }

    #[test]
    fn a_large_hole_is_named_and_so_is_one_that_cuts_a_row() {
        assert!(complaint_with(768..888, 0..0).unwrap().starts_with("model has a hole in the experts (120 KiB"));
        for hole in [1000..2048, 772..776, 768..772] {
            assert!(complaint_with(hole, 0..0).is_some());
        }
    }

    #[test]
    fn stored_zeros_a_few_rows_of_zeros_and_holes_elsewhere_are_not() {
        assert_eq!(complaint_with(0..0, 0..2048), None);
        assert_eq!(complaint_with(772..776, 771..777), None);
        for hole in [632..768, 64..512, 1400..2048] {
            assert_eq!(complaint_with(hole, 0..0), None);
        }
    }
}

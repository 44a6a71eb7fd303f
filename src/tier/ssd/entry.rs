//! One expert's file on the SSD: a header sector, then the bytes of its slot. See docs/internals/formats.md.

use sha2::{Digest, Sha256};

use crate::cache::layout::MAX_PARTS;
use crate::os::SECTOR;

pub(super) const HEADER_BYTES: usize = SECTOR;
const MAGIC: &[u8; 8] = b"EXPARENA";
const VERSION: u32 = 1;
const PIECE_BYTES: usize = 64;

/// Stands for one exact source.
pub(super) type Identity = [u8; 16];
pub(super) type Sum = [u8; 32];

/// A run of the source's bytes, and where the entry has them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Piece {
    pub file: u64,
    pub offset: u64,
    pub bytes: u64,
    pub position: u64,
    pub sum: Sum,
}

impl Piece {
    /// The sum also covers where the bytes came from, so an entry under the wrong name fails it.
    pub(super) fn hasher(&self, identity: &Identity) -> Sha256 {
        Sha256::new_with_prefix(identity)
            .chain_update([self.file, self.offset, self.bytes].map(u64::to_le_bytes).as_flattened())
    }

    pub(super) fn sum_of(&self, identity: &Identity, bytes: &[u8]) -> Sum {
        self.hasher(identity).chain_update(bytes).finalize().into()
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Header {
    pub identity: Identity,
    count: usize,
    pieces: [Piece; MAX_PARTS],
}

impl Header {
    pub(super) fn new(identity: Identity, pieces: impl IntoIterator<Item = Piece>) -> Self {
        let mut header = Self { identity, count: 0, pieces: Default::default() };
        for piece in pieces {
            header.pieces[header.count] = piece;
            header.count += 1;
        }
        header
    }

    pub(super) fn pieces(&self) -> &[Piece] {
        &self.pieces[..self.count]
    }

    pub(super) fn write(&self, mut sector: &mut [u8]) {
        sector.fill(0);
        let mut put = |bytes: &[u8]| sector.split_off_mut(..bytes.len()).expect("a header fits").copy_from_slice(bytes);
        put(MAGIC);
        put([VERSION, self.count as u32].map(u32::to_le_bytes).as_flattened());
        put(&self.identity);
        for piece in self.pieces() {
            put([piece.file, piece.offset, piece.bytes, piece.position].map(u64::to_le_bytes).as_flattened());
            put(&piece.sum);
        }
    }

    /// `None` unless it is a whole header of this version, whose pieces lie within `file_bytes`.
    pub(super) fn parse(sector: &[u8], file_bytes: u64) -> Option<Self> {
        let rest = sector.strip_prefix(MAGIC)?.strip_prefix(&VERSION.to_le_bytes())?;
        let (count, rest) = rest.split_first_chunk()?;
        let (identity, rest) = rest.split_first_chunk()?;
        let count = Some(u32::from_le_bytes(*count) as usize).filter(|count| (1..=MAX_PARTS).contains(count))?;
        let piece = |record: &[u8; PIECE_BYTES]| {
            let [file, offset, bytes, position] =
                std::array::from_fn(|at| u64::from_le_bytes(record.as_chunks().0[at]));
            Piece { file, offset, bytes, position, sum: record.as_chunks().0[1] }
        };
        let header = Self::new(*identity, rest.as_chunks().0.get(..count)?.iter().map(piece));
        let fits = |piece: &Piece| {
            piece.position >= HEADER_BYTES as u64
                && piece.position.checked_add(piece.bytes).is_some_and(|end| end <= file_bytes)
        };
        header.pieces().iter().all(fits).then_some(header)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fuzz(rounds: u64) {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut sector, mut again, mut accepted) = ([0; HEADER_BYTES], [0; HEADER_BYTES], 0);
        for _ in 0..rounds {
            let piece =
                |at: u64| Piece { file: at, offset: at << 33, bytes: 100, position: 4096 + at * 100, sum: [7; 32] };
            let header = Header::new([3; 16], (0..random.u64(1..=8)).map(piece));
            header.write(&mut sector);
            assert_eq!(Header::parse(&sector, 4896).as_ref(), Some(&header));
            for _ in 0..random.usize(1..4) {
                let (at, length) = (random.usize(0..600), random.usize(1..9));
                sector[at..at + length].fill([0, 0xFF, random.u8(..)][random.usize(0..3)]);
            }
            let kept = if random.bool() { HEADER_BYTES } else { random.usize(0..600) };
            if let Some(parsed) = Header::parse(&sector[..kept], 4896) {
                assert!(parsed.pieces().iter().all(|piece| piece.bytes <= 800 && piece.position <= 4896 - piece.bytes));
                parsed.write(&mut again);
                let used = 32 + PIECE_BYTES * parsed.count;
                assert_eq!(again[..used], sector[..used]);
                accepted += 1;
            }
        }
        assert!(accepted > rounds / 10 && accepted < rounds);
    }

    #[test]
    fn the_parser_accepts_only_what_it_would_write() {
        fuzz(50_000);
    }

    #[test]
    #[ignore = "slow"]
    fn the_parser_survives_ten_million_mutations() {
        fuzz(10_000_000);
    }

    #[test]
    fn version_1_is_laid_out_as_documented() {
        let mut sector = [0xAA; HEADER_BYTES];
        let piece = Piece { file: 1, offset: 2, bytes: 3, position: 4096, sum: [9; 32] };
        Header::new([5; 16], [piece]).write(&mut sector);
        let numbers = "0100000000000000 0200000000000000 0300000000000000 0010000000000000";
        let expected =
            format!("4558504152454e41 01000000 01000000 {} {numbers} {} 00", "05".repeat(16), "09".repeat(32));
        assert_eq!(hex::encode(&sector[..97]), expected.replace(' ', ""));
    }
}

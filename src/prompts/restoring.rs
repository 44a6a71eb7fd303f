//! The host's end of an entry that the reader has found. Its first blocks, and usually all of them, are in memory.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crossbeam::channel::Receiver;
use memmap2::MmapMut;

use super::entry::Header;
use super::patience::{DISK_PATIENCE, TIME_FOR_A_BLOCK};

pub(super) struct Restoring {
    pub tokens: Vec<i32>,
    pub path: PathBuf,
    pub spared: usize,
    pub state_bytes: u64,
    pub remaining: u64,
    blocks: Receiver<io::Result<MmapMut>>,
    /// With how much of it has been taken.
    current: Option<(MmapMut, usize)>,
    /// How much longer the disk may keep the host waiting.
    patience: Duration,
}

impl Restoring {
    pub(super) fn new(header: &Header, path: &Path, spared: usize, blocks: Receiver<io::Result<MmapMut>>) -> Self {
        Self {
            tokens: header.prompt.tokens.clone(),
            path: path.to_owned(),
            spared,
            state_bytes: header.state_bytes,
            remaining: header.state_bytes,
            blocks,
            current: None,
            patience: DISK_PATIENCE,
        }
    }

    fn next_block(&mut self) -> io::Result<MmapMut> {
        let started = Instant::now();
        let too_slow = |_| io::Error::new(io::ErrorKind::TimedOut, "the disk is too slow");
        let block = self.blocks.recv_timeout(self.patience).map_err(too_slow)?;
        self.patience = (self.patience.saturating_sub(started.elapsed()) + TIME_FOR_A_BLOCK).min(DISK_PATIENCE);
        block
    }

    /// `bytes` is no longer than what remains.
    pub(super) fn read(&mut self, mut bytes: &mut [u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let (block, taken) = match self.current.take() {
                Some(current) => current,
                None => (self.next_block()?, 0),
            };
            let count = bytes.len().min(block.len() - taken);
            let (filled, rest) = bytes.split_at_mut(count);
            filled.copy_from_slice(&block[taken..][..count]);
            bytes = rest;
            self.remaining -= count as u64;
            self.current = (taken + count < block.len()).then_some((block, taken + count));
        }
        Ok(())
    }
}

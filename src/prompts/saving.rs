//! The bounded queue of blocks on their way from the host to the writer.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam::channel::{self, Receiver, Sender};
use memmap2::MmapMut;
use parking_lot::{Condvar, Mutex};

use super::entry::{BLOCK_BYTES, Header};
use crate::error::{Code, Error, Result};

/// The longest that one call waits for room.
const ROOM_WAIT: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(super) struct Waiting {
    /// In the order of writing.
    pub headers: VecDeque<Arc<Header>>,
    pub bytes: u64,
    /// All that the writer has yet to do, states included.
    pub jobs: usize,
}

#[derive(Default)]
pub(super) struct Backlog {
    pub waiting: Mutex<Waiting>,
    pub shrunk: Condvar,
}

impl Backlog {
    /// Returns whether it came true in time.
    pub(super) fn wait_until(&self, deadline: Instant, is_true: impl Fn(&Waiting) -> bool) -> bool {
        let mut waiting = self.waiting.lock();
        self.shrunk.wait_while_until(&mut waiting, |waiting| !is_true(waiting), deadline);
        is_true(&waiting)
    }
}

/// It counts in the backlog for as long as it lives. It is mapped, so that the OS has the memory back at once.
pub(super) struct Block {
    pub memory: MmapMut,
    filled: usize,
    backlog: Arc<Backlog>,
}

impl Block {
    fn new(bytes: usize, backlog: &Arc<Backlog>) -> Result<Self> {
        let memory = MmapMut::map_anon(bytes).map_err(|error| Error::new(Code::OutOfMemory, error.to_string()))?;
        backlog.waiting.lock().bytes += bytes as u64;
        Ok(Self { memory, filled: 0, backlog: backlog.clone() })
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.backlog.waiting.lock().bytes -= self.memory.len() as u64;
        self.backlog.shrunk.notify_all();
    }
}

/// The host's end of one entry. If it is dropped before the last byte, nothing is stored.
pub(super) struct Saving {
    blocks: Sender<Block>,
    backlog: Arc<Backlog>,
    most_waiting_bytes: u64,
    deadline: Instant,
    open_block: Option<Block>,
    pub remaining: u64,
    /// By the writer, which has said why.
    pub is_refused: bool,
}

impl Saving {
    /// With the writer's end.
    pub(super) fn new(
        state_bytes: u64,
        backlog: Arc<Backlog>,
        most_waiting_bytes: u64,
        deadline: Instant,
    ) -> (Self, Receiver<Block>) {
        let (blocks, receiver) = channel::unbounded();
        (
            Self {
                blocks,
                backlog,
                most_waiting_bytes,
                deadline,
                open_block: None,
                remaining: state_bytes,
                is_refused: false,
            },
            receiver,
        )
    }

    /// Returns how many bytes it took, which is fewer than all if the writer has made no room yet.
    pub(super) fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        if bytes.len() as u64 > self.remaining {
            return Err(Error::invalid("the state is longer than was stated"));
        }
        let mut taken = 0;
        while taken < bytes.len() {
            let Some(mut block) = self.block_with_room()? else { break };
            let count = (block.memory.len() - block.filled).min(bytes.len() - taken);
            block.memory[block.filled..][..count].copy_from_slice(&bytes[taken..][..count]);
            block.filled += count;
            if block.filled < block.memory.len() {
                self.open_block = Some(block);
            } else if self.blocks.send(block).is_err() {
                self.is_refused = true;
                return Err(Error::new(Code::Io, "the prompt could not be written"));
            }
            taken += count;
            self.remaining -= count as u64;
        }
        Ok(taken)
    }

    fn block_with_room(&mut self) -> Result<Option<Block>> {
        if self.open_block.is_some() {
            return Ok(self.open_block.take());
        }
        let bytes = self.remaining.min(BLOCK_BYTES as u64);
        let has_room = |waiting: &Waiting| waiting.bytes + bytes <= self.most_waiting_bytes;
        if self.backlog.wait_until(Instant::now() + ROOM_WAIT, has_room) {
            return Block::new(bytes as usize, &self.backlog).map(Some);
        }
        if Instant::now() >= self.deadline {
            return Err(Error::new(Code::Stalled, "the disk is too slow for the time that there is"));
        }
        Ok(None)
    }
}

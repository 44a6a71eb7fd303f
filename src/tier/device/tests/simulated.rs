//! A device that defers and reorders queued work by seed, as far as stream semantics allow.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::error::{Code, Error, Result};
use crate::tier::device::fences::FIRST_FREE_EVENT;
use crate::tier::device::{BankOffset, Device, Event, Span, Stream};

/// The device ignores the one that is removed, just as if the call were not in the code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fence {
    ComputeAfterUpload,
    OverwriteAfterCompute,
    BufferAfterUpload,
    BufferAfterDownload,
    LeaseAfterUpload,
}

/// A stream, and how much of its work must have run.
type Point = (Stream, usize);

enum Work {
    Upload(Span, BankOffset),
    Download(BankOffset, Span),
    Expect(BankOffset, Vec<u8>),
    Wait(Point),
}

struct State {
    random: fastrand::Rng,
    banks: Vec<Vec<u8>>,
    queues: [VecDeque<Work>; 2],
    done: [usize; 2],
    /// Each event's point, and whether it follows a download.
    events: HashMap<Event, (Point, bool)>,
    last_was_download: bool,
    wants_pinned: bool,
    removed: Option<Fence>,
    failure_chance: f32,
    wrong_reads: usize,
}

impl State {
    fn run_one(&mut self, stream: Stream) {
        let Some(work) = self.queues[stream as usize].pop_front() else { return };
        // SAFETY: spans lie in the ring, the arena or a test's images, which all outlive the device.
        let memory = |span: Span| unsafe { std::slice::from_raw_parts_mut(span.start(), span.bytes) };
        match work {
            Work::Upload(from, to) => {
                self.banks[to.bank as usize][to.offset..][..from.bytes].copy_from_slice(memory(from))
            }
            Work::Download(from, to) => {
                memory(to).copy_from_slice(&self.banks[from.bank as usize][from.offset..][..to.bytes])
            }
            Work::Expect(at, bytes) => {
                self.wrong_reads += usize::from(self.banks[at.bank as usize][at.offset..][..bytes.len()] != bytes)
            }
            Work::Wait(point) => self.run_to(point),
        }
        self.done[stream as usize] += 1;
    }

    fn run_to(&mut self, (stream, count): Point) {
        while self.done[stream as usize] < count {
            self.run_one(stream);
        }
    }

    fn end_of(&self, stream: Stream) -> Point {
        (stream, self.done[stream as usize] + self.queues[stream as usize].len())
    }

    /// Now and then one stream races ahead, and the other stands still.
    fn queue(&mut self, stream: Stream, work: Work) {
        self.queues[stream as usize].push_back(work);
        if self.random.u8(0..24) == 0 {
            let eager = if self.random.u8(0..4) == 0 { Stream::Compute } else { Stream::Copy };
            (0..self.random.usize(0..60)).for_each(|_| self.run_one(eager));
        }
    }

    fn maybe_fail(&mut self) -> Result<()> {
        if self.random.f32() < self.failure_chance {
            Err(Error::new(Code::Device, "injected device failure"))
        } else {
            Ok(())
        }
    }
}

#[derive(Clone)]
pub(super) struct Simulated(Arc<Mutex<State>>);

impl Simulated {
    pub(super) fn new(seed: u64, bank_bytes: &[usize]) -> Self {
        Self(Arc::new(Mutex::new(State {
            random: fastrand::Rng::with_seed(seed),
            banks: bank_bytes.iter().map(|&bytes| vec![0; bytes]).collect(),
            queues: Default::default(),
            done: [0; 2],
            events: HashMap::new(),
            last_was_download: false,
            wants_pinned: !seed.is_multiple_of(3),
            removed: None,
            failure_chance: 0.0,
            wrong_reads: 0,
        })))
    }

    pub(super) fn remove(&self, fence: Option<Fence>) {
        self.0.lock().removed = fence;
    }

    pub(super) fn fail_with_chance(&self, chance: f32) {
        self.0.lock().failure_chance = chance;
    }

    /// Queues the host's compute, which notes whether it found the bytes that it should.
    pub(super) fn compute(&self, at: BankOffset, expected: &[u8]) {
        self.0.lock().queue(Stream::Compute, Work::Expect(at, expected.to_vec()));
    }

    /// Runs everything, and returns how often compute has read wrong bytes.
    pub(super) fn wrong_reads(&self) -> usize {
        let mut state = self.0.lock();
        for stream in [Stream::Copy, Stream::Compute] {
            let end = state.end_of(stream);
            state.run_to(end);
        }
        state.wrong_reads
    }
}

impl Device for Simulated {
    fn wants_pinned(&self) -> bool {
        self.0.lock().wants_pinned
    }

    fn pin(&mut self, _: Span) -> Result<()> {
        Ok(())
    }

    fn upload(&mut self, from: Span, to: BankOffset) -> Result<()> {
        let mut state = self.0.lock();
        state.maybe_fail()?;
        state.last_was_download = false;
        state.queue(Stream::Copy, Work::Upload(from, to));
        Ok(())
    }

    fn download(&mut self, from: BankOffset, to: Span) -> Result<()> {
        let mut state = self.0.lock();
        state.maybe_fail()?;
        state.last_was_download = true;
        state.queue(Stream::Copy, Work::Download(from, to));
        Ok(())
    }

    fn record(&mut self, stream: Stream, event: Event) -> Result<()> {
        let mut state = self.0.lock();
        state.maybe_fail()?;
        let meaning = (state.end_of(stream), state.last_was_download);
        state.events.insert(event, meaning);
        Ok(())
    }

    fn wait(&mut self, stream: Stream, event: Event) -> Result<()> {
        let mut state = self.0.lock();
        state.maybe_fail()?;
        if state.removed
            != Some(if stream == Stream::Compute { Fence::ComputeAfterUpload } else { Fence::OverwriteAfterCompute })
        {
            let (point, _) = state.events[&event];
            state.queue(stream, Work::Wait(point));
        }
        Ok(())
    }

    fn synchronize(&mut self, event: Event) -> Result<()> {
        let mut state = self.0.lock();
        state.maybe_fail()?;
        let (point, follows_download) = state.events[&event];
        let after_upload = if event >= FIRST_FREE_EVENT { Fence::BufferAfterUpload } else { Fence::LeaseAfterUpload };
        if state.removed != Some(if follows_download { Fence::BufferAfterDownload } else { after_upload }) {
            state.run_to(point);
        }
        Ok(())
    }
}

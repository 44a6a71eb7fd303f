//! Threads that help to copy experts into P. One thread copies more slowly than a link carries.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::JoinHandle;

use crossbeam::channel::{Receiver, Sender, bounded};
use crossbeam::utils::Backoff;

use super::interface::Span;

/// With the caller, these fill a link of 25 GB/s or more.
const MOST_HELPERS: usize = 3;
const CHUNK_BYTES: usize = 128 << 10;
const QUEUED_CHUNKS: usize = 256;

struct Chunk {
    from: Span,
    to: Span,
}

impl Chunk {
    fn copy(self, unfinished: &AtomicUsize) {
        // SAFETY: `Copiers::copy` borrows both sides until every chunk is finished, and gives each byte to one chunk.
        unsafe { std::ptr::copy_nonoverlapping(self.from.start(), self.to.start(), self.from.bytes) };
        unfinished.fetch_sub(1, Ordering::Release);
    }
}

/// Dropping it waits for the thread, which ends once the queue has no sender.
struct Helper(Option<JoinHandle<()>>);

impl Drop for Helper {
    fn drop(&mut self) {
        if let Some(thread) = self.0.take() {
            let _ = thread.join();
        }
    }
}

pub(super) struct Copiers {
    /// Before the helpers, so that it is dropped first.
    sender: Sender<Chunk>,
    receiver: Receiver<Chunk>,
    unfinished: Arc<AtomicUsize>,
    _helpers: Vec<Helper>,
}

pub(super) fn usual_helpers() -> usize {
    std::thread::available_parallelism().map_or(0, |cores| MOST_HELPERS.min(cores.get() - 1))
}

impl Copiers {
    /// A helper that cannot be started only makes copies slower.
    pub(super) fn new(helpers: usize) -> Self {
        let (sender, receiver) = bounded::<Chunk>(QUEUED_CHUNKS);
        let unfinished = Arc::new(AtomicUsize::new(0));
        let start_helper = |_| {
            let receiver = receiver.clone();
            let unfinished = unfinished.clone();
            let help = move || receiver.iter().for_each(|chunk| chunk.copy(&unfinished));
            Helper(std::thread::Builder::new().name("expert-copier".to_owned()).spawn(help).ok())
        };
        let helpers = (0..helpers).map(start_helper).collect();
        Self { sender, receiver, unfinished, _helpers: helpers }
    }

    /// Puts the parts end to end at the start of `target`. The caller copies too, so it never waits for a helper to wake.
    pub(super) fn copy<'a>(&mut self, parts: impl Iterator<Item = &'a [u8]> + Clone, target: &mut [u8]) {
        assert!(parts.clone().map(<[u8]>::len).sum::<usize>() <= target.len());
        let mut next = target.as_mut_ptr();
        for from in parts.flat_map(|part| part.chunks(CHUNK_BYTES)) {
            let chunk = Chunk { from: Span::new(from.as_ptr(), from.len()), to: Span::new(next, from.len()) };
            next = next.wrapping_add(from.len());
            self.unfinished.fetch_add(1, Ordering::Relaxed);
            if let Err(refused) = self.sender.try_send(chunk) {
                refused.into_inner().copy(&self.unfinished);
            }
        }
        for chunk in self.receiver.try_iter() {
            chunk.copy(&self.unfinished);
        }
        let backoff = Backoff::new();
        while self.unfinished.load(Ordering::Acquire) > 0 {
            backoff.snooze();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_arrive_end_to_end_with_any_number_of_helpers() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut source = vec![0; (QUEUED_CHUNKS + 9) * CHUNK_BYTES];
        random.fill(&mut source);
        for helpers in [0, 1, 3] {
            let mut copiers = Copiers::new(helpers);
            for longest in [10, 5 * CHUNK_BYTES, source.len()] {
                let parts = [&source[..longest], &[], &source[random.usize(..longest)..longest]];
                let expected = [&parts.concat()[..], &[0]].concat();
                let mut target = vec![0; expected.len()];
                copiers.copy(parts.into_iter(), &mut target);
                assert!(target == expected);
            }
        }
    }
}

//! Every interleaving of two consumers and a reader over one slot. loom reports any unordered access to the slot.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use loom::cell::UnsafeCell;

use crate::cache::layout::Layout;
use crate::cache::{Cache, ExtentSet, PoolShape};
use crate::tier::ram::tier::Exchange;
use crate::{Code, Error, Layer, Part, PolicyKind};

struct World {
    exchange: Exchange,
    /// The number of the expert whose bytes the slot holds.
    slot: UnsafeCell<u32>,
    reads: AtomicU32,
}

impl World {
    fn consume(&self, expert: u32) -> bool {
        let (mut pending, mut leases) = (vec![expert], Vec::new());
        let mut state = self.exchange.lock();
        self.exchange.lease(&mut state, 0, &mut pending, &mut leases).unwrap();
        let reads = state.schedule.demand(&leases, ExtentSet(1));
        drop(state);
        if reads > 0 {
            self.exchange.announce_work();
        }
        let arrived = self.exchange.wait(&leases[0], 0).is_ok();
        if arrived {
            // SAFETY: loom checks the access.
            assert_eq!(self.slot.with(|slot| unsafe { *slot }), expert);
        }
        self.exchange.release(&mut self.exchange.lock(), &mut leases);
        arrived
    }

    fn read(&self, failures: u32) {
        let mut done = None;
        while let Some(job) = self.exchange.next_job(done.take()) {
            let fails = self.reads.fetch_add(1, Ordering::Relaxed) < failures;
            // SAFETY: loom checks the access.
            self.slot.with_mut(|slot| unsafe { *slot = if fails { u32::MAX } else { job.expert } });
            done = Some((job, if fails { Err(Error::new(Code::Io, "injected")) } else { Ok(()) }));
        }
    }
}

/// `verdict` gets the number of consumers that were served, and of reads.
fn explore(experts: [u32; 2], failures: u32, verdict: fn(usize, u32) -> bool) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(move || {
        let layer =
            Layer { block: 0, experts: 2, top_k: 1, parts: vec![Part { file: 0, offset: 0, stride: 8, bytes: 8 }] };
        let layout = Arc::new(Layout::new(&[layer], 1).unwrap());
        let cache = Cache::new(&layout.keys, &[PoolShape { layers: vec![0], slots: 1 }], PolicyKind::Lru);
        let exchange = Exchange::new(layout, cache, Duration::from_secs(3600));
        #[allow(clippy::arc_with_non_send_sync, reason = "loom's threads take turns on one real thread")]
        let world = Arc::new(World { exchange, slot: UnsafeCell::new(u32::MAX), reads: AtomicU32::new(0) });
        let (for_reader, for_other) = (world.clone(), world.clone());
        let reader = loom::thread::spawn(move || for_reader.read(failures));
        let other = loom::thread::spawn(move || for_other.consume(experts[1]));
        let served = usize::from(world.consume(experts[0])) + usize::from(other.join().unwrap());
        world.exchange.close();
        reader.join().unwrap();
        assert!(verdict(served, world.reads.load(Ordering::Relaxed)));
    });
}

#[test]
fn a_slot_is_overwritten_only_after_its_reader_is_done() {
    explore([0, 1], 0, |served, reads| served == 2 && reads == 2);
}

#[test]
fn concurrent_misses_share_one_read() {
    explore([1, 1], 0, |served, reads| served == 2 && reads == 1);
}

#[test]
fn a_failed_read_is_never_lent() {
    explore([1, 1], 1, |served, reads| (served > 0) == (reads == 2));
}

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::one_layer::plan_first_layer;
use super::tiering::OPTIONS;
use crate::arena::tests::fixture::{Fixture, TOP_K};
use crate::os::SECTOR;
use crate::telemetry::Log;
use crate::tier::device::{BankOffset, Device, DeviceTier, Event, Options, Span, Stream};
use crate::tier::ram::{self, Pinner};
use crate::{Arena, Code, Config, Error, Result};

/// Pins once or refuses to, and notes whether what it pinned is still mapped when it lets go.
struct Pinning {
    is_willing: bool,
    pinned: Option<Span>,
    was_unmapped: Arc<AtomicBool>,
}

impl Device for Pinning {
    fn wants_pinned(&self) -> bool {
        true
    }

    fn pin(&mut self, memory: Span) -> Result<()> {
        if !self.is_willing {
            return Err(Error::new(Code::Device, "no pinned memory is left"));
        }
        self.pinned = Some(memory);
        Ok(())
    }

    fn upload(&mut self, _: Span, _: BankOffset) -> Result<()> {
        unreachable!()
    }

    fn download(&mut self, _: BankOffset, _: Span) -> Result<()> {
        unreachable!()
    }

    fn record(&mut self, _: Stream, _: Event) -> Result<()> {
        unreachable!()
    }

    fn wait(&mut self, _: Stream, _: Event) -> Result<()> {
        unreachable!()
    }

    fn synchronize(&mut self, _: Event) -> Result<()> {
        unreachable!()
    }
}

impl Drop for Pinning {
    fn drop(&mut self) {
        if let Some(memory) = self.pinned {
            // SAFETY: an asynchronous msync only checks that the range is mapped.
            let status = unsafe { libc::msync(memory.start().cast(), memory.bytes, libc::MS_ASYNC) };
            self.was_unmapped.store(status != 0, Ordering::Relaxed);
        }
    }
}

#[test]
fn a_refusal_is_not_fatal_and_the_ring_outlives_its_pins() {
    let fixture = Fixture::paired(1);
    let arena = fixture.arena(fixture.model.full_budget(), Config::default());
    let (plan, schemas) = plan_first_layer(&fixture, TOP_K);
    let was_unmapped = Arc::new(AtomicBool::new(false));
    let device = |is_willing| Box::new(Pinning { is_willing, pinned: None, was_unmapped: was_unmapped.clone() });
    let options = Options { pin_l2: false, ..OPTIONS };
    assert!(DeviceTier::new(&arena, options, &plan, &schemas, vec![device(true), device(false)]).is_ok());
    assert!(!was_unmapped.load(Ordering::Relaxed));
}

/// Notes each call, as a word and an address.
#[derive(Default)]
struct Driver(Mutex<Vec<(&'static str, usize)>>);

impl Pinner for Driver {
    fn pin(&self, addresses: Range<usize>) -> Result<()> {
        self.0.lock().push(("pin", addresses.start));
        Ok(())
    }

    fn unpin(&self, start: usize) {
        let mut calls = self.0.lock();
        assert_eq!(calls.last(), Some(&("finish", 0)));
        assert!(calls.contains(&("pin", start)));
        calls.push(("unpin", start));
    }

    fn finish_copies(&self) {
        self.0.lock().push(("finish", 0));
    }
}

fn pinnable(fixture: &Fixture, cap_in_quarters: u64) -> (Arena, ram::Pinning) {
    let arena = fixture.arena(fixture.model.full_budget(), Config { wants_lock: false, ..Config::default() });
    let most_bytes = arena.ram().allocated_bytes() / 4 * cap_in_quarters;
    let pinning = arena.ram().pinning(vec![Arc::new(Driver::default())], 0, most_bytes, Log::default());
    (arena, pinning)
}

#[test]
fn what_is_pinned_is_never_on_offer() {
    let (arena, pinning) = pinnable(&Fixture::uniform(1), 4);
    let ram = arena.ram();
    let all = ram.allocated_bytes();
    ram.offer(1.0, SECTOR).unwrap();
    pinning.pin_all();
    for share in [1.0, 0.6, 0.3, 0.0] {
        assert_eq!(ram.limit_pins(share), share < 1.0);
        ram.offer(1.0, SECTOR).unwrap();
        let pinned = ram.pinned_bytes() as f64 / all as f64;
        assert!(share - 0.25 < pinned && pinned <= share);
        assert_eq!(ram.offers().bytes, all - ram.pinned_bytes());
    }
}

#[test]
fn a_piece_is_unpinned_before_any_of_it_is_given_back_and_is_not_pinned_while_it_is_gone() {
    let (arena, pinning) = pinnable(&Fixture::uniform(2), 4);
    let ram = arena.ram();
    let all = ram.allocated_bytes();
    pinning.pin_all();
    ram.shrink(1).unwrap();
    pinning.pin_all();
    assert_eq!(ram.pinned_bytes(), all / 4 * 3);
    ram.grow(all).unwrap();
    pinning.pin_all();
    assert_eq!(ram.pinned_bytes(), all);
    drop(pinning);
    assert_eq!(ram.pinned_bytes(), 0);
}

#[test]
fn only_pieces_that_uploads_come_from_are_pinned_and_only_within_the_cap() {
    let (arena, pinning) = pinnable(&Fixture::uniform(2), 2);
    let all = arena.ram().allocated_bytes();
    assert!(pinning.piece_at(arena.ram().slot_bounds()[1]).is_some());
    assert_eq!(arena.ram().pinned_bytes(), all / 4);
    pinning.pin_all();
    assert_eq!(arena.ram().pinned_bytes(), all / 2);
}

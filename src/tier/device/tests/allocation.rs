//! Placing experts allocates nothing on the host's thread. tests/allocation.rs covers the tiers below, on every thread.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use super::one_layer::plan_first_layer;
use super::tiering::OPTIONS;
use crate::arena::tests::fixture::{EXPERTS, Fixture, TOP_K};
use crate::tier::device::{BankOffset, Batch, Device, DeviceTier, Event, Options, Span, Stream};
use crate::{Config, Result, Session};

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct CountingByThread;

#[global_allocator]
static ALLOCATOR: CountingByThread = CountingByThread;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for CountingByThread {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: as above.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// The simulated device allocates for its own queues.
struct Inert;

impl Device for Inert {
    fn wants_pinned(&self) -> bool {
        true
    }

    fn pin(&mut self, _: Span) -> Result<()> {
        Ok(())
    }

    fn upload(&mut self, _: Span, _: BankOffset) -> Result<()> {
        Ok(())
    }

    fn download(&mut self, _: BankOffset, _: Span) -> Result<()> {
        Ok(())
    }

    fn record(&mut self, _: Stream, _: Event) -> Result<()> {
        Ok(())
    }

    fn wait(&mut self, _: Stream, _: Event) -> Result<()> {
        Ok(())
    }

    fn synchronize(&mut self, _: Event) -> Result<()> {
        Ok(())
    }
}

#[test]
fn tokens_allocate_nothing_through_the_ring_or_from_l2() {
    let fixture = Fixture::paired(1);
    let (plan, schemas) = plan_first_layer(&fixture, 4);
    for pin_l2 in [false, true] {
        let arena = fixture.arena(fixture.model.full_budget() / 2, Config::default());
        let options = Options { pin_l2, demote: true, ..OPTIONS };
        let mut tier = DeviceTier::new(&arena, options, &plan, &schemas, vec![Box::new(Inert)]).unwrap();
        let mut session = Session::new(&arena);
        let mut random = fastrand::Rng::with_seed(1);
        let mut allocations_in = |steps| {
            let before = ALLOCATIONS.get();
            for _ in 0..steps {
                let ids: [i32; TOP_K as usize] = std::array::from_fn(|_| random.i32(0..EXPERTS as i32));
                let batch = Batch { layer: 0, ids: &ids, top_k: TOP_K };
                tier.place(&mut session, batch, &mut [0; EXPERTS as usize]).unwrap();
                tier.end_step().unwrap();
                session.end_step(true);
            }
            ALLOCATIONS.get() - before
        };
        allocations_in(2);
        // A thread allocates when it first sleeps, which need not be in its first steps.
        assert!(allocations_in(400) <= 2);
        assert!(arena.stats().l1.unwrap().demotions > 0);
    }
}

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::one_layer::plan_first_layer;
use super::tiering::OPTIONS;
use crate::arena::tests::fixture::{Fixture, TOP_K};
use crate::tier::device::{BankOffset, Device, DeviceTier, Event, Options, Span, Stream};
use crate::{Code, Config, Error, Result};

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

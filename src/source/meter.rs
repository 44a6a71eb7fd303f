//! Counts one arena's reads of the model's own files.

use std::panic::{AssertUnwindSafe, catch_unwind};

use parking_lot::Mutex;

use super::model_files::Source;
use crate::error::{Error, Result};
use crate::telemetry::{SourceStats, Stopwatch};

#[derive(Default)]
struct Counters {
    reads: u64,
    failed_reads: u64,
    busy: Stopwatch,
}

#[derive(Default)]
pub(crate) struct SourceMeter(Mutex<Counters>);

impl SourceMeter {
    /// A panic counts as a failed read.
    pub(crate) fn count(&self, read: impl FnOnce() -> Result<()>) -> Result<()> {
        self.0.lock().busy.enter();
        let outcome = catch_unwind(AssertUnwindSafe(read));
        let outcome = outcome.unwrap_or_else(|panic| Err(Error::from_panic(&*panic)));
        let mut counters = self.0.lock();
        counters.busy.leave();
        counters.reads += 1;
        counters.failed_reads += u64::from(outcome.is_err());
        outcome
    }

    pub(crate) fn stats(&self, source: &Source) -> SourceStats {
        let counters = self.0.lock();
        SourceStats {
            expert_bytes: source.layout().expert_bytes(),
            direct: source.is_direct(),
            bytes_read: source.bytes_read(),
            reads: counters.reads,
            failed_reads: counters.failed_reads,
            busy_seconds: counters.busy.elapsed().as_secs_f64(),
        }
    }
}

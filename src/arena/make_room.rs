//! Getting memory from elastic arenas in other processes. They give way only to use, so this uses it and lets it go.

use std::time::{Duration, Instant};

use memmap2::MmapMut;
use parking_lot::Mutex;

use crate::MIB;
use crate::error::{Code, Error, Result};
use crate::os::{MemoryGauge, SECTOR};
use crate::sizing::elastic::{self, START_UP_HEADROOM};

/// How long it waits for a neighbour to give way, before it concludes that none will.
const PATIENCE: Duration = Duration::from_millis(500);
const PAUSE: Duration = Duration::from_millis(5);
const MOST_STEP: u64 = 64 * MIB;
/// It leaves one part in this many of what was available. Any elastic neighbour has reacted by then.
const UNTOUCHED_SHARE: u64 = 8;

/// No machine has more, so there is no use in trying.
const MOST_BYTES: u64 = 1 << 46;

fn touched(bytes: u64) -> Option<MmapMut> {
    let mut memory = MmapMut::map_anon(bytes as usize).ok()?;
    for byte in memory.iter_mut().step_by(SECTOR) {
        *byte = 1;
    }
    Some(memory)
}

/// Sees to it that `bytes` can be taken at once. If they are available already, it does nothing.
pub(crate) fn make_room(bytes: u64) -> Result<()> {
    // Two at once would each take what both had seen as free.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    let mut gauge = MemoryGauge::new();
    let untouched = gauge.available() / UNTOUCHED_SHARE;
    let mut held = Vec::new();
    let mut held_bytes = 0;
    let mut last_step = Instant::now();
    loop {
        let available = gauge.available();
        if held_bytes + available >= bytes.saturating_add(START_UP_HEADROOM) {
            return Ok(());
        }
        let step = if available > untouched && bytes <= MOST_BYTES {
            elastic::start_up_step(available).min(MOST_STEP)
        } else {
            0
        };
        if let Some(memory) = touched(step).filter(|memory| !memory.is_empty()) {
            held.push(memory);
            held_bytes += step;
            last_step = Instant::now();
        } else if last_step.elapsed() > PATIENCE {
            let needed = bytes.saturating_add(START_UP_HEADROOM).div_ceil(MIB);
            let message =
                format!("{needed} MiB of memory are needed, and {} MiB can be had", (held_bytes + available) / MIB);
            return Err(Error::new(Code::OutOfMemory, message));
        }
        std::thread::sleep(PAUSE);
    }
}

//! Which tokens the held lines of the trace belong to, while a server finds out which of its drafts it accepts.

use parking_lot::Mutex;

use super::target;

struct HeldToken {
    sequence: i32,
    position: i32,
    is_kept: bool,
}

/// `None` while lines are written at once.
static HELD: Mutex<Option<Vec<HeldToken>>> = Mutex::new(None);

pub(crate) fn begin() {
    *HELD.lock() = Some(Vec::new());
}

/// `hold` keeps a step's lines back, and says how many there are. `token` gives a line's sequence and position.
pub(super) fn hold_if_drafting(hold: impl FnOnce() -> usize, token: impl Fn(usize) -> (i32, i32)) {
    if let Some(held) = &mut *HELD.lock() {
        held.extend((0..hold()).map(token).map(|(sequence, position)| HeldToken { sequence, position, is_kept: true }));
    }
}

pub(crate) fn reject(sequence: i32, first_position: i32) {
    for token in HELD.lock().iter_mut().flatten() {
        token.is_kept &= token.sequence != sequence || token.position < first_position;
    }
}

/// Has the rest written.
pub(crate) fn settle() -> crate::Result<()> {
    match (HELD.lock().take(), target::running_arena()) {
        (Some(held), Some(arena)) => arena.settle_trace(held.iter().map(|token| token.is_kept)),
        _ => Ok(()),
    }
}

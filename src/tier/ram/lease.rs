//! A lease as a host sees it.

use crate::cache::SlotId;

/// Numbers the waves, so that a lease ends with its own wave even while another holds the same slot.
pub(super) type Ticket = u32;

/// No wave's.
pub(super) const NO_TICKET: Ticket = 0;

/// One routed expert, lent out until its session moves on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct ExpertLease {
    pub(super) layer: u32,
    pub(super) expert: u32,
    pub(super) slot: SlotId,
    /// Its wave's ticket.
    pub(super) generation: u32,
}

impl ExpertLease {
    /// The expert's number in its layer.
    pub fn expert(&self) -> u32 {
        self.expert
    }
}

//! The RAM tier (L2): fixed slots, the reads that fill them, and the leases that lend them out.
//!
//! One mutex guards all of its state, and only this module can take it. No I/O is done under it, and no other lock is
//! taken under it. Letting go of it publishes every slot that has changed and wakes whoever can now go on (see `monitor`), so no
//! operation can forget either. A hit takes no lock: it reads one published word (see `hit_index`).
//!
//! Slot memory is touched outside the lock, by the holder of one of four proofs. None can be made elsewhere:
//!
//! | Proof | Right | Kept sound by |
//! |---|---|---|
//! | `ReadJob` | To write one extent | There is one job for an extent, and only while it is not ready |
//! | `Leases` | To read ready extents | A leased slot keeps its expert, and a ready extent gets no job |
//! | `WriteBack` | To read a whole slot | The slot is complete and leased, or is out of use until the proof is dropped |
//! | `Loan` | To read and write whole slots | The slots are neither free nor any expert's until the proof is dropped |
//!
//! A slot for which there is no proof may be on offer to the kernel, and is taken back before one is made (see `offers`).

mod hit_index;
mod lease;
#[allow(unsafe_code)]
mod loan;
#[allow(unsafe_code)]
mod memory;
mod monitor;
#[allow(unsafe_code)]
mod offers;
#[allow(unsafe_code)]
mod pages;
mod pieces;
mod pins;
#[allow(unsafe_code)]
mod reader;
#[allow(unsafe_code)]
mod resize;
mod schedule;
mod sleepers;
mod sync;
#[cfg(all(test, feature = "loom"))]
mod tests;
mod tier;
#[allow(unsafe_code)]
mod wave;
#[allow(unsafe_code)]
mod write_back;
mod write_back_queue;

pub use lease::ExpertLease;
pub(crate) use loan::Loan;
pub(crate) use pieces::Pinner;
pub(crate) use pins::Pinning;
pub(crate) use reader::SlotRead;
pub(crate) use schedule::PrefetchHint;
pub(crate) use tier::{PolicySees, RamConfig, RamSize, RamTier};
pub use wave::Wave;
pub(crate) use wave::{Leases, ReadAhead};
pub(crate) use write_back::{WriteBack, WriteBacks};
pub(crate) use write_back_queue::{WriteBackConfig, WriteBackMode};

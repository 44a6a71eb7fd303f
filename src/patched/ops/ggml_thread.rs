//! One of ggml's threads, within an op, and the routines of its CPU variant that are private to that.

use std::ffi::{c_int, c_void};

use crate::engine::experts::Use;
use crate::engine::ggml::Tensor;
use crate::engine::products::Thread;

type BarrierFn = unsafe extern "C" fn(pool: *mut c_void);
type SetChunkFn = unsafe extern "C" fn(pool: *mut c_void, value: c_int);
type AddChunkFn = unsafe extern "C" fn(pool: *mut c_void, value: c_int) -> c_int;
type TiledBytesFn = unsafe extern "C" fn(threads: c_int, op: *const Tensor) -> usize;
type TiledFn = unsafe extern "C" fn(*const c_void, *mut Tensor, *const Use, usize, *mut u8) -> bool;
type MathFn = extern "C" fn(f32) -> f32;

/// A reference to one is only ever the host's, within an op.
#[repr(C)]
pub(crate) struct GgmlThread {
    number: c_int,
    count: c_int,
    /// The threads share it. It was sized for ggml's own op.
    pub(super) work: *mut u8,
    pub(super) work_bytes: usize,
    /// A test has asked for ggml's plainest routines.
    pub(super) is_reference: bool,
    pool: *mut c_void,
    params: *const c_void,
    barrier: BarrierFn,
    set_chunk: SetChunkFn,
    add_chunk: AddChunkFn,
    tiled_bytes: TiledBytesFn,
    multiply_tiled: TiledFn,
    /// The host's own, as C libraries differ in their last bits.
    pub(super) exp: MathFn,
    pub(super) tanh: MathFn,
}

// SAFETY: it is only read, and only by its own thread.
unsafe impl Sync for GgmlThread {}

impl GgmlThread {
    pub(super) fn thread(&self) -> Thread {
        Thread { number: self.number as usize, count: self.count as usize }
    }

    pub(super) fn barrier(&self) {
        // SAFETY: the pool is this thread's.
        unsafe { (self.barrier)(self.pool) };
    }

    /// Each thread starts with the chunk of its own number. A barrier must come before the first claim.
    pub(super) fn restart_chunks(&self) {
        if self.number == 0 {
            // SAFETY: as above.
            unsafe { (self.set_chunk)(self.pool, self.count) };
        }
    }

    pub(super) fn claim_chunk(&self) -> usize {
        // SAFETY: as above.
        unsafe { (self.add_chunk)(self.pool, 1) as usize }
    }

    /// The scratch that ggml's tiled kernels need for this op. It is 0 if they never take it.
    pub(super) fn tiled_bytes(&self, op: &Tensor) -> usize {
        // SAFETY: it only looks at shapes and types.
        unsafe { (self.tiled_bytes)(self.count, op) }
    }

    /// Does this thread's share. Returns false if ggml declines.
    ///
    /// # Safety
    /// The op has one expert, in RAM, its input has been converted to the start of the work buffer, and the scratch is whole.
    pub(super) unsafe fn multiply_tiled(&self, op: &mut Tensor, uses: &[Use], scratch: *mut u8) -> bool {
        // SAFETY: the caller vouches for all that.
        unsafe { (self.multiply_tiled)(self.params, op, uses.as_ptr(), uses.len(), scratch) }
    }
}

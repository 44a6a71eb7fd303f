//! CUDA, through the driver, which is loaded at run time. It has run against a stand-in driver, and not on a GPU.
//!
//! The host owns the banks, the compute stream and the events, all in the device's primary context. We add a copy stream
//! that does not block on the default one, and share the events, which the runtime and the driver both accept. Only
//! unpinning can come from another thread, while the host captures a CUDA graph. ggml's relaxed mode of capture allows that.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUcontext, CUdevice, CUevent, CUresult, CUstream};

use super::interface::{BankOffset, Device, Event, Span, Stream};
use crate::error::{Code, Error, Result};
use crate::tier::ram::Pinner;

/// What only the host can do or tell.
pub(crate) trait CudaHost: Device {
    fn bank_address(&self, bank: u32) -> u64;
    /// The `CUevent` behind one of the host's events.
    fn native_event(&self, event: Event) -> *mut c_void;
}

/// A device's primary context, and our copy stream in it.
struct Driver {
    device: CUdevice,
    context: CUcontext,
    copies: CUstream,
}

// SAFETY: contexts and streams may be used from any thread, and every call makes the context current first.
unsafe impl Send for Driver {}
// SAFETY: the driver's calls are thread-safe.
unsafe impl Sync for Driver {}

pub(crate) struct Cuda<H: CudaHost> {
    host: H,
    driver: Arc<Driver>,
    may_pin: bool,
    pinned: Vec<Span>,
}

fn check(call: &str, status: CUresult) -> Result<()> {
    if status == CUresult::CUDA_SUCCESS {
        Ok(())
    } else {
        Err(Error::new(Code::Device, format!("{call} failed: {status:?}")))
    }
}

/// Makes a driver call in our context, and leaves the thread's own context as it was. It gives the call's status, and
/// fails only if the context cannot be changed.
macro_rules! status_in_context {
    ($driver:expr, $call:ident($($argument:expr),*)) => {
        // SAFETY: the context is retained. Handles come from the driver or the host, device addresses lie in the
        // host's banks, and the fences keep RAM valid until a copy has finished.
        unsafe {
            check("cuCtxPushCurrent", sys::cuCtxPushCurrent_v2($driver.context)).and_then(|()| {
                let status = sys::$call($($argument),*);
                let popped = sys::cuCtxPopCurrent_v2(&mut std::ptr::null_mut());
                check("cuCtxPopCurrent", popped).map(|()| status)
            })
        }
    };
}

/// The same, failing if the call does.
macro_rules! in_context {
    ($driver:expr, $call:ident($($argument:expr),*)) => {
        status_in_context!($driver, $call($($argument),*)).and_then(|status| check(stringify!($call), status))
    };
}

/// Whose job it is to unpin some memory.
#[derive(Debug, PartialEq, Eq)]
enum PinnedBy {
    ThisDevice,
    /// Portable memory is pinned for every context, so a second device finds it done.
    AnotherDevice,
}

fn pinned_by(status: CUresult) -> Result<PinnedBy> {
    if status == CUresult::CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED {
        return Ok(PinnedBy::AnotherDevice);
    }
    check("cuMemHostRegister_v2", status).map(|()| PinnedBy::ThisDevice)
}

impl<H: CudaHost> Cuda<H> {
    /// Works on the device that holds `bank`.
    pub(crate) fn new(host: H, bank: u32) -> Result<Self> {
        let mut ordinal = 0_i32;
        let mut device = 0;
        let mut context = std::ptr::null_mut();
        // SAFETY: each result goes to a local of the documented type. cudarc would panic without the driver.
        unsafe {
            if !sys::is_culib_present() {
                return Err(Error::new(Code::Device, "the CUDA driver library cannot be loaded"));
            }
            check("cuInit", sys::cuInit(0))?;
            let attribute = sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL;
            check(
                "cuPointerGetAttribute",
                sys::cuPointerGetAttribute((&raw mut ordinal).cast(), attribute, host.bank_address(bank)),
            )?;
            check("cuDeviceGet", sys::cuDeviceGet(&mut device, ordinal))?;
            check("cuDevicePrimaryCtxRetain", sys::cuDevicePrimaryCtxRetain(&mut context, device))?;
        }
        // As in ggml, any value turns pinning off.
        let may_pin = std::env::var_os("GGML_CUDA_NO_PINNED").is_none();
        let mut driver = Driver { device, context, copies: std::ptr::null_mut() };
        in_context!(driver, cuStreamCreate(&mut driver.copies, sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32))?;
        Ok(Self { host, driver: Arc::new(driver), may_pin, pinned: Vec::new() })
    }

    fn address(&self, place: BankOffset) -> u64 {
        self.host.bank_address(place.bank) + place.offset as u64
    }

    fn event(&self, event: Event) -> CUevent {
        self.host.native_event(event).cast()
    }
}

impl<H: CudaHost> Device for Cuda<H> {
    fn wants_pinned(&self) -> bool {
        self.may_pin
    }

    fn pin(&mut self, memory: Span) -> Result<()> {
        if self.driver.register(memory)? == PinnedBy::ThisDevice {
            self.pinned.push(memory);
        }
        Ok(())
    }

    fn pinner(&self) -> Option<Arc<dyn Pinner>> {
        Some(self.driver.clone())
    }

    fn upload(&mut self, from: Span, to: BankOffset) -> Result<()> {
        in_context!(
            self.driver,
            cuMemcpyHtoDAsync_v2(self.address(to), from.start().cast(), from.bytes, self.driver.copies)
        )
    }

    fn download(&mut self, from: BankOffset, to: Span) -> Result<()> {
        in_context!(
            self.driver,
            cuMemcpyDtoHAsync_v2(to.start().cast(), self.address(from), to.bytes, self.driver.copies)
        )
    }

    fn record(&mut self, stream: Stream, event: Event) -> Result<()> {
        let native = self.event(event);
        match stream {
            Stream::Copy => in_context!(self.driver, cuEventRecord(native, self.driver.copies)),
            Stream::Compute => self.host.record(stream, event),
        }
    }

    fn wait(&mut self, stream: Stream, event: Event) -> Result<()> {
        let native = self.event(event);
        match stream {
            Stream::Copy => in_context!(self.driver, cuStreamWaitEvent(self.driver.copies, native, 0)),
            Stream::Compute => self.host.wait(stream, event),
        }
    }

    fn synchronize(&mut self, event: Event) -> Result<()> {
        let native = self.event(event);
        in_context!(self.driver, cuEventSynchronize(native))
    }
}

impl<H: CudaHost> Drop for Cuda<H> {
    fn drop(&mut self) {
        self.driver.finish_copies();
        for memory in &self.pinned {
            self.driver.unpin(memory.start().addr());
        }
    }
}

impl Driver {
    fn register(&self, memory: Span) -> Result<PinnedBy> {
        // Not write-combined, as cudarc's own pinned memory is: the CPU reads these bytes too.
        let flags = sys::CU_MEMHOSTREGISTER_PORTABLE;
        pinned_by(status_in_context!(self, cuMemHostRegister_v2(memory.start().cast(), memory.bytes, flags))?)
    }
}

/// Nothing can be done about a failure to let go, and a dead device fails every call.
impl Pinner for Driver {
    fn pin(&self, addresses: Range<usize>) -> Result<()> {
        self.register(Span::new(std::ptr::with_exposed_provenance(addresses.start), addresses.len())).map(drop)
    }

    fn unpin(&self, start: usize) {
        let _ = in_context!(self, cuMemHostUnregister(std::ptr::with_exposed_provenance_mut(start)));
    }

    fn finish_copies(&self) {
        let _ = in_context!(self, cuStreamSynchronize(self.copies));
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        if !self.copies.is_null() {
            let _ = in_context!(self, cuStreamDestroy_v2(self.copies));
        }
        // SAFETY: `Cuda::new` retained it.
        unsafe { sys::cuDevicePrimaryCtxRelease_v2(self.device) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_that_is_pinned_already_is_told_by_its_status() {
        assert_eq!(pinned_by(CUresult::CUDA_SUCCESS).unwrap(), PinnedBy::ThisDevice);
        assert_eq!(pinned_by(CUresult::CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED).unwrap(), PinnedBy::AnotherDevice);
        assert_eq!(pinned_by(CUresult::CUDA_ERROR_OUT_OF_MEMORY).unwrap_err().code(), Code::Device);
    }
}

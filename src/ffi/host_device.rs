//! A device that the host drives with its own copy and event calls.

use std::ffi::{CStr, c_char, c_void};

use super::types::CDevice;
use crate::tier::device::{BankOffset, Cuda, CudaHost, Device, Event, Span, Stream};
use crate::{Code, Error, Result};

struct HostDevice(CDevice);

// SAFETY: the header says that callbacks are made on whichever thread calls the tier or the roller.
unsafe impl Send for HostDevice {}

/// `bank` is one that lies on the device.
pub(super) fn device_from(device: CDevice, bank: u32) -> Result<Box<dyn Device>> {
    if device.upload.is_none()
        || device.download.is_none()
        || [device.record, device.wait, device.synchronize].iter().any(Option::is_none)
    {
        return Err(Error::invalid("a device lacks one of its five required callbacks"));
    }
    match (device.cuda_event, device.cuda_bank) {
        (None, None) => Ok(Box::new(HostDevice(device))),
        (Some(_), Some(_)) => Ok(Box::new(Cuda::new(HostDevice(device), bank)?)),
        _ => Err(Error::invalid("a CUDA device needs both `cuda_event` and `cuda_bank`")),
    }
}

macro_rules! call {
    ($device:expr, $callback:ident($($argument:expr),*)) => {
        // SAFETY: the header requires callbacks that take these arguments for as long as the tier or roller lives.
        unsafe { $device.0.$callback.expect("checked when the device was made")($device.0.user, $($argument),*) }
    };
}

fn outcome(message: *const c_char) -> Result<()> {
    if message.is_null() {
        return Ok(());
    }
    // SAFETY: the header requires a NUL-terminated message that outlives the call.
    Err(Error::new(Code::Device, unsafe { CStr::from_ptr(message) }.to_string_lossy()))
}

/// Its one stream is both the copy stream and the compute stream.
impl Device for HostDevice {
    fn wants_pinned(&self) -> bool {
        false
    }

    fn pin(&mut self, _: Span) -> Result<()> {
        Ok(())
    }

    fn upload(&mut self, from: Span, to: BankOffset) -> Result<()> {
        outcome(call!(self, upload(to.bank, to.offset, from.start().cast(), from.bytes)))
    }

    fn download(&mut self, from: BankOffset, to: Span) -> Result<()> {
        outcome(call!(self, download(from.bank, from.offset, to.start().cast(), to.bytes)))
    }

    fn record(&mut self, _: Stream, event: Event) -> Result<()> {
        outcome(call!(self, record(event)))
    }

    fn wait(&mut self, _: Stream, event: Event) -> Result<()> {
        outcome(call!(self, wait(event)))
    }

    fn synchronize(&mut self, event: Event) -> Result<()> {
        outcome(call!(self, synchronize(event)))
    }
}

impl CudaHost for HostDevice {
    fn bank_address(&self, bank: u32) -> u64 {
        call!(self, cuda_bank(bank)).addr() as u64
    }

    fn native_event(&self, event: Event) -> *mut c_void {
        call!(self, cuda_event(event))
    }
}

//! A file in memory whose faults follow from a seed.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::storage::Storage;
use crate::os::{DiskId, Stamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    Eio,
    Short,
    Interrupted,
    Stall(Duration),
    Panic,
    /// Claims success. Only the probe at start can catch it.
    WrongBytes,
}

struct State {
    bytes: Vec<u8>,
    version: i64,
    writes: u64,
    random: fastrand::Rng,
    /// Each fault, with its chance per read.
    faults: Vec<(Fault, f32)>,
    reads: u64,
    disk: Option<DiskId>,
}

#[derive(Clone)]
pub(crate) struct FakeFile(Arc<Mutex<State>>);

impl FakeFile {
    pub(crate) fn new(bytes: Vec<u8>, seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State {
            bytes,
            version: 0,
            writes: 0,
            random: fastrand::Rng::with_seed(seed),
            faults: vec![],
            reads: 0,
            disk: None,
        })))
    }

    pub(crate) fn inject(&self, faults: &[(Fault, f32)]) {
        self.0.lock().faults = faults.to_vec();
    }

    /// From now on it is on a disk that nothing else is on.
    pub(crate) fn give_own_disk(&self) {
        self.0.lock().disk = Some(DiskId("fake".to_owned()));
    }

    pub(crate) fn rewrite(&self, bytes: &[u8]) {
        let mut state = self.0.lock();
        state.bytes = bytes.to_vec();
        state.version += 1;
        state.writes += 1;
    }

    /// Moves only the times, as `touch` does, and as a write that a `touch` has covered does.
    pub(crate) fn rewrite_untold(&self, bytes: &[u8]) {
        let mut state = self.0.lock();
        state.bytes = bytes.to_vec();
        state.version += 1;
    }

    pub(crate) fn reads(&self) -> u64 {
        self.0.lock().reads
    }
}

impl Storage for FakeFile {
    fn name(&self) -> &str {
        "fake.gguf"
    }

    fn is_direct(&self) -> bool {
        true
    }

    fn disk(&self) -> Option<DiskId> {
        self.0.lock().disk.clone()
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        // A read that fails may leave anything behind.
        buffer.fill(0xEE);
        let mut state = self.0.lock();
        state.reads += 1;
        let State { bytes, random, faults, .. } = &mut *state;
        let fault = faults.iter().find(|(_, chance)| random.f32() < *chance).map(|&(fault, _)| fault);
        let rest = bytes.get(offset as usize..).unwrap_or_default();
        let most = rest.len().min(buffer.len());
        let count = if fault == Some(Fault::Short) { random.usize(0..=most) } else { most };
        match fault {
            Some(Fault::Eio) => return Err(io::Error::other("Input/output error")),
            Some(Fault::Interrupted) => return Err(io::ErrorKind::Interrupted.into()),
            // Unlike panic!, this prints nothing.
            Some(Fault::Panic) => std::panic::resume_unwind(Box::new("injected panic")),
            Some(Fault::WrongBytes) => return Ok(count),
            Some(Fault::Stall(time)) => {
                let late = rest[..count].to_vec();
                drop(state);
                std::thread::sleep(time);
                buffer[..count].copy_from_slice(&late);
            }
            Some(Fault::Short) | None => buffer[..count].copy_from_slice(&rest[..count]),
        }
        Ok(count)
    }

    fn stamp(&self) -> io::Result<Stamp> {
        let state = self.0.lock();
        Ok(Stamp { bytes: state.bytes.len() as u64, times: [state.version; 4], writes: state.writes })
    }
}

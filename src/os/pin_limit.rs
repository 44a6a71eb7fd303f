//! How much memory a GPU's driver can be asked to pin. Beyond it, the driver's own allocations start to fail.

/// Windows allows about half of RAM, which other programs share.
#[cfg(windows)]
pub(crate) fn pin_limit() -> u64 {
    super::memory::physical_memory() / 5 * 2
}

/// WSL2, which reaches GPUs through this device, allows about a gigabyte.
#[cfg(unix)]
pub(crate) fn pin_limit() -> u64 {
    if std::path::Path::new("/dev/dxg").exists() { 768 << 20 } else { u64::MAX }
}

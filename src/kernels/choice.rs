//! Finds the kernel for a storage type, if there is one.

use super::codebook;
use super::product::{Kernel, MAX_WIDTH, Mode};
use crate::error::{Error, Result};

/// A kernel that is ready to run. `format` is a GGUF type number.
pub(crate) fn find(mode: Mode, format: u32, width: usize) -> Result<Kernel> {
    let kernel = for_this_cpu(mode, format, width)?;
    if codebook::is_lacking(format) {
        return Err(Error::invalid("the type's codebook has not been set"));
    }
    Ok(kernel)
}

/// The kernels that may give the bits of a host other than the pin, with the pin's first.
pub(crate) fn find_for_any_host(mode: Mode, format: u32, width: usize) -> Result<Vec<Kernel>> {
    let pins = find(mode, format, width)?;
    #[cfg(target_arch = "x86_64")]
    let older = super::x86::find_older(mode, format, width);
    #[cfg(not(target_arch = "x86_64"))]
    let older: Option<Kernel> = None;
    // Hosts that have no tiled routines round any number of tokens as they round a few.
    let mut candidates = vec![pins, pins.untiled()];
    if let Some(older) = older {
        candidates.extend([older, older.untiled()]);
    }
    Ok(candidates)
}

/// As `find`, but the type's codebook may still be blank.
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub(super) fn for_this_cpu(mode: Mode, format: u32, width: usize) -> Result<Kernel> {
    if !(1..=MAX_WIDTH).contains(&width) {
        return Err(Error::invalid("the rows are too long"));
    }
    #[cfg(target_arch = "x86_64")]
    let found = super::x86::find(mode, format, width);
    #[cfg(not(target_arch = "x86_64"))]
    let found = Err("this CPU has no kernels");
    found.map_err(Error::invalid)
}

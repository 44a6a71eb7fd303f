//! The tables that IQ1, IQ2 and IQ3 blocks index. No host exports them, so each entry is read through its dequantiser.

use anyhow::{Context, Result};

use crate::engine::ggml::Ggml;
use crate::ggml_type::GgmlType;
use crate::kernels::codebook;

// Half-precision floats.
const ONE: u16 = 0x3c00;
const FOUR: u16 = 0x4400;
const EIGHT: u16 = 0x4800;
/// A block starts with its scale, and then the low byte of its first index.
const LOW_INDEX_BYTE: usize = 2;

/// How to make a block whose first values are one entry of the table. Its other bytes are zero, so no sign is flipped.
struct Probe {
    kind: GgmlType,
    entries: u16,
    entry_values: usize,
    /// It makes up for what the type multiplies its smallest sub-scale by.
    scale: u16,
    high_index_byte: usize,
}

fn probe_for(kind: GgmlType) -> Option<Probe> {
    use GgmlType::{IQ1_M, IQ1_S, IQ2_S, IQ2_XS, IQ2_XXS, IQ3_S, IQ3_XXS};
    Some(match kind {
        IQ1_S | IQ1_M => Probe { kind: IQ1_S, entries: 2048, entry_values: 8, scale: ONE, high_index_byte: 34 },
        IQ2_XXS => Probe { kind, entries: 256, entry_values: 8, scale: EIGHT, high_index_byte: 3 },
        IQ2_XS => Probe { kind, entries: 512, entry_values: 8, scale: EIGHT, high_index_byte: 3 },
        IQ2_S => Probe { kind, entries: 1024, entry_values: 8, scale: EIGHT, high_index_byte: 66 },
        IQ3_XXS => Probe { kind, entries: 256, entry_values: 4, scale: FOUR, high_index_byte: 3 },
        IQ3_S => Probe { kind, entries: 512, entry_values: 4, scale: ONE, high_index_byte: 66 },
        _ => return None,
    })
}

pub(super) fn has_codebook(kind: GgmlType) -> bool {
    probe_for(kind).is_some()
}

/// Gives the kernels the host's table for this type, if it has one and they lack it.
pub(super) fn borrow(ggml: &Ggml, kind: GgmlType) -> Result<()> {
    let Some(probe) = probe_for(kind).filter(|_| codebook::is_lacking(kind.number())) else { return Ok(()) };
    let mut block = vec![0; probe.kind.block_bytes() as usize];
    block[..2].copy_from_slice(&probe.scale.to_le_bytes());
    let mut table = Vec::new();
    for entry in 0..probe.entries {
        [block[LOW_INDEX_BYTE], block[probe.high_index_byte]] = entry.to_le_bytes();
        let values = ggml.dequantise(probe.kind, &block).context("the host does not export its dequantisers")?;
        // IQ1 adds an eighth to each value.
        table.extend(values[..probe.entry_values].iter().map(|value| (value.round() as i8).cast_unsigned()));
    }
    Ok(codebook::set(kind.number(), &table)?)
}

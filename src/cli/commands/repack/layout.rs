//! What the new file will hold: its header, and where each run of its bytes comes from.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use expert_arena::internal::gguf::Gguf;
use expert_arena::internal::gguf::expert_major::{self, GRAIN, PREFIX};
use expert_arena::internal::gguf::header::{ALIGNMENT, Header};
use expert_arena::internal::gguf::tensor::Tensor;
use expert_arena::internal::gguf::value::Value;

/// What `--undo` needs to give back the very same file: each packed part's position, and the alignment, or 0 for none.
const POSITIONS: &str = "expert_arena.repack.v1.positions";
const OLD_ALIGNMENT: &str = "expert_arena.repack.v1.alignment";
/// Keys that start with one of these describe the old file's layout.
const DROPPED_KEYS: [&str; 4] = [PREFIX, "split.", POSITIONS, OLD_ALIGNMENT];

/// A run of the output: bytes from an input file, then zeros.
pub(crate) struct Run {
    pub file: usize,
    pub offset: u64,
    pub bytes: u64,
    pub zeros: u64,
}

fn expert_of(tensor: &Tensor, expert: u64) -> Run {
    let part = tensor.as_part();
    Run { file: tensor.file, offset: part.offset + expert * part.stride, bytes: part.bytes, zeros: 0 }
}

/// Puts packed parts back where `POSITIONS` says. The Siliang engine's converter records none, so its parts go last.
fn in_standard_order(model: &Gguf) -> Vec<&Tensor> {
    let (parts, mut tensors): (Vec<_>, Vec<_>) = model.tensors.iter().partition(|tensor| tensor.stride.is_some());
    let mut positions = model.header.get(POSITIONS).and_then(Value::integers).unwrap_or_default();
    positions.resize(parts.len(), u64::MAX);
    let mut placed: Vec<_> = positions.into_iter().zip(parts).collect();
    placed.sort_by_key(|(position, _)| *position);
    for (position, part) in placed {
        tensors.insert(tensors.len().min(position as usize), part);
    }
    tensors
}

pub(crate) struct Layout {
    pub header: Header,
    pub runs: Vec<Run>,
}

impl Layout {
    fn with_keys_of(model: &Gguf) -> Self {
        let mut keys = model.header.keys.clone();
        keys.retain(|(name, _)| !DROPPED_KEYS.iter().any(|dropped| name.starts_with(dropped)));
        Self { header: Header { keys, tensors: Vec::new() }, runs: Vec::new() }
    }

    /// Adds runs, and pads them to a multiple of `grain`.
    fn add_padded(&mut self, mut runs: Vec<Run>, grain: u64) {
        let bytes: u64 = runs.iter().map(|run| run.bytes).sum();
        if let Some(last) = runs.last_mut() {
            last.zeros = bytes.next_multiple_of(grain) - bytes;
        }
        self.runs.extend(runs);
    }

    fn add_standard(&mut self, tensor: &Tensor) -> Result<()> {
        let runs = match tensor.stride {
            Some(_) => (0..tensor.experts()).map(|expert| expert_of(tensor, expert)).collect(),
            None => vec![Run { file: tensor.file, offset: tensor.offset, bytes: tensor.bytes, zeros: 0 }],
        };
        self.add_padded(runs, self.header.alignment()?);
        self.header.tensors.push(tensor.clone());
        Ok(())
    }

    pub(crate) fn packed(model: &Gguf) -> Result<Self> {
        ensure!(!model.is_expert_major(), "it is expert-major already; --undo restores standard tensors");
        let mut layout = Self::with_keys_of(model);
        layout.header.set(ALIGNMENT, Value::of_u32(GRAIN as u32));
        let layers = expert_major::pack(&mut layout.header, &model.tensors)?;
        let positions: Vec<u32> =
            layers.iter().flat_map(|layer| &layer.parts).map(|&position| position as u32).collect();
        layout.header.set(POSITIONS, Value::of_u32s(&positions));
        layout.header.set(OLD_ALIGNMENT, Value::of_u32(model.header.integer(ALIGNMENT).unwrap_or(0) as u32));

        let packed = BTreeSet::from_iter(positions);
        for (position, tensor) in model.tensors.iter().enumerate() {
            if !packed.contains(&(position as u32)) {
                layout.add_standard(tensor)?;
            }
        }
        for layer in layers {
            for expert in 0..layer.tensor.bytes / layer.stride {
                let runs = layer.parts.iter().map(|&position| expert_of(&model.tensors[position], expert)).collect();
                layout.add_padded(runs, layer.stride);
            }
            layout.header.tensors.push(layer.tensor);
        }
        Ok(layout)
    }

    pub(crate) fn standard(model: &Gguf) -> Result<Self> {
        ensure!(model.is_expert_major(), "it is not expert-major, so there is nothing to undo");
        let mut layout = Self::with_keys_of(model);
        match model.header.integer(OLD_ALIGNMENT) {
            Some(0) => layout.header.keys.retain(|(name, _)| name != ALIGNMENT),
            Some(alignment) => layout.header.set(ALIGNMENT, Value::of_u32(alignment as u32)),
            None => {}
        }
        for tensor in in_standard_order(model) {
            layout.add_standard(tensor)?;
        }
        Ok(layout)
    }
}

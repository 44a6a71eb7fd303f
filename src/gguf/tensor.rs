//! A tensor's shape, and where its bytes lie.

use crate::Part;
use crate::ggml_type::GgmlType;
use anyhow::{Result, bail};

/// Far above any real tensor's, and low enough that sums of sizes cannot overflow.
const MAX_VALUES: u64 = 1 << 40;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tensor {
    pub name: String,
    pub shape: Vec<u64>,
    pub kind: GgmlType,
    pub bytes: u64,
    /// Which of the model's files has it, and where.
    pub file: usize,
    pub offset: u64,
    /// The distance between experts, if other bytes lie between them.
    pub stride: Option<u64>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "{name:?} has the unknown type {type_number}. If that is from a newer llama.cpp, start that one with `expert-arena \
     run`. The types of forks such as ik_llama.cpp cannot be cached"
)]
pub(super) struct UnknownType {
    name: String,
    type_number: u32,
}

fn bytes_of(shape: &[u64], kind: GgmlType) -> Option<u64> {
    let mut values = 1_u64;
    for &size in shape {
        values = values.saturating_mul(size);
        if values.max(size) >= MAX_VALUES {
            return None;
        }
    }
    let has_whole_blocks = shape.first().unwrap_or(&1).is_multiple_of(kind.block_values());
    has_whole_blocks.then_some(values / kind.block_values() * kind.block_bytes())
}

impl Tensor {
    pub fn new(name: String, shape: Vec<u64>, type_number: u32) -> Result<Self> {
        let Some(kind) = GgmlType::known_or_learnt(type_number) else {
            bail!(UnknownType { name, type_number });
        };
        let Some(bytes) = bytes_of(&shape, kind) else {
            bail!("{name:?} has the impossible shape {shape:?}");
        };
        Ok(Self { name, shape, kind, bytes, file: 0, offset: 0, stride: None })
    }

    /// As in ggml, a dimension that is left out is 1.
    pub fn dimension(&self, index: usize) -> u64 {
        self.shape.get(index).copied().unwrap_or(1)
    }

    pub fn values(&self) -> u64 {
        self.shape.iter().product()
    }

    /// The `N` of a name that starts with `blk.N.`.
    pub fn block(&self) -> Option<u32> {
        let (number, _) = self.name.strip_prefix("blk.")?.split_once('.')?;
        number.parse().ok()
    }

    /// How many matrices it stacks.
    pub fn experts(&self) -> u64 {
        self.dimension(2)
    }

    /// Where each expert's matrix lies. The tensor must not be empty.
    pub fn as_part(&self) -> Part {
        let bytes = self.bytes / self.experts();
        Part { file: self.file as u32, offset: self.offset, stride: self.stride.unwrap_or(bytes), bytes }
    }

    /// The offset just past its last byte.
    pub fn end(&self) -> u64 {
        match self.stride {
            Some(stride) => self.offset + stride * (self.experts() - 1) + self.as_part().bytes,
            None => self.offset + self.bytes,
        }
    }
}

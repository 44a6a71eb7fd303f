//! Reads an expert-major file's keys, and refuses any that do not fit its tensors.

use crate::ggml_type::GgmlType;
use crate::{MAX_EXPERTS_PER_LAYER, MAX_LAYERS};
use anyhow::{Context, Result, bail, ensure};

use super::format::{PARTS, PREFIX, grain_of, is_packed_name, key, packed_name, part_name};
use crate::gguf::header::Header;
use crate::gguf::tensor::Tensor;
use crate::gguf::value::Value;

/// The keys, whose types and lengths have been checked.
struct Keys<'a> {
    experts: u64,
    part_names: Vec<&'a str>,
    // For each layer.
    blocks: Vec<u64>,
    strides: Vec<u64>,
    // For each part, layer by layer.
    sizes: Vec<u64>,
    types: Vec<u64>,
    widths: Vec<u64>,
    heights: Vec<u64>,
}

fn required<'a>(header: &'a Header, name: &str) -> Result<&'a Value> {
    header.get(&key(name)).with_context(|| format!("{PREFIX}{name} is missing"))
}

fn list(header: &Header, name: &str) -> Result<Vec<u64>> {
    required(header, name)?.as_u32s().with_context(|| format!("{PREFIX}{name} is not an array of u32"))
}

fn list_of(header: &Header, name: &str, length: usize) -> Result<Vec<u64>> {
    let items = list(header, name)?;
    ensure!(items.len() == length, "{PREFIX}{name} has {} items, not {length}", items.len());
    Ok(items)
}

fn part_names(header: &Header) -> Result<Vec<&str>> {
    let text = required(header, "part_names")?.as_text().with_context(|| format!("{PREFIX}part_names is not text"))?;
    let names: Vec<&str> = text.split_terminator(',').collect();
    ensure!(!names.is_empty(), "{PREFIX}part_names is empty");
    let known = PARTS.iter().filter(|part| names.contains(part)).count();
    ensure!(known == names.len(), "{PREFIX}part_names has a part that is unknown or repeated");
    Ok(names)
}

impl<'a> Keys<'a> {
    fn read(header: &'a Header) -> Result<Self> {
        let experts =
            required(header, "n_experts")?.as_u32().with_context(|| format!("{PREFIX}n_experts is not a u32"))?;
        ensure!(
            (1..=MAX_EXPERTS_PER_LAYER.into()).contains(&experts),
            "{PREFIX}n_experts is {experts}: the limit is 1 to {MAX_EXPERTS_PER_LAYER}"
        );
        let part_names = part_names(header)?;
        let blocks = list(header, "layer_index")?;
        let layers = blocks.len();
        ensure!(
            (1..=MAX_LAYERS).contains(&layers),
            "{PREFIX}layer_index has {layers} layers: the limit is 1 to {MAX_LAYERS}"
        );
        let parts = layers * part_names.len();
        Ok(Self {
            experts,
            part_names,
            blocks,
            strides: list_of(header, "expert_bytes", layers)?,
            sizes: list_of(header, "part_bytes", parts)?,
            types: list_of(header, "part_types", parts)?,
            widths: list_of(header, "part_ne0", parts)?,
            heights: list_of(header, "part_ne1", parts)?,
        })
    }

    /// The standard tensors that lie within one layer's packed tensor.
    fn parts_of(&self, layer: usize, packed: &Tensor) -> Result<Vec<Tensor>> {
        let block = self.blocks[layer];
        let stride = self.strides[layer];
        ensure!(
            packed.kind == GgmlType::I8 && packed.bytes == self.experts * stride,
            "{PREFIX}expert_bytes times n_experts is not the size of {}",
            packed.name
        );
        let mut parts = Vec::new();
        let mut used = 0;
        for (index, name) in self.part_names.iter().enumerate() {
            let at = layer * self.part_names.len() + index;
            let shape = vec![self.widths[at], self.heights[at], self.experts];
            let part = Tensor::new(part_name(block, name), shape, self.types[at] as u32)
                .with_context(|| format!("{PREFIX}part_types, part_ne0 or part_ne1 is wrong"))?;
            ensure!(
                self.sizes[at] > 0 && part.bytes == self.experts * self.sizes[at],
                "{PREFIX}part_bytes is not what part_types, part_ne0 and part_ne1 make for {}",
                part.name
            );
            parts.push(Tensor { file: packed.file, offset: packed.offset + used, stride: Some(stride), ..part });
            used += self.sizes[at];
        }
        let grain = grain_of(&parts);
        ensure!(
            stride >= used && stride.is_multiple_of(grain),
            "{PREFIX}expert_bytes must be a multiple of {grain}, and at least {used}, in layer {block}"
        );
        Ok(parts)
    }
}

fn is_packed(header: &Header) -> Result<bool> {
    match header.get(&key("expert_major")) {
        Some(value) => value.as_bool().with_context(|| format!("{PREFIX}expert_major is not a bool")),
        None => Ok(false),
    }
}

/// Replaces each packed tensor, if there are any, with its parts, under their standard names and shapes.
pub(crate) fn unpack(header: &Header, tensors: &mut Vec<Tensor>) -> Result<()> {
    if is_packed(header)? {
        let keys = Keys::read(header)?;
        for (layer, &block) in keys.blocks.iter().enumerate() {
            let name = packed_name(block);
            let Some(position) = tensors.iter().position(|tensor| tensor.name == name) else {
                bail!("{PREFIX}layer_index lists layer {block} twice, or it has no packed tensor");
            };
            let packed = tensors.remove(position);
            for part in keys.parts_of(layer, &packed)? {
                let is_new = tensors.iter().all(|other| other.name != part.name);
                ensure!(is_new, "{PREFIX}layer_index lists layer {block}, which also has standard experts");
                tensors.push(part);
            }
        }
    }
    if let Some(unlisted) = tensors.iter().find(|tensor| is_packed_name(&tensor.name)) {
        bail!("{PREFIX}expert_major is not set, or {PREFIX}layer_index does not list {:?}", unlisted.name);
    }
    Ok(())
}

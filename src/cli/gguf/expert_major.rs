//! The Siliang engine's expert-major layout, as metadata. See docs/formats.md.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

use super::header::{Header, I8, Tensor, Value, block_of};

pub const PREFIX: &str = "siliangem.";
pub const GRAIN: u64 = 512;
/// In the order that they are packed.
const PARTS: [&str; 4] = ["gate_up", "gate", "up", "down"];

fn part_name(block: u64, part: &str) -> String {
    format!("blk.{block}.ffn_{part}_exps.weight")
}

fn packed_name(block: u64) -> String {
    format!("blk.{block}.ffn_exps_packed.weight")
}

/// A stride is a multiple of this, since CUDA's kernels count it in blocks.
fn grain_of<'a>(parts: impl IntoIterator<Item = &'a Tensor>) -> u64 {
    let sizes = parts.into_iter().filter_map(|part| block_of(part.kind)).map(|(_, bytes)| bytes);
    sizes.fold(GRAIN, |grain, size| {
        (1..size).map(|times| times * grain).find(|next| next % size == 0).unwrap_or(grain * size)
    })
}

pub fn is_packed(header: &Header) -> bool {
    header.integer("siliangem.expert_major") == Some(1)
}

/// Replaces each packed tensor with its parts, under their standard names and shapes.
pub fn unpack(header: &Header, tensors: &mut Vec<Tensor>) -> Result<()> {
    let numbers = |key: &str, count: Option<usize>| {
        let found = header.get(&format!("{PREFIX}{key}")).and_then(Value::integers);
        let found = found.filter(|found| found.iter().all(|&number| number <= u32::MAX.into()));
        let found = found.with_context(|| format!("{PREFIX}{key} is missing, or not made of u32"))?;
        ensure!(
            count.is_none_or(|count| found.len() == count),
            "{PREFIX}{key} has {} items, not {}",
            found.len(),
            count.unwrap_or(0)
        );
        Ok(found)
    };
    let names = header.get("siliangem.part_names").and_then(Value::text).context("siliangem.part_names is missing")?;
    let names: Vec<&str> = names.split(',').collect();
    ensure!(
        PARTS.iter().filter(|part| names.contains(part)).count() == names.len(),
        "{PREFIX}part_names has a part that is unknown or repeated"
    );
    let (experts, blocks) = (numbers("n_experts", Some(1))?[0], numbers("layer_index", None)?);
    ensure!(experts > 0 && !blocks.is_empty(), "{PREFIX}n_experts or {PREFIX}layer_index is empty");
    let (strides, count) = (numbers("expert_bytes", Some(blocks.len()))?, Some(blocks.len() * names.len()));
    let (sizes, types) = (numbers("part_bytes", count)?, numbers("part_types", count)?);
    let (widths, heights) = (numbers("part_ne0", count)?, numbers("part_ne1", count)?);
    for (layer, (&block, &stride)) in blocks.iter().zip(&strides).enumerate() {
        let place = tensors.iter().position(|tensor| tensor.name == packed_name(block));
        let whole =
            tensors.remove(place.with_context(|| {
                format!("{PREFIX}layer_index lists layer {block} twice, or it has no packed tensor")
            })?);
        ensure!(
            whole.kind == I8 && whole.bytes == experts * stride,
            "{PREFIX}expert_bytes times n_experts is not the size of {}",
            whole.name
        );
        let (first, mut used) = (tensors.len(), 0);
        for (at, name) in (layer * names.len()..).zip(&names) {
            let part = Tensor::new(part_name(block, name), vec![widths[at], heights[at], experts], types[at] as u32);
            let part = part.with_context(|| format!("{PREFIX}part_types, part_ne0 or part_ne1 is wrong"))?;
            ensure!(
                sizes[at] > 0 && part.bytes == experts * sizes[at],
                "{PREFIX}part_bytes is not the size of {}",
                part.name
            );
            ensure!(
                tensors.iter().all(|other| other.name != part.name),
                "{PREFIX}layer_index lists layer {block}, which also has standard experts"
            );
            tensors.push(Tensor { file: whole.file, offset: whole.offset + used, stride: Some(stride), ..part });
            used += sizes[at];
        }
        let grain = grain_of(&tensors[first..]);
        ensure!(
            stride >= used && stride % grain == 0,
            "{PREFIX}expert_bytes must be a multiple of {grain}, and at least {used}, in layer {block}"
        );
    }
    let unlisted = tensors.iter().find(|tensor| tensor.name.contains("ffn_exps_packed"));
    unlisted.map_or(Ok(()), |tensor| Err(anyhow::anyhow!("{PREFIX}layer_index does not list {:?}", tensor.name)))
}

/// One layer's packed tensor, and the positions of its parts among the standard tensors.
pub struct Packed {
    pub tensor: Tensor,
    pub parts: Vec<usize>,
    pub stride: u64,
}

/// Adds the keys to `header`. The format has one list of parts and one count of experts, so layers that differ from most
/// are left standard.
pub fn pack(header: &mut Header, tensors: &[Tensor]) -> Result<Vec<Packed>> {
    let mut by_block = BTreeMap::<u64, Vec<(&str, usize)>>::new();
    for part in PARTS {
        for (position, tensor) in
            tensors.iter().enumerate().filter(|(_, tensor)| tensor.shape.len() == 3 && tensor.bytes > 0)
        {
            if let Some(block) = super::block_in(&tensor.name).filter(|&block| tensor.name == part_name(block, part)) {
                by_block.entry(block).or_default().push((part, position));
            }
        }
    }
    let mut by_kind = BTreeMap::<_, Vec<(u64, Vec<usize>)>>::new();
    for (block, parts) in by_block {
        let (names, positions): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
        let experts = tensors[positions[0]].shape[2];
        if positions.iter().all(|&position| tensors[position].shape[2] == experts) {
            by_kind.entry((names.join(","), experts)).or_default().push((block, positions));
        }
    }
    let ((names, experts), layers) =
        by_kind.into_iter().max_by_key(|(_, layers)| layers.len()).context("it has no experts")?;
    let mut packed = Vec::new();
    for (block, parts) in &layers {
        let members = || parts.iter().map(|&position| &tensors[position]);
        let stride = (members().map(|part| part.bytes).sum::<u64>() / experts).next_multiple_of(grain_of(members()));
        packed.push(Packed {
            tensor: Tensor::new(packed_name(*block), vec![stride * experts], I8)?,
            parts: parts.clone(),
            stride,
        });
    }
    let of_parts = |field: &dyn Fn(&Tensor) -> u64| {
        packed.iter().flat_map(|layer| &layer.parts).map(|&at| field(&tensors[at])).collect()
    };
    header.set("siliangem.expert_major", Value::of_bool(true));
    header.set("siliangem.n_experts", Value::of_u32(experts.try_into()?));
    header.set("siliangem.part_names", Value::of_text(&names));
    let lists: [(&str, Vec<u64>); 6] = [
        ("expert_bytes", packed.iter().map(|layer| layer.stride).collect()),
        ("layer_index", layers.iter().map(|(block, _)| *block).collect()),
        ("part_bytes", of_parts(&|part| part.bytes / experts)),
        ("part_types", of_parts(&|part| part.kind.into())),
        ("part_ne0", of_parts(&|part| part.shape[0])),
        ("part_ne1", of_parts(&|part| part.shape[1])),
    ];
    for (key, list) in lists {
        let list: Result<Vec<u32>, _> = list.into_iter().map(u32::try_from).collect();
        header.set(
            &format!("{PREFIX}{key}"),
            Value::of_u32s(&list.with_context(|| format!("{PREFIX}{key} would not fit 32 bits"))?),
        );
    }
    Ok(packed)
}

//! Chooses the layers to pack, and writes their keys.

use std::collections::BTreeMap;

use crate::ggml_type::GgmlType;
use anyhow::{Context, Result};

use super::format::{PARTS, grain_of, key, packed_name, part_name};
use crate::gguf::header::Header;
use crate::gguf::tensor::Tensor;
use crate::gguf::value::Value;

pub struct PackedLayer {
    block: u64,
    pub tensor: Tensor,
    /// Its parts' positions among the standard tensors.
    pub parts: Vec<usize>,
    pub stride: u64,
}

/// What all the packed layers of a file have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Form {
    part_names: String,
    experts: u64,
}

/// One block's feed-forward experts, in the order that they are packed.
#[derive(Default)]
struct Parts {
    names: Vec<&'static str>,
    positions: Vec<usize>,
}

fn parts_by_block(tensors: &[Tensor]) -> BTreeMap<u64, Parts> {
    let mut blocks = BTreeMap::<u64, Parts>::new();
    for name in PARTS {
        for (position, tensor) in tensors.iter().enumerate() {
            if let Some(block) = tensor.block().map(u64::from)
                && tensor.shape.len() == 3
                && tensor.name == part_name(block, name)
            {
                let parts = blocks.entry(block).or_default();
                parts.names.push(name);
                parts.positions.push(position);
            }
        }
    }
    blocks
}

fn packed_layers(tensors: &[Tensor]) -> Result<BTreeMap<Form, Vec<PackedLayer>>> {
    let mut by_form = BTreeMap::<Form, Vec<PackedLayer>>::new();
    for (block, Parts { names, positions }) in parts_by_block(tensors) {
        let parts: Vec<&Tensor> = positions.iter().map(|&position| &tensors[position]).collect();
        let experts = parts[0].experts();
        if parts.iter().any(|part| part.experts() != experts) {
            continue;
        }
        let expert_bytes: u64 = parts.iter().map(|part| part.as_part().bytes).sum();
        let stride = expert_bytes.next_multiple_of(grain_of(parts));
        let tensor = Tensor::new(packed_name(block), vec![stride * experts], GgmlType::I8.number())?;
        let form = Form { part_names: names.join(","), experts };
        by_form.entry(form).or_default().push(PackedLayer { block, tensor, parts: positions, stride });
    }
    Ok(by_form)
}

fn set_list(header: &mut Header, name: &str, items: impl Iterator<Item = u64>) -> Result<()> {
    let key = key(name);
    let items: Result<Vec<u32>, _> = items.map(u32::try_from).collect();
    let items = items.with_context(|| format!("{key} would not fit 32 bits"))?;
    header.set(&key, Value::of_u32s(&items));
    Ok(())
}

/// Adds the keys to `header`. The format has one list of parts and one count of experts, so layers that differ from most
/// are left standard.
pub fn pack(header: &mut Header, tensors: &[Tensor]) -> Result<Vec<PackedLayer>> {
    let commonest = packed_layers(tensors)?.into_iter().max_by_key(|(_, layers)| layers.len());
    let (form, layers) = commonest.context("it has no experts")?;
    let parts = || layers.iter().flat_map(|layer| &layer.parts).map(|&position| &tensors[position]);
    header.set(&key("expert_major"), Value::of_bool(true));
    header.set(&key("n_experts"), Value::of_u32(form.experts.try_into()?));
    header.set(&key("part_names"), Value::of_text(&form.part_names));
    set_list(header, "expert_bytes", layers.iter().map(|layer| layer.stride))?;
    set_list(header, "layer_index", layers.iter().map(|layer| layer.block))?;
    set_list(header, "part_bytes", parts().map(|part| part.as_part().bytes))?;
    set_list(header, "part_types", parts().map(|part| part.kind.number().into()))?;
    set_list(header, "part_ne0", parts().map(|part| part.dimension(0)))?;
    set_list(header, "part_ne1", parts().map(|part| part.dimension(1)))?;
    Ok(layers)
}

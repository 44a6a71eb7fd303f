//! Which tensors are experts, and how the host groups and orders them for the library.

use std::collections::BTreeMap;

use crate::{Layer, MAX_EXPERTS_PER_LAYER, Part};
use anyhow::{Context, Result, ensure};

use super::header::Header;
use super::tensor::Tensor;

/// The families of experts that are routed together, and their parts, both in the order that a token meets them.
const FAMILIES: [&[&str]; 3] = [
    &["attn_v_exps"],
    &["ffn_gate_up_exps", "ffn_gate_exps", "ffn_up_exps", "ffn_down_exps"],
    &["ffn_gate_chexps", "ffn_up_chexps", "ffn_down_chexps"],
];

const FEED_FORWARD: usize = 1;

/// A tensor's place in `FAMILIES`.
struct Role {
    block: u32,
    family: usize,
    order: usize,
}

/// The tensors of one layer have this in common. Layers are sorted by it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Group {
    block: u32,
    family: usize,
    experts: u32,
}

fn role_of_name(name: &str) -> Option<Role> {
    let (block, part) = name.strip_prefix("blk.")?.strip_suffix(".weight")?.split_once('.')?;
    let is_plain_number = block == "0" || !block.starts_with(['0', '+']);
    let block = block.parse().ok().filter(|_| is_plain_number)?;
    FAMILIES.iter().enumerate().find_map(|(family, parts)| {
        let order = parts.iter().position(|&name| name == part)?;
        Some(Role { block, family, order })
    })
}

fn role_of(tensor: &Tensor) -> Option<Role> {
    role_of_name(&tensor.name).filter(|_| tensor.dimension(3) <= 1)
}

pub fn is_experts(tensor: &Tensor) -> bool {
    role_of(tensor).is_some()
}

pub(crate) fn is_name_of_experts(name: &str) -> bool {
    role_of_name(name).is_some()
}

/// The same for the tensors of one layer, and for no others. It is 0 for any that are not experts.
pub(crate) fn turn_of(name: &str) -> u32 {
    let turn = |role: Role| role.block.saturating_mul(FAMILIES.len() as u32).saturating_add(role.family as u32);
    role_of_name(name).map_or(0, turn)
}

/// Its layer is the one that the block's router chooses for.
pub(crate) fn is_feed_forward(name: &str) -> bool {
    role_of_name(name).is_some_and(|role| role.family == FEED_FORWARD)
}

/// True of gate and up, whose results only go into down.
pub(crate) fn feeds_another_part(name: &str) -> bool {
    role_of_name(name).is_some_and(|role| role.order + 1 < FAMILIES[role.family].len())
}

/// How many experts each block routes a token to.
enum TopK {
    Everywhere(u64),
    ByBlock(Vec<u64>),
}

impl TopK {
    /// Refuses what llama.cpp would abort on.
    fn read(header: &Header, experts: u64) -> Result<Self> {
        let key = format!("{}.expert_used_count", header.architecture());
        let value = header.get(&key).with_context(|| format!("{key} is missing"))?;
        let counts = value.integers().with_context(|| format!("{key} is not made of integers"))?;
        let most = counts.iter().copied().max().unwrap_or(0);
        ensure!((1..=experts).contains(&most), "{key} is {most}: the limit is 1 to {experts}");
        if !value.is_array() {
            return Ok(Self::Everywhere(most));
        }
        let blocks = header.model_number("block_count").unwrap_or(0);
        ensure!(counts.len() as u64 == blocks, "{key} has {} items, for {blocks} blocks", counts.len());
        Ok(Self::ByBlock(counts))
    }

    /// A second family in a block can have fewer experts than the block's top-k.
    fn of(&self, group: &Group) -> u32 {
        let stated = match self {
            Self::Everywhere(top_k) => *top_k,
            Self::ByBlock(counts) => counts.get(group.block as usize).copied().unwrap_or(0),
        };
        stated.clamp(1, group.experts.into()) as u32
    }
}

fn check_count(what: &str, experts: u64) -> Result<u32> {
    let most = u64::from(MAX_EXPERTS_PER_LAYER);
    ensure!(experts <= most, "{what} has {experts} experts: the limit is {most} in a layer");
    Ok(experts as u32)
}

type Groups = BTreeMap<Group, BTreeMap<usize, Part>>;

fn groups_in(tensors: &[Tensor]) -> Result<Groups> {
    let mut groups = Groups::new();
    for tensor in tensors {
        let Some(Role { block, family, order }) = role_of(tensor) else { continue };
        ensure!(tensor.bytes > 0, "{} has a dimension of zero: {:?}", tensor.name, tensor.shape);
        let experts = check_count(&tensor.name, tensor.experts())?;
        groups.entry(Group { block, family, experts }).or_default().insert(order, tensor.as_part());
    }
    Ok(groups)
}

fn layers_of(groups: Groups, top_k: &TopK) -> Vec<Layer> {
    let mut layers = Vec::new();
    for (group, parts) in groups {
        let parts = parts.into_values().collect();
        layers.push(Layer { block: group.block, experts: group.experts, top_k: top_k.of(&group), parts });
    }
    layers
}

/// Every layer of experts among `tensors`. There are none if the header says that the model is dense.
pub(crate) fn layers(header: &Header, tensors: &[Tensor]) -> Result<Vec<Layer>> {
    let groups = groups_in(tensors)?;
    let experts = check_count("it", header.model_number("expert_count").unwrap_or(0))?;
    if experts == 0 {
        return Ok(Vec::new());
    }
    Ok(layers_of(groups, &TopK::read(header, experts.into())?))
}

/// The same for a host that states its routing, so that no header is needed.
pub(crate) fn layers_routed_as(top_k_by_block: &[u32], tensors: &[Tensor]) -> Result<Vec<Layer>> {
    let top_k = TopK::ByBlock(top_k_by_block.iter().map(|&top_k| top_k.into()).collect());
    Ok(layers_of(groups_in(tensors)?, &top_k))
}

/// The last blocks may be for multi-token prediction (MTP). The host loads those only when it drafts with them.
pub fn is_loaded(header: &Header, block: u32) -> bool {
    match (header.model_number("block_count"), header.model_number("nextn_predict_layers")) {
        (Some(blocks), Some(mtp_blocks)) => u64::from(block) < blocks.saturating_sub(mtp_blocks),
        _ => true,
    }
}

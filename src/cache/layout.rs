//! Where each expert's bytes lie in the model's files, and where they go in a slot.

use std::ops::Range;

use super::extents::ExtentSet;
use super::keys::{Key, Keys};
use crate::error::{Code, Error, Result};
use crate::os::SECTOR;

/// The most files in a model.
pub const MAX_FILES: usize = 1024;
/// The most MoE layers in a model.
pub const MAX_LAYERS: usize = 1024;
/// The most experts in one layer.
pub const MAX_EXPERTS_PER_LAYER: u32 = 16_384;
/// The most experts in a model.
pub const MAX_EXPERTS: usize = 1 << 20;
/// The most matrices in an expert.
pub const MAX_PARTS: usize = 8;
/// The largest matrix of one expert.
pub const MAX_PART_BYTES: u64 = 1 << 31;
/// The most expert ids in one batch: tokens times top-k.
pub const MAX_BATCH_IDS: usize = 1 << 24;

/// One matrix of every expert in a layer. Expert `e` has `bytes` bytes at `offset + e * stride`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    /// An index into the model's paths.
    pub file: u32,
    /// Where the first expert's matrix starts.
    pub offset: u64,
    /// The distance from one expert's matrix to the next.
    pub stride: u64,
    /// The size of one expert's matrix.
    pub bytes: u64,
}

/// Experts that are routed together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layer {
    /// The number that messages call the layer by.
    pub block: u32,
    /// How many experts it has.
    pub experts: u32,
    /// How many of them a token is routed to.
    pub top_k: u32,
    /// In the order of use.
    pub parts: Vec<Part>,
}

/// Parts that lie side by side in a file, and so are fetched with one read.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    pub source: Part,
    pub slot_offset: usize,
    /// What it takes of the slot: whole sectors, for a direct read.
    pub padded_bytes: usize,
}

impl Extent {
    pub(crate) fn start(&self, expert: u32) -> u64 {
        self.source.offset + u64::from(expert) * self.source.stride
    }

    /// The bytes before the expert's own in a read that starts on a sector.
    pub(crate) fn head(&self, expert: u32) -> usize {
        (self.start(expert) % SECTOR as u64) as usize
    }

    pub(crate) fn range_in_slot(&self) -> Range<usize> {
        self.slot_offset..self.slot_offset + self.padded_bytes
    }
}

/// Where one expert's part is once it has been read.
pub(crate) struct PartInSlot {
    pub extent: usize,
    pub range: Range<usize>,
}

#[derive(Clone, Copy, Debug)]
struct PartPlace {
    extent: usize,
    offset: usize,
    bytes: usize,
}

#[derive(Debug)]
pub(crate) struct LayerLayout {
    pub block: u32,
    pub experts: u32,
    pub top_k: u32,
    pub extents: Vec<Extent>,
    pub slot_bytes: usize,
    places: Vec<PartPlace>,
}

impl LayerLayout {
    fn new(layer: &Layer, files: usize) -> Result<Self> {
        within_limit("experts", layer.experts.into(), MAX_EXPERTS_PER_LAYER.into())?;
        within_limit("routed experts", layer.top_k.into(), layer.experts.into())?;
        within_limit("parts", layer.parts.len() as u64, MAX_PARTS as u64)?;
        let mut runs: Vec<Part> = Vec::new();
        let mut places = Vec::new();
        for part in &layer.parts {
            check_part(part, layer.experts, files)?;
            let offset = match runs.last_mut() {
                Some(run) if continues(run, part) => {
                    run.bytes += part.bytes;
                    run.bytes - part.bytes
                }
                _ => {
                    runs.push(*part);
                    0
                }
            };
            places.push(PartPlace { extent: runs.len() - 1, offset: offset as usize, bytes: part.bytes as usize });
        }
        let mut slot_bytes = 0;
        let mut extents = Vec::new();
        for source in runs {
            let mut extent = Extent { source, slot_offset: slot_bytes, padded_bytes: 0 };
            let head = (0..layer.experts).map(|expert| extent.head(expert)).max().unwrap_or(0);
            extent.padded_bytes = (head + source.bytes as usize).next_multiple_of(SECTOR);
            slot_bytes += extent.padded_bytes;
            extents.push(extent);
        }
        Ok(Self { block: layer.block, experts: layer.experts, top_k: layer.top_k, extents, slot_bytes, places })
    }

    pub(crate) fn all_extents(&self) -> ExtentSet {
        ExtentSet::first(self.extents.len())
    }

    /// The extents that hold `parts`, a bit mask of part numbers.
    pub(crate) fn extents_of(&self, parts: u32) -> Result<ExtentSet> {
        if parts == 0 || parts >> self.places.len() != 0 {
            return Err(Error::invalid(format!(
                "part mask {parts:#b} does not fit a layer of {} parts",
                self.places.len()
            )));
        }
        let chosen = self.places.iter().enumerate().filter(|(part, _)| parts >> part & 1 == 1);
        Ok(chosen.fold(ExtentSet::NONE, |set, (_, place)| set | ExtentSet::only(place.extent)))
    }

    pub(crate) fn locate(&self, expert: u32, part: u32) -> Result<PartInSlot> {
        if expert >= self.experts {
            return Err(Error::invalid(format!("expert {expert} is out of range: the layer has {}", self.experts)));
        }
        let place = self.places.get(part as usize);
        let place = place.ok_or_else(|| {
            Error::invalid(format!("part {part} is out of range: the layer has {}", self.places.len()))
        })?;
        let extent = &self.extents[place.extent];
        let start = extent.slot_offset + extent.head(expert) + place.offset;
        Ok(PartInSlot { extent: place.extent, range: start..start + place.bytes })
    }

    pub(crate) fn parts(&self) -> u32 {
        self.places.len() as u32
    }

    pub(crate) fn part_sizes(&self) -> impl ExactSizeIterator<Item = usize> {
        self.places.iter().map(|place| place.bytes)
    }

    pub(crate) fn expert_bytes(&self) -> u64 {
        self.extents.iter().map(|extent| extent.source.bytes).sum()
    }
}

fn continues(run: &Part, part: &Part) -> bool {
    run.file == part.file
        && run.stride == part.stride
        && run.offset + run.bytes == part.offset
        && run.bytes + part.bytes <= run.stride
}

fn within_limit(what: &str, count: u64, most: u64) -> Result<()> {
    if (1..=most).contains(&count) {
        return Ok(());
    }
    Err(Error::new(Code::Limit, format!("{count} {what}: the limit is 1 to {most}")))
}

fn check_part(part: &Part, experts: u32, files: usize) -> Result<()> {
    within_limit("bytes in one part", part.bytes, MAX_PART_BYTES)?;
    if part.file as usize >= files {
        return Err(Error::invalid(format!("file {} is out of range: the model has {files}", part.file)));
    }
    if part.stride < part.bytes {
        return Err(Error::invalid(format!(
            "a stride of {} bytes is less than the part's {}",
            part.stride, part.bytes
        )));
    }
    let end = part.stride.checked_mul(experts.into()).and_then(|span| span.checked_add(part.offset));
    if end.is_none_or(|end| end > i64::MAX as u64) {
        return Err(Error::new(Code::Limit, "a part ends beyond the largest file offset"));
    }
    Ok(())
}

#[derive(Debug)]
pub(crate) struct Layout {
    pub layers: Vec<LayerLayout>,
    pub keys: Keys,
}

impl Layout {
    pub(crate) fn new(layers: &[Layer], files: usize) -> Result<Self> {
        within_limit("files", files as u64, MAX_FILES as u64)?;
        within_limit("layers", layers.len() as u64, MAX_LAYERS as u64)?;
        within_limit("experts in all", layers.iter().map(|layer| u64::from(layer.experts)).sum(), MAX_EXPERTS as u64)?;
        let lay_out = |layer: &Layer| {
            LayerLayout::new(layer, files).map_err(|error| error.within(format!("layer {}", layer.block)))
        };
        let layers = layers.iter().map(lay_out).collect::<Result<Vec<_>>>()?;
        Ok(Self { keys: Keys::new(layers.iter().map(|layer| layer.experts)), layers })
    }

    pub(crate) fn layer(&self, index: u32) -> Result<&LayerLayout> {
        let layer = self.layers.get(index as usize);
        layer.ok_or_else(|| {
            Error::invalid(format!("layer {index} is out of range: the model has {}", self.layers.len()))
        })
    }

    /// The last layer is computed only for the tokens that have outputs, so a prompt would waste most of a prefetch for it.
    pub(crate) fn skips_prompt_tokens(&self, layer: usize) -> bool {
        layer + 1 >= self.layers.len()
    }

    pub(crate) fn layer_of(&self, key: Key) -> &LayerLayout {
        &self.layers[self.keys.layer(key)]
    }

    pub(crate) fn largest_slot_bytes(&self) -> usize {
        self.layers.iter().map(|layer| layer.slot_bytes).max().unwrap_or(0)
    }

    pub(crate) fn most_extents(&self) -> usize {
        self.layers.iter().map(|layer| layer.extents.len()).max().unwrap_or(0)
    }

    pub(crate) fn most_experts(&self) -> usize {
        self.layers.iter().map(|layer| layer.experts as usize).max().unwrap_or(0)
    }

    pub(crate) fn expert_bytes(&self) -> u64 {
        self.layers.iter().map(|layer| layer.expert_bytes() * u64::from(layer.experts)).sum()
    }
}

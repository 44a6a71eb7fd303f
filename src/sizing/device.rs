//! How device memory is divided: the slots that each schema gets, and the rules that K, R and P must keep.

use crate::MIB;
use crate::cache::layout::{MAX_EXPERTS, MAX_EXPERTS_PER_LAYER};
use crate::error::{Code, Error, Result};

/// A host may round each schema's banks up by this much in all.
const ALIGNMENT_ALLOWANCE: u64 = 4096;
/// What an automatic budget leaves on a device whose host has not said what it needs.
pub(crate) const USUAL_RESERVE: u64 = 1024 * MIB;
/// A second layer lets a prompt's uploads run beside its compute, which is worth one part in this many of the cache.
const SECOND_LAYER_SHARE: u64 = 8;
const MAX_TRANSIENT: u32 = 2 * MAX_EXPERTS_PER_LAYER;
const WHY_SO_LARGE: &str = "to hold the experts of the longest decode batch, which grows with -np and with drafts";

/// Layers on one device whose experts have the same part types and shapes. They share banks, one for each part.
#[derive(Clone, Debug)]
pub(crate) struct Schema {
    pub device: usize,
    pub first_bank: u32,
    pub top_k: u32,
    /// Over all its layers.
    pub experts: u32,
    pub expert_bytes: u64,
    pub layers: Vec<usize>,
    /// The most slots that its banks may have, with the spare one that ends each.
    pub most_bank_slots: Option<u32>,
    /// The most experts that one layer can route to in a batch that runs from slots. K and R together must hold them,
    /// or L1's size would decide which kernels compute that batch.
    pub batch_experts: u32,
}

impl Schema {
    fn is_within_limits(&self) -> bool {
        let most_routed = MAX_EXPERTS_PER_LAYER.min(self.experts);
        (1..=most_routed).contains(&self.top_k)
            && self.batch_experts <= MAX_EXPERTS_PER_LAYER
            && (1..1 << 34).contains(&self.expert_bytes)
    }

    fn bytes(&self, slots: u32) -> u64 {
        self.expert_bytes * u64::from(slots)
    }

    fn least_resident(&self, transient_slots: u32) -> u32 {
        self.batch_experts.min(self.experts).saturating_sub(transient_slots)
    }

    /// What its banks have room for besides R.
    fn most_resident(&self, transient_slots: u32) -> u32 {
        self.most_bank_slots.map_or(u32::MAX, |most| most.saturating_sub(transient_slots + 1))
    }
}

fn check_limits(schemas: &[Schema]) -> Result<()> {
    let experts: u64 = schemas.iter().map(|schema| u64::from(schema.experts)).sum();
    if schemas.is_empty() || experts > MAX_EXPERTS as u64 || !schemas.iter().all(Schema::is_within_limits) {
        return Err(Error::new(Code::Limit, "a schema's experts, top-k or size is out of range"));
    }
    Ok(())
}

/// The budget that fits in what each device can spare, less a layer or two for a prompt's pass, and at least 1.
/// Every device holds the same share of its experts, so the fullest one decides.
pub(crate) fn automatic_budget(schemas: &[Schema], spare_bytes: &[u64]) -> Result<u64> {
    check_limits(schemas)?;
    if schemas.iter().any(|schema| schema.device >= spare_bytes.len() || schema.layers.is_empty()) {
        return Err(Error::invalid("a schema has no layers, or its device has no figure for free memory"));
    }
    // More than all the experts, since the budget pays for R too.
    let mut share: f64 = 2.0;
    let mut total = 0;
    for (device, &spare) in spare_bytes.iter().enumerate() {
        let mut experts = 0;
        let mut largest_layer = 0;
        for schema in schemas.iter().filter(|schema| schema.device == device) {
            let bytes = schema.bytes(schema.experts);
            experts += bytes;
            largest_layer = largest_layer.max(bytes / schema.layers.len() as u64);
        }
        let staged_layers = if largest_layer <= spare / SECOND_LAYER_SHARE { 2 } else { 1 };
        let usable = spare.saturating_sub(staged_layers * largest_layer);
        share = share.min(usable as f64 / experts as f64);
        total += experts;
    }
    Ok(((share * total as f64) as u64).max(1))
}

/// Exactly one of `resident_slots` and `budget_bytes` is given. The other two default to their least.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct DeviceRequest {
    /// K.
    pub resident_slots: Option<u32>,
    pub budget_bytes: Option<u64>,
    /// R.
    pub transient_slots: Option<u32>,
    /// P.
    pub ring_buffers: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct DevicePlan {
    /// By schema.
    pub resident_slots: Vec<u32>,
    /// For each schema.
    pub transient_slots: u32,
    pub ring_buffers: u32,
    /// Device memory, with the spare slot that ends each bank.
    pub bytes: u64,
    pub budget_bytes: u64,
}

impl DevicePlan {
    pub(crate) fn new(request: DeviceRequest, schemas: &[Schema]) -> Result<Self> {
        check_limits(schemas)?;
        let top_k = schemas.iter().map(|schema| schema.top_k).max().unwrap_or(1);
        let transient_slots = choose_transient(request, schemas, top_k)?;
        let ring_buffers = at_least_two_tokens("P", request.ring_buffers, top_k)?;
        check_banks(schemas, transient_slots)?;
        let fixed: u64 = schemas.iter().map(|schema| schema.bytes(transient_slots + 1) + ALIGNMENT_ALLOWANCE).sum();
        let bytes_with = |resident: &[u32]| {
            fixed + schemas.iter().zip(resident).map(|(schema, &slots)| schema.bytes(slots)).sum::<u64>()
        };
        let resident_slots = match (request.resident_slots, request.budget_bytes) {
            (Some(slots), None) if slots < top_k => {
                return Err(Error::invalid(format!("K is {slots}, and must be at least top-k, which is {top_k}")));
            }
            (Some(slots), None) if slots < least_resident(schemas, transient_slots) => {
                let least = least_resident(schemas, transient_slots);
                let problem = format!("K is {slots}, and with an R of {transient_slots} it must be at least {least}");
                return Err(Error::invalid(format!("{problem}, {WHY_SO_LARGE}")));
            }
            (Some(slots), None) => share_out(schemas, transient_slots, slots, u64::MAX),
            (None, Some(budget)) => {
                let least = bytes_with(&share_out(schemas, transient_slots, top_k, u64::MAX));
                if budget < least {
                    let message = format!(
                        "an L1 budget of {} MiB is too small {WHY_SO_LARGE}: the smallest that works is {} MiB",
                        budget / MIB,
                        least.div_ceil(MIB)
                    );
                    return Err(Error::new(Code::BudgetTooSmall, message));
                }
                share_out(schemas, transient_slots, u32::MAX, budget - fixed)
            }
            _ => return Err(Error::invalid("L1 takes its size as K slots or as a budget, one or the other")),
        };
        let bytes = bytes_with(&resident_slots);
        let budget_bytes = request.budget_bytes.unwrap_or(bytes);
        Ok(Self { resident_slots, transient_slots, ring_buffers, bytes, budget_bytes })
    }
}

fn least_resident(schemas: &[Schema], transient_slots: u32) -> u32 {
    schemas.iter().map(|schema| schema.least_resident(transient_slots)).sum()
}

/// Unless it is stated, R makes up for a stated K that is too small for a batch.
fn choose_transient(request: DeviceRequest, schemas: &[Schema], top_k: u32) -> Result<u32> {
    let mut slots = at_least_two_tokens("R", request.transient_slots, top_k)?;
    if let (Some(resident_slots), None) = (request.resident_slots, request.transient_slots) {
        while least_resident(schemas, slots) > resident_slots {
            slots += 1;
        }
    }
    Ok(slots)
}

fn check_banks(schemas: &[Schema], transient_slots: u32) -> Result<()> {
    for schema in schemas {
        let least = schema.least_resident(transient_slots).max(1);
        if schema.most_resident(transient_slots) < least {
            let most = schema.most_bank_slots.unwrap_or_default();
            let needed = transient_slots + least + 1;
            let message = format!("a buffer on the device holds only {most} experts, and K and R need {needed}");
            return Err(Error::new(Code::Limit, message));
        }
    }
    Ok(())
}

/// Into how many schemas each should be cut, by whole layers, for their banks to hold what was asked for.
pub(crate) fn pieces_of(request: DeviceRequest, schemas: &[Schema]) -> Result<Vec<u32>> {
    let unlimited: Vec<_> = schemas.iter().map(|schema| Schema { most_bank_slots: None, ..schema.clone() }).collect();
    let wanted = DevicePlan::new(request, &unlimited)?;
    let pieces = |(schema, resident): (&Schema, &u32)| {
        let layers = schema.layers.len().max(1) as u32;
        let room = schema.most_resident(wanted.transient_slots);
        let layers_in_one = (u64::from(room) * u64::from(layers)).checked_div((*resident).into()).unwrap_or(u64::MAX);
        layers.div_ceil(layers_in_one.clamp(1, layers.into()) as u32)
    };
    Ok(schemas.iter().zip(&wanted.resident_slots).map(pieces).collect())
}

/// R and P must hold the experts of the layer that is computing and of the next.
fn at_least_two_tokens(name: &str, asked: Option<u32>, top_k: u32) -> Result<u32> {
    let least = 2 * top_k;
    let slots = asked.unwrap_or(least);
    if slots < least {
        return Err(Error::invalid(format!("{name} is {slots}, and must be at least 2 x top-k, which is {least}")));
    }
    if slots > MAX_TRANSIENT {
        return Err(Error::new(Code::Limit, format!("{name} is {slots}: the limit is {MAX_TRANSIENT}")));
    }
    Ok(slots)
}

/// Gives each schema its least, and then the same share of its experts, as far as whole slots allow.
fn share_out(schemas: &[Schema], transient_slots: u32, most_slots: u32, mut bytes: u64) -> Vec<u32> {
    let mut slots: Vec<u32> = schemas.iter().map(|schema| schema.least_resident(transient_slots)).collect();
    for (schema, &least) in schemas.iter().zip(&slots) {
        bytes -= schema.bytes(least);
    }
    for _ in least_resident(schemas, transient_slots)..most_slots {
        let share = |index: usize| f64::from(slots[index] + 1) / f64::from(schemas[index].experts);
        let most = |schema: &Schema| schema.experts.min(schema.most_resident(transient_slots));
        let can_grow = |&index: &usize| slots[index] < most(&schemas[index]) && schemas[index].expert_bytes <= bytes;
        let growable = (0..slots.len()).filter(can_grow);
        let Some(index) = growable.min_by(|&a, &b| share(a).total_cmp(&share(b))) else { break };
        slots[index] += 1;
        bytes -= schemas[index].expert_bytes;
    }
    slots
}

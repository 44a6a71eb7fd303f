//! `expert_arena_tier_*` and `expert_arena_roller_*`

use std::sync::Mutex;

use super::arena::{ARENAS, policy_from};
use super::boundary::guarded;
use super::handles::{Handle, Table, exclusively};
use super::host_device::device_from;
use super::pointers::{In, Out};
use super::session::{SESSIONS, SessionHandle};
use super::types::{CDevice, CRolledLayer, CSchema, CTierConfig, given};
use crate::engine::settings::Settings;
use crate::sizing::device::{DevicePlan, DeviceRequest, Schema, USUAL_RESERVE, automatic_budget, pieces_of};
use crate::tier::device::{Batch, DeviceTier, Options, RolledLayer, Roller, Span};
use crate::{Arena, Error, MAX_BATCH_IDS, MAX_LAYERS, MAX_PART_BYTES, MAX_PARTS, Result, Session};

const NO_COLD_ADMISSION: u32 = 1;
const DEMOTE: u32 = 2;
const NO_PINNED_L2: u32 = 4;
const MAX_DEVICES: usize = 64;

pub(super) type TierHandle = Handle<Mutex<DeviceTier>>;
type RollerHandle = Handle<Mutex<Roller>>;

pub(super) static TIERS: Table<Mutex<DeviceTier>> = Table::new("tier");
static ROLLERS: Table<Mutex<Roller>> = Table::new("roller");

fn schemas_from(schemas: In<CSchema>, count: usize) -> Result<Vec<Schema>> {
    let schema_from = |schema: &CSchema| {
        let layers = schema.layers.optional_slice(schema.layer_count, MAX_LAYERS, "layers")?;
        let layers = layers.iter().map(|&layer| layer as usize).collect();
        let &CSchema { first_bank, top_k, experts, expert_bytes, .. } = schema;
        let most_bank_slots = given(schema.most_bank_slots.min(u32::MAX.into()) as u32);
        let batch_experts = schema.batch_experts.min(u32::MAX.into()) as u32;
        let device = schema.device as usize;
        Ok(Schema { device, first_bank, top_k, experts, expert_bytes, layers, most_bank_slots, batch_experts })
    };
    schemas.read_all(count, MAX_LAYERS, "schemas")?.iter().map(schema_from).collect()
}

fn request_from(config: &CTierConfig) -> DeviceRequest {
    DeviceRequest {
        resident_slots: given(config.k),
        budget_bytes: given(config.budget_bytes),
        transient_slots: given(config.r),
        ring_buffers: given(config.p),
    }
}

/// A percentage is of `device_bytes`.
pub(super) fn tier_config_of(chosen: &Settings, device_bytes: u64) -> CTierConfig {
    let flag_if = |is_set: bool, flag| if is_set { flag } else { 0 };
    CTierConfig {
        size: size_of::<CTierConfig>() as u32,
        policy: chosen.l1_policy as u32,
        flags: flag_if(!chosen.admits_cold, NO_COLD_ADMISSION)
            | flag_if(chosen.demotes, DEMOTE)
            | flag_if(!chosen.pins_l2, NO_PINNED_L2),
        k: chosen.resident_slots.unwrap_or(0),
        r: chosen.transient_slots.unwrap_or(0),
        p: chosen.ring_buffers.unwrap_or(0),
        budget_bytes: chosen.l1_size.and_then(|size| size.bytes(device_bytes)).unwrap_or(0),
    }
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_tier_budget(
    schemas: In<CSchema>,
    schema_count: usize,
    free_bytes: In<u64>,
    reserved_bytes: In<u64>,
    device_count: usize,
    budget_bytes: Out<u64>,
) -> i32 {
    guarded(|| {
        let budget_bytes = budget_bytes.check("budget_bytes")?;
        let schemas = schemas_from(schemas, schema_count)?;
        let mut spare = free_bytes.slice(device_count, MAX_DEVICES, "free_bytes")?.to_vec();
        let reserved = reserved_bytes.optional_slice(device_count, MAX_DEVICES, "reserved_bytes")?;
        for (device, spare) in spare.iter_mut().enumerate() {
            *spare = spare.saturating_sub(reserved.get(device).copied().unwrap_or(USUAL_RESERVE));
        }
        budget_bytes.set(automatic_budget(&schemas, &spare)?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_tier_pieces(
    config: In<CTierConfig>,
    schemas: In<CSchema>,
    schema_count: usize,
    pieces: Out<u32>,
) -> i32 {
    guarded(|| {
        let mut pieces = pieces.check("pieces")?;
        let found = pieces_of(request_from(&config.read("config")?), &schemas_from(schemas, schema_count)?)?;
        pieces.slice(schema_count).copy_from_slice(&found);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_tier_plan(
    config: In<CTierConfig>,
    schemas: In<CSchema>,
    schema_count: usize,
    slots: Out<u32>,
    ring_bytes: Out<u64>,
) -> i32 {
    guarded(|| {
        let mut slots = slots.check("slots")?;
        let ring_bytes = ring_bytes.check("ring_bytes")?;
        let config = config.read("config")?;
        let schemas = schemas_from(schemas, schema_count)?;
        let plan = DevicePlan::new(request_from(&config), &schemas)?;
        for (slots, resident) in slots.slice(schema_count).iter_mut().zip(&plan.resident_slots) {
            *slots = resident + plan.transient_slots;
        }
        ring_bytes
            .set(u64::from(plan.ring_buffers) * schemas.iter().map(|schema| schema.expert_bytes).max().unwrap_or(0));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_tier_new(
    arena: Handle<Arena>,
    config: In<CTierConfig>,
    schemas: In<CSchema>,
    schema_count: usize,
    devices: In<CDevice>,
    device_count: usize,
    tier: Out<TierHandle>,
) -> i32 {
    guarded(|| {
        let arena = ARENAS.get(arena)?;
        let config = config.read("config")?;
        let tier = tier.check("tier")?;
        if config.flags & !(NO_COLD_ADMISSION | DEMOTE | NO_PINNED_L2) != 0 {
            return Err(Error::invalid(format!("unknown flags in {:#x}", config.flags)));
        }
        let options = Options {
            policy: policy_from(config.policy)?,
            admit_cold: config.flags & NO_COLD_ADMISSION == 0,
            demote: config.flags & DEMOTE != 0,
            pin_l2: config.flags & NO_PINNED_L2 == 0,
        };
        let schemas = schemas_from(schemas, schema_count)?;
        let plan = DevicePlan::new(request_from(&config), &schemas)?;
        let open = |(index, device): (usize, CDevice)| {
            let schema = schemas.iter().find(|schema| schema.device == index);
            device_from(
                device,
                schema.ok_or_else(|| Error::invalid(format!("device {index} has no schema")))?.first_bank,
            )
        };
        let devices = devices
            .read_all(device_count, MAX_DEVICES, "devices")?
            .into_iter()
            .enumerate()
            .map(open)
            .collect::<Result<_>>()?;
        tier.set(TIERS.insert(Mutex::new(DeviceTier::new(&*arena, options, &plan, &schemas, devices)?)));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_tier_free(tier: TierHandle) -> i32 {
    guarded(|| TIERS.remove(tier))
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_tier_trial(
    tier: TierHandle,
    schema: u32,
    parts: In<u8>,
    bytes: usize,
    slot: Out<u32>,
) -> i32 {
    guarded(|| {
        let slot = slot.check("slot")?;
        let parts = parts.slice(bytes, MAX_PARTS * MAX_PART_BYTES as usize, "parts")?;
        slot.set(exclusively(&*TIERS.get(tier)?)?.upload_trial(schema as usize, parts)?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_tier_input(
    tier: TierHandle,
    session: SessionHandle,
    layer: u32,
    tokens: usize,
    width: usize,
    input: Out<*mut f32>,
) -> i32 {
    guarded(|| {
        let input = input.check("input")?;
        let tier = TIERS.get(tier)?;
        let session = SESSIONS.get(session)?;
        let mut tier = exclusively(&tier)?;
        let session = exclusively(&session)?;
        session.experts_in(layer)?;
        let room = tier.room_for_input(&*session, layer, tokens, width);
        input.set(if room.is_empty() { std::ptr::null_mut() } else { room.as_mut_ptr() });
        Ok(())
    })
}

type Placement = fn(&mut DeviceTier, &mut Session, Batch, &mut [i32]) -> Result<()>;

fn batch_from(layer: u32, ids: &In<i32>, tokens: usize, top_k: u32) -> Result<Batch<'_>> {
    Ok(Batch { layer, ids: ids.slice(tokens.saturating_mul(top_k as usize), MAX_BATCH_IDS, "ids")?, top_k })
}

fn place_with(call: Placement, tier: TierHandle, session: SessionHandle, batch: Batch, slots: Out<i32>) -> Result<()> {
    let tier = TIERS.get(tier)?;
    let session = SESSIONS.get(session)?;
    let mut slots = slots.check("slots")?;
    let mut tier = exclusively(&tier)?;
    let mut session = exclusively(&session)?;
    let slots = slots.slice(session.experts_in(batch.layer)?);
    call(&mut tier, &mut session, batch, slots)
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_tier_place(
    tier: TierHandle,
    session: SessionHandle,
    layer: u32,
    ids: In<i32>,
    tokens: usize,
    top_k: u32,
    slots: Out<i32>,
) -> i32 {
    guarded(|| place_with(DeviceTier::place, tier, session, batch_from(layer, &ids, tokens, top_k)?, slots))
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_tier_lend(
    tier: TierHandle,
    session: SessionHandle,
    layer: u32,
    ids: In<i32>,
    tokens: usize,
    top_k: u32,
    slots: Out<i32>,
) -> i32 {
    guarded(|| place_with(DeviceTier::lend, tier, session, batch_from(layer, &ids, tokens, top_k)?, slots))
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_tier_end_step(tier: TierHandle) -> i32 {
    guarded(|| exclusively(&*TIERS.get(tier)?)?.end_step())
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_roller_new(
    arena: Handle<Arena>,
    device: In<CDevice>,
    layers: In<CRolledLayer>,
    layer_count: usize,
    roller: Out<RollerHandle>,
) -> i32 {
    guarded(|| {
        let arena = ARENAS.get(arena)?;
        let roller = roller.check("roller")?;
        let layers = layers.read_all(layer_count, MAX_LAYERS, "layers")?;
        if layers.iter().any(|layer| layer.image.is_null() || layer.bytes == 0) {
            return Err(Error::invalid("a rolled layer has no image"));
        }
        let layers =
            layers.iter().map(|layer| RolledLayer { block: layer.block, image: Span::new(layer.image, layer.bytes) });
        let device = device_from(device.read("device")?, 0)?;
        roller.set(ROLLERS.insert(Mutex::new(Roller::new(&*arena, device, layers.collect()))));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_roller_free(roller: RollerHandle) -> i32 {
    guarded(|| ROLLERS.remove(roller))
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_roller_enter(roller: RollerHandle, index: u32) -> i32 {
    guarded(|| exclusively(&*ROLLERS.get(roller)?)?.enter(index as usize))
}

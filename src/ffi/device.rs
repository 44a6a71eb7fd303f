//! `expert_arena_tier_*` and `expert_arena_roller_*`

use parking_lot::Mutex;

use super::arena::{ARENAS, policy_from};
use super::boundary::guarded;
use super::handles::{Handle, Table, exclusively};
use super::host_device::device_from;
use super::pointers::{In, Out};
use super::session::{SESSIONS, SessionHandle};
use super::types::{CDevice, CRolledLayer, CSchema, CTierConfig};
use crate::tier::device::{Options, Plan, Request, RolledLayer, Roller, Schema, Span, Tier};
use crate::{Arena, Error, MAX_BATCH_IDS, MAX_LAYERS, Result, Session};

const NO_COLD_ADMISSION: u32 = 1;
const DEMOTE: u32 = 2;
const NO_PINNED_L2: u32 = 4;
const MAX_DEVICES: usize = 64;

type TierHandle = Handle<Mutex<Tier>>;
type RollerHandle = Handle<Mutex<Roller>>;

static TIERS: Table<Mutex<Tier>> = Table::new("tier");
static ROLLERS: Table<Mutex<Roller>> = Table::new("roller");

fn plan_from(config: &CTierConfig, schemas: In<CSchema>, count: usize) -> Result<(Plan, Vec<Schema>)> {
    let schema_from = |schema: &CSchema| {
        let layers =
            schema.layers.optional_slice(schema.layer_count, MAX_LAYERS, "layers")?.iter().map(|&layer| layer as usize);
        let &CSchema { first_bank, top_k, experts, expert_bytes, .. } = schema;
        Ok(Schema {
            device: schema.device as usize,
            first_bank,
            top_k,
            experts,
            expert_bytes,
            layers: layers.collect(),
        })
    };
    let schemas =
        schemas.read_all(count, MAX_LAYERS, "schemas")?.iter().map(schema_from).collect::<Result<Vec<_>>>()?;
    let given = |slots: u32| Some(slots).filter(|&slots| slots > 0);
    let budget_bytes = Some(config.budget_bytes).filter(|&bytes| bytes > 0);
    Ok((
        Plan::new(Request { k: given(config.k), budget_bytes, r: given(config.r), p: given(config.p) }, &schemas)?,
        schemas,
    ))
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
        let (mut slots, ring_bytes) = (slots.check("slots")?, ring_bytes.check("ring_bytes")?);
        let (plan, schemas) = plan_from(&config.read("config")?, schemas, schema_count)?;
        slots.slice(schema_count).iter_mut().zip(&plan.k).for_each(|(slots, k)| *slots = k + plan.r);
        ring_bytes.set(u64::from(plan.p) * schemas.iter().map(|schema| schema.expert_bytes).max().unwrap_or(0));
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
        let (arena, config, tier) = (ARENAS.get(arena)?, config.read("config")?, tier.check("tier")?);
        if config.flags & !(NO_COLD_ADMISSION | DEMOTE | NO_PINNED_L2) != 0 {
            return Err(Error::invalid(format!("unknown flags in {:#x}", config.flags)));
        }
        let options = Options {
            policy: policy_from(config.policy)?,
            admit_cold: config.flags & NO_COLD_ADMISSION == 0,
            demote: config.flags & DEMOTE != 0,
            pin_l2: config.flags & NO_PINNED_L2 == 0,
        };
        let (plan, schemas) = plan_from(&config, schemas, schema_count)?;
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
        tier.set(TIERS.insert(Mutex::new(Tier::new(&arena, options, &plan, &schemas, devices)?)));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_tier_free(tier: TierHandle) -> i32 {
    guarded(|| TIERS.remove(tier))
}

type Placement = fn(&mut Tier, &mut Session, u32, &[i32], u32, &mut [i32]) -> Result<()>;

fn place_with(
    call: Placement,
    handles: (TierHandle, SessionHandle),
    layer: u32,
    ids: In<i32>,
    shape: (usize, u32),
    slots: Out<i32>,
) -> i32 {
    guarded(|| {
        let (tier, session, mut slots) = (TIERS.get(handles.0)?, SESSIONS.get(handles.1)?, slots.check("slots")?);
        let (mut tier, mut session, (tokens, top_k)) = (exclusively(&tier)?, exclusively(&session)?, shape);
        let slots = slots.slice(session.experts_in(layer)?);
        call(
            &mut tier,
            &mut session,
            layer,
            ids.slice(tokens.saturating_mul(top_k as usize), MAX_BATCH_IDS, "ids")?,
            top_k,
            slots,
        )
    })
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
    place_with(Tier::place, (tier, session), layer, ids, (tokens, top_k), slots)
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
    place_with(Tier::lend, (tier, session), layer, ids, (tokens, top_k), slots)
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
        let (arena, roller, layers) =
            (ARENAS.get(arena)?, roller.check("roller")?, layers.read_all(layer_count, MAX_LAYERS, "layers")?);
        if layers.iter().any(|layer| layer.image.is_null() || layer.bytes == 0) {
            return Err(Error::invalid("a rolled layer has no image"));
        }
        let layers =
            layers.iter().map(|layer| RolledLayer { block: layer.block, image: Span::new(layer.image, layer.bytes) });
        roller.set(ROLLERS.insert(Mutex::new(Roller::new(
            &arena,
            device_from(device.read("device")?, 0)?,
            layers.collect(),
        )?)));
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

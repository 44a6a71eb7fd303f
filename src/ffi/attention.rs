//! `expert_arena_attend`

use super::boundary::guarded;
use super::pointers::{In, Out};
use super::types::{CAttention, CRows};
use crate::kernels::attention::{self, Attention, CacheFormat, CacheRows, Order, Strided};
use crate::{Error, Result};

const ATTEND_BY_POSITION: u32 = 0;
const ATTEND_BY_POSITION_IN_PARTS: u32 = 1;
const ATTEND_BY_TILE: u32 = 2;
const ATTEND_IN_STRANDS: u32 = 3;
const ATTEND_TO_ONE_STRAND: u32 = 4;
const ATTEND_JOIN_STRANDS: u32 = 5;
const STRANDS: usize = 4;
const _: () = assert!(STRANDS == attention::STRANDS);

/// For any count, so that no sum or product of two overflows.
const MAX_COUNT: usize = 1 << 30;

fn order_of(given: &CAttention) -> Result<Order> {
    let has_one_token = given.end_token.checked_sub(given.first_token) == Some(1);
    match given.order {
        ATTEND_BY_POSITION => Ok(Order::ByPosition),
        ATTEND_BY_POSITION_IN_PARTS => Ok(Order::ByPositionInParts),
        ATTEND_BY_TILE => Ok(Order::ByTile),
        ATTEND_IN_STRANDS => Ok(Order::InStrands),
        ATTEND_TO_ONE_STRAND | ATTEND_JOIN_STRANDS if !has_one_token => Err(Error::invalid("parts are of one token")),
        ATTEND_TO_ONE_STRAND if given.strand >= STRANDS => Err(Error::invalid("`strand` is out of range")),
        ATTEND_TO_ONE_STRAND => Ok(Order::OneStrand(given.strand)),
        ATTEND_JOIN_STRANDS => Ok(Order::JoinStrands),
        number => Err(Error::invalid(format!("unknown order {number}"))),
    }
}

fn strided(rows: CRows, alignment: usize, name: &str) -> Result<Strided> {
    let is_aligned = [rows.start.addr(), rows.stride, rows.head_stride].iter().all(|at| at.is_multiple_of(alignment));
    if rows.start.is_null() || !is_aligned {
        return Err(Error::invalid(format!("`{name}` is null or misaligned")));
    }
    Ok(Strided { start: rows.start, stride: rows.stride, head_stride: rows.head_stride })
}

fn cache_rows(rows: In<CRows>, name: &str) -> Result<CacheRows> {
    let rows = rows.read(name)?;
    Ok(CacheRows { rows: strided(rows, 1, name)?, format: CacheFormat::from_number(rows.format)?, width: rows.width })
}

fn attention_from(given: &CAttention) -> Result<Attention<'_>> {
    let order = order_of(given)?;
    let keys = cache_rows(given.keys, "keys")?;
    let values = cache_rows(given.values, "values")?;
    if order == Order::ByTile && (keys.format != CacheFormat::F16 || values.format != CacheFormat::F16) {
        return Err(Error::invalid("tiles need an F16 cache"));
    }
    if [given.end_token, given.end_head, given.end_position].iter().any(|&end| end > MAX_COUNT) {
        return Err(Error::invalid(format!("a range ends past {MAX_COUNT}")));
    }
    if !(1..=MAX_COUNT).contains(&given.heads_per_kv_head) {
        return Err(Error::invalid("`heads_per_kv_head` is out of range"));
    }
    if given.first_position > given.end_position {
        return Err(Error::invalid("the positions end before they start"));
    }
    let is_by_position = matches!(order, Order::ByPosition | Order::ByPositionInParts);
    let query_alignment = if is_by_position && keys.format == CacheFormat::Q8_0 { 1 } else { align_of::<f32>() };
    let outputs = strided(given.outputs.read("outputs")?, align_of::<f32>(), "outputs")?;
    let parts = match order {
        Order::OneStrand(_) | Order::JoinStrands => strided(given.parts.read("parts")?, align_of::<f32>(), "parts")?,
        _ => outputs,
    };
    Ok(Attention {
        order,
        queries: strided(given.queries.read("queries")?, query_alignment, "queries")?,
        keys,
        values,
        mask: strided(given.mask.read("mask")?, align_of::<u16>(), "mask")?,
        outputs,
        parts,
        tokens: given.first_token..given.end_token,
        heads: given.first_head..given.end_head,
        heads_per_kv_head: given.heads_per_kv_head,
        positions: given.first_position..given.end_position,
        cells: given.cells.optional_slice(given.end_position, MAX_COUNT, "cells")?,
        sinks: given.sinks.optional_slice(given.end_head, MAX_COUNT, "sinks")?,
        scale: given.scale,
        softcap: given.softcap,
        exp: given.exp.ok_or_else(|| Error::invalid("`exp` is null"))?,
        tanh: given.tanh.ok_or_else(|| Error::invalid("`tanh` is null"))?,
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_has_attention(lanes: u32, keys: In<CRows>, values: In<CRows>) -> i32 {
    guarded(|| {
        let keys = keys.read("keys")?;
        let values = values.read("values")?;
        CacheFormat::from_number(keys.format)?;
        CacheFormat::from_number(values.format)?;
        attention::find(lanes, Order::ByPosition, keys.width, values.width).map(drop)
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_attend(attention: In<CAttention>, scratch: Out<f32>, scratch_floats: usize) -> i32 {
    guarded(|| {
        let given = attention.read("attention")?;
        let attention = attention_from(&given)?;
        let kernel = attention::find(given.lanes, attention.order, attention.keys.width, attention.values.width)?;
        let least = attention.least_scratch();
        if scratch_floats < least {
            return Err(Error::invalid(format!("`scratch` has {scratch_floats} floats, and needs {least}")));
        }
        let mut scratch = scratch.check("scratch")?;
        // SAFETY: the kernel was found for this CPU and these widths, and the caller vouches for the pointers' extents.
        unsafe { kernel(&attention, scratch.slice(scratch_floats.min(MAX_COUNT))) };
        Ok(())
    })
}

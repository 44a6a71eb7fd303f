//! How many slots each schema gets, and the rules that K, R and P must keep.

use crate::MIB;
use crate::cache::layout::{MAX_EXPERTS, MAX_EXPERTS_PER_LAYER};
use crate::error::{Code, Error, Result};

/// A host may round each schema's banks up by this much in all.
const ALIGNMENT_ALLOWANCE: u64 = 4096;
const MAX_TRANSIENT: u32 = 2 * MAX_EXPERTS_PER_LAYER;

/// Layers on one device whose experts have the same part types and shapes. They share banks, one for each part.
#[derive(Clone, Debug)]
pub struct Schema {
    pub device: usize,
    pub first_bank: u32,
    pub top_k: u32,
    /// Over all its layers.
    pub experts: u32,
    pub expert_bytes: u64,
    pub layers: Vec<usize>,
}

/// Exactly one of `k` and `budget_bytes` is given. R and P default to their least.
#[derive(Clone, Copy, Debug, Default)]
pub struct Request {
    pub k: Option<u32>,
    pub budget_bytes: Option<u64>,
    pub r: Option<u32>,
    pub p: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    /// By schema.
    pub k: Vec<u32>,
    pub r: u32,
    pub p: u32,
    /// Device memory, with the spare slot that ends each bank.
    pub bytes: u64,
    pub budget_bytes: u64,
}

impl Plan {
    pub fn new(request: Request, schemas: &[Schema]) -> Result<Self> {
        let is_sane = |schema: &Schema| {
            (1..=MAX_EXPERTS_PER_LAYER.min(schema.experts)).contains(&schema.top_k)
                && (1..1 << 34).contains(&schema.expert_bytes)
        };
        if schemas.is_empty()
            || !schemas.iter().all(is_sane)
            || schemas.iter().map(|schema| u64::from(schema.experts)).sum::<u64>() > MAX_EXPERTS as u64
        {
            return Err(Error::new(Code::Limit, "a schema's experts, top-k or size is out of range"));
        }
        let top_k = schemas.iter().map(|schema| schema.top_k).max().unwrap_or(1);
        let transient = |name: &str, asked: Option<u32>| match asked.unwrap_or(2 * top_k) {
            slots if slots < 2 * top_k => Err(Error::invalid(format!(
                "{name} is {slots}, and must be at least 2 x top-k, which is {}",
                2 * top_k
            ))),
            slots if slots > MAX_TRANSIENT => {
                Err(Error::new(Code::Limit, format!("{name} is {slots}: the limit is {MAX_TRANSIENT}")))
            }
            slots => Ok(slots),
        };
        let (r, p) = (transient("R", request.r)?, transient("P", request.p)?);
        let fixed: u64 =
            schemas.iter().map(|schema| schema.expert_bytes * u64::from(r + 1) + ALIGNMENT_ALLOWANCE).sum();
        let grow = |slots: u32, bytes: u64| Self::grow(schemas, slots, bytes);
        let bytes_of = |k: &[u32]| {
            fixed + schemas.iter().zip(k).map(|(schema, &k)| schema.expert_bytes * u64::from(k)).sum::<u64>()
        };
        let k = match (request.k, request.budget_bytes) {
            (Some(k), None) if k < top_k => {
                return Err(Error::invalid(format!("K is {k}, and must be at least top-k, which is {top_k}")));
            }
            (Some(k), None) => grow(k, u64::MAX),
            (None, Some(budget)) => {
                let least = bytes_of(&grow(top_k, u64::MAX));
                if budget < least {
                    let (asked, least) = (budget / MIB, least.div_ceil(MIB));
                    let rule = format!("an L1 budget of {asked} MiB is too small for top-k K slots and {r} R slots");
                    return Err(Error::new(
                        Code::BudgetTooSmall,
                        format!("{rule}: the smallest that works is {least} MiB"),
                    ));
                }
                grow(u32::MAX, budget - fixed)
            }
            _ => return Err(Error::invalid("L1 takes its size as K slots or as a budget, one or the other")),
        };
        let bytes = bytes_of(&k);
        Ok(Self { k, r, p, bytes, budget_bytes: request.budget_bytes.unwrap_or(bytes) })
    }

    /// Gives each schema the same share of its experts, as far as whole slots allow.
    fn grow(schemas: &[Schema], slots: u32, mut bytes: u64) -> Vec<u32> {
        let mut k = vec![0; schemas.len()];
        for _ in 0..slots {
            let share = |index: usize| f64::from(k[index] + 1) / f64::from(schemas[index].experts);
            let growable =
                (0..k.len()).filter(|&index| k[index] < schemas[index].experts && schemas[index].expert_bytes <= bytes);
            let Some(index) = growable.min_by(|&a, &b| share(a).total_cmp(&share(b))) else { break };
            k[index] += 1;
            bytes -= schemas[index].expert_bytes;
        }
        k
    }
}

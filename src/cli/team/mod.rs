//! Several machines that serve one model: what they offer, which layers each takes, and the flags that say so.

mod chosen;
mod record;
mod report;
mod split;
mod survey;

use anyhow::{Context, Result};

use crate::planning::flags::Flag;
use crate::planning::server_flags::ServerFlags;
use report::Basis;
pub(crate) use report::Report;
pub(crate) use split::Load;
use split::Offer;
pub(crate) use survey::{Addresses, Local, Survey};

/// Logits are hundreds of kilobytes for each token, and what they are computed from is a few.
const OUTPUT_STAYS_HERE: &str = "^(output|token_embd)[._]=CPU";

pub(crate) struct Team {
    /// This machine, and then each RPC device in the order of its layers.
    offers: Vec<Offer>,
    /// How many blocks each takes.
    counts: Vec<usize>,
    basis: Basis,
}

impl Team {
    /// The user's own split, or else the one from earlier starts, or else the best for the machines as they are now.
    pub(crate) fn divide(load: &Load, survey: &Survey, local: Local, given: ServerFlags) -> Result<Self> {
        let mut offers = survey.offers(load, local)?;
        if let Some(counts) = chosen::counts(given, load.blocks(), &offers)? {
            split::check(&offers, &counts)?;
            return Ok(Self { offers, counts, basis: Basis::Given });
        }
        // Workers that have only some shards can be named in any order.
        offers[1..].sort_by_key(Offer::middle_block);
        if let Some(counts) = record::read(load, &offers).filter(|counts| split::check(&offers, counts).is_ok()) {
            return Ok(Self { offers, counts, basis: Basis::Kept });
        }
        let counts = split::best(load, &offers).with_context(|| split::obstacle(&offers))?;
        Ok(Self { offers, counts, basis: Basis::Planned })
    }

    /// Bits may follow the split, so later starts take the same one.
    pub(crate) fn keep(&self, load: &Load) {
        if self.basis != Basis::Planned {
            return;
        }
        if let Err(error) = record::write(load, &self.offers, &self.counts) {
            eprintln!("warning: the next start may split the layers otherwise: {error:#}");
        }
    }

    /// They take the place of the user's `-ts` and `-ngl`.
    pub(crate) fn flags(&self) -> Vec<Flag> {
        let mut addresses: Vec<&str> = self.offers[1..].iter().map(|offer| offer.address.as_str()).collect();
        addresses.dedup();
        let mut shares = self.counts[1..].to_vec();
        // llama.cpp counts the output as one more layer, of the last device's.
        let last = shares.iter().rposition(|&count| count > 0).unwrap_or(0);
        shares[last] += 1;
        let devices: Vec<String> = (0..shares.len()).map(|number| format!("RPC{number}")).collect();
        let share_list: Vec<String> = shares.iter().map(usize::to_string).collect();
        vec![
            Flag::always("--rpc", addresses.join(",")),
            Flag::always("-dev", devices.join(",")),
            Flag::always("-ngl", shares.iter().sum::<usize>()),
            Flag::always("-ts", share_list.join(",")),
            Flag::always("-ot", OUTPUT_STAYS_HERE),
            Flag::always("--fit", "off"),
        ]
    }

    pub(crate) fn report(&self, load: &Load) -> Report {
        Report::of(load, &self.offers, &self.counts, self.basis)
    }
}

/// A token's reading time, in seconds, if a twin of this machine took half of the layers.
pub(crate) fn reads_with_twin(load: &Load, local: Local) -> Option<f64> {
    let offers = [Offer::local(load, local), Offer::local(load, local)];
    let counts = split::best(load, &offers)?;
    Some(Report::of(load, &offers, &counts, Basis::Planned).read_seconds_per_token)
}

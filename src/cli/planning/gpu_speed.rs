//! The decode speed of each placement on a GPU. These estimates have never been compared with a real one.

use serde::Serialize;

use super::sizes::Sizes;
use super::speed::{LIKELY, usual_miss_rate};

/// A laptop's link, or PCIe 3, until `doctor --gpu` has measured this one.
const USUAL_LINK: f64 = 12e9;
/// What a mid-range card multiplies in a second, in bytes.
const DEVICE_PRODUCTS: f64 = 250e9;
/// For each layer whose routes come back to the host, in seconds.
const ROUND_TRIP: f64 = 50e-6;

/// In bytes a second.
#[derive(Clone, Copy)]
pub(crate) struct HostRates {
    pub products: f64,
    pub disk: f64,
    pub link: Option<f64>,
}

#[derive(Serialize)]
pub(crate) struct GpuSpeed {
    pub share_on_device: f64,
    pub link_bytes_per_second: f64,
    pub is_link_measured: bool,
    pub whole_layers_tokens_per_second: f64,
    pub l1_tokens_per_second: f64,
}

impl GpuSpeed {
    /// The shares are of all the experts. Whole layers need no copy in RAM, and L1's experts do.
    pub(crate) fn predict(sizes: &Sizes, share_on_device: f64, share_in_ram: f64, rates: HostRates) -> Self {
        let link = rates.link.unwrap_or(USUAL_LINK);
        let dense_bytes = sizes.dense_bytes_per_token as f64;
        let expert_bytes = sizes.expert_bytes_per_token as f64;
        let missed_bytes = |share: f64| usual_miss_rate(sizes, share.min(1.0), LIKELY.locality) * expert_bytes;
        let round_trips = sizes.moe_layers as f64 * ROUND_TRIP;

        let left = 1.0 - share_on_device;
        let on_device = (dense_bytes + share_on_device * expert_bytes) / DEVICE_PRODUCTS;
        let on_cpu = left * (expert_bytes / rates.products + round_trips);
        let whole_layers = LIKELY.overlapped(on_device + on_cpu, left * missed_bytes(share_in_ram / left) / rates.disk);

        let compute = (dense_bytes + expert_bytes) / DEVICE_PRODUCTS + round_trips;
        let uploads = missed_bytes(share_on_device) / link;
        let l1 = LIKELY.overlapped(compute + uploads, missed_bytes(share_in_ram.max(share_on_device)) / rates.disk);
        Self {
            share_on_device,
            link_bytes_per_second: link,
            is_link_measured: rates.link.is_some(),
            whole_layers_tokens_per_second: whole_layers.recip(),
            l1_tokens_per_second: l1.recip(),
        }
    }
}

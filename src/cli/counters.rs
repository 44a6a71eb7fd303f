//! What a server's counters did between two readings of `GET /expert-cache`.

use serde_json::Value;

pub(crate) struct Counters {
    pub before: Value,
    pub after: Value,
}

fn sum_over_layers(reading: &Value, name: &str) -> f64 {
    let layers = reading["layers"].as_array().into_iter().flatten();
    layers.filter_map(|layer| layer[name].as_f64()).sum()
}

impl Counters {
    /// By JSON pointer. `None` if the server has no such counter.
    pub(crate) fn growth(&self, pointer: &str) -> Option<f64> {
        Some(self.after.pointer(pointer)?.as_f64()? - self.before.pointer(pointer)?.as_f64()?)
    }

    /// The share of routes that needed no read. `None` if there were no routes.
    pub(crate) fn hit_rate(&self) -> Option<f64> {
        let growth = |name| sum_over_layers(&self.after, name) - sum_over_layers(&self.before, name);
        let hits = growth("l1_hits") + growth("hits");
        let routes = hits + growth("misses");
        (routes > 0.0).then_some(hits / routes)
    }
}

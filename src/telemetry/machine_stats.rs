//! The main counters of each machine that has some of a model's layers.

use serde::{Deserialize, Serialize};

use super::prometheus::Page;
use super::stats::Stats;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct MachineStats {
    /// As given to `--rpc`, or `local`.
    pub address: String,
    /// If it is not, the rest is what it last said.
    pub is_connected: bool,
    /// The blocks whose experts it has.
    pub layers: Vec<u32>,
    pub expert_bytes: u64,
    pub allocated_bytes: u64,
    pub hits: u64,
    pub misses: u64,
    /// From the model's files and the SSD tier.
    pub bytes_read: u64,
    pub failed_reads: u64,
    pub stall_seconds: f64,
    pub expert_seconds: f64,
}

impl MachineStats {
    pub(crate) fn local(stats: &Stats) -> Self {
        let mut layers: Vec<u32> = stats.layers.iter().map(|layer| layer.layer).collect();
        layers.dedup();
        Self {
            address: "local".to_owned(),
            is_connected: true,
            layers,
            expert_bytes: stats.source.expert_bytes,
            allocated_bytes: stats.l2.allocated_bytes,
            hits: stats.l2.hits,
            misses: stats.l2.misses,
            bytes_read: stats.source.bytes_read + stats.ssd.map_or(0, |ssd| ssd.bytes_read),
            failed_reads: stats.source.failed_reads,
            stall_seconds: stats.stall_seconds,
            expert_seconds: stats.expert_seconds,
        }
    }

    fn label(&self) -> String {
        let escaped = self.address.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        format!("{{machine=\"{escaped}\"}}")
    }

    pub(crate) fn prometheus(machines: &[Self]) -> String {
        if machines.is_empty() {
            return String::new();
        }
        let mut page = Page::default();
        let mut add = |name: &str, help: &str, field: fn(&Self) -> f64| {
            let samples = machines.iter().map(|machine| (machine.label(), field(machine)));
            page.family(&format!("machine_{name}"), help, samples);
        };
        add("connected", "Whether the machine answers.", |machine| machine.is_connected.into());
        add("layers", "Layers whose experts it has.", |machine| machine.layers.len() as f64);
        add("expert_bytes", "The size of those experts.", |machine| machine.expert_bytes as f64);
        add("allocated_bytes", "Memory that its arena has taken.", |machine| machine.allocated_bytes as f64);
        add("hits_total", "Routed experts found in its arena.", |machine| machine.hits as f64);
        add("misses_total", "Routed experts that it had to read.", |machine| machine.misses as f64);
        add("read_bytes_total", "Expert bytes read from its disks.", |machine| machine.bytes_read as f64);
        add("failed_reads_total", "Reads that failed after retries.", |machine| machine.failed_reads as f64);
        add("stall_seconds_total", "Time that it waited for reads.", |machine| machine.stall_seconds);
        add("expert_seconds_total", "Its time in expert products.", |machine| machine.expert_seconds);
        page.into_text()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_stays_one_label() {
        let machine = MachineStats { address: "a\"} 1\nb\\".to_owned(), hits: 3, ..MachineStats::default() };
        assert!(MachineStats::prometheus(&[machine]).contains(r#"machine_hits_total{machine="a\"} 1\nb\\"} 3"#));
    }
}

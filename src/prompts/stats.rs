//! The store's counters.

use std::fmt::Write;

use serde::Serialize;

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(crate) struct PromptStats {
    pub budget_bytes: u64,
    pub used_bytes: u64,
    pub entries: u64,
    pub pending: u64,
    pub pending_bytes: u64,
    pub index_bytes: u64,
    pub lookups: u64,
    pub hits: u64,
    pub tokens_restored: u64,
    pub bytes_read: u64,
    pub writes: u64,
    pub bytes_written: u64,
    pub failed_writes: u64,
    pub skipped: u64,
    pub corrupt: u64,
    pub evictions: u64,
    pub expired: u64,
    pub timeouts: u64,
}

impl PromptStats {
    pub(crate) fn prometheus(&self) -> String {
        let mut page = String::new();
        for (name, help, value) in [
            ("budget_bytes", "The directory's cap.", self.budget_bytes),
            ("used_bytes", "What the directory holds, for every model.", self.used_bytes),
            ("entries", "Prompts in the directory, for every model.", self.entries),
            ("pending", "Prompts on their way to the disk.", self.pending),
            ("pending_bytes", "The memory that those hold.", self.pending_bytes),
            ("index_bytes", "The memory that this model's stored tokens hold.", self.index_bytes),
            ("lookups_total", "Requests that were looked up.", self.lookups),
            ("hits_total", "Requests that began from a stored prompt.", self.hits),
            ("restored_tokens_total", "Tokens that those were spared.", self.tokens_restored),
            ("read_bytes_total", "Bytes of state read.", self.bytes_read),
            ("writes_total", "Prompts written.", self.writes),
            ("written_bytes_total", "Bytes written.", self.bytes_written),
            ("failed_writes_total", "Writes that failed.", self.failed_writes),
            ("skipped_total", "Saves given up, for want of memory, time or room.", self.skipped),
            ("corrupt_total", "Entries that failed their check.", self.corrupt),
            ("evictions_total", "Entries removed to make room.", self.evictions),
            ("expired_total", "Entries removed for their age.", self.expired),
            ("timeouts_total", "Look-ups given up, as the disk was too slow.", self.timeouts),
        ] {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            let name = format!("llamacpp:expert_cache_prompts_{name}");
            let _ = writeln!(page, "# HELP {name} {help}\n# TYPE {name} {kind}\n{name} {value}");
        }
        page
    }
}

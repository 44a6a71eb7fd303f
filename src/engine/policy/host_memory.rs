//! The sums over what a host has in memory besides experts. `sizing` then divides what is left.

use serde::{Deserialize, Serialize};

use crate::MIB;
use crate::arena::Config;
use crate::sizing::HostMemory;

pub(crate) const OVERRIDE_ADVICE: &str = "if the system reports too little, state it with --expert-cache-available-mib";

/// What a model and its context have in RAM.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
#[repr(C)]
pub(crate) struct RamUse {
    /// These two have been written, so the OS counts them as taken.
    pub weight_bytes: u64,
    pub kv_cache_bytes: u64,
    /// This has not.
    pub compute_bytes: u64,
}

impl RamUse {
    fn total(self) -> u64 {
        self.weight_bytes + self.kv_cache_bytes + self.compute_bytes
    }
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct HostUse {
    /// Its weights include the lookup tables that stay on disk.
    pub target: RamUse,
    pub draft: RamUse,
    /// An image encoder's weights and compute buffers together.
    pub encoder_bytes: u64,
    /// The size of its file, if its weights are in RAM.
    pub encoder_file_bytes: u64,
    /// One checkpoint for each of the host's sequences.
    pub checkpoint_bytes: u64,
    /// The buffers in RAM through which experts go to a device.
    pub ring_bytes: u64,
    /// The part of L1 that is in the machine's own RAM.
    pub unified_l1_bytes: u64,
    /// Negative for no limit.
    pub prompt_cache_mib: i32,
    pub checkpoints: i32,
    pub micro_batch_tokens: u32,
}

impl HostUse {
    fn encoder_compute_bytes(&self) -> u64 {
        self.encoder_bytes.saturating_sub(self.encoder_file_bytes)
    }

    pub(crate) fn describe(&self, table_bytes: u64) -> String {
        let in_mib = |bytes: u64| (bytes + MIB / 2) / MIB;
        let dense = in_mib(self.target.weight_bytes.saturating_sub(table_bytes));
        let kv_cache = in_mib(self.target.kv_cache_bytes);
        let text = format!("the host has {dense} MiB of dense weights and {kv_cache} MiB of KV cache");
        if table_bytes == 0 {
            return text;
        }
        format!("{text}, and {} MiB of lookup tables that stay on disk", in_mib(table_bytes))
    }

    pub(crate) fn add_to(&self, config: &mut Config, table_bytes: u64) {
        config.host_memory = HostMemory {
            compute_bytes: self.target.compute_bytes,
            companion_bytes: self.draft.compute_bytes + self.encoder_compute_bytes(),
            table_bytes,
            prompt_cache_bytes: u64::try_from(self.prompt_cache_mib).map_or(u64::MAX, |mib| mib * MIB),
            checkpoint_bytes: self.checkpoint_bytes,
            checkpoints: self.checkpoints.max(0).cast_unsigned(),
        };
        config.reserved_bytes = self.ring_bytes;
        config.yields_to_host = true;
        // With unified memory, L1 and L2 are one pool, and share the budget for RAM.
        config.budget_bytes = config.budget_bytes.map(|bytes| bytes.saturating_sub(self.unified_l1_bytes).max(1));
    }

    /// What a sleeping server needs in order to load it all again.
    pub(crate) fn bytes_to_wake(&self, table_bytes: u64, smallest_arena: u64) -> u64 {
        self.target.total().saturating_sub(table_bytes) + self.draft.total() + self.encoder_bytes + smallest_arena
    }

    pub(crate) fn untouched(&self) -> Untouched {
        Untouched {
            bytes_per_token: self.target.compute_bytes / u64::from(self.micro_batch_tokens.max(1)),
            most_tokens: 0,
            encoder_bytes: self.encoder_compute_bytes(),
        }
    }
}

/// An elastic arena grows into buffers that have been reserved and not yet touched, as the OS counts them as free. Many
/// threads then touch them at once, so room is made just before they do.
#[derive(Default)]
pub(crate) struct Untouched {
    bytes_per_token: u64,
    most_tokens: u32,
    encoder_bytes: u64,
}

impl Untouched {
    /// A batch touches the compute buffers in proportion to its tokens.
    pub(crate) fn for_batch(&self, tokens: u32) -> u64 {
        self.bytes_per_token * u64::from(tokens.saturating_sub(self.most_tokens))
    }

    pub(crate) fn take_for_batch(&mut self, tokens: u32) -> u64 {
        let bytes = self.for_batch(tokens);
        self.most_tokens = self.most_tokens.max(tokens);
        bytes
    }

    pub(crate) fn take_for_encoder(&mut self) -> u64 {
        std::mem::take(&mut self.encoder_bytes)
    }
}

/// What an automatic L1 must leave on one device, as it is allocated before most of this.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct DeviceUse {
    pub compute_bytes: u64,
    pub draft_bytes: u64,
    pub encoder_bytes: u64,
    pub fit_target_bytes: u64,
    /// What the server has added to the user's `--fit-target`, for the encoder.
    pub added_to_fit_target: u64,
}

impl DeviceUse {
    fn shares(&self) -> [u64; 4] {
        let users_target = self.fit_target_bytes.saturating_sub(self.added_to_fit_target);
        [self.compute_bytes, self.draft_bytes, self.encoder_bytes, users_target]
    }

    pub(crate) fn reserve(&self) -> u64 {
        self.shares().iter().sum()
    }

    pub(crate) fn describe(&self, device: &str) -> String {
        let [compute, draft, encoder, target] = self.shares().map(|bytes| bytes as f64 / MIB as f64);
        format!(
            "on {device}, L1 leaves {compute:.1} MiB for compute, {draft:.1} for a draft, {encoder:.1} for an encoder \
             and {target:.1} for --fit-target"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host() -> HostUse {
        HostUse {
            target: RamUse { weight_bytes: 1000, kv_cache_bytes: 200, compute_bytes: 5120 },
            draft: RamUse { weight_bytes: 70, kv_cache_bytes: 8, compute_bytes: 9 },
            encoder_bytes: 50,
            encoder_file_bytes: 30,
            micro_batch_tokens: 512,
            ..HostUse::default()
        }
    }

    fn config_for(host: HostUse, mut config: Config) -> Config {
        host.add_to(&mut config, 0);
        config
    }

    #[test]
    fn the_arena_leaves_room_only_for_what_is_untouched() {
        let memory = config_for(HostUse { prompt_cache_mib: -1, ..host() }, Config::default()).host_memory;
        assert_eq!((memory.compute_bytes, memory.companion_bytes, memory.prompt_cache_bytes), (5120, 29, u64::MAX));
    }

    #[test]
    fn a_unified_l1_comes_out_of_a_stated_budget() {
        let host = HostUse { unified_l1_bytes: 300, ..host() };
        let left = |budget_bytes| config_for(host, Config { budget_bytes, ..Config::default() }).budget_bytes;
        assert_eq!([Some(1000), Some(200), None].map(left), [Some(700), Some(1), None]);
    }

    #[test]
    fn even_a_fixed_arena_yields_to_its_host() {
        assert!(config_for(host(), Config::default()).can_shrink());
    }

    #[test]
    fn waking_needs_everything_but_the_tables() {
        assert_eq!(host().bytes_to_wake(400, 3), 600 + 200 + 5120 + 87 + 50 + 3);
    }

    #[test]
    fn each_byte_of_the_buffers_is_made_room_for_once() {
        let mut untouched = host().untouched();
        assert_eq!([1, 100, 50, 512, 512].map(|tokens| untouched.take_for_batch(tokens)), [10, 990, 0, 4120, 0]);
        assert_eq!([untouched.take_for_encoder(), untouched.take_for_encoder()], [20, 0]);
    }

    #[test]
    fn a_device_keeps_room_for_the_encoder_once() {
        let device = DeviceUse { compute_bytes: 1, draft_bytes: 20, encoder_bytes: 300, ..DeviceUse::default() };
        assert_eq!(DeviceUse { fit_target_bytes: 4000, ..device }.reserve(), 4321);
        assert_eq!(DeviceUse { fit_target_bytes: 4300, added_to_fit_target: 300, ..device }.reserve(), 4321);
    }
}

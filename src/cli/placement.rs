//! What goes on the GPU. Stock's own choice stands, unless it would be unsafe or L1 has been seen to beat it.

use std::path::Path;

use expert_arena::internal::gguf::Gguf;

use crate::gpu_check::{GpuCheck, Race};
use crate::planning::attention::Attention;
use crate::planning::context;
use crate::planning::flags::Placement;
use crate::planning::server_flags::{
    DEVICES, EXPERTS_IN_RAM, FIT, GPU_LAYERS, L1_SIZE, SPLIT_MODE, ServerFlags, TENSOR_SPLIT, Usage,
};
use crate::planning::sizes::Sizes;
use crate::plugin_host::{gpu_shares_ram, help_of, is_patched};
use crate::programs;

/// What a server has to compute with, besides the CPU.
#[derive(Default)]
pub(crate) struct Gpus {
    /// As the server describes them.
    pub listed: Vec<String>,
    share_ram: bool,
    host_can_fit: bool,
    host_has_l1: bool,
    pub check: Option<GpuCheck>,
}

pub(crate) struct Choice {
    pub placement: Placement,
    /// For the user. It is empty if there was nothing to choose.
    pub why: String,
}

impl Gpus {
    pub(crate) fn of(server: &Path, listed: Vec<String>) -> Self {
        if listed.is_empty() {
            return Self::default();
        }
        Self {
            share_ram: gpu_shares_ram(server).unwrap_or(false),
            host_can_fit: help_of(server).is_ok_and(|help| help.contains("--fit-target")),
            host_has_l1: is_patched(server),
            check: GpuCheck::stored(server, &listed),
            listed,
        }
    }

    /// The share of the experts that would fit beside the dense layers and a KV cache of `context` tokens.
    pub(crate) fn room_for_experts(&self, model: &Gguf, sizes: &Sizes, usage: &Usage, context: u64) -> f64 {
        let kv_cache_bytes =
            Attention::of(&model.header).map_or(0, |attention| attention.kv_cache_bytes(context, usage));
        let vram = programs::free_vram(&self.listed).unwrap_or(0);
        let left = context::beside_dense_layers(vram, sizes, usage).saturating_sub(kv_cache_bytes);
        (left as f64 / sizes.expert_bytes.max(1) as f64).min(1.0)
    }

    pub(crate) fn choose(&self, model: &Gguf, sizes: &Sizes, given: ServerFlags, room_for_experts: f64) -> Choice {
        let race = self.check.as_ref().and_then(|check| check.race_of(model, sizes));
        // Only the cache can read an expert-major file's experts.
        let all_fit = room_for_experts >= 1.0 && !model.is_expert_major();
        let (placement, why) = if model.layers.is_empty() { no_choice() } else { self.decide(given, all_fit, race) };
        Choice { placement, why }
    }

    fn decide(&self, given: ServerFlags, all_fit: bool, race: Option<&Race>) -> (Placement, String) {
        let has = |names| given.given(names).is_some();
        if self.listed.is_empty()
            || given.given(DEVICES).is_some_and(|names| names == "none")
            || given.turns_cache_off()
        {
            return no_choice();
        }
        if has(L1_SIZE) {
            return (Placement::L1, String::new());
        }
        // llama.cpp fits nothing that the user has begun to place.
        let may_fit =
            self.host_can_fit && !has(GPU_LAYERS) && !has(TENSOR_SPLIT) && !has(SPLIT_MODE) && !given.turns_off(FIT);
        let all_on_gpu = if may_fit { Placement::Stock } else { Placement::AllLayers };
        if has(EXPERTS_IN_RAM) {
            return (all_on_gpu, String::new());
        }
        if all_fit {
            return (all_on_gpu, "The whole model should fit on the GPU, and the cache then steps aside".to_owned());
        }
        if self.share_ram {
            let why =
                "The GPU shares the machine's RAM, so it takes only the dense layers, and the cache has the experts";
            return (Placement::DenseLayers, why.to_owned());
        }
        if !may_fit {
            return (Placement::DenseLayers, "Without --fit, the GPU takes only the dense layers".to_owned());
        }
        let as_stock = "As in stock, the GPU takes as many layers' experts as fit, and the cache has the rest";
        match race {
            Some(race) if race.l1_wins() => (Placement::L1, format!("The GPU caches the most used experts. {race}")),
            Some(race) => (Placement::Stock, format!("{as_stock}. {race}")),
            None if self.host_has_l1 => {
                let advice = "`expert-arena doctor --gpu MODEL` finds out whether L1 would be faster";
                (Placement::Stock, format!("{as_stock}. {advice}"))
            }
            None => (Placement::Stock, as_stock.to_owned()),
        }
    }
}

fn no_choice() -> (Placement, String) {
    (Placement::Stock, String::new())
}

#[cfg(test)]
mod tests {
    use super::Placement::{AllLayers, DenseLayers, L1, Stock};
    use super::*;
    use crate::gpu_check::Speeds;

    fn card() -> Gpus {
        Gpus { listed: vec!["a card".to_owned()], host_can_fit: true, host_has_l1: true, ..Gpus::default() }
    }

    fn race(l1_decode: f64, l1_prefill: f64) -> Race {
        let whole_layers = Speeds { decode: 40.0, prefill: 800.0 };
        Race {
            model: String::new(),
            expert_bytes: 0,
            whole_layers,
            l1: Speeds { decode: l1_decode, prefill: l1_prefill },
        }
    }

    fn placement(gpus: &Gpus, flags: &str, all_fit: bool, race: Option<Race>) -> Placement {
        let words: Vec<String> = flags.split(' ').map(String::from).collect();
        gpus.decide(ServerFlags(&words), all_fit, race.as_ref()).0
    }

    #[test]
    fn l1_is_taken_only_where_it_has_clearly_won_a_whole_turn() {
        let after = |race| placement(&card(), "", false, race);
        assert_eq!(after(None), Stock);
        assert_eq!([race(60.0, 700.0), race(40.0, 2000.0)].map(Some).map(after), [L1; 2]);
        assert_eq!([race(31.0, 900.0), race(41.0, 800.0), race(60.0, 200.0)].map(Some).map(after), [Stock; 3]);
        assert_eq!(placement(&card(), "", true, Some(race(60.0, 900.0))), Stock);
    }

    #[test]
    fn a_model_too_large_for_the_gpu_is_never_left_to_a_fit_that_cannot_or_must_not_run() {
        let unified = Gpus { share_ram: true, ..card() };
        let old_host = Gpus { host_can_fit: false, ..card() };
        for (gpus, flags) in [(&unified, ""), (&old_host, ""), (&card(), "-ngl 20"), (&card(), "--fit off")] {
            assert_eq!(placement(gpus, flags, false, None), DenseLayers, "{flags}");
        }
        assert_eq!([&unified, &old_host].map(|gpus| placement(gpus, "", true, None)), [Stock, AllLayers]);
    }

    #[test]
    fn the_users_own_choice_stands() {
        let with = |flags| placement(&card(), flags, false, Some(race(60.0, 900.0)));
        assert_eq!(["-ncmoe 9", "-dev none", "--no-expert-cache"].map(with), [Stock; 3]);
        assert_eq!(placement(&card(), "--expert-cache-l1-k 99", true, None), L1);
    }
}

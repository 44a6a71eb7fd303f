//! The plug-in where there is a GPU. Stock sends a prompt's experts to it, and the plug-in cannot, so the cache is worth
//! having only for a model that does not fit.

use std::ffi::OsString;
use std::path::PathBuf;

use expert_arena::internal::gguf::Gguf;

use crate::hub::{self, Name};
use crate::planning::attention::Attention;
use crate::planning::server_flags::{DEVICES, EXPERTS_IN_RAM, GPU_LAYERS, MODEL, RPC, ServerFlags, Usage};
use crate::planning::sizes::Sizes;
use crate::plugin_host::{Launch, Program, gpu_shares_ram};
use crate::programs;

const REPOSITORY: &[&str] = &["-hf", "-hfr", "--hf-repo", "LLAMA_ARG_HF_REPO"];
const FILE_IN_REPOSITORY: &[&str] = &["-hff", "--hf-file", "LLAMA_ARG_HF_FILE"];
const ALL_EXPERTS_IN_RAM: &[&str] = &["-cmoe", "--cpu-moe", "LLAMA_ARG_CPU_MOE"];
const STOCK_CACHE: &[&str] = &["--moe-cache-mib", "LLAMA_ARG_MOE_CACHE_MIB"];
const NO_OFFLOAD: &[&str] = &["--no-op-offload"];
/// What `--fit` shrinks a context to, if the user has not chosen one.
const LEAST_TOKENS: u64 = 4096;

/// In bytes.
#[derive(Clone, Copy)]
struct Memory {
    ram: u64,
    vram: u64,
    is_shared: bool,
}

impl Memory {
    /// `most_on_gpu` is how much of `bytes` the user's flags let a GPU take.
    fn holds(self, bytes: u64, most_on_gpu: u64) -> bool {
        let on_gpu = self.vram.min(most_on_gpu);
        let rest = bytes.saturating_sub(on_gpu);
        if self.is_shared {
            // The firmware may have set memory aside for the GPU, which RAM's figure then lacks.
            return rest == 0 || bytes <= self.ram;
        }
        rest <= self.ram
    }
}

fn model_path(given: ServerFlags) -> Option<PathBuf> {
    let Some(repository) = given.given(REPOSITORY) else { return given.given(MODEL).map(PathBuf::from) };
    if given.given(FILE_IN_REPOSITORY).is_some() {
        return None;
    }
    hub::find(&Name::parse(&repository)?).ok()?
}

fn kv_cache_bytes(model: &Gguf, usage: &Usage) -> u64 {
    let tokens = match usage.context {
        Some(0) => model.header.model_number("context_length").unwrap_or(LEAST_TOKENS),
        Some(tokens) => tokens,
        None => LEAST_TOKENS,
    };
    Attention::of(&model.header).map_or(0, |attention| attention.kv_cache_bytes(tokens, usage))
}

/// Whether the cache has nothing to add: the model has no experts, or stock would keep all of it in memory.
/// `None` if there is no telling.
fn needs_no_cache(given: ServerFlags, memory: Memory) -> Option<bool> {
    let model = Gguf::read_headers(&model_path(given)?).ok()?;
    if model.layers.is_empty() {
        return Some(true);
    }
    let sizes = Sizes::of(&model).ok()?;
    let usage = given.usage().ok()?;
    let all_but_experts = sizes.dense_bytes.saturating_add(kv_cache_bytes(&model, &usage));
    let most_on_gpu = if usage.gpu_layers == Some(0) {
        0
    } else if given.given(ALL_EXPERTS_IN_RAM).is_some() {
        all_but_experts
    } else {
        u64::MAX
    };
    let vram = memory.vram.saturating_sub(usage.fit_target_bytes);
    Some(Memory { vram, ..memory }.holds(all_but_experts.saturating_add(sizes.expert_bytes), most_on_gpu))
}

pub(crate) struct BesideGpu {
    words: Vec<String>,
    shares_ram: bool,
    needs_no_cache: Option<bool>,
}

impl BesideGpu {
    /// `None` if the command would use no GPU, or if its program cannot list them.
    pub(crate) fn of(program: Program, arguments: &[OsString]) -> Option<Self> {
        let words: Vec<String> = arguments.iter().map(|word| word.to_string_lossy().into_owned()).collect();
        let given = ServerFlags(&words);
        if program.is_ollama() || given.given(DEVICES).is_some_and(|names| names == "none") {
            return None;
        }
        let devices = programs::devices(program.path, given.given(RPC).as_deref()).ok()?;
        let vram = programs::free_vram(&devices)?;
        let shares_ram = gpu_shares_ram(program.path).unwrap_or(false);
        let memory = Memory { ram: expert_arena::internal::available_memory(), vram, is_shared: shares_ram };
        let needs_no_cache = needs_no_cache(given, memory);
        Some(Self { words, shares_ram, needs_no_cache })
    }

    /// Why the command is better off as it was typed, if it is.
    pub(crate) fn reason_to_step_aside(&self) -> Option<&'static str> {
        let reason = "The cache is left out, as this model does not need it, and the GPU is faster without it. \
                      To have the cache all the same, add --expert-cache";
        (self.needs_no_cache == Some(true)).then_some(reason)
    }

    /// For a launch that has the plug-in.
    pub(crate) fn adjust(&self, launch: &mut Launch) {
        let given = ServerFlags(&self.words);
        let has = |names| given.given(names).is_some();
        let is_placed = has(EXPERTS_IN_RAM) || has(GPU_LAYERS);
        if self.shares_ram && self.needs_no_cache != Some(true) && !is_placed && launch.takes_cpu_moe {
            launch.command.arg("-cmoe");
            launch.notes.push("Added -cmoe, as the GPU shares the RAM that the cache needs".to_owned());
        }
        if !has(NO_OFFLOAD) {
            let mut note =
                "The CPU computes cached experts, even for a prompt, which the GPU would do faster".to_owned();
            if self.needs_no_cache.is_none() {
                note += ". The model's size is not known yet: if it fits in memory, leave out `expert-arena run`";
            }
            launch.notes.push(note);
        }
        if has(STOCK_CACHE) && !given.turns_off(STOCK_CACHE) {
            launch.notes.push("warning: --moe-cache-mib does nothing for experts that the plug-in has".to_owned());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_adds_its_memory_to_ram_as_far_as_the_flags_let_it() {
        let card = Memory { ram: 48, vram: 24, is_shared: false };
        assert_eq!([72, 73].map(|bytes| card.holds(bytes, u64::MAX)), [true, false]);
        assert_eq!([53, 54].map(|bytes| card.holds(bytes, 5)), [true, false]);
    }

    #[test]
    fn shared_memory_counts_once() {
        let unified = Memory { ram: 48, vram: 24, is_shared: true };
        assert_eq!([48, 49].map(|bytes| unified.holds(bytes, u64::MAX)), [true, false]);
        let set_aside = Memory { ram: 24, vram: 96, is_shared: true };
        assert_eq!([96, 97].map(|bytes| set_aside.holds(bytes, u64::MAX)), [true, false]);
    }
}

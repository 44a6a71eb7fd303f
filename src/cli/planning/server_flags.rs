//! What a user's own flags for llama-server, and its variables, mean for a plan.

use std::ffi::OsStr;

use anyhow::{Context, Result};
use expert_arena::internal::GgmlType;
use expert_arena::internal::settings::{HOSTS_SIZES, HOSTS_TOKEN_COUNTS, plain_host_value};
use expert_arena::internal::typed::Size;

use crate::report::MIB;

pub(crate) const CONTEXT: &[&str] = &["-c", "--ctx-size", "LLAMA_ARG_CTX_SIZE"];
pub(crate) const GPU_LAYERS: &[&str] = &["-ngl", "--gpu-layers", "--n-gpu-layers", "LLAMA_ARG_N_GPU_LAYERS"];
pub(crate) const EXPERTS_IN_RAM: &[&str] = &[
    "-cmoe",
    "--cpu-moe",
    "-ncmoe",
    "--n-cpu-moe",
    "-ot",
    "--override-tensor",
    "LLAMA_ARG_CPU_MOE",
    "LLAMA_ARG_N_CPU_MOE",
    "LLAMA_ARG_OVERRIDE_TENSOR",
];
pub(crate) const L1_SIZE: &[&str] =
    &["--expert-cache-l1-mib", "--expert-cache-l1-k", "LLAMA_ARG_EXPERT_CACHE_L1_MIB", "LLAMA_ARG_EXPERT_CACHE_L1_K"];
pub(crate) const DEVICES: &[&str] = &["-dev", "--device", "LLAMA_ARG_DEVICE"];
pub(crate) const FIT: &[&str] = &["-fit", "--fit", "LLAMA_ARG_FIT"];
pub(crate) const TENSOR_SPLIT: &[&str] = &["-ts", "--tensor-split", "LLAMA_ARG_TENSOR_SPLIT"];
pub(crate) const SPLIT_MODE: &[&str] = &["-sm", "--split-mode", "LLAMA_ARG_SPLIT_MODE"];
pub(crate) const RPC: &[&str] = &["--rpc", "LLAMA_ARG_RPC"];
const FIT_TARGET: &[&str] = &["-fitt", "--fit-target", "LLAMA_ARG_FIT_TARGET"];
const KEY_TYPE: &[&str] = &["-ctk", "--cache-type-k", "LLAMA_ARG_CACHE_TYPE_K"];
const VALUE_TYPE: &[&str] = &["-ctv", "--cache-type-v", "LLAMA_ARG_CACHE_TYPE_V"];
const SLOTS: &[&str] = &["-np", "--parallel", "LLAMA_ARG_N_PARALLEL"];
const SHARED_CONTEXT: &[&str] = &["-kvu", "--kv-unified"];
pub(crate) const MODEL: &[&str] = &["-m", "--model", "LLAMA_ARG_MODEL"];
pub(crate) const HUB_MODEL: &[&str] = &["-hf", "-hfr", "--hf-repo", "LLAMA_ARG_HF_REPO"];
pub(crate) const PROMPT_CACHE: &[&str] = &["--cache-ram", "-cram", "LLAMA_ARG_CACHE_RAM"];
pub(crate) const RAM_ARENA: &[&str] = &["--expert-cache-l2-mib", "LLAMA_ARG_EXPERT_CACHE_L2_MIB"];

/// The default of `--cache-ram`.
const PROMPT_CACHE_BYTES: u64 = 8192 * MIB;
/// The default of `--fit-target`.
const FIT_TARGET_BYTES: u64 = 1024 * MIB;
const KV_TYPES: [GgmlType; 10] = {
    use GgmlType::{BF16, F8_E4M3, F16, F32, IQ4_NL, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0};
    [F32, F16, BF16, F8_E4M3, Q8_0, Q4_0, Q4_1, IQ4_NL, Q5_0, Q5_1]
};

/// The user's words for the server.
#[derive(Clone, Copy, Default)]
pub(crate) struct ServerFlags<'a>(pub &'a [String]);

/// The settings that decide how much memory a server needs.
#[derive(Clone, Copy)]
pub(crate) struct Usage {
    /// In tokens. Zero is the model's limit.
    pub context: Option<u64>,
    pub key_type: GgmlType,
    pub value_type: GgmlType,
    /// The number of requests among which the context is divided.
    pub context_shares: u64,
    pub gpu_layers: Option<u64>,
    pub prompt_cache_bytes: u64,
    /// What is left free on a device.
    pub fit_target_bytes: u64,
}

impl ServerFlags<'_> {
    fn position(self, names: &[&str]) -> Option<usize> {
        self.0.iter().rposition(|word| names.contains(&word.replace('_', "-").as_str()))
    }

    /// The last value that one of these flags was given, or else that of one of these variables.
    pub(crate) fn given(self, names: &[&str]) -> Option<String> {
        match self.position(names) {
            Some(at) => Some(self.0.get(at + 1).cloned().unwrap_or_default()),
            None => names.iter().find_map(|name| std::env::var(name).ok()),
        }
    }

    pub(crate) fn turns_cache_off(self) -> bool {
        let on = self.position(&["--expert-cache"]);
        let off = self.position(&["--no-expert-cache"]);
        if on.is_some() || off.is_some() {
            return off > on;
        }
        self.turns_off(&["LLAMA_ARG_EXPERT_CACHE"])
    }

    pub(crate) fn turns_off(self, names: &[&str]) -> bool {
        // llama.cpp's own words for it.
        self.given(names).is_some_and(|word| ["0", "off", "false", "disabled"].contains(&word.as_str()))
    }

    /// `None` unless the user has set it.
    pub(crate) fn ram_arena_bytes(self) -> Result<Option<u64>> {
        let size = self.given(RAM_ARENA).map(|text| text.parse::<Size>()).transpose().context(RAM_ARENA[0])?;
        Ok(size.and_then(Size::of_ram))
    }

    /// It may have a value for each device. The first stands for all.
    fn fit_target_bytes(self) -> u64 {
        let first_mib = |values: String| values.split([',', '/']).next()?.trim().parse::<u64>().ok();
        self.given(FIT_TARGET).and_then(first_mib).map_or(FIT_TARGET_BYTES, |mib| mib.saturating_mul(MIB))
    }

    fn number(self, names: &[&str]) -> Result<Option<i32>> {
        let parse = |text: String| text.trim().parse().with_context(|| format!("{} {text:?} is no number", names[0]));
        self.given(names).map(parse).transpose()
    }

    fn kv_type(self, names: &[&str]) -> Result<GgmlType> {
        let Some(text) = self.given(names) else { return Ok(GgmlType::F16) };
        let known = KV_TYPES.into_iter().find(|known| format!("{known:?}").eq_ignore_ascii_case(&text));
        known.with_context(|| format!("{} {text:?} is no type of KV cache: try f16, q8_0 or q4_0", names[0]))
    }

    fn gpu_layers(self) -> Result<Option<u64>> {
        match self.given(GPU_LAYERS).as_deref() {
            Some("auto" | "-1") => Ok(None),
            Some("all") => Ok(Some(u64::MAX)),
            _ => Ok(self.number(GPU_LAYERS)?.map(limit_from)),
        }
    }

    pub(crate) fn usage(self) -> Result<Usage> {
        let slots = self.number(SLOTS)?.unwrap_or(1).max(1);
        let prompt_cache_mib = self.number(PROMPT_CACHE)?.map(limit_from);
        Ok(Usage {
            context: self.number(CONTEXT)?.map(|tokens| tokens.max(0) as u64),
            key_type: self.kv_type(KEY_TYPE)?,
            value_type: self.kv_type(VALUE_TYPE)?,
            context_shares: if self.position(SHARED_CONTEXT).is_some() { 1 } else { slots as u64 },
            gpu_layers: self.gpu_layers()?,
            prompt_cache_bytes: prompt_cache_mib.map_or(PROMPT_CACHE_BYTES, |mib| mib.saturating_mul(MIB)),
            fit_target_bytes: self.fit_target_bytes(),
        })
    }
}

/// Removes these flags, and returns the last one's value.
pub(crate) fn take(words: &mut Vec<String>, names: &[&str]) -> Option<String> {
    let mut last = None;
    while let Some(place) = ServerFlags(words).position(names) {
        let value = words.drain(place..words.len().min(place + 2)).nth(1);
        last = last.or(value);
    }
    last
}

/// With numbers for values such as `32k` and `1G`. A variable that has such a value is overridden by a flag.
pub(crate) fn with_plain_values<Word>(typed: &[Word]) -> Result<Vec<Word>>
where
    Word: AsRef<OsStr> + Clone + From<String>,
{
    let texts: Vec<String> = typed.iter().map(|word| word.as_ref().to_string_lossy().into_owned()).collect();
    let mut words = typed.to_vec();
    for names in HOSTS_TOKEN_COUNTS.into_iter().chain(HOSTS_SIZES) {
        let given = ServerFlags(&texts);
        let Some(value) = given.given(names) else { continue };
        let plain = plain_host_value(names[0], &value).context(names[0])?;
        if plain == value {
            continue;
        }
        match given.position(names) {
            Some(place) => words[place + 1] = plain.into(),
            None => words.extend([names[0].to_owned().into(), plain.into()]),
        }
    }
    Ok(words)
}

/// llama.cpp writes "no limit" as a negative number.
fn limit_from(number: i32) -> u64 {
    u64::try_from(number).unwrap_or(u64::MAX)
}

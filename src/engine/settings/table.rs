//! Every flag. Its variable is named after it, and tests/flag_table.rs holds the manual to this table.

use anyhow::Result;

use super::chosen::Settings;
use super::flag::Hosts::{Patched, Plugin};
use super::flag::Kind::{Path, Switch, Value, Version};
use super::flag::{DIRECTORIES, Flag, Needs, Otherwise, SIZE};
use super::values;
use crate::typed::{self, Size};

fn set<T>(field: &mut T, value: T) -> Result<()> {
    *field = value;
    Ok(())
}

fn set_l2_size(chosen: &mut Settings, text: &str) -> Result<()> {
    chosen.has_l2 = text.trim() != "0";
    chosen.l2_size = if chosen.has_l2 { text.parse()? } else { Size::default() };
    Ok(())
}

fn set_ssd_mode(chosen: &mut Settings, text: &str) -> Result<()> {
    set(&mut chosen.is_ssd_inclusive, !values::is_first_of(text, ["exclusive", "inclusive"])?)
}

fn set_roll(chosen: &mut Settings, text: &str) -> Result<()> {
    set(&mut chosen.rolls_front, values::is_first_of(text, ["deepseek4", "off"])?)
}

#[rustfmt::skip]
pub const FLAGS: &[Flag] = &[
    Flag::new("--expert-cache", Switch(|chosen, is_on| chosen.is_enabled = is_on))
        .to("keep a MoE model's experts in a bounded cache, and read the rest from disk as they are needed")
        .by_default("off"),
    Flag::new("--expert-cache-l2-mib", Value(SIZE, set_l2_size))
        .to("the most RAM for experts, as 8G, 50% or a number of MiB, or 0 for none under an L1")
        .by_default("auto"),
    Flag::new("--expert-cache-elastic", Switch(|chosen, is_on| chosen.elastic = is_on))
        .to("give RAM back when other programs need it, and take it again when it is free")
        .by_default("on"),
    Flag::new("--expert-cache-available-mib", Value(SIZE, |chosen, text| set(&mut chosen.available, text.parse()?)))
        .to("the memory that is available once the model has loaded, where the system reports too little")
        .by_default("auto"),
    Flag::new("--expert-cache-l2-policy", Value("P", |chosen, text| set(&mut chosen.l2_policy, text.parse()?)))
        .to("which expert leaves RAM: reuse, lru, lfu, slfu or wtinylfu")
        .by_default("reuse"),
    Flag::new("--expert-cache-deferred-wait", Switch(|chosen, is_on| chosen.deferred_wait = is_on))
        .to("compute resident experts while the others are read")
        .by_default("on"),
    Flag::new("--expert-cache-prefetch", Switch(|chosen, is_on| chosen.prefetch = is_on))
        .to("read the experts that the coming layers will probably route to")
        .by_default("on"),
    Flag::new("--expert-cache-one-pass", Switch(|chosen, is_on| chosen.one_pass = is_on))
        .to("take all of a prompt through a layer before the next, so that its experts are read once")
        .by_default("on").only_in(Patched),
    Flag::new("--expert-cache-warm", Switch(|chosen, is_on| chosen.has_warm_profile = is_on))
        .to("keep a profile of hot experts, and load them in the background at start")
        .by_default("on"),
    Flag::new("--expert-cache-kernel", Value("K", |chosen, text| set(&mut chosen.kernel, values::kernel(text)?)))
        .to("what computes on the CPU: auto, baseline, hoisted and vnni give the host's bits; fast has its own, which \
             are the same for any threads and batches")
        .by_default("auto"),
    Flag::new("--expert-cache-allow-varying", Switch(|chosen, is_on| chosen.allows_varying = is_on))
        .to("use the fast kernels even where their output may depend on threads and batches")
        .by_default("off").only_in(Patched),
    Flag::new("--expert-cache-allow-holes", Switch(|chosen, is_on| chosen.allows_holes = is_on))
        .to("serve a model whose file has holes in its tensors, if those weights really are zero")
        .by_default("off"),
    Flag::new("--expert-cache-control", Switch(|chosen, is_on| chosen.has_kernel_switch = is_on))
        .to("let programs on this machine switch kernels, at /expert-cache/kernel")
        .by_default("off").only_in(Patched),
    Flag::new("--expert-cache-stall-timeout", Value("N", |chosen, text|
            set(&mut chosen.stall_timeout, values::seconds(text)?)))
        .to("fail a request when a read of experts, or a worker, brings nothing for N seconds")
        .by_default("30"),
    Flag::new("--expert-cache-memory-report", Switch(|chosen, is_on| chosen.has_memory_report = is_on))
        .to("print where memory goes, at start")
        .by_default("off"),
    Flag::new("--expert-cache-route-stats", Switch(|chosen, is_on| chosen.has_route_stats = is_on))
        .to("print hits and misses by layer, when the model is unloaded")
        .by_default("off"),
    Flag::new("--expert-cache-trace", Path("FILE", |chosen, bytes| set(&mut chosen.trace, Some(values::path(bytes)?))))
        .to("append each generated token's routes to FILE, as a line of JSON")
        .only_in(Patched),
    Flag::new("--expert-cache-listen", Value("PORT", |chosen, text|
            set(&mut chosen.listen, Some(values::loopback(text)?))))
        .to("serve the counters and the live page on this loopback port")
        .only_in(Plugin),
    Flag::new("--expert-cache-version", Version)
        .to("print the expert cache's build and ABI versions, and exit")
        .only_in(Patched),
    Flag::new(DIRECTORIES, Path("DIR", |chosen, bytes| set(&mut chosen.ssd_directories, values::directories(bytes)?)))
        .to("keep experts in DIR from one run to the next. Give it once for each disk")
        .else_means("no SSD tier"),
    Flag::new("--expert-cache-ssd-mib", Value(SIZE, |chosen, text| set(&mut chosen.ssd_size, text.parse()?)))
        .to("hard cap on each DIR, for all models; auto adds half of the free space")
        .by_default("auto").needing(Needs::SsdDirectory),
    Flag::new("--expert-cache-ssd-mode", Value("exclusive|inclusive", set_ssd_mode))
        .to("whether experts go to the SSD as RAM evicts them, or as they are first read")
        .by_default("exclusive").needing(Needs::SsdDirectory),
    Flag::new("--expert-cache-ssd-park-timeout", Value("N", |chosen, text|
            set(&mut chosen.park_timeout, values::seconds(text)?)))
        .to("on exit, spend at most N seconds writing RAM's experts to DIR, the hottest first")
        .by_default("2").needing(Needs::SsdDirectory),
    Flag::new("--expert-cache-prompts", Path("DIR", |chosen, bytes|
            set(&mut chosen.prompts_directory, Some(values::directory(bytes)?))))
        .to("keep prompt state in DIR through a restart, a sleep or a model swap; it holds what users typed")
        .else_means("not kept").only_in(Patched),
    Flag::new("--expert-cache-prompts-mib", Value(SIZE, |chosen, text| set(&mut chosen.prompts_size, text.parse()?)))
        .to("hard cap on those prompts, for all models; auto adds half of the free space, up to 16 GiB")
        .by_default("auto").needing(Needs::PromptsDirectory).only_in(Patched),
    Flag::new("--expert-cache-prompts-max-age", Value("AGE", |chosen, text|
            set(&mut chosen.prompts_max_age, Some(typed::age(text)?))))
        .to("remove those prompts once they have not been used for this long, such as 12h or 30d")
        .else_means("no limit").needing(Needs::PromptsDirectory).only_in(Patched),
    Flag::new("--expert-cache-l1-mib", Value(SIZE, |chosen, text| set(&mut chosen.l1_size, Some(text.parse()?))))
        .to("hard budget for experts in device memory, over all devices, or auto for what is free")
        .else_means("no L1").only_in(Patched),
    Flag::new("--expert-cache-l1-k", Value("K", |chosen, text|
            set(&mut chosen.resident_slots, Some(values::slots(text)?))))
        .to("the same in slots: how many experts stay in device memory, at least top-k")
        .else_means("no L1").only_in(Patched),
    Flag::new("--expert-cache-exchange-r", Value("R", |chosen, text|
            set(&mut chosen.transient_slots, Some(values::slots(text)?))))
        .to("device slots that experts pass through, for each shape of expert")
        .else_means("2 x top-k").needing(Needs::L1).only_in(Patched),
    Flag::new("--expert-cache-elevator-p", Value("P", |chosen, text|
            set(&mut chosen.ring_buffers, Some(values::slots(text)?))))
        .to("pinned buffers in RAM, for copies to and from the device")
        .else_means("2 x top-k").needing(Needs::L1).only_in(Patched),
    Flag::new("--expert-cache-l1-policy", Value("P", |chosen, text| set(&mut chosen.l1_policy, text.parse()?)))
        .to("which experts stay in device memory: the same policies as for L2")
        .by_default("reuse").needing(Needs::L1ToMatter).only_in(Patched),
    Flag::new("--admit-k-cold", Value("on|off", |chosen, text| set(&mut chosen.admits_cold, values::is_on(text)?)))
        .to("whether an expert's first use may keep it in device memory")
        .by_default("on").needing(Needs::L1ToMatter).only_in(Patched),
    Flag::new("--demote-k-hot", Value("on|off", |chosen, text| set(&mut chosen.demotes, values::is_on(text)?)))
        .to("move experts that leave device memory into RAM, so that the two hold different ones")
        .by_default("off").needing(Needs::L1).only_in(Patched),
    Flag::new("--expert-cache-prefill", Switch(|chosen, is_on| chosen.prefills_on_device = is_on))
        .to("with an L1, compute a prompt's experts on the device")
        .by_default("on").needing(Needs::L1ToMatter).only_in(Patched),
    Flag::new("--expert-cache-pin", Switch(|chosen, is_on| chosen.pins_l2 = is_on))
        .to("on CUDA, pin the part of L2 that uploads come from, so that they need no copy in RAM")
        .by_default("on").only_in(Patched),
    Flag::new("--expert-cache-roll", Value("off|deepseek4", set_roll))
        .to("keep DeepSeek4's attention-input weights in RAM, and pass them through two device banks")
        .by_default("off").only_in(Patched),
];

impl Settings {
    /// As they are with no flags.
    pub(crate) fn new() -> Self {
        let mut settings = Self::default();
        for flag in FLAGS {
            if let Otherwise::Is(value) = flag.otherwise {
                flag.store(&mut settings, value.as_bytes()).expect("a default is a valid value");
            }
        }
        settings
    }
}

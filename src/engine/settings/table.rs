//! Every flag. Its variable is named after it, and tests/flag_table.rs holds the manual to this table.

use anyhow::Result;

use super::chosen::Settings;
use super::flag::Kind::{Path, Switch, Value, Version};
use super::flag::Otherwise::{Is, Unset};
use super::flag::{DIRECTORIES, Flag, Hosts, Needs, SIZE};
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

/// What a row has unless it says otherwise.
const USUAL: Flag =
    Flag { name: "", purpose: "", kind: Version, otherwise: Unset(""), hosts: Hosts::Both, needs: Needs::Nothing };
const PATCHED: Flag = Flag { hosts: Hosts::Patched, ..USUAL };

pub const FLAGS: &[Flag] = &[
    Flag {
        name: "--expert-cache",
        purpose: "keep a MoE model's experts in a bounded cache, and read the rest from disk as they are needed",
        kind: Switch(|chosen, is_on| chosen.is_enabled = is_on),
        otherwise: Is("off"),
        ..USUAL
    },
    Flag {
        name: "--expert-cache-l2-mib",
        purpose: "the most RAM for experts, as 8G, 50% or a number of MiB, or 0 for none under an L1",
        kind: Value(SIZE, set_l2_size),
        otherwise: Is("auto"),
        ..USUAL
    },
    Flag {
        name: "--expert-cache-elastic",
        purpose: "give RAM back when other programs need it, and take it again when it is free",
        kind: Switch(|chosen, is_on| chosen.elastic = is_on),
        otherwise: Is("on"),
        ..USUAL
    },
    Flag {
        name: "--expert-cache-available-mib",
        purpose: "the memory that is available once the model has loaded, where the system reports too little",
        kind: Value(SIZE, |chosen, text| set(&mut chosen.available, text.parse()?)),
        otherwise: Is("auto"),
        ..USUAL
    },
    Flag {
        name: "--expert-cache-l2-policy",
        purpose: "which expert leaves RAM: reuse, lru, lfu, slfu or wtinylfu",
        kind: Value("P", |chosen, text| set(&mut chosen.l2_policy, text.parse()?)),
        otherwise: Is("reuse"),
        ..USUAL
    },
    Flag {
        name: "--expert-cache-deferred-wait",
        purpose: "compute resident experts while the others are read",
        kind: Switch(|chosen, is_on| chosen.deferred_wait = is_on),
        otherwise: Is("on"),
        ..USUAL
    },
    Flag {
        name: "--expert-cache-prefetch",
        purpose: "read the experts that the coming layers will probably route to",
        kind: Switch(|chosen, is_on| chosen.prefetch = is_on),
        otherwise: Is("on"),
        ..USUAL
    },
    Flag {
        name: "--expert-cache-one-pass",
        purpose: "take all of a prompt through a layer before the next, so that its experts are read once",
        kind: Switch(|chosen, is_on| chosen.one_pass = is_on),
        otherwise: Is("on"),
        ..PATCHED
    },
    Flag {
        name: "--expert-cache-warm",
        purpose: "keep a profile of hot experts, and load them in the background at start",
        kind: Switch(|chosen, is_on| chosen.has_warm_profile = is_on),
        otherwise: Is("on"),
        ..USUAL
    },
    Flag {
        name: "--expert-cache-kernel",
        purpose: "what computes on the CPU: auto, baseline, hoisted and vnni give the host's bits; fast has its own, which \
                  are the same for any threads and batches",
        kind: Value("K", |chosen, text| set(&mut chosen.kernel, values::kernel(text)?)),
        otherwise: Is("auto"),
        ..USUAL
    },
    Flag {
        name: "--expert-cache-allow-varying",
        purpose: "use the fast kernels even where their output may depend on threads and batches",
        kind: Switch(|chosen, is_on| chosen.allows_varying = is_on),
        otherwise: Is("off"),
        ..PATCHED
    },
    Flag {
        name: "--expert-cache-allow-holes",
        purpose: "serve a model whose file has holes in its tensors, if those weights really are zero",
        kind: Switch(|chosen, is_on| chosen.allows_holes = is_on),
        otherwise: Is("off"),
        ..USUAL
    },
    Flag {
        name: "--expert-cache-control",
        purpose: "let programs on this machine switch kernels, at /expert-cache/kernel",
        kind: Switch(|chosen, is_on| chosen.has_kernel_switch = is_on),
        otherwise: Is("off"),
        ..PATCHED
    },
    Flag {
        name: "--expert-cache-stall-timeout",
        purpose: "fail a request when a read of experts brings nothing for N seconds",
        kind: Value("N", |chosen, text| set(&mut chosen.stall_timeout, values::seconds(text)?)),
        otherwise: Is("30"),
        ..USUAL
    },
    Flag {
        name: "--expert-cache-memory-report",
        purpose: "print where memory goes, at start",
        kind: Switch(|chosen, is_on| chosen.has_memory_report = is_on),
        otherwise: Is("off"),
        ..USUAL
    },
    Flag {
        name: "--expert-cache-route-stats",
        purpose: "print hits and misses by layer, when the model is unloaded",
        kind: Switch(|chosen, is_on| chosen.has_route_stats = is_on),
        otherwise: Is("off"),
        ..USUAL
    },
    Flag {
        name: "--expert-cache-trace",
        purpose: "append each generated token's routes to FILE, as a line of JSON",
        kind: Path("FILE", |chosen, bytes| set(&mut chosen.trace, Some(values::path(bytes)?))),
        ..PATCHED
    },
    Flag {
        name: "--expert-cache-listen",
        purpose: "serve the counters and the live page on this loopback port",
        kind: Value("PORT", |chosen, text| set(&mut chosen.listen, Some(values::loopback(text)?))),
        hosts: Hosts::Plugin,
        ..USUAL
    },
    Flag {
        name: "--expert-cache-version",
        purpose: "print the expert cache's build and ABI versions, and exit",
        kind: Version,
        ..PATCHED
    },
    Flag {
        name: DIRECTORIES,
        purpose: "keep experts in DIR from one run to the next. Give it once for each disk",
        kind: Path("DIR", |chosen, bytes| set(&mut chosen.ssd_directories, values::directories(bytes)?)),
        otherwise: Unset("no SSD tier"),
        ..USUAL
    },
    Flag {
        name: "--expert-cache-ssd-mib",
        purpose: "hard cap on each DIR, for all models; auto adds half of the free space",
        kind: Value(SIZE, |chosen, text| set(&mut chosen.ssd_size, text.parse()?)),
        otherwise: Is("auto"),
        needs: Needs::SsdDirectory,
        ..USUAL
    },
    Flag {
        name: "--expert-cache-ssd-mode",
        purpose: "whether experts go to the SSD as RAM evicts them, or as they are first read",
        kind: Value("exclusive|inclusive", set_ssd_mode),
        otherwise: Is("exclusive"),
        needs: Needs::SsdDirectory,
        ..USUAL
    },
    Flag {
        name: "--expert-cache-ssd-park-timeout",
        purpose: "on exit, spend at most N seconds writing RAM's experts to DIR, the hottest first",
        kind: Value("N", |chosen, text| set(&mut chosen.park_timeout, values::seconds(text)?)),
        otherwise: Is("2"),
        needs: Needs::SsdDirectory,
        ..USUAL
    },
    Flag {
        name: "--expert-cache-prompts",
        purpose: "keep prompt state in DIR through a restart, a sleep or a model swap; it holds what users typed",
        kind: Path("DIR", |chosen, bytes| set(&mut chosen.prompts_directory, Some(values::directory(bytes)?))),
        otherwise: Unset("not kept"),
        ..PATCHED
    },
    Flag {
        name: "--expert-cache-prompts-mib",
        purpose: "hard cap on those prompts, for all models; auto adds half of the free space, up to 16 GiB",
        kind: Value(SIZE, |chosen, text| set(&mut chosen.prompts_size, text.parse()?)),
        otherwise: Is("auto"),
        needs: Needs::PromptsDirectory,
        ..PATCHED
    },
    Flag {
        name: "--expert-cache-prompts-max-age",
        purpose: "remove those prompts once they have not been used for this long, such as 12h or 30d",
        kind: Value("AGE", |chosen, text| set(&mut chosen.prompts_max_age, Some(typed::age(text)?))),
        otherwise: Unset("no limit"),
        needs: Needs::PromptsDirectory,
        ..PATCHED
    },
    Flag {
        name: "--expert-cache-l1-mib",
        purpose: "hard budget for experts in device memory, over all devices, or auto for what is free",
        kind: Value(SIZE, |chosen, text| set(&mut chosen.l1_size, Some(text.parse()?))),
        otherwise: Unset("no L1"),
        ..PATCHED
    },
    Flag {
        name: "--expert-cache-l1-k",
        purpose: "the same in slots: how many experts stay in device memory, at least top-k",
        kind: Value("K", |chosen, text| set(&mut chosen.resident_slots, Some(values::slots(text)?))),
        otherwise: Unset("no L1"),
        ..PATCHED
    },
    Flag {
        name: "--expert-cache-exchange-r",
        purpose: "device slots that experts pass through, for each shape of expert",
        kind: Value("R", |chosen, text| set(&mut chosen.transient_slots, Some(values::slots(text)?))),
        otherwise: Unset("2 x top-k"),
        needs: Needs::L1,
        ..PATCHED
    },
    Flag {
        name: "--expert-cache-elevator-p",
        purpose: "pinned buffers in RAM, for copies to and from the device",
        kind: Value("P", |chosen, text| set(&mut chosen.ring_buffers, Some(values::slots(text)?))),
        otherwise: Unset("2 x top-k"),
        needs: Needs::L1,
        ..PATCHED
    },
    Flag {
        name: "--expert-cache-l1-policy",
        purpose: "which experts stay in device memory: the same policies as for L2",
        kind: Value("P", |chosen, text| set(&mut chosen.l1_policy, text.parse()?)),
        otherwise: Is("reuse"),
        needs: Needs::L1ToMatter,
        ..PATCHED
    },
    Flag {
        name: "--admit-k-cold",
        purpose: "whether an expert's first use may keep it in device memory",
        kind: Value("on|off", |chosen, text| set(&mut chosen.admits_cold, values::is_on(text)?)),
        otherwise: Is("on"),
        needs: Needs::L1ToMatter,
        ..PATCHED
    },
    Flag {
        name: "--demote-k-hot",
        purpose: "move experts that leave device memory into RAM, so that the two hold different ones",
        kind: Value("on|off", |chosen, text| set(&mut chosen.demotes, values::is_on(text)?)),
        otherwise: Is("off"),
        needs: Needs::L1,
        ..PATCHED
    },
    Flag {
        name: "--expert-cache-prefill",
        purpose: "with an L1, compute a prompt's experts on the device",
        kind: Switch(|chosen, is_on| chosen.prefills_on_device = is_on),
        otherwise: Is("on"),
        needs: Needs::L1ToMatter,
        ..PATCHED
    },
    Flag {
        name: "--expert-cache-pin",
        purpose: "with an L1 on CUDA, pin L2 so that uploads need no copy in RAM; a pinned L2 is not elastic",
        kind: Switch(|chosen, is_on| chosen.pin = Some(is_on)),
        otherwise: Unset("on if L2 is fixed"),
        needs: Needs::L1ToMatter,
        ..PATCHED
    },
    Flag {
        name: "--expert-cache-roll",
        purpose: "keep DeepSeek4's attention-input weights in RAM, and pass them through two device banks",
        kind: Value("off|deepseek4", set_roll),
        otherwise: Is("off"),
        ..PATCHED
    },
];

impl Settings {
    /// As they are with no flags.
    pub(crate) fn new() -> Self {
        let mut settings = Self::default();
        for flag in FLAGS {
            if let Is(value) = flag.otherwise {
                flag.store(&mut settings, value.as_bytes()).expect("a default is a valid value");
            }
        }
        settings
    }
}

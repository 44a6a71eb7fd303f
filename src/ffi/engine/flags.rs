//! The table of flags, and what they have set.

use std::ffi::{CString, c_char};
use std::ptr::{null, null_mut};
use std::sync::LazyLock;

use anyhow::Context;

use super::outcome::{status, texts};
use crate::engine::experts::LONGEST_DECODE_BATCH;
use crate::engine::policy::drafts::LONGEST_DRAFT;
use crate::engine::policy::fast_promise::refuse_varying;
use crate::engine::settings::{self, FLAGS, Hosts};
use crate::ffi::boundary::c_string;
use crate::ffi::device::tier_config_of;
use crate::ffi::model::log_from;
use crate::ffi::pointers::In;
use crate::ffi::types::{CTierConfig, LogFn};
use crate::patched::process::{self, FindFn, SETTINGS};
use crate::typed::Size;

#[repr(C)]
struct Flag {
    name: *const c_char,
    negation: *const c_char,
    value_hint: *const c_char,
    variable: *const c_char,
    help: *const c_char,
    adds_up: bool,
}

#[repr(C)]
struct Options {
    is_enabled: bool,
    is_fast: bool,
    has_l1: bool,
    has_automatic_l1: bool,
    prefills_on_device: bool,
    pins_l2: bool,
    rolls_front: bool,
    one_pass: bool,
    has_kernel_switch: bool,
    keeps_prompts: bool,
    longest_decode_batch: u32,
    longest_steered_draft: u32,
}

fn patched_flags() -> impl Iterator<Item = &'static settings::Flag> {
    FLAGS.iter().filter(|flag| flag.hosts != Hosts::Plugin)
}

fn texts_of(flag: &settings::Flag) -> [Option<CString>; 5] {
    let hint = flag.value_hint().map(String::from);
    let texts = [Some(flag.name.to_owned()), flag.negation(), hint, flag.variable(), Some(flag.help())];
    texts.map(|text| text.as_deref().map(c_string))
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_connect(digest: In<c_char>, log: LogFn, find: FindFn) -> i32 {
    status(|| process::connect(digest.text("digest")?, log_from(log, null_mut()), find))
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_flag_at(index: usize, flag: &mut Flag) -> bool {
    static TEXTS: LazyLock<Vec<[Option<CString>; 5]>> = LazyLock::new(|| patched_flags().map(texts_of).collect());
    let Some((found, texts)) = patched_flags().zip(&*TEXTS).nth(index) else { return false };
    let [name, negation, value_hint, variable, help] =
        texts.each_ref().map(|text| text.as_ref().map_or(null(), |text| text.as_ptr()));
    *flag = Flag { name, negation, value_hint, variable, help, adds_up: found.adds_up() };
    true
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_set_flag(index: usize, value: In<c_char>) -> i32 {
    status(|| {
        let flag = patched_flags().nth(index).context("there is no such flag")?;
        let doubt = flag.apply(&mut SETTINGS.write(), value.bytes("value")?.to_bytes())?;
        if let Some(doubt) = doubt {
            process::log().warn(&doubt);
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_plain_value(flag: In<c_char>, value: In<c_char>, plain: &mut *const c_char) -> i32 {
    status(|| {
        // A path need not be text, and is no number.
        let (Ok(flag), Ok(typed)) = (flag.text("flag"), value.text("value")) else { return Ok(()) };
        [*plain] = texts([&settings::plain_host_value(flag, typed)?]);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_get_options() -> Options {
    let chosen = SETTINGS.read_recursive();
    Options {
        is_enabled: chosen.is_enabled,
        is_fast: chosen.is_fast(),
        has_l1: chosen.has_l1(),
        has_automatic_l1: chosen.l1_size == Some(Size::default()),
        prefills_on_device: chosen.prefills_on_device,
        pins_l2: chosen.pins_l2,
        rolls_front: chosen.rolls_front,
        one_pass: chosen.one_pass,
        has_kernel_switch: chosen.is_enabled && chosen.has_kernel_switch,
        keeps_prompts: chosen.is_enabled && chosen.prompts_directory.is_some(),
        longest_decode_batch: LONGEST_DECODE_BATCH as u32,
        longest_steered_draft: if chosen.is_fast() && !chosen.allows_varying { LONGEST_DRAFT as u32 } else { 0 },
    }
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_check_flags(architecture: In<c_char>, has_device: bool) -> i32 {
    status(|| {
        let chosen = SETTINGS.read_recursive();
        chosen.check()?;
        chosen.check_model(architecture.text("architecture")?, has_device)
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_warn_of_idle_flags() {
    SETTINGS.read_recursive().warn_of_idle_flags(&process::log());
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_tier_config(device_bytes: u64, config: &mut CTierConfig) {
    *config = tier_config_of(&SETTINGS.read_recursive(), device_bytes);
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_note_varying(reason: In<c_char>) {
    process::note_that_fast_may_vary(reason.text("reason").unwrap_or_default());
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_check_varying(reason: In<c_char>) -> i32 {
    status(|| match reason.text("reason") {
        Ok(reason) => refuse_varying(&SETTINGS.read_recursive(), reason),
        Err(_) => process::check_fasts_promise(),
    })
}

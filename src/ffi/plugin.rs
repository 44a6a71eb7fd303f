//! For a program that has loaded the library as a ggml back end.

use std::ffi::c_char;

use super::arena::{give_report, report_of};
use super::boundary::guarded;
use super::pointers::Out;
use crate::{Error, plugin};

#[unsafe(no_mangle)]
extern "C" fn expert_arena_plugin_report(kind: u32, text: Out<*const c_char>) -> i32 {
    guarded(|| {
        let model = plugin::cached_model().ok_or_else(|| Error::invalid("no model is cached"))?;
        let report = model.arena_for_report().map(|arena| report_of(&arena, kind)).transpose()?;
        give_report(&report.unwrap_or_default(), text)
    })
}

//! What a server decides, stores and answers.

use std::ffi::c_char;
use std::sync::{Arc, Weak};

use anyhow::Context;
use parking_lot::Mutex;

use super::outcome::{status, text, texts};
use crate::engine::policy::long_prompt::{self, LoneBatch};
use crate::engine::policy::storing::{SlotContents, SlotRequest};
use crate::engine::policy::turns::{self, Turn};
use crate::engine::routes::{self, ROUTES, Reports};
use crate::engine::settings::KernelChoice;
use crate::ffi::handles::Handle;
use crate::ffi::pointers::{In, Out};
use crate::ffi::prompts::{STORES, paths_from};
use crate::patched::process::{self, SETTINGS};
use crate::patched::{stopping, target, team};
use crate::prompts::{Limits, PromptStore};
use crate::{places, view};

/// The HTTP threads cannot reach the server's context, which owns it.
static OPEN_STORE: Mutex<Weak<PromptStore>> = Mutex::new(Weak::new());

#[repr(C)]
struct Reply {
    content_type: *const c_char,
    security_policy: *const c_char,
    body: *const c_char,
}

fn reports() -> Reports {
    let store = OPEN_STORE.lock().upgrade();
    Reports { arena: target::running_arena(), prompts: store.map(|store| store.stats()), workers: Some(team::count) }
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_open_prompts(paths: In<In<c_char>>, count: usize, store: Out<Handle<PromptStore>>) -> i32 {
    status(|| {
        let chosen = SETTINGS.read_recursive().clone();
        let directory = chosen.prompts_directory.context("prompts are not kept")?;
        let cap = chosen.prompts_size.of_disks(std::slice::from_ref(&directory));
        let limits = Limits { cap, max_age: chosen.prompts_max_age };
        let opened = Arc::new(PromptStore::open(&directory, limits, &paths_from(paths, count)?, process::log())?);
        places::note(&directory);
        *OPEN_STORE.lock() = Arc::downgrade(&opened);
        store.check("store")?.set(STORES.insert(opened));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_may_be_cancelled(batch: &LoneBatch) -> bool {
    batch.may_be_cancelled()
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_waits_for_next(batch: &LoneBatch) -> bool {
    batch.waits_for_next()
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_cancels_after(batch: &LoneBatch, was_cancelled: bool) -> u32 {
    batch.cancels_after(was_cancelled)
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_ends_pass(outputs: u32, tokens_left_in_batch: u32, waits_for_next_batch: bool) -> bool {
    long_prompt::ends_pass(outputs, tokens_left_in_batch, waits_for_next_batch)
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_decide_turns(turns: Out<Turn>, count: usize, cells: u64) {
    if let Ok(mut turns) = turns.check("turns") {
        turns::decide(turns.slice(count), cells);
    }
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_begin_stopping() {
    status(|| {
        stopping::begin();
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_must_stop_now() -> bool {
    stopping::is_out_of_time()
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_uses_store(request: &SlotRequest) -> bool {
    request.uses_store()
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_awaits_saving(request: &SlotRequest) -> bool {
    request.awaits_saving()
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_is_text_of_its_request(contents: &SlotContents) -> bool {
    contents.is_text_of_its_request()
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_route_at(index: usize, holds_data: &mut bool) -> *const c_char {
    let Some(route) = ROUTES.get(index) else { return std::ptr::null() };
    *holds_data = route.holds_data;
    text(|| Ok(route.path.to_owned()))
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_answer(path: In<c_char>, reply: &mut Reply) -> i32 {
    status(|| {
        let answer = reports().answer(path.text("path")?).context("there is no such route")?;
        let policy = answer.security_policy.unwrap_or_default().to_string_lossy();
        let [content_type, security_policy, body] = texts([answer.content_type, &policy, &answer.body]);
        *reply = Reply { content_type, security_policy, body };
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_render_markdown(markdown: In<u8>, bytes: usize, html: &mut *const c_char) -> i32 {
    status(|| {
        let markdown = String::from_utf8_lossy(markdown.slice(bytes, usize::MAX, "markdown")?);
        [*html] = texts([&view::markdown::render(&markdown)?]);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_metrics() -> *const c_char {
    text(|| Ok(reports().metrics()))
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_way_to_view(path: In<c_char>, is_root_free: bool) -> *const c_char {
    text(|| Ok(routes::way_to_view(path.text("path")?, is_root_free).unwrap_or_default().to_owned()))
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_kernel_name() -> *const c_char {
    text(|| Ok(process::kernel().name().to_owned()))
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_switch_kernel(name: In<c_char>, is_only_checked: bool) -> i32 {
    status(|| {
        let name = name.text("name")?;
        let choice = KernelChoice::ALL.into_iter().find(|choice| choice.name() == name);
        let choice = choice.context(r#"expected {"mode": MODE}, where MODE is auto, baseline, hoisted or vnni"#)?;
        target::check_switch_to(choice).with_context(|| format!("{name} is not supported"))?;
        if !is_only_checked {
            process::switch_kernel(choice);
        }
        Ok(())
    })
}

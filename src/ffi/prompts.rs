//! `expert_arena_prompts_*`

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_void};
use std::path::PathBuf;
use std::time::Duration;

use super::boundary::{c_string, guarded};
use super::handles::{Handle, Table};
use super::model::log_from;
use super::pointers::{In, Out, SizeTagged};
use super::types::{LogFn, given};
use crate::prompts::{Limits, MAX_SPANS, MAX_TOKENS, Occasion, Prompt, PromptStore, Span};
use crate::{Error, MAX_FILES, Result};

const REPORT_JSON: u32 = 0;
const REPORT_PROMETHEUS: u32 = 1;
const WHILE_IDLE: u32 = 0;
const WHILE_BUSY: u32 = 1;
const BEFORE_REQUEST: u32 = 2;
const BEFORE_CLOSING: u32 = 3;
/// A model's, a draft model's, and adapters'.
const MAX_PATHS: usize = 4 * MAX_FILES;

pub(super) static STORES: Table<PromptStore> = Table::new("prompt store");

thread_local! {
    static LAST_TOKENS: RefCell<Vec<i32>> = RefCell::default();
    static LAST_REPORT: RefCell<CString> = RefCell::default();
}

size_tagged!(CPromptsSpec first 56 {
    directory: In<c_char>,
    budget_bytes: u64,
    paths: In<In<c_char>>,
    path_count: usize,
    log: LogFn,
    log_user: *mut c_void,
    max_age_seconds: u64,
});

size_tagged!(CPrompt first 48 {
    setting: In<c_char>,
    tokens: In<i32>,
    token_count: usize,
    spans: In<u32>,
    span_count: usize,
    opening_tokens: usize,
});

pub(super) fn paths_from(paths: In<In<c_char>>, count: usize) -> Result<Vec<PathBuf>> {
    paths.slice(count, MAX_PATHS, "paths")?.iter().map(|path| path.path("paths")).collect()
}

fn prompt_from(prompt: &CPrompt) -> Result<Prompt> {
    let tokens = prompt.tokens.slice(prompt.token_count, MAX_TOKENS, "tokens")?;
    let bounds = prompt.spans.optional_slice(prompt.span_count.saturating_mul(2), 2 * MAX_SPANS, "spans")?;
    let spans = bounds.as_chunks().0.iter().map(|&[needs, spares]| Span { needs, spares });
    let opening = given(prompt.opening_tokens).unwrap_or(tokens.len());
    Ok(Prompt::new(prompt.setting.text("setting")?, tokens.to_vec(), spans.collect()).opening_with(opening))
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_prompts_open(spec: In<CPromptsSpec>, prompts: Out<Handle<PromptStore>>) -> i32 {
    guarded(|| {
        let spec = spec.read("spec")?;
        let prompts = prompts.check("prompts")?;
        let directory = spec.directory.path("directory")?;
        let paths = paths_from(spec.paths, spec.path_count)?;
        let log = log_from(spec.log, spec.log_user);
        let limits =
            Limits { cap: given(spec.budget_bytes), max_age: given(spec.max_age_seconds).map(Duration::from_secs) };
        prompts.set(STORES.insert(PromptStore::open(&directory, limits, &paths, log)?));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_prompts_free(prompts: Handle<PromptStore>) -> i32 {
    guarded(|| STORES.remove(prompts))
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_prompts_save(
    prompts: Handle<PromptStore>,
    prompt: In<CPrompt>,
    state_bytes: u64,
    occasion: u32,
    request: In<CPrompt>,
    is_wanted: Out<u32>,
) -> i32 {
    guarded(|| {
        let store = STORES.get(prompts)?;
        let prompt = prompt_from(&prompt.read("prompt")?)?;
        let occasion = match occasion {
            WHILE_IDLE => Occasion::Idle,
            WHILE_BUSY => Occasion::Busy,
            BEFORE_REQUEST => Occasion::Request(prompt_from(&request.read("request")?)?),
            BEFORE_CLOSING => Occasion::Closing,
            _ => return Err(Error::invalid(format!("unknown occasion {occasion}"))),
        };
        let is_wanted = is_wanted.check("is_wanted")?;
        is_wanted.set(store.begin_save(prompt, state_bytes, &occasion)?.into());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_prompts_write(
    prompts: Handle<PromptStore>,
    bytes: In<u8>,
    count: usize,
    taken: Out<usize>,
) -> i32 {
    guarded(|| {
        let store = STORES.get(prompts)?;
        let bytes = bytes.slice(count, isize::MAX as usize, "bytes")?;
        let taken = taken.check("taken")?;
        taken.set(store.write(bytes)?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_prompts_look_ahead(
    prompts: Handle<PromptStore>,
    request: In<CPrompt>,
    held: In<CPrompt>,
    are_others_running: u32,
) -> i32 {
    guarded(|| {
        let store = STORES.get(prompts)?;
        let held = held.read_optional("held")?.as_ref().map(prompt_from).transpose()?;
        match request.read_optional("request")? {
            Some(request) => store.look_ahead(prompt_from(&request)?, held.as_ref(), are_others_running != 0),
            None => store.stop_looking(),
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_prompts_await(prompts: Handle<PromptStore>, wait_ms: u32, is_ready: Out<u32>) -> i32 {
    guarded(|| {
        let store = STORES.get(prompts)?;
        is_ready.check("is_ready")?.set(store.await_lookup(Duration::from_millis(wait_ms.into())).into());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_prompts_erase(prompts: Handle<PromptStore>, prompt: In<CPrompt>) -> i32 {
    guarded(|| STORES.get(prompts)?.erase(prompt_from(&prompt.read("prompt")?)?))
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_prompts_find(
    prompts: Handle<PromptStore>,
    request: In<CPrompt>,
    held: In<CPrompt>,
    tokens: Out<*const i32>,
    token_count: Out<usize>,
) -> i32 {
    guarded(|| {
        let store = STORES.get(prompts)?;
        let request = prompt_from(&request.read("request")?)?;
        let held = held.read_optional("held")?.as_ref().map(prompt_from).transpose()?;
        let tokens = tokens.check("tokens")?;
        let token_count = token_count.check("token_count")?;
        let found = store.begin_restore(&request, held.as_ref()).unwrap_or_default();
        token_count.set(found.len());
        LAST_TOKENS.set(found);
        tokens.set(LAST_TOKENS.with_borrow(|found| found.as_ptr()));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_prompts_read(prompts: Handle<PromptStore>, bytes: Out<u8>, count: usize) -> i32 {
    guarded(|| {
        let store = STORES.get(prompts)?;
        let mut bytes = bytes.check("bytes")?;
        if count > isize::MAX as usize {
            return Err(Error::invalid(format!("no buffer has {count} bytes")));
        }
        store.read(bytes.slice(count))
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_prompts_end(prompts: Handle<PromptStore>, is_whole: Out<u32>) -> i32 {
    guarded(|| {
        let store = STORES.get(prompts)?;
        let is_whole = is_whole.check("is_whole")?;
        is_whole.set(store.end().into());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_prompts_report(prompts: Handle<PromptStore>, kind: u32, text: Out<*const c_char>) -> i32 {
    guarded(|| {
        let stats = STORES.get(prompts)?.stats();
        let text = text.check("text")?;
        LAST_REPORT.set(c_string(&match kind {
            REPORT_JSON => serde_json::to_string(&stats).expect("the counters are plain data"),
            REPORT_PROMETHEUS => stats.prometheus(),
            _ => return Err(Error::invalid(format!("unknown report {kind}"))),
        }));
        text.set(LAST_REPORT.with_borrow(|report| report.as_ptr()));
        Ok(())
    })
}

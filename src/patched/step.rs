//! One computation of a graph, on the thread that starts it.

use std::cell::RefCell;
use std::sync::Arc;

use anyhow::Result;

use super::draft_time::{self, Check};
use super::{drafts, marks, pass, process, stopping, target, team};
use crate::engine::experts::Stream;
use crate::telemetry::TokenPlace;
use crate::workers::message::Order;
use crate::{Code, Error};

thread_local! {
    /// ggml gives an op only its tensors, which all of a model's contexts share.
    static ACTIVE: RefCell<Option<Arc<Stream>>> = const { RefCell::new(None) };
}

/// It is valid until this thread ends its step.
pub(super) fn active_stream() -> Option<*const Stream> {
    ACTIVE.with_borrow(|stream| stream.as_ref().map(Arc::as_ptr))
}

/// With no stream, as in a dry run, the graph's experts count as zero.
pub(crate) fn begin(stream: Option<Arc<Stream>>, tokens: u32) {
    marks::fix_kernel(process::kernel());
    if let (Some(_), Some(target)) = (&stream, target::current()) {
        target.make_room_for(|untouched| untouched.take_for_batch(tokens));
    }
    let is_dry_run = stream.is_none();
    team::tell_all(|| Order::BeginStep { tokens, is_dry_run });
    let stream = stream.unwrap_or_default();
    stopping::watch(&stream);
    ACTIVE.set(Some(stream));
}

/// The graph is one sequence's next token, and a draft of those after it.
pub(crate) fn check_draft() {
    team::tell_all(|| Order::CheckDraft);
    let Some(stream) = ACTIVE.with_borrow(Clone::clone) else { return };
    stream.with_session(|session| {
        session.begin_draft();
        Ok(())
    });
}

/// For what has gone wrong on another machine.
pub(crate) fn fail(error: anyhow::Error) {
    let Some(stream) = ACTIVE.with_borrow(Clone::clone) else { return };
    stream.fail(error.downcast().unwrap_or_else(|other| Error::new(Code::Device, format!("{other:#}"))));
}

fn check_tables() -> crate::Result<()> {
    target::current().map_or(Ok(()), |target| target.check_tables())
}

/// Fails if even the rest of the graph must not be computed. Reading a mapped table past the end of a truncated file would
/// kill the process.
pub(crate) fn check() -> Result<()> {
    process::check_fasts_promise()?;
    Ok(check_tables()?)
}

fn note_generated(stream: &Stream, generated: usize, token: impl Fn(usize) -> (i32, i32)) {
    let hold = || stream.with_session(|session| Ok(session.hold_trace())).unwrap_or(0);
    drafts::hold_if_drafting(hold, |line| token(line.min(generated - 1)));
    let (sequence, first_position) = token(0);
    if let Some(arena) = target::running_arena() {
        arena.note_place(TokenPlace { sequence, position: first_position });
    }
    if let Some(time_without_draft) = stream.with_session(|session| Ok(session.time_without_draft())).flatten() {
        draft_time::note_check(Check { sequence, first_position, kept_tokens: generated, time_without_draft });
    }
}

/// All that a worker needs of `end`.
pub(crate) fn end_stream(is_generated: bool) -> crate::Result<()> {
    let Some(stream) = ACTIVE.take() else { return Ok(()) };
    pass::end();
    team::tell_all(|| Order::EndStep { is_generated });
    stream.end_step(is_generated)
}

/// Fails if the graph's output must not be used. `token` gives the sequence and position of each that was generated.
pub(crate) fn end(generated: usize, token: impl Fn(usize) -> (i32, i32)) -> crate::Result<()> {
    let Some(stream) = ACTIVE.with_borrow(Clone::clone) else { return Ok(()) };
    let has_arena = stream.session().is_some();
    if has_arena && generated > 0 {
        note_generated(&stream, generated, token);
    }
    end_stream(generated > 0)?;
    if has_arena { check_tables() } else { Ok(()) }
}

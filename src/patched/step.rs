//! One computation of a graph, on the thread that starts it.

use std::cell::RefCell;
use std::sync::Arc;

use anyhow::Result;

use super::{drafts, marks, process, target};
use crate::engine::experts::Stream;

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
    ACTIVE.set(Some(stream.unwrap_or_default()));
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

/// Fails if the graph's output must not be used. `token` gives the sequence and position of each that was generated.
pub(crate) fn end(generated: usize, token: impl Fn(usize) -> (i32, i32)) -> crate::Result<()> {
    let Some(stream) = ACTIVE.take().filter(|stream| stream.session().is_some()) else { return Ok(()) };
    if generated > 0 {
        let hold = || stream.with_session(|session| Ok(session.hold_trace())).unwrap_or(0);
        drafts::hold_if_drafting(hold, |line| token(line.min(generated - 1)));
    }
    stream.end_step(generated > 0)?;
    check_tables()
}

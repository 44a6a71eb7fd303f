//! A server that is told to stop finishes its step first. From a slow disk that can take minutes.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use crate::engine::experts::Stream;
use crate::{Code, Error};

/// A step that fails loses its conversations, which could otherwise be stored. So it first has this long to end.
const GRACE: Duration = Duration::from_secs(1);

static LATEST: Mutex<Weak<Stream>> = Mutex::new(Weak::new());
static IS_OUT_OF_TIME: AtomicBool = AtomicBool::new(false);

fn give_up(stream: &Stream) {
    stream.fail(Error::new(Code::Stalled, "the server is stopping"));
}

/// As a step begins.
pub(super) fn watch(stream: &Arc<Stream>) {
    let mut latest = LATEST.lock();
    *latest = Arc::downgrade(stream);
    if is_out_of_time() {
        give_up(stream);
    }
}

pub(crate) fn is_out_of_time() -> bool {
    IS_OUT_OF_TIME.load(Relaxed)
}

pub(crate) fn begin() {
    std::thread::spawn(|| {
        std::thread::sleep(GRACE);
        let latest = LATEST.lock();
        if let Some(stream) = latest.upgrade() {
            give_up(&stream);
        }
        // Only now, so that no graph is cut short without its step failing.
        IS_OUT_OF_TIME.store(true, Relaxed);
    });
}

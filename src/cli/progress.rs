//! How far a long step has got.

use std::io::Read;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

const QUIET_INTERVAL: Duration = Duration::from_secs(5);

/// A bar on a terminal, and a line now and then anywhere else.
pub(crate) struct Progress {
    bar: ProgressBar,
    last_line: Instant,
}

impl Progress {
    pub(crate) fn new(what: &str, total: u64) -> Self {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}% {eta}").expect("the template is valid");
        let bar = ProgressBar::new(total).with_style(style).with_message(what.to_owned());
        if bar.is_hidden() {
            eprintln!("{what}");
        }
        Self { bar: bar.with_finish(indicatif::ProgressFinish::AndClear), last_line: Instant::now() }
    }

    /// Advances as `source` is read.
    pub(crate) fn reading(&self, source: impl Read) -> impl Read {
        self.bar.wrap_read(source)
    }

    pub(crate) fn advance(&mut self, by: u64) {
        self.reach(self.bar.position() + by);
    }

    pub(crate) fn reach(&mut self, position: u64) {
        self.bar.set_position(position);
        if self.bar.is_hidden() && self.last_line.elapsed() > QUIET_INTERVAL {
            eprintln!("  {}%", 100 * position / self.bar.length().unwrap_or(1).max(1));
            self.last_line = Instant::now();
        }
    }
}

//! How commands show their results and their progress.

use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

pub const MIB: u64 = 1 << 20;
const QUIET_INTERVAL: Duration = Duration::from_secs(5);

#[derive(clap::Args, Clone, Copy)]
pub struct Output {
    /// Print the report as JSON, with null for what is unknown
    #[arg(long, global = true)]
    json: bool,
}

impl Output {
    pub fn print(self, report: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        let text = if self.json { serde_json::to_string_pretty(report)? } else { text() };
        // Names come from files, and must not be able to steer the terminal.
        let text = text.replace(|letter: char| letter.is_control() && letter != '\n', "?");
        Ok(writeln!(std::io::stdout(), "{}", text.trim_end())?)
    }
}

pub fn size(bytes: u64) -> String {
    match bytes / MIB {
        0..10 => format!("{:.1} MiB", bytes as f64 / MIB as f64),
        10..10_000 => format!("{} MiB", bytes / MIB),
        _ => format!("{:.1} GiB", bytes as f64 / (1024 * MIB) as f64),
    }
}

pub fn rate(bytes_per_second: f64) -> String {
    if bytes_per_second < 1e9 {
        format!("{:.0} MB/s", bytes_per_second / 1e6)
    } else {
        format!("{:.1} GB/s", bytes_per_second / 1e9)
    }
}

pub fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

pub fn or_unknown<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or("unknown".to_owned(), show)
}

/// Aligned, and also valid Markdown. The first row is the heading.
pub fn table<const N: usize>(rows: &[[String; N]]) -> String {
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line = |cells: &[String; N]| {
        cells
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("| {:width$} ", cell.replace('|', "\\|")))
            .collect::<String>()
            + "|\n"
    };
    let mut lines: Vec<String> = rows.iter().map(line).collect();
    lines.insert(1, line(&widths.map(|width| "-".repeat(width))));
    lines.concat()
}

/// A command line that a POSIX shell reads back as these words.
pub fn command_line(words: &[String]) -> String {
    let quoted = words.iter().map(|word| shlex::try_quote(word).map_or_else(|_| word.clone(), Into::into));
    quoted.collect::<Vec<_>>().join(" ")
}

/// A bar on a terminal, and a line now and then anywhere else.
pub struct Progress {
    bar: ProgressBar,
    last_line: Instant,
}

impl Progress {
    pub fn new(what: &str, total: u64) -> Self {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}% {eta}").expect("the template is valid");
        let bar = ProgressBar::new(total).with_style(style).with_message(what.to_owned());
        if bar.is_hidden() {
            eprintln!("{what}");
        }
        Self { bar: bar.with_finish(indicatif::ProgressFinish::AndClear), last_line: Instant::now() }
    }

    pub fn advance(&mut self, by: u64) {
        self.reach(self.bar.position() + by);
    }

    pub fn reach(&mut self, position: u64) {
        self.bar.set_position(position);
        if self.bar.is_hidden() && self.last_line.elapsed() > QUIET_INTERVAL {
            eprintln!("  {}%", 100 * position / self.bar.length().unwrap_or(1).max(1));
            self.last_line = Instant::now();
        }
    }
}

//! How commands show their results.

use std::io::Write;

use anyhow::Result;
use serde::Serialize;

pub(crate) const MIB: u64 = 1 << 20;

#[derive(clap::Args, Clone, Copy)]
pub(crate) struct Output {
    /// Print the report as JSON, with null for what is unknown
    #[arg(long, global = true)]
    json: bool,
}

impl Output {
    pub(crate) fn print(self, report: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        let text = if self.json { serde_json::to_string_pretty(report)? } else { text() };
        // Names come from files, and must not be able to steer the terminal.
        let text = text.replace(|letter: char| letter.is_control() && letter != '\n', "?");
        Ok(writeln!(std::io::stdout(), "{}", text.trim_end())?)
    }
}

pub(crate) fn size(bytes: u64) -> String {
    match bytes / MIB {
        0..10 => format!("{:.1} MiB", bytes as f64 / MIB as f64),
        10..10_000 => format!("{} MiB", bytes / MIB),
        _ => format!("{:.1} GiB", bytes as f64 / (1024 * MIB) as f64),
    }
}

pub(crate) fn rate(bytes_per_second: f64) -> String {
    if bytes_per_second < 1e9 {
        format!("{:.0} MB/s", bytes_per_second / 1e6)
    } else {
        format!("{:.1} GB/s", bytes_per_second / 1e9)
    }
}

pub(crate) fn counted(count: u64, one: &str, many: &str) -> String {
    let words = if count == 1 { one } else { many };
    format!("{count} {words}")
}

pub(crate) fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

pub(crate) fn or_unknown<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or("unknown".to_owned(), show)
}

fn table_line<const N: usize>(cells: &[String; N], widths: [usize; N]) -> String {
    let mut line = String::new();
    for (cell, width) in cells.iter().zip(widths) {
        line += &format!("| {:width$} ", cell.replace('|', "\\|"));
    }
    line + "|\n"
}

/// Aligned, and also valid Markdown.
pub(crate) fn table<const N: usize>(heading: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut lines = vec![heading.map(String::from)];
    lines.extend(rows);
    let widths: [usize; N] =
        std::array::from_fn(|column| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0));
    lines.insert(1, widths.map(|width| "-".repeat(width)));
    lines.iter().map(|line| table_line(line, widths)).collect()
}

/// A command line that a POSIX shell reads back as these words.
pub(crate) fn command_line(words: &[String]) -> String {
    let quoted = words.iter().map(|word| shlex::try_quote(word).map_or_else(|_| word.clone(), Into::into));
    quoted.collect::<Vec<_>>().join(" ")
}

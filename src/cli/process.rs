//! Running long steps: progress on the terminal, and the tool's own output only if it fails.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use indicatif::{ProgressBar, ProgressStyle};

const LINES_KEPT: usize = 40;

/// Ninja starts each line with `[done/total]`.
fn ninja_progress(line: &str) -> Option<(u64, u64)> {
    let (done, total) = line.strip_prefix('[')?.split_once(']')?.0.split_once('/')?;
    Some((done.parse().ok()?, total.parse().ok()?))
}

pub fn step(what: &str, mut command: Command) -> Result<()> {
    eprintln!("{what}");
    let (output, sink) = std::io::pipe()?;
    let child = command.stdin(Stdio::null()).stdout(sink.try_clone()?).stderr(sink).spawn();
    let mut child = child.with_context(|| format!("cannot run {}", command.get_program().display()))?;
    // The command holds the pipe's other end open.
    drop(command);

    let bar = ProgressBar::new_spinner().with_style(ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}")?);
    bar.enable_steady_tick(Duration::from_millis(200));
    let mut last_lines = VecDeque::new();
    for line in BufReader::new(output).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        match ninja_progress(&line) {
            Some((done, total)) if bar.is_hidden() && done % 20 == 0 => eprintln!("  {done} of {total}"),
            Some(_) => {}
            None => last_lines.push_back(line.clone()),
        }
        if last_lines.len() > LINES_KEPT {
            last_lines.pop_front();
        }
        bar.set_message(line);
    }
    bar.finish_and_clear();
    let status = child.wait()?;
    if !status.success() {
        bail!("{what} failed ({status}). Its last output:\n{}", Vec::from(last_lines).join("\n"));
    }
    Ok(())
}

/// Keeps other runs of the command out of a directory until the result is dropped.
pub fn lock(directory: &Path) -> Result<File> {
    let open = || std::fs::create_dir_all(directory).and_then(|()| File::create(directory.join(".lock")));
    let file = open().with_context(|| format!("cannot write to {}", directory.display()))?;
    if file.try_lock().is_err() {
        eprintln!("Waiting for another expert-arena to finish with {}", directory.display());
        file.lock()?;
    }
    Ok(file)
}

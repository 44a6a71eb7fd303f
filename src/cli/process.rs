//! Running other programs.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};

const LINES_KEPT: usize = 40;

/// Ninja starts each line with `[done/total]`.
fn ninja_progress(line: &str) -> Option<(u64, u64)> {
    let (done, total) = line.strip_prefix('[')?.split_once(']')?.0.split_once('/')?;
    Some((done.parse().ok()?, total.parse().ok()?))
}

/// Runs a long step, with progress on the terminal, and the program's own output only if it fails.
pub(crate) fn step(what: &str, mut command: Command) -> Result<()> {
    eprintln!("{what}");
    let (output, sink) = std::io::pipe()?;
    command.stdin(Stdio::null()).stdout(sink.try_clone()?).stderr(sink);
    let mut child = command.spawn().with_context(|| format!("cannot run {}", command.get_program().display()))?;
    // `command` keeps the pipe's writing end open, so the output would never end.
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

/// All that a program prints, if it succeeds.
pub(crate) fn ask(program: impl AsRef<Path>, arguments: &[&str]) -> Result<String> {
    let program = program.as_ref();
    let done =
        Command::new(program).args(arguments).output().with_context(|| format!("cannot run {}", program.display()))?;
    let text = String::from_utf8_lossy(&[done.stdout, done.stderr].concat()).trim().to_owned();
    ensure!(done.status.success(), "{} failed ({}): {text}", program.display(), done.status);
    Ok(text)
}

/// Becomes the program, so that signals and the exit code need no passing on.
#[cfg(unix)]
pub(crate) fn hand_over(mut command: Command) -> Result<()> {
    Err(std::os::unix::process::CommandExt::exec(&mut command).into())
}

/// The console sends Ctrl-C to both processes, and this one only has to outlive it. A service manager kills only this one.
#[cfg(windows)]
pub(crate) fn hand_over(mut command: Command) -> Result<()> {
    ctrlc::set_handler(|| ())?;
    let mut child = command.spawn()?;
    if let Err(error) = expert_arena::internal::kill_with_this_process(&child) {
        // A program that has already ended cannot be tied, and needs no warning.
        let ended = child.try_wait()?;
        if ended.is_none() {
            eprintln!(
                "warning: {} will outlive this command if it is killed: {error}",
                command.get_program().display()
            );
        }
    }
    std::process::exit(child.wait()?.code().unwrap_or(1))
}

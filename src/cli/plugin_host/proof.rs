//! Running a host once, only to see that it loads the plug-in and that the plug-in's self-test passes in it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use expert_arena::internal::plugin::{self, Instructions, Verdict};

use super::program::Program;
use crate::llama_build::library;

/// A GPU's back end can take long to load.
const PATIENCE: Duration = Duration::from_mins(2);
const POLL_INTERVAL: Duration = Duration::from_millis(5);
const BACKEND_PATH: &str = "GGML_BACKEND_PATH";

/// A build with its back ends linked in loads others only for some flags. These match no tensor, and so do nothing
/// else. `-ot` comes last, as it stops --fit from placing tensors.
const TRIGGERS: [&[&str]; 3] = [&[], &["-otd", "^$=CPU"], &["-ot", "^$=CPU"]];

pub(crate) struct Proof {
    library: PathBuf,
    pub layout: String,
    /// What makes this host load the plug-in.
    pub trigger: &'static [&'static str],
}

type Environment = Vec<(&'static str, OsString)>;

fn environment(library: &Path, instructions: &Instructions) -> Environment {
    let mut variables = vec![(plugin::VARIABLE, instructions.to_json().into())];
    if cfg!(windows) {
        // There ggml garbles a path with letters outside ASCII, but a bare name is looked for on PATH.
        let mut folders = library.with_file_name("").into_os_string();
        folders.extend([";".into(), std::env::var_os("PATH").unwrap_or_default()]);
        variables.extend([(BACKEND_PATH, library::file_name().into()), ("PATH", folders)]);
    } else {
        variables.push((BACKEND_PATH, library.into()));
    }
    variables
}

impl Proof {
    pub(super) fn environment(&self, flags: Vec<String>, faults_are_final: bool) -> Environment {
        let proven_layout = Some(self.layout.clone());
        environment(&self.library, &Instructions { flags, proven_layout, faults_are_final, ..Instructions::default() })
    }
}

/// ggml loads only one back end by that variable, so ours would silently take the place of the user's.
pub(super) fn refuse_another_back_end() -> Result<()> {
    let Some(theirs) = std::env::var_os(BACKEND_PATH).filter(|path| !path.is_empty()) else { return Ok(()) };
    let theirs = Path::new(&theirs);
    ensure!(
        theirs.ends_with(library::file_name()),
        "{BACKEND_PATH} already names {}, and the plug-in needs that variable: unset it, and put that back end in the \
         program's own folder",
        theirs.display()
    );
    Ok(())
}

/// All that it prints, however it ends.
pub(super) fn output_of(mut command: Command) -> Result<String> {
    let output = tempfile::NamedTempFile::new()?;
    let sink = std::fs::File::options().append(true).open(output.path())?;
    command.stdin(Stdio::null()).stdout(sink.try_clone()?).stderr(sink);
    let mut child = command.spawn().with_context(|| format!("cannot run {}", command.get_program().display()))?;
    let started = Instant::now();
    while child.try_wait()?.is_none() {
        if started.elapsed() > PATIENCE {
            child.kill()?;
            child.wait()?;
            bail!("it did not end within {PATIENCE:?}");
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    Ok(String::from_utf8_lossy(&std::fs::read(output.path())?).into_owned())
}

/// A command that loads back ends if the real one would, and then ends by itself.
fn brief_run(program: Program, trigger: &[&str]) -> Command {
    let mut command = program.command();
    if program.is_ollama() {
        // `ollama serve` tells its runners where their libraries are in the same way. No port has this number.
        let real = program.path.canonicalize().unwrap_or(program.path.to_owned());
        let folders = ["../lib/ollama", "lib/ollama", "."].map(|folder| real.with_file_name(folder));
        if let Some(libraries) = folders.into_iter().find(|folder| folder.is_dir()) {
            command.envs(["OLLAMA_LIBRARY_PATH", "LD_LIBRARY_PATH"].map(|variable| (variable, &libraries)));
            // Windows looks for a library's own imports there.
            command.current_dir(libraries);
        }
        command.args(["runner", "--port", "-1"]);
    } else {
        command.args(trigger).arg("--version");
    }
    command
}

/// The plug-in's verdict, and the trigger that made the host load it.
fn ask_plugin(
    program: Program,
    library: &Path,
    instructions: &Instructions,
) -> Result<(Verdict, &'static [&'static str])> {
    for trigger in TRIGGERS {
        let mut command = brief_run(program, trigger);
        command.envs(environment(library, instructions));
        if let Some(verdict) = Verdict::find_in(&output_of(command)?) {
            return Ok((verdict, trigger));
        }
    }
    ensure!(
        !program.is_ollama(),
        "it has no runner that loads the back end. From 0.30 on, ollama starts a llama-server of its own, out of the \
         plug-in's reach, so give a GGUF file of the model to `expert-arena serve`"
    );
    bail!("it does not load the back end that {BACKEND_PATH} names, {}", library.display())
}

fn try_triggers(program: Program, library: PathBuf) -> Result<Proof> {
    match ask_plugin(program, &library, &Instructions::default())? {
        (Verdict::ProvenLayout(layout), trigger) => Ok(Proof { library, layout, trigger }),
        (Verdict::Refusal(cause), _) => bail!(cause),
        _ => bail!("it crashed in the plug-in's self-test"),
    }
}

/// Only a back end can tell, so even a patched host is asked through the plug-in.
pub(crate) fn gpu_shares_ram(program: &Path) -> Result<bool> {
    let question = Instructions { only_asks_about_gpu: true, ..Instructions::default() };
    let (verdict, _) = ask_plugin(Program::server(program), &std::path::absolute(library::obtain()?)?, &question)?;
    Ok(matches!(verdict, Verdict::GpuSharesRam(true)))
}

pub(super) fn prove_program(program: Program) -> Result<Proof> {
    try_triggers(program, std::path::absolute(library::obtain()?)?).map_err(|cause| {
        anyhow::anyhow!(
            "{} cannot take the plug-in: {cause:#}. These can: {}. They must have shared libraries, as llama.cpp's \
             release archives do, and the static `llama` from its install script does not. `expert-arena setup` \
             builds a llama.cpp that has the cache built in",
            program.path.display(),
            plugin::SUPPORTED_HOSTS
        )
    })
}

pub(crate) fn prove(server: &Path) -> Result<Proof> {
    prove_program(Program::server(server))
}

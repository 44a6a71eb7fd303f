//! `expert-arena serve`

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::commands::plan;
use crate::gguf::Gguf;
use crate::hub;
use crate::programs::{self, Programs};
use crate::report::command_line;

const DEFAULT_PORT: &str = "9931";

/// The other ways in which the user may have decided what each of the plan's flags decides.
const SETTLED_BY: [&[&str]; 5] = [
    &["-c", "--ctx-size", "LLAMA_ARG_CTX_SIZE"],
    &["--expert-cache", "--no-expert-cache", "LLAMA_ARG_EXPERT_CACHE"],
    &["-ngl", "--gpu-layers", "--n-gpu-layers", "LLAMA_ARG_N_GPU_LAYERS"],
    &[
        "-cmoe",
        "--cpu-moe",
        "-ncmoe",
        "--n-cpu-moe",
        "-ot",
        "--override-tensor",
        "LLAMA_ARG_CPU_MOE",
        "LLAMA_ARG_N_CPU_MOE",
    ],
    &[
        "--expert-cache-l1-mib",
        "--expert-cache-l1-k",
        "--no-expert-cache",
        "-dev",
        "--device",
        "LLAMA_ARG_EXPERT_CACHE_L1_MIB",
        "LLAMA_ARG_EXPERT_CACHE_L1_K",
    ],
];

/// Serve a model with the cache, building the host and fetching the model first if need be
#[derive(clap::Args)]
pub struct Args {
    /// A GGUF file, or a Hugging Face name such as OWNER/NAME or OWNER/NAME:Q4_K_M
    model: PathBuf,
    #[command(flatten)]
    programs: Programs,
    /// Flags for llama-server, which take the place of the plan's
    #[arg(last = true, value_name = "FLAGS")]
    flags: Vec<String>,
}

impl Args {
    /// A flag's last value, or else a variable's.
    fn given(&self, names: &[&str]) -> Option<String> {
        let flag = self.flags.iter().rposition(|word| names.contains(&word.replace('_', "-").as_str()));
        let value = flag.map(|at| self.flags.get(at + 1).cloned().unwrap_or_default());
        value.or_else(|| names.iter().find_map(|name| std::env::var(name).ok()))
    }

    fn address(&self) -> String {
        let hosts = self.given(&["--host", "LLAMA_ARG_HOST"]).unwrap_or("127.0.0.1".to_owned());
        let port = self.given(&["--port", "LLAMA_ARG_PORT"]).unwrap_or(DEFAULT_PORT.to_owned());
        let prefix = self.given(&["--api-prefix", "LLAMA_ARG_API_PREFIX"]).unwrap_or_default();
        let scheme =
            if self.given(&["--ssl-cert-file", "LLAMA_ARG_SSL_CERT_FILE"]).is_some() { "https" } else { "http" };
        match hosts.split(',').next().unwrap_or_default().trim() {
            socket if socket.ends_with(".sock") => format!("unix://{socket}{prefix}"),
            "0.0.0.0" | "::" => format!("{scheme}://localhost:{port}{prefix}"),
            host if host.contains(':') => format!("{scheme}://[{host}]:{port}{prefix}"),
            host => format!("{scheme}://{host}:{port}{prefix}"),
        }
    }
}

/// Becomes the server, so that signals and the exit code need no passing on.
#[cfg(unix)]
fn hand_over(mut command: Command) -> Result<()> {
    Err(std::os::unix::process::CommandExt::exec(&mut command).into())
}

/// The console sends Ctrl-C to both processes, and this one only has to outlive it.
#[cfg(not(unix))]
fn hand_over(mut command: Command) -> Result<()> {
    ctrlc::set_handler(|| ())?;
    std::process::exit(command.status()?.code().unwrap_or(1))
}

pub fn run(args: &Args) -> Result<()> {
    let name = args.model.to_str().filter(|name| !args.model.exists() && hub::is_name(name));
    let model = Gguf::read_whole(&name.map_or_else(|| Ok(args.model.clone()), hub::fetch)?)?;
    let server = args.programs.obtain()?;
    let mut flags = plan::flags(&model, plan::default_context(&model), !programs::devices(&server)?.is_empty());
    flags.retain(|flag| SETTLED_BY.iter().all(|names| names[0] != flag[0] || args.given(names).is_none()));
    if let Some(name) = name.filter(|_| args.given(&["-a", "--alias", "LLAMA_ARG_ALIAS"]).is_none()) {
        flags.push(vec!["--alias".to_owned(), name.to_owned()]);
    }
    let mut command = Command::new(&server);
    command.arg("-m").arg(&model.paths[0]).args(flags.concat()).args(&args.flags);
    // The user's own flags are not repeated, as they may hold keys.
    eprintln!("Running {} with {}", server.display(), command_line(&flags.concat()));
    let address = args.address();
    println!("Once loaded, the OpenAI API is at {address}/v1 and the live page at {address}/expert-cache/view");
    hand_over(command).with_context(|| format!("cannot run {}", server.display()))
}

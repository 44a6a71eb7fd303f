//! `expert-arena serve`

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::hub;
use crate::planning::flags::{self, Flag, Gpu};
use crate::plugin_host::{Launch, is_patched};
use crate::process::hand_over;
use crate::programs::{self, Programs};
use crate::report::command_line;
use expert_arena::gguf::Gguf;

const DEFAULT_PORT: &str = "9931";

/// Serve a model with the cache, building the host and fetching the model first if need be
#[derive(clap::Args)]
pub(crate) struct Args {
    /// A GGUF file, or a Hugging Face name such as OWNER/NAME or OWNER/NAME:Q4_K_M
    model: PathBuf,
    #[command(flatten)]
    programs: Programs,
    /// Flags for llama-server, which take the place of the plan's
    #[arg(last = true, value_name = "FLAGS")]
    flags: Vec<String>,
}

impl Args {
    /// The last value that one of these flags was given, or else that of one of these variables.
    fn given(&self, names: &[&str]) -> Option<String> {
        match self.flags.iter().rposition(|word| names.contains(&word.replace('_', "-").as_str())) {
            Some(at) => Some(self.flags.get(at + 1).cloned().unwrap_or_default()),
            None => names.iter().find_map(|name| std::env::var(name).ok()),
        }
    }

    /// Where the server will listen.
    fn url(&self) -> String {
        let addresses = self.given(&["--host", "LLAMA_ARG_HOST"]).unwrap_or("127.0.0.1".to_owned());
        let port = self.given(&["--port", "LLAMA_ARG_PORT"]).unwrap_or(DEFAULT_PORT.to_owned());
        let prefix = self.given(&["--api-prefix", "LLAMA_ARG_API_PREFIX"]).unwrap_or_default();
        let has_certificate = self.given(&["--ssl-cert-file", "LLAMA_ARG_SSL_CERT_FILE"]).is_some();
        let scheme = if has_certificate { "https" } else { "http" };
        match addresses.split(',').next().unwrap_or_default().trim() {
            socket if socket.ends_with(".sock") => format!("unix://{socket}{prefix}"),
            "0.0.0.0" | "::" => format!("{scheme}://localhost:{port}{prefix}"),
            ipv6 if ipv6.contains(':') => format!("{scheme}://[{ipv6}]:{port}{prefix}"),
            address => format!("{scheme}://{address}:{port}{prefix}"),
        }
    }

    /// The model's Hugging Face name, unless it is a file.
    fn hub_name(&self) -> Option<&str> {
        let text = self.model.to_str()?;
        (hub::is_name(text) && !self.model.exists()).then_some(text)
    }
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let path = match args.hub_name() {
        Some(name) => hub::fetch(name)?,
        None => args.model.clone(),
    };
    let model = Gguf::read_whole(&path)?;
    let server = args.programs.obtain_any()?;
    let is_patched = is_patched(&server);
    let gpu = Gpu::of(&server, &programs::devices(&server)?);
    let mut planned = flags::for_model(&model, flags::default_context(&model), gpu);
    if let Some(name) = args.hub_name() {
        planned.push(Flag::alias(name));
    }
    if !is_patched {
        // Older hosts have another default.
        planned.push(Flag::port(DEFAULT_PORT));
    }
    planned.retain(|flag| args.given(flag.settled_by).is_none());
    let planned = flags::words(&planned);

    let mut arguments = vec!["-m".into(), model.paths[0].clone().into()];
    arguments.extend(planned.iter().chain(&args.flags).map(OsString::from));
    let launch = Launch::of_server(&server, arguments)?;
    // The user's own flags are not repeated, as they may hold keys.
    eprintln!("Running {} with {}", server.display(), command_line(&planned));
    launch.print_notes();
    if is_patched && gpu == Gpu::Unchecked && !model.layers.is_empty() {
        eprintln!("{}", flags::HOW_TO_GET_L1);
    }
    let url = args.url();
    if is_patched {
        println!("Once loaded, the OpenAI API is at {url}/v1 and the live page at {url}/expert-cache/view");
    } else {
        println!("Once loaded, the OpenAI API is at {url}/v1. For a live page, add -- --expert-cache-listen PORT");
    }
    hand_over(launch.command).with_context(|| format!("cannot run {}", server.display()))
}

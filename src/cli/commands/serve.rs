//! `expert-arena serve`

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::hub::{self, Name};
use crate::machine::Machine;
use crate::placement::Gpus;
use crate::planning::context::{self, Room};
use crate::planning::flags::{self, Flag};
use crate::planning::server_flags::{RPC, ServerFlags, Usage};
use crate::planning::sizes::Sizes;
use crate::planning::{prompt_cache, threads};
use crate::plugin_host::{Launch, is_patched};
use crate::process::hand_over;
use crate::programs::{self, Programs};
use crate::report::command_line;
use expert_arena::internal::gguf::Gguf;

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

/// Where the server will listen.
fn url(flags: ServerFlags) -> String {
    let addresses = flags.given(&["--host", "LLAMA_ARG_HOST"]).unwrap_or("127.0.0.1".to_owned());
    let port = flags.given(&["--port", "LLAMA_ARG_PORT"]).unwrap_or(DEFAULT_PORT.to_owned());
    let prefix = flags.given(&["--api-prefix", "LLAMA_ARG_API_PREFIX"]).unwrap_or_default();
    let has_certificate = flags.given(&["--ssl-cert-file", "LLAMA_ARG_SSL_CERT_FILE"]).is_some();
    let scheme = if has_certificate { "https" } else { "http" };
    match addresses.split(',').next().unwrap_or_default().trim() {
        socket if socket.ends_with(".sock") => format!("unix://{socket}{prefix}"),
        "0.0.0.0" | "::" => format!("{scheme}://localhost:{port}{prefix}"),
        ipv6 if ipv6.contains(':') => format!("{scheme}://[{ipv6}]:{port}{prefix}"),
        address => format!("{scheme}://{address}:{port}{prefix}"),
    }
}

fn choose_context(model: &Gguf, sizes: &Sizes, usage: &Usage, devices: &[String]) -> u64 {
    let room = Room { ram: Machine::describe().available_memory_bytes, vram: programs::free_vram(devices) };
    let context = context::choose(model, sizes, usage, room);
    if usage.context.is_none() {
        let each = context / usage.context_shares;
        eprintln!("A request may have {each} tokens, which suits this model and memory. To change that, add -- -c N");
    }
    context
}

fn print_addresses(given: ServerFlags, uses_cache: bool, server: &Path) {
    let url = url(given);
    if !uses_cache {
        println!("Once loaded, the OpenAI API is at {url}/v1");
    } else if is_patched(server) {
        println!("Once loaded, chat at {url}/");
        println!("The OpenAI API is at {url}/v1 and the live page at {url}/expert-cache/view");
    } else {
        println!("Once loaded, the OpenAI API is at {url}/v1. For a live page, add -- --expert-cache-listen PORT");
    }
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let given = ServerFlags(&args.flags);
    let model = Gguf::read_whole(&hub::file_of(&args.model)?)?;
    let server = args.programs.obtain_any()?;
    let is_patched = is_patched(&server);
    let gpus = Gpus::of(&server, programs::devices(&server, given.given(RPC).as_deref())?);
    let sizes = Sizes::of(&model)?;
    let usage = given.usage()?;
    let context = choose_context(&model, &sizes, &usage, &gpus.listed);
    let choice = gpus.choose(&model, &sizes, given, gpus.room_for_experts(&model, &sizes, &usage, context));
    let mut planned = flags::for_model(&model, context, choice.placement);
    if let Some(name) = Name::in_argument(&args.model) {
        planned.push(Flag::alias(&name.to_string()));
    }
    if !is_patched {
        // Older hosts have another default.
        planned.push(Flag::port(DEFAULT_PORT));
    }
    let planned = flags::words(&planned, given);

    let mut arguments = vec!["-m".into(), model.paths[0].clone().into()];
    arguments.extend(planned.iter().chain(&args.flags).map(OsString::from));
    let mut launch = Launch::of_server(&server, arguments)?;
    prompt_cache::add_limit(&mut launch);
    threads::add_limit(&mut launch);
    // The user's own flags are not repeated, as they may hold keys.
    eprintln!("Running {} with {}", server.display(), command_line(&planned));
    launch.print_notes();
    let uses_cache = !model.layers.is_empty() && !given.turns_cache_off();
    if !choice.why.is_empty() {
        eprintln!("{}", choice.why);
    }
    print_addresses(given, uses_cache, &server);
    hand_over(launch.command).with_context(|| format!("cannot run {}", server.display()))
}

//! `expert-arena worker`

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::hand_over;
use crate::programs::{self, Programs};
use crate::{hub, ports};

/// Compute some layers for `serve --rpc` on another machine, from this machine's own copy of the model
#[derive(clap::Args)]
pub(crate) struct Args {
    /// A GGUF file, any one of the shards that this machine has, or a Hugging Face name
    model: PathBuf,
    /// The address to listen on. RPC has no authentication, so give another only on a network that you trust
    #[arg(long, short = 'H', value_name = "ADDRESS", default_value_t = Ipv4Addr::LOCALHOST.to_string())]
    host: String,
    #[arg(long, short, default_value_t = 50052, value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
    /// [default: as for ggml-rpc-server, half of the CPU's threads]
    #[arg(long, short, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    #[command(flatten)]
    programs: Programs,
    /// The cache's flags, such as --expert-cache-l2-mib 8G
    #[arg(last = true, value_name = "FLAGS")]
    flags: Vec<String>,
}

/// llama.cpp's RPC has only IPv4.
fn address_of(args: &Args) -> Result<SocketAddr> {
    let found = (args.host.trim(), args.port).to_socket_addrs().ok().and_then(|mut all| all.find(SocketAddr::is_ipv4));
    found.with_context(|| format!("--host {:?} is no IPv4 address, and no name for one", args.host))
}

/// The program would ignore a CPU quota or an affinity mask, and then spin at every barrier.
fn fewer_threads() -> Option<usize> {
    let cpus = sysinfo::System::physical_core_count()?;
    expert_arena::internal::limited_cores().filter(|&allowed| allowed < cpus / 2)
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let address = address_of(args)?;
    ports::check_free(address)?;
    let model = std::path::absolute(hub::file_of(&args.model)?)?;
    let program = programs::worker_beside(&args.programs.obtain()?)?;
    let mut command = Command::new(&program);
    command.arg(model).args(["--listen", &address.to_string()]);
    if let Some(threads) = args.threads.map(usize::from).or_else(fewer_threads) {
        command.args(["--threads", &threads.to_string()]);
    }
    command.args(&args.flags);
    println!("On the first machine, run: expert-arena serve MODEL --rpc THIS_MACHINE:{}", args.port);
    hand_over(command).with_context(|| format!("cannot run {}", program.display()))
}

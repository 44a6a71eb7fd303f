//! `expert-arena serve`

mod address;
mod model;
mod planned;
pub(crate) mod router;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use expert_arena::internal::gguf::Gguf;

use crate::hub;
use crate::planning::flags::Flag;
use crate::planning::server_flags::{self, MODEL, ServerFlags};
use crate::programs::Programs;
use crate::team::Addresses;
use planned::Planned;

/// Serve a model with the cache, building the host and fetching the model first if need be
#[derive(clap::Args)]
#[command(override_usage = "expert-arena serve [OPTIONS] MODEL [FLAGS]...\n       \
                            expert-arena serve [OPTIONS] --models-dir DIR [FLAGS]...")]
pub(crate) struct Args {
    /// A GGUF file, or a Hugging Face name such as OWNER/NAME or OWNER/NAME:Q4_K_M
    model: Option<PathBuf>,
    /// Share the layers with these machines, each of which runs `expert-arena worker`
    #[arg(long, value_name = "HOST:PORT,...")]
    rpc: Option<Addresses>,
    #[command(flatten)]
    programs: Programs,
    /// Any flags of llama-server's, such as --port 8080 or -c 32k. They take the place of the plan's
    #[arg(last = true, value_name = "FLAGS")]
    flags: Vec<String>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let mut flags = server_flags::with_plain_values(&args.flags)?;
    let given = ServerFlags(&flags);
    address::check_free(given)?;
    if args.model.is_none() && given.given(MODEL).is_none() && given.given(router::SOURCES).is_some() {
        ensure!(args.rpc.is_none(), "a worker has one model, so --rpc cannot serve several");
        return router::start(&args.programs.obtain()?, &flags);
    }
    let named = model::take(args.model.as_deref(), &mut flags)?;
    let model = Gguf::read_whole(&hub::file_of(&named)?)?;
    let server = if args.rpc.is_some() { args.programs.obtain()? } else { args.programs.obtain_any()? };
    let mut planned = match &args.rpc {
        Some(others) => Planned::with_workers(&server, &model, flags, others)?,
        None => Planned::on_this_machine(&server, &model, flags)?,
    };
    planned.added.push(Flag::alias(&model::alias(&named)));
    planned.run(&server, Some(&model.paths[0]), |given| {
        let uses_cache = !model.layers.is_empty() && !given.turns_cache_off();
        address::print(given, uses_cache, &server);
    })
}

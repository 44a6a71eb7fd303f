//! What `plan` is asked.

use std::path::PathBuf;

use expert_arena::internal::typed::{Size, tokens};

use crate::programs::Programs;
use crate::report::Output;
use crate::team::Addresses;
use crate::typed;

/// Say whether a model will be usable here, from its header alone, before you download it
#[derive(clap::Args)]
pub(crate) struct Args {
    /// A GGUF file, whole or partial; OWNER/NAME:QUANT on Hugging Face; or OWNER/NAME, to compare its quantisations
    pub model: PathBuf,
    /// The context size, such as 8192 or 32k [default: chosen from the model and the memory, as `serve` does]
    #[arg(long, short = 'c', value_name = "N", value_parser = tokens)]
    pub context: Option<u64>,
    /// Predict the first token after a prompt this long [default: 4096, or the context size]
    #[arg(long, value_name = "N", value_parser = tokens)]
    pub prompt_tokens: Option<u64>,
    /// Plan for this much available memory, such as 16G, instead of what there is now
    #[arg(long, value_name = "SIZE", value_parser = typed::size)]
    pub free_mib: Option<Size>,
    /// Plan for this arena, such as 8G, instead of choosing one
    #[arg(long, value_name = "SIZE", value_parser = typed::size)]
    pub l2_mib: Option<Size>,
    /// Take the miss rate from this trace of the model, instead of guessing it
    #[arg(long, value_name = "FILE")]
    pub trace: Option<PathBuf>,
    /// Also plan for sharing the layers with these machines, each of which runs `expert-arena worker`
    #[arg(long, value_name = "HOST:PORT,...")]
    pub rpc: Option<Addresses>,
    #[command(flatten)]
    pub programs: Programs,
    #[command(flatten)]
    pub output: Output,
    /// Flags for llama-server. The plan allows for -c, -np, -ctk, -ctv, -ngl and --expert-cache-l2-mib
    #[arg(last = true, value_name = "FLAGS")]
    pub flags: Vec<String>,
}

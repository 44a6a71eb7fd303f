//! `expert-arena completions`

use std::io::Write;

use anyhow::Result;

/// Print a script with which a shell completes this command's words
#[derive(clap::Args)]
pub(crate) struct Args {
    /// For bash, add this to ~/.bashrc: source <(expert-arena completions bash)
    #[arg(ignore_case = true)]
    shell: clap_complete::Shell,
}

pub(crate) fn run(args: &Args, whole: clap::Command) -> Result<()> {
    // The generator would offer hidden commands too.
    let shown = whole.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut command = clap::Command::new("expert-arena").version(crate::version::text()).subcommands(shown);
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "expert-arena", &mut script);
    // For bash, the generator spells a name that has a hyphen in two ways, and then completes no flag.
    let script = String::from_utf8(script)?.replace("expert__subcmd__arena", "expert__arena");
    Ok(std::io::stdout().write_all(script.as_bytes())?)
}

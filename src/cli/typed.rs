//! The command's own flags take sizes and paths as the hosts' do.

use std::any::TypeId;
use std::path::PathBuf;

use anyhow::Result;
use clap::builder::{PathBufValueParser, TypedValueParser};
use expert_arena::internal::typed::{self, Size};

/// A value parser.
pub(crate) fn size(text: &str) -> Result<Size> {
    let size: Size = text.parse()?;
    if size.is_doubtful() {
        eprintln!("warning: {text}: {}", typed::DOUBT.to_string_lossy());
    }
    Ok(size)
}

fn with_home_in_path(argument: clap::Arg) -> clap::Arg {
    if argument.get_value_parser().type_id() != TypeId::of::<PathBuf>() {
        return argument;
    }
    argument.value_parser(PathBufValueParser::new().map(|path| typed::path(&path)))
}

/// Has every path of every subcommand read `~/` as the home directory.
pub(crate) fn with_home_in_paths(command: clap::Command) -> clap::Command {
    command.mut_args(with_home_in_path).mut_subcommands(with_home_in_paths)
}

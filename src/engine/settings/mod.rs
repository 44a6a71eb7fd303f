//! The cache's flags, in one table, for both hosts, the command and the wheel.

mod chosen;
mod flag;
mod rules;
mod table;
mod values;
mod words;

pub(crate) use chosen::KernelChoice;
pub use chosen::Settings;
pub use flag::{Flag, Hosts};
pub use table::FLAGS;
pub use words::{PluginFlags, take_flags};

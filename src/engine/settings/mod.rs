//! The cache's flags, in one table, for both hosts, the command and the wheel.

mod chosen;
mod flag;
mod host_values;
mod rules;
mod table;
mod values;
mod words;

pub(crate) use chosen::KernelChoice;
pub use chosen::Settings;
pub use flag::{Flag, Hosts};
pub use host_values::{HOSTS_SIZES, HOSTS_TOKEN_COUNTS, plain_host_value};
pub use table::FLAGS;
pub use words::{PluginFlags, take_flags};

//! From the tensors that the host's loader puts in our buffer to a model that the arena can cache.

mod model;
mod target;

pub(super) use model::PluginModel;
pub(crate) use target::cached_model;
pub(super) use target::{claim, finish_loading, for_each_loading_tensor, is_free, is_mapped, read_from_file, release};

//! All that the patched host and the plug-in do alike. It knows ggml's tensors, and neither host.

#[allow(unsafe_code)]
pub(crate) mod experts;
#[allow(unsafe_code)]
pub(crate) mod ggml;
#[allow(unsafe_code)]
pub(crate) mod kernel_choice;
pub(crate) mod load;
pub(crate) mod policy;
#[allow(unsafe_code)]
pub(crate) mod products;
pub(crate) mod routes;
pub(crate) mod settings;

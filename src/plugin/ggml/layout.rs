//! Where things lie in ggml's back-end tables. They have changed without a new API version, so they are measured.

use std::fmt;

use anyhow::{Context, Result};

use super::api::{Api, Object, Word};

/// The API version, the words in each table of functions, and the bytes of a tensor with its header.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Fingerprint {
    pub version: i32,
    pub buffer_type: usize,
    pub buffer: usize,
    pub backend: usize,
    pub device: usize,
    tensor_bytes: usize,
}

/// The slots that we fill and that have moved. The others are named where they are filled.
pub(crate) struct Layout {
    hosts: &'static str,
    pub fingerprint: Fingerprint,
    pub get_alignment: usize,
    pub get_alloc_size: usize,
    pub clear: usize,
    pub graph_compute: usize,
    /// The word of a device's properties that has its type.
    pub type_in_properties: usize,
    /// The number of `GGML_BACKEND_DEVICE_TYPE_ACCEL`.
    pub accelerator: i32,
}

const fn row(hosts: &'static str, version: i32, tables: [usize; 4], slots: [usize; 5], accelerator: i32) -> Layout {
    let [buffer_type, buffer, backend, device] = tables;
    let [get_alignment, get_alloc_size, clear, graph_compute, type_in_properties] = slots;
    let fingerprint = Fingerprint { version, buffer_type, buffer, backend, device, tensor_bytes: 368 };
    Layout { hosts, fingerprint, get_alignment, get_alloc_size, clear, graph_compute, type_in_properties, accelerator }
}

/// To support another host, add its row from its ggml-backend-impl.h. The self-test then says whether that is right.
const LAYOUTS: [Layout; 6] = [
    row("b5649 to b6402", 1, [6, 9, 13, 15], [2, 4, 7, 10, 4], 2),
    row("b6441", 1, [6, 9, 14, 15], [2, 4, 7, 10, 4], 2),
    row("b7423 to b8646", 2, [6, 9, 14, 15], [2, 4, 7, 10, 4], 3),
    row("b9222", 2, [6, 11, 16, 15], [2, 4, 9, 12, 4], 3),
    row("the version that `expert-arena setup` builds", 3, [8, 14, 16, 15], [3, 5, 9, 12, 4], 3),
    row("ollama 0.24's llama runner", 2, [7, 9, 17, 16], [2, 4, 7, 10, 5], 3),
];

/// Builds near these are supported too, as long as their tables are the same.
pub fn supported_hosts() -> String {
    LAYOUTS.map(|layout| layout.hosts).join("; ")
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { version, buffer_type, buffer, backend, device, tensor_bytes } = self;
        write!(formatter, "v{version}/{buffer_type}/{buffer}/{backend}/{device}/{tensor_bytes}")
    }
}

impl Layout {
    /// A struct's table ends where the pointer to its owner lies. Each accessor of such a pointer is given a struct
    /// whose words hold their own numbers, so nothing of the host's is read beyond its end.
    pub(super) fn measure(api: &Api, version: i32) -> Result<&'static Self> {
        let mut numbered: [Word; 256] = std::array::from_fn(|number| number);
        let ruler: Object = numbered.as_mut_ptr().cast();
        // SAFETY: each of these only reads one field, and the ruler is longer than any of the structs.
        let found = unsafe {
            Fingerprint {
                version,
                buffer_type: api.ggml_backend_buft_get_device(ruler).addr(),
                buffer: api.ggml_backend_buffer_get_type(ruler).addr(),
                // A back end starts with its GUID.
                backend: api.ggml_backend_get_device(ruler).addr().saturating_sub(1),
                device: api.ggml_backend_dev_backend_reg(ruler).addr(),
                tensor_bytes: api.ggml_tensor_overhead(),
            }
        };
        let known = LAYOUTS.iter().find(|layout| layout.fingerprint == found);
        known.with_context(|| {
            format!("its ggml has the layout {found}, which this version of the plug-in does not know")
        })
    }
}

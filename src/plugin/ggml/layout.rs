//! Where things lie in ggml's back-end tables. They have changed without a new API version, so they are measured.

use std::fmt;

use anyhow::{Context, Result};

use super::api::{BackendApi, Word};
use crate::engine::ggml::Object;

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

/// `ggml_tensor` and its header. It has been the same in every version.
const TENSOR_BYTES: usize = 368;

/// Until 8 September 2025. Each layout is named after a build that has it.
const B5649: Layout = Layout {
    fingerprint: Fingerprint {
        version: 1,
        buffer_type: 6,
        buffer: 9,
        backend: 13,
        device: 15,
        tensor_bytes: TENSOR_BYTES,
    },
    get_alignment: 2,
    get_alloc_size: 4,
    clear: 7,
    graph_compute: 10,
    type_in_properties: 4,
    accelerator: 2,
};
/// Until 11 September 2025.
const B6441: Layout = Layout { fingerprint: Fingerprint { backend: 14, ..B5649.fingerprint }, ..B5649 };
/// Until 9 April 2026.
const B7423: Layout = Layout { fingerprint: Fingerprint { version: 2, ..B6441.fingerprint }, accelerator: 3, ..B6441 };
/// Until b11327 at least, which includes 0.5.0.
const B9222: Layout = Layout {
    fingerprint: Fingerprint { buffer: 11, backend: 16, ..B7423.fingerprint },
    clear: 9,
    graph_compute: 12,
    ..B7423
};
/// From b11352 until b11739 at least.
const B11352: Layout = Layout {
    fingerprint: Fingerprint { version: 3, buffer_type: 8, ..B9222.fingerprint },
    get_alignment: 3,
    get_alloc_size: 5,
    ..B9222
};
/// 1.0.0.
const PINNED: Layout = Layout { fingerprint: Fingerprint { buffer: 14, ..B11352.fingerprint }, ..B11352 };
/// The llama runner of ollama 0.24.
const OLLAMA: Layout = Layout {
    fingerprint: Fingerprint { buffer_type: 7, backend: 17, device: 16, ..B7423.fingerprint },
    type_in_properties: 5,
    ..B7423
};

/// To support another host, add its layout from its ggml-backend-impl.h. The self-test then says whether that is right.
const LAYOUTS: [Layout; 7] = [B5649, B6441, B7423, B9222, B11352, PINNED, OLLAMA];

/// What those layouts cover. Other builds work too, as long as their tables are the same.
pub const SUPPORTED_HOSTS: &str = "llama.cpp from b5649 (June 2025) to 1.0.0 (November 2026), and ollama 0.24";

impl fmt::Display for Fingerprint {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { version, buffer_type, buffer, backend, device, tensor_bytes } = self;
        write!(formatter, "v{version}/{buffer_type}/{buffer}/{backend}/{device}/{tensor_bytes}")
    }
}

impl Layout {
    /// A struct's table ends where the pointer to its owner lies. Each accessor of such a pointer is given a struct
    /// whose words hold their own numbers, so nothing of the host's is read beyond its end.
    pub(super) fn measure(api: &BackendApi, version: i32) -> Result<&'static Self> {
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

//! Storage types that the host has and that are newer than our table.

use std::ffi::{CString, c_char};
use std::path::Path;
use std::ptr::null_mut;

use crate::engine::ggml::{Object, api};
use crate::ggml_type::GgmlType;

#[repr(C)]
pub(crate) struct GgufParameters {
    leaves_data_out: bool,
    context: *mut Object,
}

api!(TypesApi {
    fn gguf_init_from_file(path: *const c_char, parameters: GgufParameters) -> Object;
    fn gguf_get_n_tensors(header: Object) -> i64;
    fn gguf_get_tensor_type(header: Object, index: i64) -> u32;
    fn gguf_free(header: Object);
    fn ggml_blck_size(kind: u32) -> u64;
    fn ggml_type_size(kind: u32) -> usize;
});

impl TypesApi {
    /// ggml does not say how many types it has, and reads past its table if asked of another. So it is asked only of
    /// those in a header that its own parser has accepted.
    pub(crate) fn learn_types_in(&self, file: &Path) {
        let Ok(path) = CString::new(file.as_os_str().as_encoded_bytes()) else { return };
        let parameters = GgufParameters { leaves_data_out: true, context: null_mut() };
        // SAFETY: the header is used only until it is freed, and each of its types is one that the host has.
        unsafe {
            let header = self.gguf_init_from_file(path.as_ptr(), parameters);
            if header.is_null() {
                return;
            }
            for index in 0..self.gguf_get_n_tensors(header) {
                let number = self.gguf_get_tensor_type(header, index);
                GgmlType::learn(number, self.ggml_blck_size(number), self.ggml_type_size(number) as u64);
            }
            self.gguf_free(header);
        }
    }
}

//! The host's public functions, found by name in the libraries that it has loaded.

use std::ffi::{c_char, c_int, c_void};

use anyhow::{Context, Result};

use super::tensor::Tensor;
use crate::os::LoadedLibraries;

/// A pointer to one of the host's structs, or to one of ours that stands for such.
pub(crate) type Object = *mut c_void;
/// Those structs are tables of functions, followed by a few pointers.
pub(crate) type Word = usize;
/// It is longer than any host's, and the host copies as much as it knows.
pub(crate) type BufferTable = [Word; 24];
pub(crate) type CustomOp = extern "C" fn(*mut Tensor, *const Tensor, c_int, c_int, *mut c_void);

#[repr(C)]
pub(crate) struct ContextParameters {
    pub bytes: usize,
    pub memory: *mut c_void,
    pub leaves_data_out: bool,
}

#[repr(C)]
pub(crate) struct ByValue<T>(pub T);

macro_rules! api {
    ($(fn $name:ident($($parameter:ident: $kind:ty),*) $(-> $result:ty)?;)*) => {
        pub(crate) struct Api {
            $($name: unsafe extern "C" fn($($kind),*) $(-> $result)?,)*
        }

        #[allow(clippy::too_many_arguments, reason = "they are ggml's")]
        impl Api {
            pub(super) fn find(libraries: &LoadedLibraries) -> Result<Self> {
                Ok(Self {$(
                    // SAFETY: it has had this signature in every version of ggml that is supported.
                    $name: unsafe { libraries.function(stringify!($name)) }
                        .context(concat!("it does not export ", stringify!($name), ", as a static build does not"))?,
                )*})
            }

            $(pub(crate) unsafe fn $name(&self, $($parameter: $kind),*) $(-> $result)? {
                // SAFETY: the caller keeps ggml's rules for this function.
                unsafe { (self.$name)($($parameter),*) }
            })*
        }
    };
}

api! {
    fn ggml_op_name(op: u32) -> *const c_char;
    fn ggml_tensor_overhead() -> usize;
    fn ggml_nbytes(tensor: *const Tensor) -> usize;
    fn ggml_quantize_chunk(kind: u32, from: *const f32, to: *mut u8, start: i64, rows: i64, width: i64, importance: *const f32) -> usize;
    fn ggml_fp16_to_fp32_row(from: *const u16, to: *mut f32, count: i64);
    fn ggml_bf16_to_fp32_row(from: *const u16, to: *mut f32, count: i64);

    fn ggml_init(parameters: ContextParameters) -> Object;
    fn ggml_free(context: Object);
    fn ggml_new_tensor_3d(context: Object, kind: u32, width: i64, rows: i64, matrices: i64) -> *mut Tensor;
    fn ggml_set_name(tensor: *mut Tensor, name: *const c_char) -> *mut Tensor;
    fn ggml_mul_mat_id(context: Object, weights: *mut Tensor, input: *mut Tensor, ids: *mut Tensor) -> *mut Tensor;
    fn ggml_map_custom1(context: Object, input: *mut Tensor, op: CustomOp, threads: c_int, user: *mut c_void) -> *mut Tensor;

    fn ggml_new_graph_custom(context: Object, nodes: usize, has_gradients: bool) -> Object;
    fn ggml_build_forward_expand(graph: Object, node: *mut Tensor);
    fn ggml_graph_clear(graph: Object);
    fn ggml_graph_add_node(graph: Object, node: *const Tensor);
    fn ggml_graph_n_nodes(graph: Object) -> c_int;
    fn ggml_graph_node(graph: Object, index: c_int) -> *mut Tensor;

    fn ggml_backend_reg_dev_get(registry: Object, index: usize) -> Object;
    fn ggml_backend_reg_get_proc_address(registry: Object, name: *const c_char) -> Word;
    fn ggml_backend_dev_backend_reg(device: Object) -> Object;
    fn ggml_backend_dev_buffer_type(device: Object) -> Object;
    fn ggml_backend_dev_supports_op(device: Object, node: *const Tensor) -> bool;
    fn ggml_backend_dev_init(device: Object, parameters: *const c_char) -> Object;
    fn ggml_backend_buft_get_device(buffer_type: Object) -> Object;
    fn ggml_backend_buft_is_host(buffer_type: Object) -> bool;
    fn ggml_backend_alloc_ctx_tensors_from_buft(context: Object, buffer_type: Object) -> Object;
    fn ggml_backend_buffer_init(buffer_type: Object, table: ByValue<BufferTable>, user: *mut c_void, bytes: usize) -> Object;
    fn ggml_backend_buffer_get_type(buffer: Object) -> Object;
    fn ggml_backend_buffer_get_size(buffer: Object) -> usize;
    fn ggml_backend_buffer_clear(buffer: Object, value: u8);
    fn ggml_backend_buffer_free(buffer: Object);
    fn ggml_backend_tensor_set(tensor: *mut Tensor, from: *const u8, offset: usize, bytes: usize);
    fn ggml_backend_tensor_get(tensor: *const Tensor, to: *mut u8, offset: usize, bytes: usize);
    fn ggml_backend_get_device(backend: Object) -> Object;
    fn ggml_backend_graph_compute(backend: Object, graph: Object) -> c_int;
    fn ggml_backend_free(backend: Object);
}

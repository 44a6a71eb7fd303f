//! The host's functions that only a back end needs.

use std::ffi::{c_char, c_int, c_void};

use crate::engine::ggml::{Object, Tensor, api};

/// ggml's back-end structs are tables of functions, followed by a few pointers.
pub(crate) type Word = usize;
/// It is longer than any host's, and the host copies as much as it knows.
pub(crate) type BufferTable = [Word; 24];
pub(crate) type CustomOp = extern "C" fn(*mut Tensor, *const Tensor, c_int, c_int, *mut c_void);

#[repr(C)]
pub(crate) struct ByValue<T>(pub T);

api!(BackendApi {
    fn ggml_tensor_overhead() -> usize;
    fn ggml_nbytes(tensor: *const Tensor) -> usize;

    fn ggml_set_name(tensor: *mut Tensor, name: *const c_char) -> *mut Tensor;
    fn ggml_map_custom1(context: Object, input: *mut Tensor, op: CustomOp, threads: c_int, user: *mut c_void) -> *mut Tensor;

    fn ggml_graph_clear(graph: Object);
    fn ggml_graph_add_node(graph: Object, node: *const Tensor);

    fn ggml_backend_dev_backend_reg(device: Object) -> Object;
    fn ggml_backend_dev_buffer_type(device: Object) -> Object;
    fn ggml_backend_dev_supports_op(device: Object, node: *const Tensor) -> bool;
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
});

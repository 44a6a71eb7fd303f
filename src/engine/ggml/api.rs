//! ggml's public functions, found by name.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::NonNull;

use super::tensor::Tensor;

/// A pointer to one of ggml's structs.
pub(crate) type Object = *mut c_void;
/// Gives the address of ggml's function of that name, which lasts as long as the process.
pub(crate) type Lookup<'a> = &'a dyn Fn(&str) -> Option<NonNull<c_void>>;

#[repr(C)]
pub(crate) struct ContextParameters {
    pub bytes: usize,
    pub memory: *mut c_void,
    pub leaves_data_out: bool,
}

/// # Safety
/// `F` is the type of a pointer to that function.
pub(crate) unsafe fn function<F>(lookup: Lookup, name: &str) -> Option<F> {
    // SAFETY: the caller vouches for the type.
    lookup(name).map(|address| unsafe { std::mem::transmute_copy(&address) })
}

/// Declares a table of functions, with a method for each.
macro_rules! api {
    ($table:ident { $(fn $name:ident($($parameter:ident: $kind:ty),*) $(-> $result:ty)?;)* }) => {
        pub(crate) struct $table {
            $($name: unsafe extern "C" fn($($kind),*) $(-> $result)?,)*
        }

        #[allow(clippy::too_many_arguments, reason = "they are ggml's")]
        impl $table {
            pub(crate) fn find(lookup: $crate::engine::ggml::Lookup) -> anyhow::Result<Self> {
                Ok(Self {$(
                    // SAFETY: it has had this signature in every version of ggml that is supported.
                    $name: unsafe { $crate::engine::ggml::function(lookup, stringify!($name)) }.ok_or_else(|| {
                        anyhow::anyhow!(concat!("it does not export ", stringify!($name), ", as a static build does not"))
                    })?,
                )*})
            }

            $(pub(crate) unsafe fn $name(&self, $($parameter: $kind),*) $(-> $result)? {
                // SAFETY: the caller keeps ggml's rules for this function.
                unsafe { (self.$name)($($parameter),*) }
            })*
        }
    };
}
pub(crate) use api;

api!(Api {
    fn ggml_op_name(op: u32) -> *const c_char;
    fn ggml_quantize_chunk(kind: u32, from: *const f32, to: *mut u8, start: i64, rows: i64, width: i64, importance: *const f32) -> usize;

    fn ggml_init(parameters: ContextParameters) -> Object;
    fn ggml_free(context: Object);
    fn ggml_new_tensor_3d(context: Object, kind: u32, width: i64, rows: i64, matrices: i64) -> *mut Tensor;
    fn ggml_mul_mat(context: Object, weights: *mut Tensor, input: *mut Tensor) -> *mut Tensor;
    fn ggml_mul_mat_id(context: Object, weights: *mut Tensor, input: *mut Tensor, ids: *mut Tensor) -> *mut Tensor;

    fn ggml_new_graph_custom(context: Object, nodes: usize, has_gradients: bool) -> Object;
    fn ggml_build_forward_expand(graph: Object, node: *mut Tensor);
    fn ggml_graph_n_nodes(graph: Object) -> c_int;
    fn ggml_graph_node(graph: Object, index: c_int) -> *mut Tensor;

    fn ggml_backend_reg_dev_get(registry: Object, index: usize) -> Object;
    fn ggml_backend_reg_get_proc_address(registry: Object, name: *const c_char) -> usize;
    fn ggml_backend_dev_init(device: Object, parameters: *const c_char) -> Object;
    fn ggml_backend_buffer_is_host(buffer: Object) -> bool;
    fn ggml_backend_graph_compute(backend: Object, graph: Object) -> c_int;
    fn ggml_backend_free(backend: Object);
});

// Older hosts lack these.

api!(SwigluApi {
    fn ggml_swiglu_split(context: Object, gate: *mut Tensor, up: *mut Tensor) -> *mut Tensor;
    fn ggml_vec_swiglu_f32(count: c_int, result: *mut f32, gate: *const f32, up: *const f32);
});

api!(AttentionApi {
    fn ggml_flash_attn_ext(context: Object, queries: *mut Tensor, keys: *mut Tensor, values: *mut Tensor, mask: *mut Tensor, scale: f32, max_bias: f32, softcap: f32) -> *mut Tensor;
    fn ggml_flash_attn_ext_add_sinks(node: *mut Tensor, sinks: *mut Tensor);
});

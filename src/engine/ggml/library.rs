//! All that is known of the process's ggml.

use std::ffi::{CStr, c_char, c_int};
use std::ptr::null;

use anyhow::{Context, Result, ensure};

use super::api::{Api, AttentionApi, Lookup, Object, SwigluApi, function};
use super::scratch::Scratch;
use super::tensor::Tensor;
use crate::ggml_type::GgmlType;

/// Every version has it, and every op that matters here comes before it, but GLU.
const LAST_OP: &str = "CROSS_ENTROPY_LOSS";
const MAX_OPS: u32 = 256;
/// `GGML_TENSOR_FLAG_COMPUTE`
const COMPUTE_FLAG: i32 = 16;

/// Turns floats into blocks of some type, as the host's own products do to their inputs.
pub(crate) type Quantise = unsafe extern "C" fn(*const f32, *mut u8, i64);
pub(super) type Dequantise = unsafe extern "C" fn(*const u8, *mut f32, i64);
type Dot = unsafe extern "C" fn(c_int, *mut f32, usize, *const u8, usize, *const u8, usize, c_int);

/// The start of `ggml_type_traits_cpu`.
#[repr(C)]
pub(crate) struct CpuTraits {
    pub quantise: Option<Quantise>,
    pub dot: Option<Dot>,
    pub input_type: u32,
}

/// The start of `ggml_type_traits`.
#[repr(C)]
pub(super) struct TypeTraits {
    name: *const c_char,
    pub block_values: u64,
    interleaved_values: u64,
    pub block_bytes: u64,
    is_quantised: bool,
    pub dequantise: Option<Dequantise>,
}

pub(crate) struct Ggml {
    pub api: Api,
    pub swiglu: Option<SwigluApi>,
    pub attention: Option<AttentionApi>,
    pub cpu_registry: Object,
    pub cpu_device: Object,
    /// What a node's flags must have if it is to be computed. Older hosts compute every node.
    pub compute_flag: i32,
    /// Their numbers differ between versions.
    op_names: Vec<&'static str>,
    cpu_traits_of: Option<unsafe extern "C" fn(u32) -> *const CpuTraits>,
    type_traits_of: Option<unsafe extern "C" fn(u32) -> *const TypeTraits>,
}

// SAFETY: the registry and the device live as long as the process, and any thread may use them.
unsafe impl Send for Ggml {}
// SAFETY: as above.
unsafe impl Sync for Ggml {}

/// The host's table of names has no end mark, and GLU came after the op that is known to be there.
fn op_names(api: &Api, lookup: Lookup) -> Result<Vec<&'static str>> {
    let last = if lookup("ggml_glu").is_some() { "GLU" } else { LAST_OP };
    let mut names = Vec::new();
    while names.last() != Some(&last) {
        let op = names.len() as u32;
        ensure!(op < MAX_OPS, "its ggml has no op called {last}");
        // SAFETY: the table goes on as far as `last`, and its names are static.
        names.push(unsafe { CStr::from_ptr(api.ggml_op_name(op)) }.to_str()?);
    }
    Ok(names)
}

impl Ggml {
    /// # Safety
    /// `cpu_registry` is the entry of this ggml's CPU back end, and its tensors are laid out as `Tensor` is.
    pub(crate) unsafe fn find(lookup: Lookup, cpu_registry: Object) -> Result<Self> {
        let api = Api::find(lookup)?;
        let mut ggml = Self {
            swiglu: SwigluApi::find(lookup).ok(),
            attention: AttentionApi::find(lookup).ok(),
            cpu_registry,
            // SAFETY: the CPU's entry has one device.
            cpu_device: unsafe { api.ggml_backend_reg_dev_get(cpu_registry, 0) },
            compute_flag: 0,
            op_names: op_names(&api, lookup)?,
            // SAFETY: that is its signature.
            cpu_traits_of: unsafe { function(lookup, "ggml_get_type_traits_cpu") },
            // SAFETY: likewise.
            type_traits_of: unsafe { function(lookup, "ggml_get_type_traits") },
            api,
        };
        ggml.compute_flag = ggml.flags_of_a_node() & COMPUTE_FLAG;
        Ok(ggml)
    }

    pub(crate) fn scratch(&self) -> Scratch<'_> {
        Scratch::new(&self.api)
    }

    fn flags_of_a_node(&self) -> i32 {
        let scratch = self.scratch();
        let matrix = scratch.tensor(GgmlType::F32, [1, 1, 1]);
        let ids = scratch.tensor(GgmlType::I32, [1, 1, 1]);
        // SAFETY: the shapes suit the op, and all of it lives in the scratch context.
        unsafe {
            let node = self.api.ggml_mul_mat_id(scratch.context, matrix, matrix, ids);
            self.api.ggml_build_forward_expand(scratch.graph(8), node);
            (*node).flags
        }
    }

    /// It is empty for an op that is newer than any that we care about.
    pub(crate) fn op_of(&self, node: &Tensor) -> &'static str {
        self.op_names.get(node.op as usize).copied().unwrap_or_default()
    }

    pub(crate) fn is_to_be_computed(&self, node: &Tensor) -> bool {
        let is_view = matches!(self.op_of(node), "NONE" | "VIEW" | "RESHAPE" | "PERMUTE" | "TRANSPOSE");
        !is_view && !node.is_empty() && node.flags & self.compute_flag == self.compute_flag
    }

    /// `kind` is the number of a type that the host has.
    pub(crate) fn cpu_traits(&self, kind: u32) -> Option<&'static CpuTraits> {
        // SAFETY: the host has an entry for each of its types, in a static table.
        unsafe { self.cpu_traits_of?(kind).as_ref() }
    }

    pub(super) fn type_traits(&self, kind: GgmlType) -> Option<&'static TypeTraits> {
        // SAFETY: as above.
        unsafe { self.type_traits_of?(kind.number()).as_ref() }
    }

    /// # Safety
    /// It is one of the host's CPU back ends.
    pub(crate) unsafe fn set_threads(&self, backend: Object, count: c_int) -> Result<()> {
        let name = c"ggml_backend_set_n_threads".as_ptr();
        // SAFETY: the registry gives null, or the function of that name, which takes one of its back ends.
        unsafe {
            let found = self.api.ggml_backend_reg_get_proc_address(self.cpu_registry, name);
            let set_threads: Option<unsafe extern "C" fn(Object, c_int)> = std::mem::transmute(found);
            set_threads.context("the host's CPU back end takes no number of threads")?(backend, count);
        }
        Ok(())
    }

    /// What the host's own op makes of a node, on one thread.
    ///
    /// # Safety
    /// The node is in `scratch`, its result is floats with no gaps, and its operands have their data in RAM.
    pub(crate) unsafe fn evaluate(&self, scratch: &Scratch, node: *mut Tensor) -> Result<Vec<f32>> {
        let graph = scratch.graph(16);
        // SAFETY: the caller vouches for the node, and the result outlives its computation.
        unsafe {
            let mut result = vec![0.0_f32; (*node).shape.iter().product()];
            (*node).data = result.as_mut_ptr().cast();
            self.api.ggml_build_forward_expand(graph, node);
            let backend = self.api.ggml_backend_dev_init(self.cpu_device, null());
            ensure!(!backend.is_null(), "the host's CPU back end did not start");
            let status = self.set_threads(backend, 1).map(|()| self.api.ggml_backend_graph_compute(backend, graph));
            self.api.ggml_backend_free(backend);
            ensure!(status? == 0, "the host's CPU back end failed");
            Ok(result)
        }
    }
}

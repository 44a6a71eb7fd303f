//! All that is known of the process's ggml.

use std::ffi::{CStr, c_char, c_int};
use std::ptr::{null, null_mut};

use anyhow::{Context, Result, ensure};
use once_cell::sync::OnceCell;

use super::api::{Api, ContextParameters, Object};
use super::layout::Layout;
use super::tensor::Tensor;
use crate::ggml_type::GgmlType;
use crate::os::LoadedLibraries;

/// Every version has it, and every op that matters here comes before it, but GLU.
const LAST_OP: &str = "CROSS_ENTROPY_LOSS";
const MAX_OPS: u32 = 256;
/// `GGML_TENSOR_FLAG_COMPUTE`
const COMPUTE_FLAG: i32 = 16;
const SCRATCH_BYTES: usize = 256 << 10;

/// Turns floats into blocks of some type, as the host's own products do to their inputs.
pub(crate) type Quantise = unsafe extern "C" fn(*const f32, *mut u8, i64);
/// Its result's first field is the type's `Quantise`.
type TraitsOf = unsafe extern "C" fn(u32) -> *const Option<Quantise>;

pub(crate) struct Host {
    pub api: Api,
    pub layout: &'static Layout,
    pub cpu_registry: Object,
    pub cpu_device: Object,
    /// Their numbers differ between versions.
    op_names: Vec<&'static str>,
    /// What a node's flags must have if it is to be computed. Older hosts compute every node.
    pub compute_flag: i32,
    traits_of: Option<TraitsOf>,
    _libraries: LoadedLibraries,
}

// SAFETY: the registry and the device live as long as the process, and any thread may use them.
unsafe impl Send for Host {}
// SAFETY: as above.
unsafe impl Sync for Host {}

static HOST: OnceCell<Host> = OnceCell::new();

/// Ollama exports no registry of back ends, but the CPU's library exports its own entry.
fn find_cpu_registry(libraries: &LoadedLibraries) -> Option<Object> {
    // SAFETY: these are the two functions' signatures.
    let registry = unsafe {
        match libraries.function::<unsafe extern "C" fn(*const c_char) -> Object>("ggml_backend_reg_by_name") {
            Some(by_name) => by_name(c"CPU".as_ptr()),
            None => libraries.function::<unsafe extern "C" fn() -> Object>("ggml_backend_cpu_reg")?(),
        }
    };
    (!registry.is_null()).then_some(registry)
}

/// The host's table of names has no end mark, and GLU came after the op that is known to be there.
fn op_names(api: &Api, libraries: &LoadedLibraries) -> Result<Vec<&'static str>> {
    let has_glu = libraries.definitions_of("ggml_glu") > 0;
    let last = if has_glu { "GLU" } else { LAST_OP };
    let mut names = Vec::new();
    while names.last() != Some(&last) {
        let op = names.len() as u32;
        ensure!(op < MAX_OPS, "its ggml has no op called {last}");
        // SAFETY: the table goes on as far as `last`, and its names are static.
        names.push(unsafe { CStr::from_ptr(api.ggml_op_name(op)) }.to_str()?);
    }
    Ok(names)
}

impl Host {
    pub(crate) fn connect() -> Result<&'static Self> {
        HOST.get_or_try_init(Self::find)
    }

    /// For callbacks, which the host can only have been given after `connect`.
    pub(crate) fn get() -> &'static Self {
        HOST.wait()
    }

    fn find() -> Result<Self> {
        let libraries = LoadedLibraries::with_name("ggml");
        ensure!(libraries.definitions_of("ggml_op_name") <= 1, "it has loaded more than one copy of ggml");
        let api = Api::find(&libraries)?;
        let cpu_registry = find_cpu_registry(&libraries).context("it has loaded no CPU back end")?;
        // SAFETY: a registry entry starts with its API version.
        let layout = Layout::measure(&api, unsafe { *cpu_registry.cast::<c_int>() })?;
        let mut host = Self {
            // SAFETY: the CPU's entry has one device.
            cpu_device: unsafe { api.ggml_backend_reg_dev_get(cpu_registry, 0) },
            op_names: op_names(&api, &libraries)?,
            compute_flag: 0,
            // SAFETY: that is its signature.
            traits_of: unsafe { libraries.function("ggml_get_type_traits_cpu") },
            api,
            layout,
            cpu_registry,
            _libraries: libraries,
        };
        host.compute_flag = host.flags_of_a_node() & COMPUTE_FLAG;
        Ok(host)
    }

    fn flags_of_a_node(&self) -> i32 {
        let scratch = Scratch::new(self);
        let matrix = scratch.tensor(GgmlType::F32, [1, 1, 1]);
        // SAFETY: the shapes suit the op, and all of it lives in the scratch context.
        unsafe {
            let node =
                self.api.ggml_mul_mat_id(scratch.context, matrix, matrix, scratch.tensor(GgmlType::I32, [1, 1, 1]));
            self.api.ggml_build_forward_expand(scratch.graph(8), node);
            (*node).flags
        }
    }

    /// It is empty for an op that is newer than any that we care about.
    pub(crate) fn op_of(&self, node: &Tensor) -> &'static str {
        self.op_names.get(node.op as usize).copied().unwrap_or_default()
    }

    pub(crate) fn op_named(&self, name: &str) -> Option<u32> {
        self.op_names.iter().position(|known| *known == name).map(|op| op as u32)
    }

    pub(crate) fn is_to_be_computed(&self, node: &Tensor) -> bool {
        let is_view = matches!(self.op_of(node), "NONE" | "VIEW" | "RESHAPE" | "PERMUTE" | "TRANSPOSE");
        !is_view && !node.shape.contains(&0) && node.flags & self.compute_flag == self.compute_flag
    }

    pub(crate) fn quantiser(&self, kind: GgmlType) -> Option<Quantise> {
        // SAFETY: it is only asked for types that every version has.
        unsafe { *self.traits_of?(kind.number()) }
    }

    /// Whole rows, of a type that needs no importance matrix.
    pub(crate) fn quantise_weights(&self, kind: GgmlType, values: &[f32], width: usize) -> Vec<u8> {
        let mut bytes = vec![0; values.len() / kind.block_values() as usize * kind.block_bytes() as usize];
        let rows = (values.len() / width) as i64;
        // SAFETY: both buffers have that many rows.
        unsafe {
            self.api.ggml_quantize_chunk(
                kind.number(),
                values.as_ptr(),
                bytes.as_mut_ptr(),
                0,
                rows,
                width as i64,
                null(),
            )
        };
        bytes
    }

    /// `None` unless the type is one of floats.
    pub(crate) fn to_floats(&self, kind: GgmlType, bytes: &[u8]) -> Option<Vec<f32>> {
        let widen = match kind {
            GgmlType::F32 => return Some(bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()),
            GgmlType::F16 => Api::ggml_fp16_to_fp32_row,
            GgmlType::BF16 => Api::ggml_bf16_to_fp32_row,
            _ => return None,
        };
        let halves: Vec<u16> = bytes.as_chunks().0.iter().copied().map(u16::from_le_bytes).collect();
        let mut floats = vec![0.0; halves.len()];
        // SAFETY: both have that many values.
        unsafe { widen(&self.api, halves.as_ptr(), floats.as_mut_ptr(), halves.len() as i64) };
        Some(floats)
    }
}

/// A ggml context for a few tensors and graphs, without their data.
pub(crate) struct Scratch<'a> {
    api: &'a Api,
    pub context: Object,
}

impl<'a> Scratch<'a> {
    pub(crate) fn new(host: &'a Host) -> Self {
        let parameters = ContextParameters { bytes: SCRATCH_BYTES, memory: null_mut(), leaves_data_out: true };
        // SAFETY: ggml takes the memory itself.
        Self { api: &host.api, context: unsafe { host.api.ggml_init(parameters) } }
    }

    pub(crate) fn tensor(&self, kind: GgmlType, shape: [usize; 3]) -> *mut Tensor {
        let [width, rows, matrices] = shape.map(|size| size as i64);
        // SAFETY: the context is alive.
        unsafe { self.api.ggml_new_tensor_3d(self.context, kind.number(), width, rows, matrices) }
    }

    pub(crate) fn graph(&self, nodes: usize) -> Object {
        // SAFETY: the context is alive.
        unsafe { self.api.ggml_new_graph_custom(self.context, nodes, false) }
    }
}

impl Drop for Scratch<'_> {
    fn drop(&mut self) {
        // SAFETY: it is freed once.
        unsafe { self.api.ggml_free(self.context) };
    }
}

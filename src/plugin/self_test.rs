//! Does with a tiny model what a host does with a real one, through the host's own functions.
//!
//! Sizes of tables cannot show slots that were reordered, or signatures that changed. Those may crash this, so it runs
//! in a process of its own.

use std::ffi::{CStr, c_int};
use std::fs::File;
use std::io::Write;
use std::ptr::null;

use anyhow::{Context, Result, ensure};

use super::ggml::{Host, Word};
use super::objects;
use crate::engine::ggml::{Object, Scratch, Tensor};
use crate::engine::settings::PluginFlags;
use crate::ggml_type::GgmlType;
use crate::gguf::header::Header;
use crate::gguf::tensor;
use crate::gguf::value::Value;

const WIDTH: usize = 64;
const EXPERTS: usize = 4;
const SHAPE: [usize; 3] = [WIDTH, WIDTH, EXPERTS];
const TOKENS: usize = 3;
const ROUTES: [i32; 2 * TOKENS] = [3, 0, 1, 3, 2, 0];
/// One has a kernel where there are any, and the other never has.
const WEIGHTS: [(&CStr, GgmlType); 2] =
    [(c"blk.0.ffn_up_exps.weight", GgmlType::Q8_0), (c"blk.0.ffn_down_exps.weight", GgmlType::F16)];
const ADAPTER: (&CStr, GgmlType) = (c"blk.0.ffn_down_exps.weight.lora_a", GgmlType::F16);

fn values(count: usize) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..count).map(|_| random.f32() - 0.5).collect()
}

fn data_of(host: &Host, kind: GgmlType) -> Vec<u8> {
    host.ggml.quantise(kind, &values(SHAPE.iter().product()), WIDTH)
}

fn write_model(host: &Host, file: &mut File) -> Result<()> {
    let mut header = Header::default();
    header.set("general.architecture", Value::of_text("test"));
    header.set("test.expert_count", Value::of_u32(EXPERTS as u32));
    header.set("test.expert_used_count", Value::of_u32(2));
    for (name, kind) in WEIGHTS {
        let shape = SHAPE.map(|size| size as u64).into();
        header.tensors.push(tensor::Tensor::new(name.to_str()?.to_owned(), shape, kind.number())?);
    }
    file.write_all(&header.to_bytes()?)?;
    for (_, kind) in WEIGHTS {
        file.write_all(&data_of(host, kind))?;
    }
    Ok(())
}

/// Its methods are sound only if the host is as its layout says, which is what is being tried.
struct Trial {
    host: &'static Host,
    device: Object,
}

impl Trial {
    fn allocate(&self, scratch: &Scratch) -> Result<Object> {
        let api = &self.host.api;
        // SAFETY: see the type.
        let buffer = unsafe {
            api.ggml_backend_alloc_ctx_tensors_from_buft(scratch.context, api.ggml_backend_dev_buffer_type(self.device))
        };
        ensure!(!buffer.is_null(), "a buffer was not allocated");
        Ok(buffer)
    }

    fn set(&self, tensor: *mut Tensor, bytes: &[u8]) {
        // SAFETY: see the type.
        unsafe { self.host.api.ggml_backend_tensor_set(tensor, bytes.as_ptr(), 0, bytes.len()) };
    }

    fn get(&self, tensor: *const Tensor) -> Vec<u8> {
        // SAFETY: see the type.
        unsafe {
            let mut bytes = vec![0; self.host.api.ggml_nbytes(tensor)];
            self.host.api.ggml_backend_tensor_get(tensor, bytes.as_mut_ptr(), 0, bytes.len());
            bytes
        }
    }

    fn load(&self, scratch: &Scratch) -> Result<(Object, [*mut Tensor; 3])> {
        let named = [WEIGHTS[0], WEIGHTS[1], ADAPTER];
        let mut tensors = named.map(|(_, kind)| scratch.tensor(kind, SHAPE));
        for (tensor, (name, kind)) in tensors.iter_mut().zip(named) {
            // SAFETY: see the type.
            let made = unsafe { &*self.host.api.ggml_set_name(*tensor, name.as_ptr()) };
            let is_as_made = made.kind == kind.number() && made.shape[..3] == SHAPE && made.name() == name.to_str()?;
            ensure!(is_as_made && made.strides[0] as u64 == kind.block_bytes(), "a tensor's fields lie elsewhere");
        }
        let buffer = self.allocate(scratch)?;
        // SAFETY: see the type.
        unsafe { self.host.api.ggml_backend_buffer_clear(buffer, 7) };
        ensure!(self.get(tensors[2]).iter().all(|&byte| byte == 7), "a buffer was not cleared");
        self.set(tensors[2], &data_of(self.host, ADAPTER.1));
        Ok((buffer, tensors))
    }

    /// Takes an input through each of the weights in turn.
    fn compute(&self, weights: [*mut Tensor; 3]) -> Result<Vec<u8>> {
        let Host { api, ggml, .. } = self.host;
        let cpu = Self { host: self.host, device: self.host.ggml.cpu_device };
        let scratch = self.host.ggml.scratch();
        let input = scratch.tensor(GgmlType::F32, [WIDTH, 1, TOKENS]);
        let ids = scratch.tensor(GgmlType::I32, [ROUTES.len() / TOKENS, TOKENS, 1]);
        let graph = scratch.graph(16);
        // SAFETY: see the type.
        unsafe {
            let result = weights
                .iter()
                .fold(input, |last, &weights| ggml.api.ggml_mul_mat_id(scratch.context, weights, last, ids));
            ensure!(api.ggml_backend_dev_supports_op(self.device, result), "a product was not taken");
            ggml.api.ggml_build_forward_expand(graph, result);
            let buffer = cpu.allocate(&scratch)?;
            cpu.set(input, &values(WIDTH * TOKENS).into_iter().flat_map(f32::to_le_bytes).collect::<Vec<_>>());
            cpu.set(ids, ROUTES.map(i32::to_le_bytes).as_flattened());

            let backend = ggml.api.ggml_backend_dev_init(self.device, null());
            ensure!(!backend.is_null(), "a back end did not start");
            let registry = api.ggml_backend_dev_backend_reg(api.ggml_backend_get_device(backend));
            let found = ggml.api.ggml_backend_reg_get_proc_address(registry, c"ggml_backend_set_n_threads".as_ptr());
            let set_threads = std::mem::transmute::<Word, Option<unsafe extern "C" fn(Object, c_int)>>(found);
            set_threads.context("a back end takes no number of threads")?(backend, 2);
            ensure!(ggml.api.ggml_backend_graph_compute(backend, graph) == 0, "a graph was not computed");
            let bytes = cpu.get(result);
            ggml.api.ggml_backend_free(backend);
            api.ggml_backend_buffer_free(buffer);
            Ok(bytes)
        }
    }
}

fn compare(host: &'static Host, registry: Object) -> Result<()> {
    let cpu = Trial { host, device: host.ggml.cpu_device };
    let scratch = host.ggml.scratch();
    let (_, plain) = cpu.load(&scratch)?;
    for (tensor, (_, kind)) in plain.into_iter().zip(WEIGHTS) {
        cpu.set(tensor, &data_of(host, kind));
    }
    let expected = cpu.compute(plain)?;

    let mut file = tempfile::NamedTempFile::new()?;
    write_model(host, file.as_file_mut())?;
    let path = file.into_temp_path();
    let _as_a_loader_has_it = File::open(&path)?;
    // SAFETY: our entry has one device.
    let ours = Trial { host, device: unsafe { host.ggml.api.ggml_backend_reg_dev_get(registry, 0) } };
    let scratch = host.ggml.scratch();
    let (buffer, cached) = ours.load(&scratch)?;
    // Whether there is memory to spare is no part of this test.
    let flags = ["--expert-cache-available-mib=1G", "--no-expert-cache-elastic", "--no-expert-cache-warm"];
    let (settings, _) = PluginFlags(flags.map(String::from).into()).read()?;
    objects::start_with(|| Ok(settings))?;
    ensure!(ours.compute(cached)? == expected, "cached experts gave other bits than the host's own");
    ensure!(ours.get(cached[0]) == cpu.get(plain[0]), "experts were not read back");
    // SAFETY: nothing uses its tensors any more.
    unsafe { host.api.ggml_backend_buffer_free(buffer) };
    ensure!(super::load::is_free(), "a buffer was not freed");
    Ok(())
}

pub(super) fn run(host: &'static Host, registry: Object) -> Result<()> {
    compare(host, registry).context("the self-test failed")
}

//! Chooses a kernel for a type and width: the first that gives the bits of the host's own op, on the same inputs.

use anyhow::{Context, Result, ensure};

use super::by_host::product_node;
use super::by_kernel::QuantisedInput;
use super::weights::CheckedKernel;
use crate::ggml_type::GgmlType;
use crate::kernels::{self, Kernel, Mode, Product};
use crate::plugin::ggml::{Cpu, Host, Tensor, Thread};
use crate::plugin::log;

/// Ragged sizes meet each of a kernel's tile shapes. Round and large ones meet routines that a host keeps for such.
const TRIAL_ROWS: [usize; 2] = [19, 64];
const TRIAL_TOKENS: [usize; 8] = [1, 2, 4, 7, 8, 27, 64, 260];

/// Neighbouring blocks get different scales.
fn trial_values(count: usize) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(count as u64);
    (0..count).map(|index| (random.f32() - 0.5) * (1 + index / 32 % 7) as f32).collect()
}

/// One product, and what the host makes of it.
struct Trial {
    weights: Tensor,
    input: Tensor,
    expected: Vec<f32>,
}

impl Trial {
    fn run(host: &Host, cpu: &mut Cpu, weights: Tensor, input: Tensor) -> Result<Self> {
        let tokens = input.shape[2];
        let ids = vec![0; tokens];
        let mut expected = vec![0.0; weights.shape[1] * tokens];
        let mut model = input;
        model.op = host.op_named("MUL_MAT_ID").context("the host has no MUL_MAT_ID")?;
        model.flags = host.compute_flag;
        let operands = [weights, input, Tensor::of_ids([1, tokens, 1], ids.as_ptr())];
        let node = product_node(&model, &operands, expected.as_mut_ptr());
        // SAFETY: the operands are whole and in RAM.
        unsafe { cpu.run(&|_| Ok(()), &[node], &|_| Ok(())) }?;
        Ok(Self { weights, input, expected })
    }

    fn agrees_with(&self, checked: &CheckedKernel) -> bool {
        let [width, rows, ..] = self.weights.shape;
        let mut quantised = QuantisedInput::default();
        quantised.make_room(&self.input, checked);
        let mut actual = vec![f32::NAN; self.expected.len()];
        let inputs: &Vec<_> = &(0..self.input.shape[2]).map(|token| quantised.row(token).cast_const()).collect();
        let outputs: &Vec<_> = &actual.chunks_mut(rows).map(<[f32]>::as_mut_ptr).collect();
        let product =
            Product { weights: self.weights.data, rows, row_stride: self.weights.strides[1], width, inputs, outputs };
        // SAFETY: the kernel was found for this type and width, and each buffer has the product's shape.
        unsafe {
            quantised.fill(&self.input, checked, Thread { number: 0, count: 1 });
            checked.kernel.run(&product);
        }
        actual.iter().zip(&self.expected).all(|(actual, expected)| actual.to_bits() == expected.to_bits())
    }
}

fn check(host: &'static Host, mut candidates: Vec<Kernel>, kind: GgmlType, width: usize) -> Result<CheckedKernel> {
    let input_type = if kind.block_values() == 32 { GgmlType::Q8_0 } else { GgmlType::Q8_K };
    let quantise = host.quantiser(input_type).context("the host does not export its quantisers")?;
    let mut weights = host.quantise_weights(kind, &trial_values(TRIAL_ROWS[1] * width), width);
    let row_bytes = weights.len() / TRIAL_ROWS[1];
    let mut cpu = Cpu::new(host)?;
    for tokens in TRIAL_TOKENS {
        let mut values = trial_values(tokens * width);
        let input = Tensor::of_floats([width, 1, tokens], values.as_mut_ptr());
        for rows in TRIAL_ROWS {
            let block_bytes = kind.block_bytes() as usize;
            let weights = Tensor::packed(kind.number(), block_bytes, row_bytes, [width, rows, 1], weights.as_mut_ptr());
            let trial = Trial::run(host, &mut cpu, weights, input)?;
            candidates.retain(|&kernel| trial.agrees_with(&CheckedKernel { kernel, input_type, quantise }));
            ensure!(!candidates.is_empty(), "no kernel gives this host's bits");
        }
    }
    Ok(CheckedKernel { kernel: candidates[0], input_type, quantise })
}

/// Logs what it chose, and why if that is the host's own op.
pub(crate) fn checked_kernel(
    host: &'static Host,
    modes: &[Mode],
    kind: GgmlType,
    width: usize,
) -> Option<CheckedKernel> {
    let subject = format!("{kind:?} experts, {width} wide,");
    let mut objection = "that was asked for".to_owned();
    for &mode in modes {
        let found = kernels::find_for_any_host(mode, kind.number(), width).map_err(anyhow::Error::from);
        match found.and_then(|candidates| check(host, candidates, kind, width)) {
            Ok(checked) => {
                log::info(&format!("{subject} use the {} kernel", format!("{mode:?}").to_lowercase()));
                return Some(checked);
            }
            Err(error) => objection = error.to_string(),
        }
    }
    log::info(&format!("{subject} use the baseline kernel: {objection}"));
    None
}

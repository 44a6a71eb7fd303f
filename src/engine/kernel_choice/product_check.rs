//! Finds the kernel for a type and width that agrees with the host's own op, on the same operands.

use anyhow::{Context, Result, anyhow, ensure};

use super::codebooks;
use super::trial::{Standard, made_up_blocks, trial_values};
use crate::engine::ggml::{Ggml, Tensor};
use crate::engine::products::{Input, MatrixProduct, Method};
use crate::ggml_type::GgmlType;
use crate::kernels::{self, Kernel, Mode};

/// Ragged sizes meet each of a kernel's tile shapes. Round and large ones meet routines that a host keeps for such.
const TRIAL_ROWS: [usize; 2] = [19, 64];
const TRIAL_TOKENS: [usize; 8] = [1, 2, 4, 7, 8, 27, 64, 260];

/// ggml has an op for each, and they need not round alike.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Weights {
    Experts,
    Dense,
}

/// All that decides how a product rounds, apart from the size of the batch.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ProductKind {
    pub weights: Weights,
    pub kind: GgmlType,
    pub width: usize,
}

/// One product, and what the host makes of it.
struct Trial {
    weights: Tensor,
    input: Tensor,
    expected: Vec<f32>,
}

impl Trial {
    /// The operands must outlive it.
    fn run(ggml: &Ggml, product: ProductKind, rows: usize, weights: &[u8], values: &[f32]) -> Result<Self> {
        let ProductKind { kind, width, .. } = product;
        let tokens = values.len() / width;
        let ids = vec![0_i32; tokens];
        let scratch = ggml.scratch();
        let weights = scratch.tensor_over(weights, kind, [width, rows, 1]);
        let shape = if product.weights == Weights::Experts { [width, 1, tokens] } else { [width, tokens, 1] };
        let input = scratch.tensor_over(values, GgmlType::F32, shape);
        let ids = scratch.tensor_over(&ids, GgmlType::I32, [1, tokens, 1]);
        // SAFETY: the shapes suit the ops, and the operands are whole.
        unsafe {
            let node = match product.weights {
                Weights::Experts => ggml.api.ggml_mul_mat_id(scratch.context, weights, input, ids),
                Weights::Dense => ggml.api.ggml_mul_mat(scratch.context, weights, input),
            };
            Ok(Self { expected: ggml.evaluate(&scratch, node)?, weights: *weights, input: *input })
        }
    }

    fn result_of(&self, ggml: &Ggml, kernel: Kernel) -> Result<Vec<f32>> {
        let input = Input::new(ggml, &self.input, &self.weights).context("the host does not export its quantisers")?;
        let kernels_take = if GgmlType::from_number(self.weights.kind).is_some_and(|kind| kind.block_values() == 32) {
            GgmlType::Q8_0
        } else {
            GgmlType::Q8_K
        };
        ensure!(input.kind() == kernels_take, "takes other inputs than this host's");
        // Words, as blocks may start with a float.
        let mut converted = vec![0_u32; input.bytes().div_ceil(size_of::<u32>())];
        let input = input.at(converted.as_mut_ptr().cast());
        let rows = self.weights.shape[1];
        let tokens = self.input.row_count();
        let mut result = vec![f32::NAN; rows * tokens];
        let columns = result.as_mut_ptr();
        let operands = |token| (input.row(token), columns.wrapping_add(token * rows));
        let product = MatrixProduct { shape: &self.weights, weights: self.weights.data, tokens, operands };
        // SAFETY: the kernel was found for this type and width, and each buffer has the product's shape.
        unsafe {
            input.convert_rows(0..tokens);
            product.multiply(ggml, Method::Kernel(kernel), 0..rows);
        }
        Ok(result)
    }
}

fn trial_weights(ggml: &Ggml, ProductKind { kind, width, .. }: ProductKind) -> Result<Vec<u8>> {
    let count = TRIAL_ROWS[1] * width;
    if codebooks::has_codebook(kind) {
        // ggml takes seconds to set up its quantiser for these types.
        return made_up_blocks(ggml, kind, kind.bytes_of(count), 0);
    }
    Ok(ggml.quantise(kind, &trial_values(count, 0), width))
}

/// Hosts differ in how they round, so a mode may have several kernels. This gives the first that passes every trial.
pub(super) fn find(ggml: &Ggml, mode: Mode, product: ProductKind) -> Result<Kernel> {
    let ProductKind { kind, width, .. } = product;
    codebooks::borrow(ggml, kind)?;
    let (candidates, standard) = match mode {
        Mode::Fast => (vec![kernels::find(mode, kind.number(), width)?], Standard::Near),
        _ => (kernels::find_for_any_host(mode, kind.number(), width)?, Standard::SameBits),
    };
    let weights = trial_weights(ggml, product)?;
    let values = trial_values(TRIAL_TOKENS[TRIAL_TOKENS.len() - 1] * width, 1);
    let mut trials = Vec::new();
    for tokens in TRIAL_TOKENS {
        for rows in TRIAL_ROWS {
            trials.push(Trial::run(ggml, product, rows, &weights, &values[..tokens * width])?);
        }
    }
    let mut outcome = Err(anyhow!("has no kernel"));
    for kernel in candidates {
        let judge = |trial: &Trial| standard.judge(&trial.result_of(ggml, kernel)?, &trial.expected);
        outcome = trials.iter().try_for_each(judge).map(|()| kernel);
        if outcome.is_ok() {
            break;
        }
    }
    outcome.map_err(|objection| anyhow!("{} {objection}", mode.name()))
}

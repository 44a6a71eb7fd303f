//! From a node to the op that its marks ask for.

use anyhow::{Result, ensure};

use super::ggml_thread::GgmlThread;
use super::lockstep::Lockstep;
use super::sum::{self, Upcoming};
use super::{dense, fast_attention};
use crate::engine::experts::{ExpertOp, Output};
use crate::engine::ggml::{Ggml, Tensor};
use crate::engine::kernel_choice::Swiglu;
use crate::engine::products::Method;
use crate::engine::settings::KernelChoice;
use crate::patched::marks::{Mark, steps_kernel};
use crate::patched::process;

/// `None` unless the node is a product of cached experts, and is to be computed.
fn as_output(node: &Tensor) -> Result<Option<Output<'_>>> {
    let Some(weights) = node.source(0) else { return Ok(None) };
    let Some(cached) = Mark::experts_on(weights.owner()) else { return Ok(None) };
    let ggml = process::ggml()?;
    if !ggml.is_to_be_computed(node) {
        return Ok(None);
    }
    let is_plain_product = ggml.op_of(node) == "MUL_MAT_ID" && std::ptr::eq(weights, weights.owner());
    ensure!(is_plain_product, "{} uses experts in a way that the cache cannot serve", node.name());
    Output::new(node, cached, steps_kernel()).map(Some)
}

fn multiply_experts(
    caller: &GgmlThread,
    ggml: &'static Ggml,
    outputs: &[Output],
    activation: Option<Swiglu>,
) -> Result<()> {
    let op = ExpertOp { ggml, outputs, activation };
    let mut threads = Lockstep::new(caller, &op)?;
    // SAFETY: a `GgmlThread` exists only within the op whose turn has come.
    unsafe { op.compute(&mut threads) };
    Ok(())
}

/// Returns false if the node is left to ggml.
///
/// # Safety
/// It is the node whose turn has come.
pub(crate) unsafe fn compute(caller: &GgmlThread, node: &Tensor) -> Result<bool> {
    if let Some(output) = as_output(node)? {
        return multiply_experts(caller, process::ggml()?, &[output], None).map(|()| true);
    }
    match Mark::on(node).filter(|_| !caller.is_reference) {
        Some(Mark::DenseProduct(methods)) => {
            let method = methods.under(steps_kernel());
            if matches!(method, Method::HostOp) {
                return Ok(false);
            }
            // SAFETY: the mark says that the method suits the node.
            unsafe { dense::multiply(caller, process::ggml()?, method, node) }.map(|()| true)
        }
        Some(Mark::Attention(mark)) if mark.is_fast => {
            // SAFETY: likewise.
            unsafe { fast_attention::attend(caller, mark.lanes, node) }.map(|()| true)
        }
        _ => Ok(false),
    }
}

/// Computes the first node together with some that follow, if it can. Returns how many of those it has computed.
///
/// # Safety
/// The first node's turn has come.
pub(crate) unsafe fn fuse(caller: &GgmlThread, upcoming: &Upcoming) -> Result<usize> {
    let [node, next, ..] = *upcoming.nodes() else { return Ok(0) };
    if let Some(Mark::SumOfExperts) = Mark::on(node) {
        if steps_kernel() == KernelChoice::Baseline {
            return Ok(0);
        }
        // SAFETY: the caller vouches for the nodes, and the mark for the first one's shapes.
        return Ok(unsafe { sum::compute(caller, process::ggml()?, upcoming) });
    }
    let Some(second) = as_output(next)? else { return Ok(0) };
    let ggml = process::ggml()?;
    if let Some(first) = as_output(node)?.filter(|first| first.can_pair_with(&second, ggml)) {
        return multiply_experts(caller, ggml, &[first, second], None).map(|()| 1);
    }
    match ExpertOp::activation_of(ggml, node, &second) {
        Some(swiglu) => multiply_experts(caller, ggml, &[second], Some(swiglu)).map(|()| 1),
        None => Ok(0),
    }
}

//! One context's graphs, as the host hands over the parts of them that are ours.

use std::iter::Peekable;
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::threads::{ForkJoin, Memory};
use crate::engine::experts::{ExpertOp, Output, Stream};
use crate::engine::ggml::Tensor;
use crate::engine::kernel_choice::Swiglu;
use crate::plugin::ggml::{Cpu, Host};
use crate::plugin::load::PluginModel;

pub(crate) struct Context {
    host: &'static Host,
    pub cpu: Cpu,
    stream: Stream,
    /// The one that the stream is on.
    model: Option<Arc<PluginModel>>,
    is_in_step: bool,
    memory: Memory,
}

impl Context {
    pub(crate) fn new(host: &'static Host) -> Result<Self> {
        let cpu = Cpu::new(host)?;
        Ok(Self { host, cpu, stream: Stream::default(), model: None, is_in_step: false, memory: Memory::default() })
    }

    /// Ends the leases of a pass through the model, whether or not it was finished. It fails if that pass did.
    pub(crate) fn end_step(&mut self) -> Result<()> {
        self.cpu.forget_deferred();
        if std::mem::take(&mut self.is_in_step) {
            self.stream.end_step(false)?;
        }
        Ok(())
    }

    /// `is_hollow` tells a tensor that has no data of its own. After a failure, call `end_step`.
    ///
    /// # Safety
    /// They are the host's nodes, in order, and all their operands but hollow ones are in RAM.
    pub(crate) unsafe fn compute<'a>(
        &mut self,
        nodes: impl Iterator<Item = &'a Tensor>,
        model: Option<Arc<PluginModel>>,
        is_hollow: fn(&Tensor) -> bool,
    ) -> Result<()> {
        let ggml = &self.host.ggml;
        let mut nodes = nodes.filter(|node| ggml.is_to_be_computed(node)).peekable();
        while let Some(node) = nodes.next() {
            let is_taken = match &model {
                Some(model) => self.try_experts(model, node, &mut nodes)?,
                None => false,
            };
            if !is_taken {
                let mut operands = (0..node.sources.len()).filter_map(|index| node.source(index));
                ensure!(!operands.any(is_hollow), "{} uses experts in a way that the cache cannot serve", node.name());
                // SAFETY: its operands are in RAM, and it is computed or forgotten before the host's graph goes.
                unsafe { self.cpu.defer(node) }?;
            }
        }
        // Nothing says whether this context has more to compute, and another may need the slots meanwhile.
        self.stream.release();
        self.cpu.flush()
    }

    /// Computes the node, perhaps together with the next, if one of the two is a product of cached experts.
    fn try_experts<'a>(
        &mut self,
        model: &Arc<PluginModel>,
        node: &'a Tensor,
        later: &mut Peekable<impl Iterator<Item = &'a Tensor>>,
    ) -> Result<bool> {
        let ggml = &self.host.ggml;
        let as_output = |node: &'a Tensor| {
            let weights = node.source(0).filter(|_| ggml.op_of(node) == "MUL_MAT_ID")?;
            let cached = model.cached.weights.get(&weights.address())?;
            Some(Output::new(node, cached, model.cached.settings.kernel))
        };
        let this = as_output(node).transpose()?;
        let next = later.peek().and_then(|next| as_output(next)).transpose()?;
        let activation = next.and_then(|next| ExpertOp::activation_of(ggml, node, &next));
        match (this, next) {
            (Some(this), Some(next)) if this.can_pair_with(&next, ggml) => self.multiply(model, &[this, next], None)?,
            (Some(this), _) => return self.multiply(model, &[this], None).map(|()| true),
            (None, Some(next)) if activation.is_some() => self.multiply(model, &[next], activation)?,
            (None, _) => return Ok(false),
        }
        later.next();
        Ok(true)
    }

    fn connect(&mut self, model: &Arc<PluginModel>, node: &Tensor) -> Result<()> {
        if self.model.as_ref().is_some_and(|present| Arc::ptr_eq(present, model)) {
            return Ok(());
        }
        // SAFETY: a node that is being computed lies in one of the host's buffers.
        let compute_bytes = unsafe { self.host.api.ggml_backend_buffer_get_size(node.owner().buffer) };
        self.stream = Stream::new(model.arena(compute_bytes as u64)?);
        self.model = Some(model.clone());
        Ok(())
    }

    fn multiply(&mut self, model: &Arc<PluginModel>, outputs: &[Output], activation: Option<Swiglu>) -> Result<()> {
        self.connect(model, outputs[0].node)?;
        self.is_in_step = true;
        let op = ExpertOp { ggml: &self.host.ggml, outputs, activation };
        // SAFETY: the nodes before these have been computed, or are deferred and so run first.
        unsafe { op.compute(&mut ForkJoin { cpu: &mut self.cpu, stream: &self.stream, memory: &mut self.memory }) };
        if self.stream.has_failed() || self.stream.is_at_end_of_model() {
            self.end_step()?;
        }
        Ok(())
    }
}

//! One context's graphs, as the host hands over the parts of them that are ours.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::by_kernel::QuantisedInput;
use super::product::{Output, Uses, Wave};
use super::weights::Experts;
use super::{by_host, by_kernel};
use crate::arena::{Arena, Session};
use crate::plugin::ggml::{Cpu, Host, Tensor};
use crate::tier::ram::ExpertLease;

/// A larger batch is a prompt's.
const LONGEST_DECODE_BATCH: usize = 32;

/// The layer that the session is on.
#[derive(Default)]
struct Routed {
    layer: Option<u32>,
    ids: Vec<i32>,
    uses: Uses,
    /// A bit for each part that has been computed for these routes.
    parts: u32,
}

struct Connection {
    session: Session,
    arena: Arena,
    experts: Arc<dyn Experts>,
}

pub(crate) struct Stream {
    host: &'static Host,
    pub cpu: Cpu,
    connection: Option<Connection>,
    routed: Routed,
    ids: Vec<i32>,
    leases: Vec<ExpertLease>,
    quantised: QuantisedInput,
    buffers: by_host::Buffers,
}

/// The tensor is often a view with gaps, and the library takes none.
fn pack_ids(tensor: &Tensor, packed: &mut Vec<i32>) {
    packed.clear();
    for token in 0..tensor.shape[1] {
        for rank in 0..tensor.shape[0] {
            // SAFETY: an earlier part of the graph has computed the ids, and they are in RAM.
            packed.push(unsafe { tensor.row(token, 0).byte_add(rank * tensor.strides[0]).cast::<i32>().read() });
        }
    }
}

impl Connection {
    /// `first` is a layer's first product, which multiplies by what its router saw.
    fn forecast(&mut self, first: &Output) -> Result<()> {
        let [width, _, tokens, _] = first.input.shape;
        // A prompt's last layer is computed only for the tokens that have outputs, so most of a prefetch would be wasted.
        let is_last_layer_next = first.cached.layer as usize + 2 == self.arena.model().layout.layers.len();
        if tokens > LONGEST_DECODE_BATCH && is_last_layer_next {
            return Ok(());
        }
        // SAFETY: the input has been computed, and has such a row for each token.
        let row = |token| unsafe { std::slice::from_raw_parts(first.input.row(0, token), width) };
        Ok(self.session.forecast((0..tokens).map(row))?)
    }
}

impl Stream {
    pub(crate) fn new(host: &'static Host) -> Result<Self> {
        Ok(Self {
            host,
            cpu: Cpu::new(host)?,
            connection: None,
            routed: Routed::default(),
            ids: Vec::new(),
            leases: Vec::new(),
            quantised: QuantisedInput::default(),
            buffers: by_host::Buffers::default(),
        })
    }

    /// Ends the leases of a pass through the model, whether or not it was finished.
    pub(crate) fn end_step(&mut self) {
        self.cpu.forget_deferred();
        let was_routed = self.routed.layer.take().is_some();
        if was_routed && let Some(connection) = &mut self.connection {
            connection.session.end_step(false);
        }
    }

    /// `is_hollow` tells a tensor that has no data of its own. After a failure, call `end_step`.
    ///
    /// # Safety
    /// They are the host's nodes, in order, and all their operands but hollow ones are in RAM.
    pub(crate) unsafe fn compute<'a>(
        &mut self,
        nodes: impl Iterator<Item = &'a Tensor>,
        experts: Option<Arc<dyn Experts>>,
        is_hollow: fn(&Tensor) -> bool,
    ) -> Result<()> {
        let host = self.host;
        let as_output = |node: &'a Tensor| {
            let weights = node.source(0).filter(|_| host.op_of(node) == "MUL_MAT_ID")?;
            Some(Output::new(node, experts.as_ref()?.find(weights)?))
        };
        let mut nodes = nodes.filter(|node| host.is_to_be_computed(node)).peekable();
        while let Some(node) = nodes.next() {
            let (Some(first), Some(experts)) = (as_output(node).transpose()?, &experts) else {
                let mut operands = (0..node.sources.len()).filter_map(|index| node.source(index));
                ensure!(!operands.any(is_hollow), "{} uses experts in a way that the cache cannot serve", node.name());
                // SAFETY: its operands are in RAM, and it is computed or forgotten before the host's graph goes.
                unsafe { self.cpu.defer(node) }?;
                continue;
            };
            self.connect(experts, node)?;
            let next = nodes.peek().and_then(|next| as_output(next)).transpose()?;
            match next.filter(|next| first.can_pair_with(next)) {
                Some(second) => {
                    nodes.next();
                    self.multiply(&[first, second])?;
                }
                None => self.multiply(&[first])?,
            }
        }
        // Nothing says whether this context has more to compute, and another may need the slots meanwhile.
        if let Some(connection) = &mut self.connection {
            connection.session.release();
        }
        self.cpu.flush()
    }

    fn connect(&mut self, experts: &Arc<dyn Experts>, node: &Tensor) -> Result<()> {
        if self.connection.as_ref().is_some_and(|connection| Arc::ptr_eq(&connection.experts, experts)) {
            return Ok(());
        }
        // SAFETY: a node that is being computed lies in one of the host's buffers.
        let compute_bytes = unsafe { self.host.api.ggml_backend_buffer_get_size(node.owner().buffer) };
        let arena = experts.arena(compute_bytes as u64)?;
        self.routed.layer = None;
        self.connection = Some(Connection { session: Session::new(&arena), arena, experts: experts.clone() });
        Ok(())
    }

    /// Moves the session on, unless these are further parts for the routes that it has. Returns whether it did.
    fn route(&mut self, first: &Output, parts: u32) -> Result<bool> {
        let Self { connection: Some(connection), routed, ids, .. } = self else { unreachable!("it has connected") };
        pack_ids(first.ids, ids);
        if routed.layer == Some(first.cached.layer) && routed.parts & parts == 0 && routed.ids == *ids {
            routed.parts |= parts;
            return Ok(false);
        }
        let top_k = first.ids.shape[0];
        connection.session.route(first.cached.layer, ids, top_k as u32)?;
        routed.uses.sort(ids, top_k, first.weights.shape[2]);
        std::mem::swap(&mut routed.ids, ids);
        routed.layer = Some(first.cached.layer);
        routed.parts = parts;
        Ok(true)
    }

    fn multiply(&mut self, outputs: &[Output]) -> Result<()> {
        let first = &outputs[0];
        let parts = outputs.iter().fold(0, |parts, output| parts | 1 << output.cached.part);
        let has_moved_on = self.route(first, parts)?;
        let mut may_forecast = has_moved_on && !self.cpu.has_deferred();
        if let Some(checked) = &first.cached.kernel {
            self.quantised.make_room(first.input, checked);
        }
        let connection = self.connection.as_mut().expect("it has connected");
        loop {
            let leased = connection.session.wave(parts)?;
            let is_last_wave = leased.remaining() == 0;
            self.leases.clear();
            self.leases.extend_from_slice(leased.leases());
            if std::mem::take(&mut may_forecast) {
                connection.forecast(first)?;
            }
            let wave = Wave { arena: &connection.arena, leases: &self.leases, uses: &self.routed.uses, outputs };
            match &first.cached.kernel {
                Some(checked) => by_kernel::compute(&mut self.cpu, wave, checked, &mut self.quantised)?,
                None => by_host::compute(&mut self.cpu, wave, &mut self.buffers)?,
            }
            if is_last_wave {
                break;
            }
        }
        connection.session.computed();
        let layers = &connection.arena.model().layout.layers;
        let is_last_layer = first.cached.layer as usize + 1 == layers.len();
        let is_step_done = is_last_layer && self.routed.parts.count_ones() == layers[layers.len() - 1].parts();
        self.clear_what_has_no_expert(outputs)?;
        if is_step_done {
            self.end_step();
        }
        Ok(())
    }

    fn clear_what_has_no_expert(&mut self, outputs: &[Output]) -> Result<()> {
        // Until they have run, the outputs' memory may hold the operands of deferred nodes.
        self.cpu.flush()?;
        for &used in self.routed.uses.of_no_expert() {
            for output in outputs {
                // SAFETY: it is a whole column of the node's result, and no thread is computing.
                unsafe { output.column(used).write_bytes(0, output.node.shape[0]) };
            }
        }
        Ok(())
    }
}

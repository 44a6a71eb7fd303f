//! Uploading a batch's experts to their own places in the host's copy of their tensor, as a prompt needs them.
//!
//! In a pass, the host keeps two such copies, and the next layer's is filled while this layer computes. The host sees
//! to it that nothing which it has queued touches an expert's place while the expert is missing there.

use super::below::{Routing, TierBelow};
use super::fences::FailurePlace;
use super::interface::{BankOffset, Device};
use super::ring::Ring;
use super::uploader::{Upload, Uploader};
use crate::cache::Routes;
use crate::cache::layout::MAX_PARTS;
use crate::error::Result;
use crate::sizing::one_pass;
use crate::tier::ram::{Leases, Wave};

/// Enough that the link never waits while the next is filled.
const RING_BUFFERS: u32 = 4;
const ONLY_DEVICE: usize = 0;

/// The host's copy of one tensor of experts.
pub(crate) struct Target<'a> {
    pub part: u32,
    pub bank: u32,
    /// By expert. Uploads set it.
    pub has_expert: &'a mut [bool],
}

/// How many of a layer's experts the prompt uses, which tells what uploading the next one whole would waste.
#[derive(Default)]
struct Coverage {
    layer: usize,
    is_routed: Vec<bool>,
    of_layer_before: f64,
}

impl Coverage {
    fn of_this_layer(&self) -> f64 {
        let routed = self.is_routed.iter().filter(|&&is_routed| is_routed).count();
        routed as f64 / self.is_routed.len().max(1) as f64
    }

    fn note(&mut self, routes: &Routes, experts: usize) {
        if routes.layer() != self.layer {
            self.of_layer_before = self.of_this_layer();
            self.layer = routes.layer();
            self.is_routed.clear();
        }
        self.is_routed.resize(experts, false);
        for &expert in routes.experts() {
            self.is_routed[expert as usize] = true;
        }
    }

    fn share(&self) -> f64 {
        self.of_layer_before.max(self.of_this_layer())
    }

    fn forget(&mut self) {
        self.is_routed.clear();
        self.of_layer_before = 0.0;
    }
}

pub(crate) struct Gatherer {
    /// First, as its device finishes its copies when dropped, which needs the leases to be there.
    uploader: Uploader,
    /// The slots that uploads for the next layer may still be reading.
    ahead: Leases,
    below: Box<dyn TierBelow>,
    coverage: Coverage,
    /// Whether a copy that has not been waited for may be reading one of the session's slots.
    reads_wave: bool,
}

impl Gatherer {
    pub(crate) fn new(
        below: &(impl TierBelow + Clone + 'static),
        device: Box<dyn Device>,
        pin_l2: bool,
    ) -> Result<Self> {
        let largest = below.layout().layers.iter().map(|layer| layer.expert_bytes()).max().unwrap_or(0);
        // A device that wants no pinned memory needs one only for its trial.
        let buffers = if device.wants_pinned() { RING_BUFFERS } else { 1 };
        let uploader = Uploader::new(below, Ring::new(buffers, largest as usize)?, vec![device], pin_l2);
        below.device_report().gathered.lock().get_or_insert_default();
        Ok(Self {
            uploader,
            ahead: below.ram().leases(),
            below: Box::new(below.clone()),
            coverage: Coverage::default(),
            reads_wave: false,
        })
    }

    /// For the host's check: uploads at most one expert's bytes to the start of a bank, and orders compute after that.
    pub(crate) fn upload_trial(&mut self, bank: u32, bytes: &[u8]) -> Result<()> {
        let buffer = self.uploader.ring.advance();
        let upload = Upload { from: bytes, to: BankOffset { bank, offset: 0 } };
        self.uploader.upload_through(buffer, ONLY_DEVICE, &[upload])?;
        self.uploader.devices[ONLY_DEVICE].compute_after_copies()
    }

    /// Uploads what the target lacks of the experts that the session wants, and orders compute after every upload so far.
    pub(crate) fn upload_routed(&mut self, session: &mut impl Routing, mut target: Target) -> Result<()> {
        let place = self.failure_place(session.routes().layer(), &target);
        self.coverage.note(session.routes(), target.has_expert.len());
        loop {
            let wave = session.next_wave(1 << target.part)?;
            let outcome = self.upload_wave(&wave, &mut target, place);
            // The wave's leases end soon, even after a failure.
            if std::mem::take(&mut self.reads_wave) {
                self.finish_copies().map_err(place.in_stage("fence"))?;
            }
            outcome?;
            if wave.remaining() == 0 {
                return self.uploader.devices[ONLY_DEVICE].compute_after_copies().map_err(place.in_stage("fence"));
            }
        }
    }

    fn upload_wave(&mut self, wave: &Wave, target: &mut Target, place: FailurePlace) -> Result<()> {
        for (index, lease) in wave.leases().iter().enumerate() {
            let expert = lease.expert() as usize;
            if target.has_expert[expert] {
                continue;
            }
            let from = wave.wait(index, target.part)?;
            let upload = Upload { from, to: BankOffset { bank: target.bank, offset: expert * from.len() } };
            let outcome = upload_either_way(&mut self.uploader, &[upload]);
            self.reads_wave |= !matches!(outcome, Ok(Way::ThroughRing));
            outcome.map_err(place.in_stage("upload"))?;
            target.has_expert[expert] = true;
            self.below.device_report().gathered.lock().get_or_insert_default().bytes_uploaded += from.len() as u64;
        }
        Ok(())
    }

    /// Starts one of the `turns_left` even shares of what the targets lack of the next layer, and does not wait for it.
    /// It takes only experts that RAM has and L1 has not, so it costs no read.
    pub(crate) fn upload_ahead(&mut self, layer: usize, targets: &mut [Target], turns_left: u32) -> Result<()> {
        let has_copy_stream = self.uploader.devices[ONLY_DEVICE].inner.wants_pinned();
        let layout = self.below.layout();
        if !one_pass::is_worth_uploading_ahead(self.coverage.share(), has_copy_stream)
            || layout.skips_prompt_tokens(layer)
        {
            return Ok(());
        }
        let place = self.failure_place(layer, &targets[0]);
        self.release_ahead().map_err(place.in_stage("fence"))?;

        let layout = self.below.layout();
        let in_l1 = &self.below.device_report().resident;
        let is_lacking =
            |&expert: &u32| !targets[0].has_expert[expert as usize] && !in_l1.contains(layout.keys.key(layer, expert));
        let lacking = (0..layout.layers[layer].experts).filter(is_lacking);
        let share = lacking.clone().count().div_ceil(turns_left.max(1) as usize);
        // The session must still find slots for this layer.
        let most = share.min(self.below.ram().capacity_for(layer) as usize / 2);
        self.ahead.take_complete(layer, lacking, most)?;

        for (index, lease) in self.ahead.list().iter().enumerate() {
            let expert = lease.expert() as usize;
            let mut uploads = [Upload::default(); MAX_PARTS];
            for (upload, target) in uploads.iter_mut().zip(&mut *targets) {
                let from = self.ahead.wait(index, target.part)?;
                *upload = Upload { from, to: BankOffset { bank: target.bank, offset: expert * from.len() } };
                target.has_expert[expert] = true;
            }
            upload_either_way(&mut self.uploader, &uploads[..targets.len()]).map_err(place.in_stage("upload"))?;
            let bytes: u64 = uploads.iter().map(|upload| upload.from.len() as u64).sum();
            let mut gathered = self.below.device_report().gathered.lock();
            let stats = gathered.get_or_insert_default();
            stats.bytes_uploaded += bytes;
            stats.bytes_uploaded_ahead += bytes;
        }
        Ok(())
    }

    /// Nothing is left in flight, so the host may free its copies.
    pub(crate) fn end_step(&mut self) -> Result<()> {
        self.coverage.forget();
        self.finish_copies().map_err(|error| error.within(format_args!("stage fence, cause")))?;
        self.ahead.release();
        Ok(())
    }

    /// After a failure the slots stay leased, for the next call to try again.
    fn release_ahead(&mut self) -> Result<()> {
        if !self.ahead.list().is_empty() {
            self.finish_copies()?;
            self.ahead.release();
        }
        Ok(())
    }

    fn finish_copies(&mut self) -> Result<()> {
        self.uploader.devices[ONLY_DEVICE].finish_copies()
    }

    fn failure_place(&self, layer: usize, target: &Target) -> FailurePlace {
        FailurePlace { block: self.below.layout().layers[layer].block, bank: target.bank, generation: 0 }
    }
}

enum Way {
    FromL2,
    ThroughRing,
}

fn upload_either_way(uploader: &mut Uploader, uploads: &[Upload]) -> Result<Way> {
    if uploader.upload_from_l2(ONLY_DEVICE, uploads)? {
        return Ok(Way::FromL2);
    }
    let buffer = uploader.ring.advance();
    uploader.upload_through(buffer, ONLY_DEVICE, uploads).map(|()| Way::ThroughRing)
}

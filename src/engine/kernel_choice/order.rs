//! The order in which kernels are tried, and what the log is told.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::attention_check::{self, AttentionKind};
use super::product_check::{self, ProductKind, Weights};
use super::trial::Standard;
use crate::engine::ggml::{Ggml, Tensor};
use crate::engine::products::Method;
use crate::engine::settings::{KernelChoice, Settings};
use crate::kernels::Mode;
use crate::telemetry::Log;

/// The host's registers may be narrower than the CPU's, and only the check can tell.
const LANES: [u32; 2] = [16, 8];

/// The fastest first.
pub(crate) fn modes_for(choice: KernelChoice) -> &'static [Mode] {
    match choice {
        KernelChoice::Auto => &[Mode::Vnni, Mode::Hoisted],
        KernelChoice::Baseline => &[],
        KernelChoice::Hoisted => &[Mode::Hoisted],
        KernelChoice::Vnni => &[Mode::Vnni],
        KernelChoice::Fast => &[Mode::Fast],
    }
}

/// What multiplies some weights under each value of `--expert-cache-kernel`.
#[derive(Clone, Copy)]
pub(crate) struct Methods([Method; KernelChoice::ALL.len()]);

impl Methods {
    pub(crate) fn under(&self, choice: KernelChoice) -> Method {
        self.0[choice as usize]
    }
}

pub(crate) struct Chooser<'a> {
    pub ggml: &'a Ggml,
    pub settings: &'a Settings,
    pub log: &'a Log,
}

impl Chooser<'_> {
    /// It checks only the kernels that the settings can come to use.
    pub(crate) fn methods_for(&self, product: ProductKind) -> Methods {
        // The answers depend only on the CPU and the host, so a model that is loaded again is not checked again.
        static ANSWERS: Mutex<BTreeMap<(KernelChoice, ProductKind), Method>> = Mutex::new(BTreeMap::new());
        let mut answers = ANSWERS.lock();
        Methods(KernelChoice::ALL.map(|choice| {
            if !self.settings.can_reach(choice) {
                return Method::HostOp;
            }
            *answers.entry((choice, product)).or_insert_with(|| self.choose(choice, product))
        }))
    }

    fn choose(&self, choice: KernelChoice, product: ProductKind) -> Method {
        let noun = if product.weights == Weights::Experts { "experts" } else { "dense weights" };
        let mut subject = format!("{} {noun}, {} wide,", product.kind.ggml_name(), product.width);
        if self.settings.has_kernel_switch {
            subject = format!("in mode {}, {subject}", choice.name());
        }
        let mut objection = None;
        for &mode in modes_for(choice) {
            match product_check::find(self.ggml, mode, product) {
                Ok(kernel) => {
                    self.log.info(&format!("{subject} use the {} kernel", mode.name()));
                    return Method::Kernel(kernel);
                }
                Err(error) => objection = Some(error),
            }
        }
        let Some(objection) = objection else { return Method::HostOp };
        if choice == KernelChoice::Fast {
            self.log.info(&format!("{subject} use the host's dot product: {objection}"));
            return Method::HostDot;
        }
        let message = format!("{subject} use the baseline kernel: {objection}");
        let was_asked_for = choice != KernelChoice::Auto && choice == self.settings.kernel;
        if was_asked_for {
            self.log.warn(&message)
        } else {
            self.log.info(&message)
        }
        Method::HostOp
    }

    /// The lanes of the kernel that passes, if any. `mark` has the host's op hand a node to the one with so many.
    pub(crate) fn lanes_for(&self, kind: AttentionKind, mark: &dyn Fn(&mut Tensor, u32)) -> Option<u32> {
        if !self.settings.can_reach(KernelChoice::Auto) && self.settings.kernel == KernelChoice::Baseline {
            return None;
        }
        let AttentionKind { key_width, value_width, .. } = kind;
        let [keys, values] = [kind.key_type, kind.value_type].map(|kind| kind.ggml_name());
        let subject = format!("attention to {keys} keys, {key_width} wide, and {values} values, {value_width} wide,");
        let standard = if self.settings.is_fast() { Standard::Near } else { Standard::SameBits };
        let mut objection = String::new();
        for lanes in LANES {
            match attention_check::check(self.ggml, kind, lanes, standard, &|node| mark(node, lanes)) {
                Ok(()) => {
                    self.log.info(&format!("{subject} uses the kernel with {lanes} lanes"));
                    return Some(lanes);
                }
                Err(error) => objection = error.to_string(),
            }
        }
        self.log.info(&format!("{subject} uses the baseline kernel: {objection}"));
        None
    }
}

//! `fast` refuses what would make its output depend on threads or batches, unless the user has asked to go on.

use anyhow::{Result, ensure};

use crate::engine::settings::Settings;
use crate::telemetry::Log;

fn describe(reason: &str) -> String {
    format!("with fast, output may depend on threads and batches, as {reason}")
}

pub(crate) fn refuse_varying(settings: &Settings, reason: &str) -> Result<()> {
    let may_vary = !settings.is_fast() || settings.allows_varying;
    ensure!(may_vary, "{}. Change that, or add --expert-cache-allow-varying to go on", describe(reason));
    Ok(())
}

/// Graphs are built, and contexts made, by calls that cannot fail. So the first reason is kept for one that can.
pub(crate) struct FastPromise(Option<String>);

impl FastPromise {
    pub(crate) const UNBROKEN: Self = Self(None);

    pub(crate) fn note_varying(&mut self, settings: &Settings, reason: &str, log: &Log) {
        if !settings.is_fast() || self.0.is_some() {
            return;
        }
        self.0 = Some(reason.to_owned());
        if settings.allows_varying {
            log.warn(&describe(reason));
        }
    }

    pub(crate) fn check(&self, settings: &Settings) -> Result<()> {
        self.0.as_ref().map_or(Ok(()), |reason| refuse_varying(settings, reason))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::settings::KernelChoice;

    #[test]
    fn the_first_reason_is_refused_only_under_fast_and_without_leave() {
        let mut settings = Settings::new();
        settings.is_enabled = true;
        let mut promise = FastPromise::UNBROKEN;
        promise.note_varying(&settings, "nothing", &Log::default());
        settings.kernel = KernelChoice::Fast;
        assert!(promise.check(&settings).is_ok());
        for reason in ["one", "another"] {
            promise.note_varying(&settings, reason, &Log::default());
        }
        assert!(promise.check(&settings).unwrap_err().to_string().contains("as one."));
        settings.allows_varying = true;
        assert!(promise.check(&settings).is_ok());
    }
}

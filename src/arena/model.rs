//! A model's experts on disk, before any memory is given to them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::cache::Key;
use crate::cache::layout::{Layer, Layout};
use crate::error::Result;
use crate::prefetch::{RouterWeights, Routers, WarmProfile};
use crate::sizing::ArenaLimits;
use crate::source::{self, Source, Storage};
use crate::telemetry::{Log, LogScope, SsdStats};
use crate::tier::ssd::{self, SsdConfig};

/// Where a model's experts lie, and its open files.
pub struct Model {
    pub(crate) layout: Arc<Layout>,
    pub(crate) source: Arc<Source>,
    pub(crate) routers: Arc<Routers>,
    pub(crate) log: Log,
    /// Handles keep the model alive, and threads do not. So the host's log is let go with the last handle.
    _log_scope: LogScope,
}

impl Model {
    /// Opens the files for reading and checks the layers against them. `layers` are in the order that a token meets them.
    pub fn open(paths: &[PathBuf], layers: &[Layer], log: Log) -> Result<Arc<Self>> {
        let layout = Layout::new(layers, paths.len())?;
        let files = source::open_files(paths, &log)?;
        let model = Self::on(layout, files, log)?;
        if let Some(warning) = source::find_hole(paths, layers) {
            model.log.warn(&warning);
        }
        Ok(model)
    }

    pub(crate) fn on(layout: Layout, files: Vec<Box<dyn Storage>>, log: Log) -> Result<Arc<Self>> {
        let layout = Arc::new(layout);
        let log_scope = LogScope::new(log);
        Ok(Arc::new(Self {
            source: Arc::new(Source::new(layout.clone(), files)?),
            routers: Arc::new(Routers::new(&layout)),
            layout,
            log: log_scope.lend(),
            _log_scope: log_scope,
        }))
    }

    /// Keeps a small copy of a layer's router, to forecast its routes. It affects speed alone.
    pub fn set_router(&self, layer: u32, weights: &RouterWeights) -> Result<()> {
        self.routers.set(&self.layout, layer, weights)
    }

    /// Fails if a file has been truncated or rewritten. Reads of experts check this themselves.
    pub fn check(&self) -> Result<()> {
        self.source.check()
    }

    /// The least budget that works.
    pub fn smallest_budget(&self) -> u64 {
        ArenaLimits::of(&self.layout).smallest
    }

    /// The budget that holds every expert.
    pub fn full_budget(&self) -> u64 {
        ArenaLimits::of(&self.layout).full
    }

    /// Copies experts to an SSD cache until all are there or it is full, the hottest first if there is a warm profile in
    /// `profile_directory`. `progress` hears how many are there.
    pub fn warm_ssd(
        &self,
        config: &SsdConfig,
        profile_directory: Option<&Path>,
        progress: impl FnMut(u64),
    ) -> Result<SsdStats> {
        let mut order: Vec<Key> = (0..self.layout.keys.count() as Key).collect();
        if let Some(directory) = profile_directory {
            WarmProfile::new(directory, &self.source, &self.log).sort(&mut order);
        }
        ssd::fill(config, &self.source, &self.log, &order, progress)
    }
}

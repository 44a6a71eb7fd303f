//! A model's experts on disk, before any memory is given to them.

use std::path::PathBuf;
use std::sync::Arc;

use once_cell::sync::OnceCell;

use crate::cache::layout::{Layer, Layout};
use crate::error::{Error, Result};
use crate::prefetch::router::{Router, RouterWeights};
use crate::sizing::ram as budget;
use crate::source::{self as storage, Source, Storage};
use crate::telemetry::Log;

pub struct Model {
    pub(crate) layout: Arc<Layout>,
    pub(crate) source: Source,
    pub(crate) log: Log,
    routers: Vec<OnceCell<Router>>,
}

impl Model {
    /// Opens the files for reading and checks the layers against them. `layers` are in the order that a token meets them.
    pub fn open(paths: &[PathBuf], layers: &[Layer], log: Log) -> Result<Arc<Self>> {
        let layout = Layout::new(layers, paths.len())?;
        let files = paths.iter().map(|path| storage::open_file(path, &log)).collect::<Result<_>>()?;
        Self::on(layout, files, log)
    }

    pub(crate) fn on(layout: Layout, files: Vec<Box<dyn Storage>>, log: Log) -> Result<Arc<Self>> {
        let layout = Arc::new(layout);
        let routers = layout.layers.iter().map(|_| OnceCell::new()).collect();
        Ok(Arc::new(Self { source: Source::new(layout.clone(), files)?, layout, log, routers }))
    }

    /// Keeps a small copy of a layer's router, to forecast its routes. It affects speed alone.
    pub fn set_router(&self, layer: u32, weights: &RouterWeights) -> Result<()> {
        let router = Router::new(weights, self.layout.layer(layer)?.experts as usize)?;
        self.routers[layer as usize]
            .set(router)
            .map_err(|_| Error::invalid(format!("layer {layer} already has a router")))
    }

    pub(crate) fn router(&self, layer: usize) -> Option<&Router> {
        self.routers.get(layer)?.get()
    }

    /// Fails if a file has been truncated or rewritten. Reads of experts check this themselves.
    pub fn check(&self) -> Result<()> {
        self.source.check()
    }

    pub fn smallest_budget(&self) -> u64 {
        budget::smallest(&self.layout)
    }

    /// The budget that holds every expert.
    pub fn full_budget(&self) -> u64 {
        budget::full(&self.layout)
    }
}

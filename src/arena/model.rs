//! A model's experts on disk, before any memory is given to them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::cache::Key;
use crate::cache::layout::{Layer, Layout};
use crate::error::{Code, Error, Result};
use crate::os::FileRoute;
use crate::prefetch::{RouterWeights, Routers, WarmProfile};
use crate::sizing::ArenaLimits;
use crate::source::{self, Scratch, Source, Storage, USUAL_ZERO_BYTES, Weights};
use crate::telemetry::{Log, LogScope, SsdStats};
use crate::tier::ssd::{self, SsdConfig};

/// Where a model's experts lie, and its open files.
pub struct Model {
    pub(crate) layout: Arc<Layout>,
    layers: Vec<Layer>,
    pub(crate) source: Arc<Source>,
    pub(crate) routers: Arc<Routers>,
    pub(crate) log: Log,
    /// Handles keep the model alive, and threads do not. So the host's log is let go with the last handle.
    _log_scope: LogScope,
}

fn experts_in(file: u32, layers: &[Layer]) -> Vec<Weights> {
    let mut found = Vec::new();
    for layer in layers {
        for &part in layer.parts.iter().filter(|part| part.file == file) {
            let name = format!("the experts of layer {}", layer.block);
            found.push(Weights {
                name,
                part,
                matrices: layer.experts.into(),
                row_bytes: 1,
                most_zero_bytes: USUAL_ZERO_BYTES,
            });
        }
    }
    found
}

impl Model {
    /// Opens the files for reading and checks the layers against them. `layers` are in the order that a token meets them.
    /// It fails if the experts have holes, as an unfinished download leaves.
    pub fn open(paths: &[PathBuf], layers: &[Layer], log: Log) -> Result<Arc<Self>> {
        let model = Self::open_allowing_holes(paths, layers, log)?;
        for (file, path) in (0..).zip(paths) {
            if let Some(complaint) = source::find_hole(path, path, &experts_in(file, layers)) {
                return Err(Error::new(Code::Io, complaint));
            }
        }
        Ok(model)
    }

    /// As `open`, for files whose holes are known to be real zeros.
    pub fn open_allowing_holes(paths: &[PathBuf], layers: &[Layer], log: Log) -> Result<Arc<Self>> {
        // Bad layers are refused before any file is opened.
        Layout::new(layers, paths.len())?;
        let routes: Vec<FileRoute> = paths.iter().map(|path| FileRoute::by_name(path)).collect();
        let files = source::open_files(&routes, &log)?;
        Self::on(layers, files, log)
    }

    pub(crate) fn on(layers: &[Layer], files: Vec<Box<dyn Storage>>, log: Log) -> Result<Arc<Self>> {
        let layout = Arc::new(Layout::new(layers, files.len())?);
        let log_scope = LogScope::new(log);
        Ok(Arc::new(Self {
            source: Arc::new(Source::new(layout.clone(), files)?),
            routers: Arc::new(Routers::new(&layout)),
            layout,
            layers: layers.to_vec(),
            log: log_scope.lend(),
            _log_scope: log_scope,
        }))
    }

    /// Keeps a small copy of a layer's router, to forecast its routes. It affects speed alone.
    pub fn set_router(&self, layer: u32, weights: &RouterWeights) -> Result<()> {
        self.routers.set(&self.layout, layer, weights)
    }

    /// Fails once a file has been written to. It is for a host that maps the files, as reads of experts check themselves.
    pub fn check(&self) -> Result<()> {
        self.source.check()
    }

    /// Reads every expert, and fails at the first part that is not valid. `is_valid` is given the layer's and the part's
    /// numbers, and the bytes.
    pub(crate) fn validate(&self, mut is_valid: impl FnMut(u32, u32, &[u8]) -> bool) -> Result<()> {
        let mut scratch = Scratch::default();
        for (layer_number, layer) in (0..).zip(&self.layers) {
            for (part_number, part) in (0..).zip(&layer.parts) {
                for expert in 0..layer.experts {
                    let offset = part.offset + u64::from(expert) * part.stride;
                    let bytes =
                        self.source.read_range(part.file as usize, offset, part.bytes as usize, &mut scratch)?;
                    if !is_valid(layer_number, part_number, bytes) {
                        let place = format!("expert {expert} of layer {}, at byte {offset}", layer.block);
                        return Err(Error::new(Code::Io, format!("{place}, has invalid data")));
                    }
                }
            }
        }
        Ok(())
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

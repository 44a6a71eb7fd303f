//! The warm profile: how often each expert was used, kept so that the next start can load the hot ones early.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::cache::layout::Layout;
use crate::cache::{Key, Routes};
use crate::error::Result;
use crate::source::Source;
use crate::telemetry::{Log, Usage};
use crate::tier::ram::RamTier;

const VERSION: u32 = 1;
/// Shares are uses per this many tokens.
const TOKENS: u32 = 1000;
const MAX_BYTES: u64 = 16 << 20;

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    model: String,
    shares: Vec<Vec<u32>>,
}

pub(crate) struct WarmProfile {
    path: PathBuf,
    fingerprint: String,
    layout: Arc<Layout>,
    log: Log,
    batches_when_saved: u64,
    has_warned: bool,
}

impl WarmProfile {
    pub(crate) fn new(directory: &Path, source: &Source, log: &Log) -> Self {
        let fingerprint = source.fingerprint();
        Self {
            path: directory.join(format!("{fingerprint}.json")),
            fingerprint,
            layout: source.layout().clone(),
            log: log.clone(),
            batches_when_saved: 0,
            has_warned: false,
        }
    }

    /// Orders `keys` hottest first, if there is a profile to go by.
    pub(crate) fn sort(&self, keys: &mut [Key]) {
        if let Ok(shares) = self.read() {
            keys.sort_by_key(|&key| Reverse(shares[key as usize]));
        }
    }

    /// Starts the policy and the heat off from the stored shares, and queues the experts for loading, hottest first.
    pub(crate) fn apply(&self, ram: &RamTier, usage: &Usage) -> Result<()> {
        let shares = match self.read() {
            Ok(shares) => shares,
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                return Ok(());
            }
            Err(error) => {
                self.log.warn(&format!("ignoring the warm profile {}: {error}", self.path.display()));
                return Ok(());
            }
        };
        let keys = &self.layout.keys;
        let mut earlier = Vec::new();
        for layer in 0..keys.layers() {
            let mut routes = Routes::new(keys.of_layer(layer).len());
            routes.restart(layer, TOKENS);
            for key in keys.of_layer(layer) {
                routes.add(keys.expert(key), shares[key as usize]);
                usage.set_heat(key, shares[key as usize]);
            }
            earlier.push(routes);
        }
        let mut used: Vec<Key> = (0..keys.count() as Key).filter(|&key| shares[key as usize] > 0).collect();
        used.sort_by_key(|&key| shares[key as usize]);
        self.log.info(&format!("warming from {}", self.path.display()));
        ram.warm(&earlier, used)
    }

    /// Replaces the file in one step, if there is anything new.
    pub(crate) fn save(&mut self, usage: &Usage) {
        let batches = usage.batches();
        if batches == self.batches_when_saved {
            return;
        }
        self.batches_when_saved = batches;
        let shares = (0..self.layout.layers.len()).map(|layer| self.shares_in(layer, usage)).collect();
        let outcome = self.write(&Stored { version: VERSION, model: self.fingerprint.clone(), shares });
        if let Err(error) = outcome
            && !self.has_warned
        {
            self.has_warned = true;
            self.log.warn(&format!(
                "cannot save the warm profile {}: {error}; EXPERT_ARENA_CACHE chooses its place",
                self.path.display()
            ));
        }
    }

    fn shares_in(&self, layer: usize, usage: &Usage) -> Vec<u32> {
        let heat: Vec<f64> = self.layout.keys.of_layer(layer).map(|key| usage.heat(key).into()).collect();
        let tokens = (heat.iter().sum::<f64>() / f64::from(self.layout.layers[layer].top_k)).max(1.0);
        heat.iter().map(|uses| (uses / tokens * f64::from(TOKENS)).ceil() as u32).collect()
    }

    /// Each expert's share, by key.
    fn read(&self) -> io::Result<Vec<u32>> {
        let stored: Stored = serde_json::from_reader(io::BufReader::new(File::open(&self.path)?.take(MAX_BYTES)))?;
        if stored.version != VERSION {
            return Err(io::Error::other(format!("its version is {}, not {VERSION}", stored.version)));
        }
        let experts_by_layer = self.layout.layers.iter().map(|layer| layer.experts as usize);
        if stored.model != self.fingerprint || !stored.shares.iter().map(Vec::len).eq(experts_by_layer) {
            return Err(io::Error::other("it is another model's"));
        }
        Ok(stored.shares.iter().flatten().map(|&share| share.min(TOKENS)).collect())
    }

    fn write(&self, stored: &Stored) -> io::Result<()> {
        let directory = self.path.parent().expect("the path was made by joining");
        fs::create_dir_all(directory)?;
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        file.write_all(&serde_json::to_vec(stored)?)?;
        file.as_file().sync_all()?;
        file.persist(&self.path)?;
        Ok(())
    }
}

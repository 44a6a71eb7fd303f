//! The warm profile: how often each expert was used, kept so that the next start can load the hot ones early.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::arena::Model;
use crate::cache::{Key, Routes};
use crate::tier::ram::schedule::Schedule;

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

pub struct Profile {
    path: PathBuf,
    fingerprint: String,
    /// The total heat when last saved.
    saved: f64,
}

fn total(heat: &[f32]) -> f64 {
    heat.iter().copied().map(f64::from).sum()
}

impl Profile {
    pub fn new(directory: &Path, model: &Model) -> Self {
        let fingerprint = model.source.fingerprint();
        Self { path: directory.join(format!("{fingerprint}.json")), fingerprint, saved: 0.0 }
    }

    pub fn read(&self, model: &Model) -> io::Result<Vec<Vec<u32>>> {
        let stored: Stored =
            serde_json::from_reader(io::BufReader::new(std::fs::File::open(&self.path)?.take(MAX_BYTES)))?;
        if stored.version != VERSION {
            return Err(io::Error::other(format!("its version is {}, not {VERSION}", stored.version)));
        }
        let fits =
            stored.shares.iter().map(Vec::len).eq(model.layout.layers.iter().map(|layer| layer.experts as usize));
        if stored.model != self.fingerprint || !fits {
            return Err(io::Error::other("it is another model's"));
        }
        Ok(stored.shares)
    }

    /// Teaches the policy the stored shares, and queues the experts for warming, hottest first.
    pub fn apply(&mut self, model: &Model, schedule: &mut Schedule) {
        let shares = match self.read(model) {
            Ok(shares) => shares,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return,
            Err(error) => {
                return model.log.warn(&format!("ignoring the warm profile {}: {error}", self.path.display()));
            }
        };
        for (layer, shares) in shares.iter().enumerate() {
            let mut routes = Routes::new(shares.len());
            routes.restart(layer, TOKENS);
            shares.iter().enumerate().for_each(|(expert, &share)| routes.add(expert as u32, share.min(TOKENS)));
            schedule.cache.record(&routes);
        }
        schedule.heat = shares.concat().into_iter().map(|share| share.min(TOKENS) as f32).collect();
        self.saved = total(&schedule.heat);
        let mut used: Vec<Key> =
            (0..schedule.heat.len() as Key).filter(|&key| schedule.heat[key as usize] > 0.0).collect();
        used.sort_by_key(|&key| schedule.heat[key as usize] as u32);
        schedule.warm(used);
        model.log.info(&format!("warming from {}", self.path.display()));
    }

    /// Replaces the file in one step, if there is anything new.
    pub fn save(&mut self, model: &Model, heat: &[f32]) {
        if std::mem::replace(&mut self.saved, total(heat)) == self.saved {
            return;
        }
        let shares_of = |(index, layer): (usize, &crate::cache::layout::LayerLayout)| {
            let keys = model.layout.keys.of_layer(index);
            let heat = &heat[keys.start as usize..keys.end as usize];
            let tokens = (total(heat) / f64::from(layer.top_k)).max(1.0);
            heat.iter().map(|&uses| (f64::from(uses) / tokens * f64::from(TOKENS)).ceil() as u32).collect()
        };
        let shares = model.layout.layers.iter().enumerate().map(shares_of).collect();
        if let Err(error) = self.write(&Stored { version: VERSION, model: self.fingerprint.clone(), shares }) {
            model.log.warn(&format!("cannot save the warm profile {}: {error}", self.path.display()));
        }
    }

    fn write(&self, stored: &Stored) -> io::Result<()> {
        let directory = self.path.parent().expect("the path was made by joining");
        std::fs::create_dir_all(directory)?;
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        file.write_all(&serde_json::to_vec(stored)?)?;
        file.as_file().sync_all()?;
        file.persist(&self.path)?;
        Ok(())
    }
}

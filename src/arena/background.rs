//! What each of an arena's threads does.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::config::Config;
use super::elastic::Resizer;
use super::threads::{StopSignal, Threads, Woken};
use super::tiers::{NumberedWriter, Tiers};
use super::watched_read::stage_buffers;
use super::{elastic, readers, write_back};
use crate::error::Result;
use crate::prefetch::WarmProfile;
use crate::source::{READERS, Recheck};
use crate::telemetry::Usage;

const PROFILE_INTERVAL: Duration = Duration::from_secs(60);
const RECHECK_IDLE_TIME: Duration = Duration::from_secs(2);

fn keep_profile(mut profile: WarmProfile, usage: &Usage, stop: &StopSignal) {
    loop {
        let woken = stop.sleep(PROFILE_INTERVAL);
        profile.save(usage);
        if woken == Woken::ToStop {
            return;
        }
    }
}

/// After a file's times have moved, its experts are read again, but only while no request could be kept waiting.
fn recheck_while_idle(tiers: &Tiers, stop: &StopSignal) {
    let mut batches_seen = tiers.usage.batches();
    while stop.sleep(RECHECK_IDLE_TIME) == Woken::ByTime {
        while tiers.usage.batches() == batches_seen && stop.sleep(Duration::ZERO) == Woken::ByTime {
            match tiers.source.recheck_one() {
                Ok(Recheck::More) => {}
                Ok(Recheck::Done) => break,
                Err(error) => {
                    tiers.log.warn(&error.to_string());
                    break;
                }
            }
        }
        batches_seen = tiers.usage.batches();
    }
}

pub(super) fn start(
    tiers: &Arc<Tiers>,
    config: &Config,
    writers: Vec<NumberedWriter>,
    resizer: &Arc<Mutex<Resizer>>,
) -> Result<Threads> {
    let threads = Threads::new(tiers.clone(), config.park_timeout);
    if !writers.is_empty() {
        let park_timeout = config.park_timeout;
        threads.spawn("expert-dispatch", move |tiers, _| write_back::run(tiers, writers, park_timeout))?;
    }
    if let Some(directory) = &config.profile_directory {
        let profile = WarmProfile::new(directory, &tiers.source, &tiers.log);
        profile.apply(&tiers.ram, &tiers.usage)?;
        threads.spawn("expert-profile", move |tiers, stop| keep_profile(profile, &tiers.usage, stop))?;
    }
    if config.is_elastic() {
        let resizer = resizer.clone();
        let mapped_bytes = config.mapped_bytes;
        threads.spawn("expert-governor", move |tiers, stop| elastic::govern(tiers, &resizer, mapped_bytes, stop))?;
    }
    threads.spawn("expert-recheck", recheck_while_idle)?;
    let has_ssd_tier = !tiers.ssd.directories().is_empty();
    let mut buffers = if has_ssd_tier { stage_buffers(READERS)? } else { Vec::new() };
    for _ in 0..READERS {
        let buffer = buffers.pop();
        threads.spawn(readers::THREAD_NAME, move |tiers, _| readers::serve(tiers, buffer, None))?;
    }
    if has_ssd_tier {
        threads.spawn("expert-watch", readers::replace_hung)?;
    }
    Ok(threads)
}

//! Where the device tier posts its state, so that the arena below it can give one report of everything.

use parking_lot::Mutex;

use super::key_set::KeySet;
use super::stats::{DeviceStats, FrontStats, GatherStats};
use crate::cache::Keys;

pub(crate) struct DeviceReport {
    pub l1: Mutex<Option<DeviceStats>>,
    pub front: Mutex<Option<FrontStats>>,
    pub gathered: Mutex<Option<GatherStats>>,
    pub resident: KeySet,
}

impl DeviceReport {
    pub(crate) fn new(keys: &Keys) -> Self {
        Self { l1: Mutex::default(), front: Mutex::default(), gathered: Mutex::default(), resident: KeySet::new(keys) }
    }
}

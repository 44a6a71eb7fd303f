//! What the tier above may do to the RAM arena: look, take an expert out, and put one in.

use super::handle::Shared;
use crate::cache::Key;

impl Shared {
    pub fn holds(&self, key: Key) -> bool {
        let whole = self.model.layout.layers[self.model.layout.keys.layer(key)].all_extents();
        self.exchange.lock().schedule.cache.has(key, whole)
    }

    /// Frees the expert's slot, unless someone is using it.
    pub fn discard(&self, key: Key) {
        self.exchange.lock().schedule.cache.discard(key);
    }

    /// Fills whatever the arena lacks of an expert from `parts`, which holds them end to end. It takes the place of
    /// a read, so the expert still gets only one slot.
    pub fn install(&self, key: Key, parts: &[u8]) {
        let layout = &self.model.layout;
        let (layer, expert) = (&layout.layers[layout.keys.layer(key)], layout.keys.expert(key));
        let Some(lease) = self.exchange.lock().schedule.lease_slot(key) else { return };
        let mut rest = parts;
        for (index, extent) in layer.extents.iter().enumerate() {
            let bytes = rest.split_off(..extent.source.bytes as usize).expect("the parts are all there");
            if let Some(mut job) = self.exchange.begin_install(lease, index) {
                self.memory.room(&mut job)[extent.head(expert)..][..bytes.len()].copy_from_slice(bytes);
                self.exchange.finish_install(job);
            }
        }
        self.exchange.release_one(lease);
    }
}

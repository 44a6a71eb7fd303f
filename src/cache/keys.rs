//! Dense numbers for experts, so that every table is a flat array.

use std::ops::Range;

/// One expert of one layer.
pub(crate) type Key = u32;

#[derive(Clone, Debug)]
pub(crate) struct Keys {
    /// The first key of each layer, then the total.
    starts: Vec<Key>,
    layer_of: Vec<u16>,
}

impl Keys {
    pub(crate) fn new(experts_per_layer: impl IntoIterator<Item = u32>) -> Self {
        let mut starts = vec![0];
        let mut layer_of = Vec::new();
        for (layer, experts) in experts_per_layer.into_iter().enumerate() {
            layer_of.extend(std::iter::repeat_n(layer as u16, experts as usize));
            starts.push(layer_of.len() as Key);
        }
        Self { starts, layer_of }
    }

    pub(crate) fn count(&self) -> usize {
        self.layer_of.len()
    }

    pub(crate) fn layers(&self) -> usize {
        self.starts.len() - 1
    }

    pub(crate) fn of_layer(&self, layer: usize) -> Range<Key> {
        self.starts[layer]..self.starts[layer + 1]
    }

    pub(crate) fn key(&self, layer: usize, expert: u32) -> Key {
        self.starts[layer] + expert
    }

    pub(crate) fn layer(&self, key: Key) -> usize {
        self.layer_of[key as usize].into()
    }

    pub(crate) fn expert(&self, key: Key) -> u32 {
        key - self.starts[self.layer(key)]
    }
}

//! One GGUF file's keys and list of tensors.

use anyhow::{Result, ensure};

use super::tensor::Tensor;
use super::value::{Value, stored_text};

pub(crate) const MAGIC: &[u8; 4] = b"GGUF";
const WRITTEN_VERSION: u32 = 3;
pub const ALIGNMENT: &str = "general.alignment";
const DEFAULT_ALIGNMENT: u64 = 32;
const MAX_ALIGNMENT: u64 = 1 << 24;

#[derive(Debug, Default)]
pub struct Header {
    pub keys: Vec<(String, Value)>,
    pub tensors: Vec<Tensor>,
}

impl Header {
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.keys.iter().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    /// The largest, if it is an array.
    pub fn integer(&self, key: &str) -> Option<u64> {
        self.get(key)?.integers()?.into_iter().max()
    }

    pub fn architecture(&self) -> &str {
        self.get("general.architecture").and_then(Value::as_text).unwrap_or("unknown")
    }

    /// One of the architecture's own keys, such as `block_count`.
    pub fn model_value(&self, key: &str) -> Option<&Value> {
        self.get(&format!("{}.{key}", self.architecture()))
    }

    /// As `model_value`, for an integer. The largest, if it is an array.
    pub fn model_number(&self, key: &str) -> Option<u64> {
        self.integer(&format!("{}.{key}", self.architecture()))
    }

    /// A key that is there already keeps its place.
    pub fn set(&mut self, key: &str, value: Value) {
        match self.keys.iter_mut().find(|(name, _)| name == key) {
            Some((_, old)) => *old = value,
            None => self.keys.push((key.to_owned(), value)),
        }
    }

    pub fn alignment(&self) -> Result<u64> {
        let alignment = self.integer(ALIGNMENT).unwrap_or(DEFAULT_ALIGNMENT);
        ensure!(alignment.is_power_of_two() && alignment <= MAX_ALIGNMENT, "{ALIGNMENT} is {alignment}");
        Ok(alignment)
    }

    /// Padded, for tensors that follow in order, each padded in its turn.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let alignment = self.alignment()?;
        let mut bytes = MAGIC.to_vec();
        bytes.extend(WRITTEN_VERSION.to_le_bytes());
        bytes.extend((self.tensors.len() as u64).to_le_bytes());
        bytes.extend((self.keys.len() as u64).to_le_bytes());
        for (name, value) in &self.keys {
            bytes.extend(stored_text(name));
            bytes.extend(value.kind.to_le_bytes());
            bytes.extend(&value.stored);
        }
        let mut offset = 0_u64;
        for tensor in &self.tensors {
            bytes.extend(stored_text(&tensor.name));
            bytes.extend((tensor.shape.len() as u32).to_le_bytes());
            bytes.extend(tensor.shape.iter().flat_map(|size| size.to_le_bytes()));
            bytes.extend(tensor.kind.number().to_le_bytes());
            bytes.extend(offset.to_le_bytes());
            offset += tensor.bytes.next_multiple_of(alignment);
        }
        bytes.resize(bytes.len().next_multiple_of(alignment as usize), 0);
        Ok(bytes)
    }
}

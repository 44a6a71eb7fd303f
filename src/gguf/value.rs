//! A key's value. It is kept as stored, so that it can be written back unchanged.

use anyhow::{Result, bail};

/// GGUF's numbers for the types of values.
pub(super) mod kind {
    pub(crate) const U8: u32 = 0;
    pub(crate) const I8: u32 = 1;
    pub(crate) const U16: u32 = 2;
    pub(crate) const I16: u32 = 3;
    pub(crate) const U32: u32 = 4;
    pub(crate) const I32: u32 = 5;
    pub(crate) const F32: u32 = 6;
    pub(crate) const BOOL: u32 = 7;
    pub(crate) const STRING: u32 = 8;
    pub(crate) const ARRAY: u32 = 9;
    pub(crate) const U64: u32 = 10;
    pub(crate) const I64: u32 = 11;
    pub(crate) const F64: u32 = 12;
}

/// A string starts with its length.
const STRING_PREFIX_BYTES: usize = 8;
/// An array starts with its items' type and their count.
const ARRAY_PREFIX_BYTES: usize = 12;

pub(super) fn scalar_bytes(kind: u32) -> Result<u64> {
    match kind {
        kind::U8 | kind::I8 | kind::BOOL => Ok(1),
        kind::U16 | kind::I16 => Ok(2),
        kind::U32 | kind::I32 | kind::F32 => Ok(4),
        kind::U64 | kind::I64 | kind::F64 => Ok(8),
        _ => bail!("a value has the unknown or nested type {kind}"),
    }
}

/// Of up to eight bytes.
pub(super) fn little_endian(bytes: &[u8]) -> u64 {
    let mut word = [0; 8];
    word[..bytes.len()].copy_from_slice(bytes);
    u64::from_le_bytes(word)
}

pub(super) fn stored_text(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Value {
    pub(super) kind: u32,
    pub(super) stored: Vec<u8>,
}

impl Value {
    pub fn of_bool(value: bool) -> Self {
        Self { kind: kind::BOOL, stored: vec![value.into()] }
    }

    pub fn of_u32(value: u32) -> Self {
        Self { kind: kind::U32, stored: value.to_le_bytes().into() }
    }

    pub fn of_text(text: &str) -> Self {
        Self { kind: kind::STRING, stored: stored_text(text) }
    }

    pub fn of_u32s(values: &[u32]) -> Self {
        let mut stored = kind::U32.to_le_bytes().to_vec();
        stored.extend((values.len() as u64).to_le_bytes());
        stored.extend(values.iter().flat_map(|value| value.to_le_bytes()));
        Self { kind: kind::ARRAY, stored }
    }

    pub fn is_array(&self) -> bool {
        self.kind == kind::ARRAY
    }

    /// Its own type, or its items' if it is an array.
    fn item_kind(&self) -> u32 {
        if self.is_array() { little_endian(&self.stored[..4]) as u32 } else { self.kind }
    }

    pub fn as_bool(&self) -> Option<bool> {
        (self.kind == kind::BOOL).then(|| self.stored[0] != 0)
    }

    pub fn as_u32(&self) -> Option<u64> {
        (self.kind == kind::U32).then(|| little_endian(&self.stored))
    }

    pub fn as_u32s(&self) -> Option<Vec<u64>> {
        if self.is_array() && self.item_kind() == kind::U32 { self.integers() } else { None }
    }

    pub fn as_text(&self) -> Option<&str> {
        if self.kind == kind::STRING { str::from_utf8(&self.stored[STRING_PREFIX_BYTES..]).ok() } else { None }
    }

    /// Integers and booleans of any width, alone or in an array.
    pub fn integers(&self) -> Option<Vec<u64>> {
        if matches!(self.item_kind(), kind::F32 | kind::F64) {
            return None;
        }
        let width = scalar_bytes(self.item_kind()).ok()? as usize;
        let items = if self.is_array() { &self.stored[ARRAY_PREFIX_BYTES..] } else { &self.stored[..] };
        Some(items.chunks(width).map(little_endian).collect())
    }
}

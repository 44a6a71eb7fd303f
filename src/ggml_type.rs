//! The ways in which ggml stores a tensor's values.

use std::collections::BTreeMap;

use parking_lot::Mutex;

/// A type that the process's host has, and our table lacks. Only its sizes are known, so no kernel takes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HostType {
    number: u32,
    block_values: u64,
    block_bytes: u64,
}

static HOST_TYPES: Mutex<BTreeMap<u32, HostType>> = Mutex::new(BTreeMap::new());

macro_rules! ggml_types {
    ($($name:ident = $number:literal: $values:literal values in $bytes:literal bytes,)*) => {
        /// A tensor's storage type, by ggml's name for it. Values are stored in blocks of a fixed size.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[allow(non_camel_case_types, clippy::upper_case_acronyms, reason = "these are the names that the field uses")]
        pub enum GgmlType {
            $(#[doc = concat!($values, " values in ", $bytes, " bytes.")] $name,)*
            /// One that a host has described.
            Other(HostType),
        }

        impl GgmlType {
            /// The type in our table that has this number in GGUF files and in the C ABI.
            pub fn from_number(number: u32) -> Option<Self> {
                match number {
                    $($number => Some(Self::$name),)*
                    _ => None,
                }
            }

            /// Its number in GGUF files and in the C ABI.
            pub fn number(self) -> u32 {
                match self {
                    $(Self::$name => $number,)*
                    Self::Other(other) => other.number,
                }
            }

            /// How many values one block holds.
            pub fn block_values(self) -> u64 {
                match self {
                    $(Self::$name => $values,)*
                    Self::Other(other) => other.block_values,
                }
            }

            /// How many bytes one block takes.
            pub fn block_bytes(self) -> u64 {
                match self {
                    $(Self::$name => $bytes,)*
                    Self::Other(other) => other.block_bytes,
                }
            }
        }
    };
}

ggml_types! {
    F32 = 0: 1 values in 4 bytes,
    F16 = 1: 1 values in 2 bytes,
    Q4_0 = 2: 32 values in 18 bytes,
    Q4_1 = 3: 32 values in 20 bytes,
    Q5_0 = 6: 32 values in 22 bytes,
    Q5_1 = 7: 32 values in 24 bytes,
    Q8_0 = 8: 32 values in 34 bytes,
    Q8_1 = 9: 32 values in 36 bytes,
    Q2_K = 10: 256 values in 84 bytes,
    Q3_K = 11: 256 values in 110 bytes,
    Q4_K = 12: 256 values in 144 bytes,
    Q5_K = 13: 256 values in 176 bytes,
    Q6_K = 14: 256 values in 210 bytes,
    Q8_K = 15: 256 values in 292 bytes,
    IQ2_XXS = 16: 256 values in 66 bytes,
    IQ2_XS = 17: 256 values in 74 bytes,
    IQ3_XXS = 18: 256 values in 98 bytes,
    IQ1_S = 19: 256 values in 50 bytes,
    IQ4_NL = 20: 32 values in 18 bytes,
    IQ3_S = 21: 256 values in 110 bytes,
    IQ2_S = 22: 256 values in 82 bytes,
    IQ4_XS = 23: 256 values in 136 bytes,
    I8 = 24: 1 values in 1 bytes,
    I16 = 25: 1 values in 2 bytes,
    I32 = 26: 1 values in 4 bytes,
    I64 = 27: 1 values in 8 bytes,
    F64 = 28: 1 values in 8 bytes,
    IQ1_M = 29: 256 values in 56 bytes,
    BF16 = 30: 1 values in 2 bytes,
    TQ1_0 = 34: 256 values in 54 bytes,
    TQ2_0 = 35: 256 values in 66 bytes,
    MXFP4 = 39: 32 values in 17 bytes,
    NVFP4 = 40: 64 values in 36 bytes,
    Q1_0 = 41: 128 values in 18 bytes,
    Q2_0 = 42: 64 values in 18 bytes,
    F8_E4M3 = 43: 1 values in 1 bytes,
}

impl GgmlType {
    /// Notes what the host says of one of its types.
    pub(crate) fn learn(number: u32, block_values: u64, block_bytes: u64) {
        HOST_TYPES.lock().insert(number, HostType { number, block_values, block_bytes });
    }

    /// As `from_number`, with the types that the host has described.
    pub(crate) fn known_or_learnt(number: u32) -> Option<Self> {
        Self::from_number(number).or_else(|| HOST_TYPES.lock().get(&number).copied().map(Self::Other))
    }

    /// As llama.cpp's logs and flags spell it.
    pub(crate) fn ggml_name(self) -> String {
        match self {
            Self::Other(other) => format!("type {}", other.number),
            _ => format!("{self:?}").to_lowercase().replace("_k", "_K"),
        }
    }

    /// Of whole blocks.
    pub(crate) fn bytes_of(self, values: usize) -> usize {
        values / self.block_values() as usize * self.block_bytes() as usize
    }
}

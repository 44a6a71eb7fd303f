//! One GGUF file's header, read and written. Values are kept as stored, so that they can be written back unchanged.

use std::fs::File;
use std::io::{self, BufReader, Read, Take};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};

const MAGIC: &[u8; 4] = b"GGUF";
const MAX_HEADER_BYTES: u64 = 256 << 20;
const MAX_ITEMS: u64 = 1 << 20;
pub const ALIGNMENT: &str = "general.alignment";

const U32: u32 = 4;
const BOOL: u32 = 7;
const STRING: u32 = 8;
const ARRAY: u32 = 9;
pub const I8: u32 = 24;

/// The values in one block of each of ggml's types, and its bytes.
pub fn block_of(kind: u32) -> Option<(u64, u64)> {
    #[rustfmt::skip]
    const BLOCKS: [(u32, u64, u64); 36] = [
        (0, 1, 4), (1, 1, 2), (2, 32, 18), (3, 32, 20), (6, 32, 22), (7, 32, 24), (8, 32, 34), (9, 32, 36),
        (10, 256, 84), (11, 256, 110), (12, 256, 144), (13, 256, 176), (14, 256, 210), (15, 256, 292),
        (16, 256, 66), (17, 256, 74), (18, 256, 98), (19, 256, 50), (20, 32, 18), (21, 256, 110), (22, 256, 82),
        (23, 256, 136), (24, 1, 1), (25, 1, 2), (26, 1, 4), (27, 1, 8), (28, 1, 8), (29, 256, 56), (30, 1, 2),
        (34, 256, 54), (35, 256, 66), (39, 32, 17), (40, 64, 36), (41, 128, 18), (42, 64, 18), (43, 1, 1),
    ];
    BLOCKS.iter().find(|block| block.0 == kind).map(|block| (block.1, block.2))
}

fn scalar_bytes(kind: u32) -> Result<u64> {
    let sizes = [1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8];
    sizes
        .get(kind as usize)
        .copied()
        .filter(|&bytes| bytes > 0)
        .with_context(|| format!("a value has the unknown or nested type {kind}"))
}

fn stored_text(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Value {
    kind: u32,
    stored: Vec<u8>,
}

impl Value {
    pub fn of_bool(value: bool) -> Self {
        Self { kind: BOOL, stored: vec![value.into()] }
    }

    pub fn of_u32(value: u32) -> Self {
        Self { kind: U32, stored: value.to_le_bytes().into() }
    }

    pub fn of_text(text: &str) -> Self {
        Self { kind: STRING, stored: stored_text(text) }
    }

    pub fn of_u32s(values: &[u32]) -> Self {
        let head = U32.to_le_bytes().into_iter().chain((values.len() as u64).to_le_bytes());
        Self { kind: ARRAY, stored: head.chain(values.iter().flat_map(|value| value.to_le_bytes())).collect() }
    }

    pub fn text(&self) -> Option<&str> {
        str::from_utf8(self.stored.get(8..).filter(|_| self.kind == STRING)?).ok()
    }

    /// Integers and booleans of any width, alone or in an array.
    pub fn integers(&self) -> Option<Vec<u64>> {
        let (kind, stored) = match self.kind {
            ARRAY => (u32::from_le_bytes(*self.stored.first_chunk()?), self.stored.get(12..)?),
            kind => (kind, &self.stored[..]),
        };
        let width = scalar_bytes(kind).ok().filter(|_| ![6, 12].contains(&kind))?;
        Some(
            stored
                .chunks(width as usize)
                .map(|item| item.iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte)))
                .collect(),
        )
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tensor {
    pub name: String,
    pub shape: Vec<u64>,
    pub kind: u32,
    pub bytes: u64,
    /// Which of the model's files has it, and where.
    pub file: usize,
    pub offset: u64,
    /// The distance between experts, if other bytes lie between them.
    pub stride: Option<u64>,
}

impl Tensor {
    pub fn new(name: String, shape: Vec<u64>, kind: u32) -> Result<Self> {
        let (values, block_bytes) = block_of(kind).with_context(|| format!("{name:?} has the unknown type {kind}"))?;
        let count =
            shape.iter().try_fold(1_u64, |count, &size| count.checked_mul(size).filter(|&count| count < 1 << 40));
        let count = count.filter(|_| shape.first().is_none_or(|width| width % values == 0));
        let bytes =
            count.with_context(|| format!("{name:?} has the impossible shape {shape:?}"))? / values * block_bytes;
        Ok(Self { name, shape, kind, bytes, file: 0, offset: 0, stride: None })
    }
}

#[derive(Debug, Default)]
pub struct Header {
    pub keys: Vec<(String, Value)>,
    pub tensors: Vec<Tensor>,
}

struct Parser(Take<BufReader<File>>);

impl Parser {
    fn append(&mut self, count: u64, to: &mut Vec<u8>) -> Result<()> {
        ensure!(count <= self.0.limit(), "its header is damaged, or larger than {} MiB", MAX_HEADER_BYTES >> 20);
        let read = (&mut self.0).take(count).read_to_end(to)?;
        ensure!(
            read as u64 == count,
            "it ends within its header: download more of it (64 MiB is nearly always enough)"
        );
        Ok(())
    }

    /// A little-endian number, whose bytes are also appended to `to`.
    fn number_into(&mut self, bytes: usize, to: &mut Vec<u8>) -> Result<u64> {
        self.append(bytes as u64, to)?;
        Ok(to.iter().rev().take(bytes).fold(0, |sum, &byte| sum << 8 | u64::from(byte)))
    }

    fn number(&mut self, bytes: usize) -> Result<u64> {
        self.number_into(bytes, &mut Vec::new())
    }

    fn name(&mut self) -> Result<String> {
        let (length, mut bytes) = (self.number(8)?, Vec::new());
        self.append(length, &mut bytes)?;
        String::from_utf8(bytes).map_err(|_| anyhow!("a name is not UTF-8"))
    }

    fn value(&mut self) -> Result<Value> {
        let (kind, mut stored) = (self.number(4)? as u32, Vec::new());
        let (item, count) = match kind {
            ARRAY => (self.number_into(4, &mut stored)? as u32, self.number_into(8, &mut stored)?),
            _ => (kind, 1),
        };
        for _ in 0..if item == STRING { count } else { 1 } {
            let bytes = if item == STRING {
                self.number_into(8, &mut stored)?
            } else {
                scalar_bytes(item)?.saturating_mul(count)
            };
            self.append(bytes, &mut stored)?;
        }
        Ok(Value { kind, stored })
    }

    fn tensor(&mut self) -> Result<Tensor> {
        let (name, dimensions) = (self.name()?, self.number(4)?);
        ensure!(dimensions <= 4, "{name:?} has {dimensions} dimensions");
        let shape = (0..dimensions).map(|_| self.number(8)).collect::<Result<_>>()?;
        let tensor = Tensor::new(name, shape, self.number(4)? as u32)?;
        Ok(Tensor { offset: self.number(8)?.min(1 << 60), ..tensor })
    }

    fn header(mut self) -> Result<Header> {
        let mut magic = [0; 4];
        match self.0.read_exact(&mut magic) {
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => bail!(error),
            _ => ensure!(magic == *MAGIC, "it is not a GGUF file"),
        }
        let (version, tensors, keys) = (self.number(4)?, self.number(8)?, self.number(8)?);
        ensure!(
            [2, 3].contains(&version),
            "its GGUF version is {version}; little-endian versions 2 and 3 are supported"
        );
        ensure!(tensors.max(keys) <= MAX_ITEMS, "it lists more than {MAX_ITEMS} keys or tensors");
        let mut header = Header {
            keys: (0..keys).map(|_| Ok((self.name()?, self.value()?))).collect::<Result<_>>()?,
            tensors: (0..tensors).map(|_| self.tensor()).collect::<Result<_>>()?,
        };
        let data = (MAX_HEADER_BYTES - self.0.limit()).next_multiple_of(header.alignment()?);
        header.tensors.iter_mut().for_each(|tensor| tensor.offset += data);
        Ok(header)
    }
}

impl Header {
    /// Offsets are from the start of the file. The tensors' data need not be there.
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            ensure!(path.metadata()?.is_file(), "it is not a file");
            Parser(BufReader::new(File::open(path)?).take(MAX_HEADER_BYTES)).header()
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        self.keys.iter().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    /// The largest, if it is an array.
    pub fn integer(&self, key: &str) -> Option<u64> {
        self.get(key)?.integers()?.into_iter().max()
    }

    /// A key that is there already keeps its place.
    pub fn set(&mut self, key: &str, value: Value) {
        match self.keys.iter_mut().find(|(name, _)| name == key) {
            Some((_, old)) => *old = value,
            None => self.keys.push((key.to_owned(), value)),
        }
    }

    pub fn alignment(&self) -> Result<u64> {
        let alignment = self.integer(ALIGNMENT).unwrap_or(32);
        ensure!(alignment.is_power_of_two() && alignment <= 1 << 24, "{ALIGNMENT} is {alignment}");
        Ok(alignment)
    }

    /// Padded, for tensors that follow in order, each padded in its turn.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let (alignment, mut offset) = (self.alignment()?, 0_u64);
        let counts = [self.tensors.len(), self.keys.len()].map(|count| (count as u64).to_le_bytes());
        let mut bytes = [MAGIC, &3_u32.to_le_bytes(), counts.as_flattened()].concat();
        for (name, Value { kind, stored }) in &self.keys {
            bytes.extend([&stored_text(name), &kind.to_le_bytes()[..], stored].concat());
        }
        for Tensor { name, shape, kind, bytes: size, .. } in &self.tensors {
            bytes.extend(stored_text(name).into_iter().chain((shape.len() as u32).to_le_bytes()));
            bytes.extend(
                shape.iter().flat_map(|size| size.to_le_bytes()).chain(kind.to_le_bytes()).chain(offset.to_le_bytes()),
            );
            offset += size.next_multiple_of(alignment);
        }
        bytes.resize(bytes.len().next_multiple_of(alignment as usize), 0);
        Ok(bytes)
    }
}

//! Reads one GGUF file's header. Nothing in the file is trusted.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufReader, Read, Take};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};

use super::header::{Header, MAGIC};
use super::tensor::{Tensor, UnknownType};
use super::value::{Value, kind, little_endian, scalar_bytes};

const MAX_HEADER_BYTES: u64 = 256 << 20;
const MAX_ITEMS: u64 = 1 << 20;
const MAX_DIMENSIONS: u64 = 4;
/// Low enough that sums over all of a model's files cannot overflow.
const MAX_DATA_BYTES: u64 = 1 << 50;

#[derive(Debug, thiserror::Error)]
#[error("it ends within its header: download more of it (64 MiB is nearly always enough)")]
struct EndsWithinHeader;

struct Parser(Take<BufReader<File>>);

impl Parser {
    fn position(&self) -> u64 {
        MAX_HEADER_BYTES - self.0.limit()
    }

    fn append(&mut self, count: u64, to: &mut Vec<u8>) -> Result<()> {
        ensure!(count <= self.0.limit(), "its header is damaged, or larger than {} MiB", MAX_HEADER_BYTES >> 20);
        let read = (&mut self.0).take(count).read_to_end(to)?;
        ensure!(read as u64 == count, EndsWithinHeader);
        Ok(())
    }

    /// A number of this many bytes, which are also appended to `to`.
    fn number_into(&mut self, bytes: u64, to: &mut Vec<u8>) -> Result<u64> {
        let start = to.len();
        self.append(bytes, to)?;
        Ok(little_endian(&to[start..]))
    }

    fn number(&mut self, bytes: u64) -> Result<u64> {
        self.number_into(bytes, &mut Vec::new())
    }

    fn name(&mut self) -> Result<String> {
        let length = self.number(8)?;
        let mut bytes = Vec::new();
        self.append(length, &mut bytes)?;
        String::from_utf8(bytes).map_err(|_| anyhow!("a name is not UTF-8"))
    }

    fn append_items(&mut self, item_kind: u32, count: u64, to: &mut Vec<u8>) -> Result<()> {
        if item_kind != kind::STRING {
            return self.append(scalar_bytes(item_kind)?.saturating_mul(count), to);
        }
        for _ in 0..count {
            let length = self.number_into(8, to)?;
            self.append(length, to)?;
        }
        Ok(())
    }

    fn value(&mut self) -> Result<Value> {
        let kind = self.number(4)? as u32;
        let mut stored = Vec::new();
        if kind == kind::ARRAY {
            let item_kind = self.number_into(4, &mut stored)? as u32;
            let count = self.number_into(8, &mut stored)?;
            self.append_items(item_kind, count, &mut stored)?;
        } else {
            self.append_items(kind, 1, &mut stored)?;
        }
        Ok(Value { kind, stored })
    }

    /// Its offset is from the start of the data.
    fn tensor(&mut self) -> Result<Tensor> {
        let name = self.name()?;
        let dimensions = self.number(4)?;
        ensure!(dimensions <= MAX_DIMENSIONS, "{name:?} has {dimensions} dimensions");
        let mut shape = Vec::new();
        for _ in 0..dimensions {
            shape.push(self.number(8)?);
        }
        let type_number = self.number(4)? as u32;
        let offset = self.number(8)?;
        Ok(Tensor { offset, ..Tensor::new(name, shape, type_number)? })
    }

    fn header(&mut self) -> Result<Header> {
        let mut magic = Vec::new();
        (&mut self.0).take(MAGIC.len() as u64).read_to_end(&mut magic)?;
        ensure!(magic == MAGIC, "it is not a GGUF file");
        let version = self.number(4)?;
        let tensors = self.number(8)?;
        let keys = self.number(8)?;
        ensure!(
            [2, 3].contains(&version),
            "its GGUF version is {version}; little-endian versions 2 and 3 are supported"
        );
        ensure!(tensors.max(keys) <= MAX_ITEMS, "it lists more than {MAX_ITEMS} keys or tensors");
        let mut header = Header::default();
        for _ in 0..keys {
            let name = self.name()?;
            let value = self.value()?;
            header.keys.push((name, value));
        }
        for _ in 0..tensors {
            header.tensors.push(self.tensor()?);
        }
        Ok(header)
    }
}

pub(super) fn check_unique<'a>(what: &str, names: impl Iterator<Item = &'a String>) -> Result<()> {
    let mut seen = BTreeSet::new();
    for name in names {
        let is_new = seen.insert(name);
        ensure!(is_new, "it lists the {what} {name:?} twice");
    }
    Ok(())
}

/// llama.cpp loads a file only if each tensor starts where the one before it ends, once that is padded.
fn check_offsets(tensors: &[Tensor], alignment: u64) -> Result<()> {
    let mut expected = 0;
    for Tensor { name, offset, bytes, .. } in tensors {
        ensure!(
            *offset == expected,
            "its tensors overlap or leave a gap: {name:?} is at offset {offset}, and should be at {expected}"
        );
        expected += bytes.next_multiple_of(alignment);
        ensure!(expected <= MAX_DATA_BYTES, "its tensors take more than {} TiB", MAX_DATA_BYTES >> 40);
    }
    Ok(())
}

fn parse(path: &Path) -> Result<Header> {
    ensure!(path.metadata()?.is_file(), "it is not a file");
    let mut parser = Parser(BufReader::new(File::open(path)?).take(MAX_HEADER_BYTES));
    let mut header = parser.header()?;
    let alignment = header.alignment()?;
    check_unique("key", header.keys.iter().map(|(name, _)| name))?;
    check_offsets(&header.tensors, alignment)?;
    let data_start = parser.position().next_multiple_of(alignment);
    for tensor in &mut header.tensors {
        tensor.offset += data_start;
    }
    Ok(header)
}

/// Whether more of the file is needed to read its header.
pub fn ends_within_header(path: &Path) -> bool {
    parse(path).is_err_and(|error| error.is::<EndsWithinHeader>())
}

pub(crate) fn has_unknown_type(path: &Path) -> bool {
    parse(path).is_err_and(|error| error.is::<UnknownType>())
}

/// Offsets are from the start of the file. The tensors' data need not be there.
pub(super) fn read(path: &Path) -> Result<Header> {
    parse(path).with_context(|| format!("cannot read {}", path.display()))
}

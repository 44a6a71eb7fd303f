//! One entry's file: a header, then the state in blocks, each followed by a checksum. See docs/internals/formats.md.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::Path;

use memmap2::MmapMut;

use super::identity::{self, Digest};
use super::prompt::{MAX_SPANS, MAX_TOKENS, Prompt, Span};
use crate::os;

const MAGIC: [u8; 8] = *b"EXPROMPT";
const FIXED_BYTES_OF_VERSION_1: usize = 64;
/// Of a digest, for a conversation's name.
const CONVERSATION_BYTES: usize = 8;
const CHECKSUM_BYTES: u64 = 4;
pub(super) const MAX_LABEL_BYTES: usize = 4096;
pub(super) const MAX_STATE_BYTES: u64 = 1 << 44;
pub(super) const BLOCK_BYTES: usize = 1 << 20;
pub(super) const SUFFIX: &str = ".prompt";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Version {
    /// It was tied to the files of the programs that wrote it, so nothing restores it. It has no opening.
    One = 1,
    Two = 2,
}

fn digest_of_tokens(start: &[u8], tokens: &[i32]) -> Digest {
    let mut bytes = start.to_vec();
    bytes.extend(tokens.iter().flat_map(|token| token.to_le_bytes()));
    identity::digest_of(&bytes)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Header {
    pub version: Version,
    pub model: Digest,
    /// The model's first file, for people.
    pub label: String,
    pub prompt: Prompt,
    pub state_bytes: u64,
}

impl Header {
    /// One prompt has one name, so a newer state of it takes the older one's place.
    pub(super) fn file_name(&self) -> String {
        let model = hex::encode(self.model);
        let key = hex::encode(digest_of_tokens(&self.prompt.setting, &self.prompt.tokens));
        if self.version == Version::One {
            return format!("{model}-{key}{SUFFIX}");
        }
        let conversation = digest_of_tokens(&self.model, self.prompt.opening_tokens());
        format!("{model}-{}-{key}{SUFFIX}", hex::encode(&conversation[..CONVERSATION_BYTES]))
    }

    pub(super) fn file_bytes(&self) -> u64 {
        let lists = 4 * self.prompt.tokens.len() + 8 * self.prompt.spans.len() + self.label.len();
        let checksums = 1 + self.state_bytes.div_ceil(BLOCK_BYTES as u64);
        let fixed = FIXED_BYTES_OF_VERSION_1 + if self.version == Version::One { 0 } else { size_of::<u32>() };
        (fixed + lists) as u64 + self.state_bytes + checksums * CHECKSUM_BYTES
    }

    fn encode(&self) -> Vec<u8> {
        let Prompt { setting, tokens, spans, opening } = &self.prompt;
        let numbers = [Version::Two as u32, tokens.len() as u32, spans.len() as u32, self.label.len() as u32];
        let mut bytes = MAGIC.to_vec();
        bytes.extend(numbers.map(u32::to_le_bytes).as_flattened());
        bytes.extend(self.state_bytes.to_le_bytes());
        bytes.extend(self.model);
        bytes.extend(setting);
        bytes.extend((*opening as u32).to_le_bytes());
        bytes.extend(tokens.iter().flat_map(|token| token.to_le_bytes()));
        bytes.extend(spans.iter().flat_map(|span| [span.needs, span.spares]).flat_map(u32::to_le_bytes));
        bytes.extend(self.label.as_bytes());
        bytes
    }
}

/// Each checksum covers all before it, so a block cannot pass in another place or another file.
pub(super) struct EntryWriter {
    file: File,
    checksum: crc32fast::Hasher,
}

impl EntryWriter {
    pub(super) fn new(file: File, header: &Header) -> io::Result<Self> {
        let mut writer = Self { file, checksum: crc32fast::Hasher::new() };
        writer.write_block(&header.encode())?;
        Ok(writer)
    }

    /// The previous turn is removed next, and a power cut must not find both gone.
    pub(super) fn sync(&self) -> io::Result<()> {
        self.file.sync_all()
    }

    pub(super) fn write_block(&mut self, block: &[u8]) -> io::Result<()> {
        self.checksum.update(block);
        self.file.write_all(block)?;
        self.file.write_all(&self.checksum.clone().finalize().to_le_bytes())
    }
}

fn damaged(how: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, how)
}

/// Whether the file is at fault, and not the disk or the process.
pub(super) fn is_damage(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof)
}

struct CheckedFile {
    file: File,
    checksum: crc32fast::Hasher,
}

impl CheckedFile {
    fn fill(&mut self, bytes: &mut [u8]) -> io::Result<()> {
        self.file.read_exact(bytes)?;
        self.checksum.update(bytes);
        Ok(())
    }

    fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(&mut bytes)?;
        Ok(bytes)
    }

    fn count(&mut self, most: usize) -> io::Result<usize> {
        let count = u32::from_le_bytes(self.array()?) as usize;
        if count > most { Err(damaged("a count is beyond its limit")) } else { Ok(count) }
    }

    fn words(&mut self, count: usize) -> io::Result<Vec<u32>> {
        let mut words = vec![[0; 4]; count];
        self.fill(words.as_flattened_mut())?;
        Ok(words.into_iter().map(u32::from_le_bytes).collect())
    }

    fn check(&mut self) -> io::Result<()> {
        let mut stored = [0; 4];
        self.file.read_exact(&mut stored)?;
        let is_sound = u32::from_le_bytes(stored) == self.checksum.clone().finalize();
        if is_sound { Ok(()) } else { Err(damaged("a checksum does not match")) }
    }

    fn header(&mut self) -> io::Result<Header> {
        let version = match (self.array()?, u32::from_le_bytes(self.array()?)) {
            (MAGIC, 1) => Version::One,
            (MAGIC, 2) => Version::Two,
            _ => return Err(damaged("it does not start as an entry does")),
        };
        let token_count = self.count(MAX_TOKENS)?;
        let span_count = self.count(MAX_SPANS)?;
        let mut label = vec![0; self.count(MAX_LABEL_BYTES)?];
        let state_bytes = u64::from_le_bytes(self.array()?);
        let model = self.array()?;
        let setting = self.array()?;
        let opening = if version == Version::One { token_count } else { self.count(token_count)? };
        let tokens = self.words(token_count)?.into_iter().map(u32::cast_signed).collect();
        let bounds = self.words(2 * span_count)?;
        let spans = bounds.as_chunks().0.iter().map(|&[needs, spares]| Span { needs, spares }).collect();
        self.fill(&mut label)?;
        self.check()?;
        let label = String::from_utf8(label).map_err(|_| damaged("its label is not UTF-8"))?;
        Ok(Header { version, model, label, prompt: Prompt { setting, tokens, spans, opening }, state_bytes })
    }
}

/// Gives out no byte before its block has been checked, as the host trusts what it parses.
pub(super) struct EntryReader {
    pub header: Header,
    file: CheckedFile,
    unread_bytes: u64,
}

impl EntryReader {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let entry = Self::of(File::open(path)?)?;
        if !path.ends_with(entry.header.file_name()) {
            return Err(damaged("it has another entry's name"));
        }
        Ok(entry)
    }

    fn of(file: File) -> io::Result<Self> {
        let mut file = CheckedFile { file, checksum: crc32fast::Hasher::new() };
        let header = file.header()?;
        if header.state_bytes > MAX_STATE_BYTES || header.file_bytes() != file.file.metadata()?.len() {
            return Err(damaged("it has the wrong length"));
        }
        Ok(Self { unread_bytes: header.state_bytes, header, file })
    }

    /// The same file, even if its name has since been given to another.
    pub(super) fn rewound(mut self) -> io::Result<Self> {
        self.file.file.rewind()?;
        Self::of(self.file.file)
    }

    /// `None` after the last. A block is mapped, so that the OS has its memory back at once.
    pub(super) fn next_block(&mut self) -> io::Result<Option<MmapMut>> {
        if self.unread_bytes == 0 {
            os::drop_clean_pages(&self.file.file);
            return Ok(None);
        }
        let mut block = MmapMut::map_anon(self.unread_bytes.min(BLOCK_BYTES as u64) as usize)?;
        self.file.fill(&mut block)?;
        self.file.check()?;
        self.unread_bytes -= block.len() as u64;
        Ok(Some(block))
    }
}

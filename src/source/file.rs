//! Real files, read directly where that can be trusted.

use std::borrow::Cow;
use std::io;
use std::path::Path;
use std::sync::Arc;

use super::page_cache::PageCache;
use super::scratch::Scratch;
use super::storage::{Storage, stamp_of};
use crate::error::{Code, Error, Result};
use crate::os::{self, Access, DiskId, FileRoute, ModelFile, Stamp, WriteWatch};
use crate::telemetry::Log;

/// Probes are larger than one FUSE request, since some mounts go wrong only past the first.
const PROBE_BYTES: u64 = 192 << 10;
/// Besides two for each of the model's files: for the SSD tier's entries, the memory gauge and the like.
const OTHER_DESCRIPTORS: usize = 48;

pub(crate) struct NamedFile {
    name: Cow<'static, str>,
    file: ModelFile,
    /// With its number there.
    watch: Option<(Arc<WriteWatch>, usize)>,
    page_cache: Option<PageCache>,
}

impl NamedFile {
    /// `name` is what messages call it.
    pub(crate) fn open(path: &Path, name: impl Into<Cow<'static, str>>, access: Access) -> io::Result<Self> {
        Ok(Self { name: name.into(), file: ModelFile::open(path, access)?, watch: None, page_cache: None })
    }
}

impl Storage for NamedFile {
    fn name(&self) -> &str {
        &self.name
    }

    fn is_direct(&self) -> bool {
        self.file.is_direct()
    }

    fn disk(&self) -> Option<DiskId> {
        os::disk_of(Path::new(self.name()))
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        match &self.page_cache {
            Some(page_cache) => page_cache.read_at(&self.file, buffer, offset),
            None => self.file.read_at(buffer, offset),
        }
    }

    fn close_idle_handles(&self) {
        self.file.close_idle_handles();
    }

    fn stamp(&self) -> io::Result<Stamp> {
        match &self.watch {
            Some((watch, number)) => watch.stamp(*number, &self.file),
            None => self.file.stamp(),
        }
    }
}

/// Where the bytes of a direct read come from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    Disk,
    PageCacheOrDisk,
}

/// Opens a model's files, each for direct reads if those can be trusted.
pub(crate) fn open_files(routes: &[FileRoute], log: &Log) -> Result<Vec<Box<dyn Storage>>> {
    let origin = if cfg!(target_os = "linux") { Origin::PageCacheOrDisk } else { Origin::Disk };
    open_for(origin, routes, log)
}

/// The same, for measuring their disk.
pub(super) fn open_past_page_cache(routes: &[FileRoute], log: &Log) -> Result<Vec<Box<dyn Storage>>> {
    open_for(Origin::Disk, routes, log)
}

fn open_for(origin: Origin, routes: &[FileRoute], log: &Log) -> Result<Vec<Box<dyn Storage>>> {
    let needed = 2 * routes.len() + OTHER_DESCRIPTORS;
    os::allow_more_open_files(needed);
    let watch = Arc::new(WriteWatch::new());
    let mut files: Vec<Box<dyn Storage>> = Vec::new();
    for route in routes {
        let name = route.name.display().to_string();
        let cannot_open = |error: io::Error| {
            let mut message = format!("cannot open {name}: {error}");
            if os::is_out_of_descriptors(&error) {
                message +=
                    &format!("; the cache needs {needed} open files besides the host's own, so raise `ulimit -n`");
            }
            Error::new(Code::Io, message)
        };
        let open = |access| {
            let file = NamedFile::open(&route.path, name.clone(), access)?;
            let number = watch.add(&file.file)?;
            io::Result::Ok(NamedFile { watch: Some((watch.clone(), number)), ..file })
        };
        let buffered = open(Access::Buffered).map_err(cannot_open)?;
        let direct = match open(Access::Direct) {
            Err(error) if os::is_out_of_descriptors(&error) => return Err(cannot_open(error)),
            outcome => outcome.map_err(cannot_open),
        };
        let Some(mut direct) = if_trusted(direct, &buffered, log)? else {
            files.push(Box::new(buffered));
            continue;
        };
        if origin == Origin::PageCacheOrDisk {
            direct.page_cache = Some(PageCache::new(buffered.file).map_err(cannot_open)?);
        }
        files.push(Box::new(direct));
    }
    Ok(files)
}

/// The direct handle, if it gives the same bytes as the buffered one.
fn if_trusted<File: Storage>(direct: Result<File>, buffered: &File, log: &Log) -> Result<Option<File>> {
    let fall_back = |why: &str| {
        log.warn(&format!("direct reads of {} {why}; using buffered reads, which are slower", buffered.name()))
    };
    let direct = match direct {
        Ok(direct) => direct,
        Err(error) => {
            fall_back(&format!("are refused ({error})"));
            return Ok(None);
        }
    };
    let size = stamp_of(buffered)?.bytes;
    let bytes = size.min(PROBE_BYTES);
    if bytes == 0 {
        return Ok(Some(direct));
    }
    let mut expected = Scratch::default();
    let mut actual = Scratch::default();
    for offset in [0, (size - bytes) / 2, size - bytes] {
        let expected = expected.read(buffered, offset, bytes as usize)?;
        match actual.read(&direct, offset, bytes as usize) {
            Ok(actual) if actual == expected => continue,
            Ok(_) => fall_back("return wrong bytes"),
            Err(error) => fall_back(&format!("are refused ({error})")),
        }
        return Ok(None);
    }
    Ok(Some(direct))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::fake::{FakeFile, Fault};

    #[test]
    fn direct_reads_are_used_only_if_they_are_right() {
        for (fault, notice) in
            [(None, ""), (Some(Fault::Eio), "are refused"), (Some(Fault::WrongBytes), "return wrong bytes")]
        {
            let [buffered, direct] = [0, 1].map(|seed| FakeFile::new(vec![7; 300_001], seed));
            direct.inject(fault.map(|fault| (fault, 1.0)).as_slice());
            let (log, heard) = Log::recording();
            assert_eq!(if_trusted(Ok(direct), &buffered, &log).unwrap().is_some(), fault.is_none());
            assert!(heard.lock().contains(notice) && heard.lock().is_empty() == fault.is_none());
        }
    }
}

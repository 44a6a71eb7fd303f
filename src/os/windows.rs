//! Files and threads on Windows. This has run only under Wine.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::windows::fs::{FileExt, OpenOptionsExt};
use std::os::windows::io::{AsRawHandle, FromRawHandle};
use std::path::Path;

use parking_lot::Mutex;
use windows_sys::Win32::Foundation::{GENERIC_READ, INVALID_HANDLE_VALUE};
use windows_sys::Win32::Storage::FileSystem::{
    FILE_BASIC_INFO, FILE_FLAG_NO_BUFFERING, FILE_SHARE_DELETE, FILE_SHARE_READ, FileBasicInfo,
    GetFileInformationByHandleEx, ReOpenFile,
};
use windows_sys::Win32::System::IO::DeviceIoControl;
use windows_sys::Win32::System::Ioctl::{FILE_ALLOCATED_RANGE_BUFFER, FSCTL_QUERY_ALLOCATED_RANGES};
use windows_sys::Win32::System::Threading::{GetCurrentThread, SetThreadPriority, THREAD_PRIORITY_ABOVE_NORMAL};

use super::file::{Access, SECTOR, Stamp};

/// Writers are shut out, since a file's times need not move until its writer closes it.
const SHARING: u32 = FILE_SHARE_READ | FILE_SHARE_DELETE;

fn flags_for(access: Access) -> u32 {
    if access == Access::Direct { FILE_FLAG_NO_BUFFERING } else { 0 }
}

/// Makes a new file.
pub(crate) fn create_file(path: &Path, access: Access) -> io::Result<File> {
    OpenOptions::new().write(true).create_new(true).custom_flags(flags_for(access)).open(path)
}

/// Asks the OS to forget what it has cached of a file, which it does when an unbuffered handle is the only one.
pub fn drop_from_page_cache(path: &Path) -> io::Result<()> {
    OpenOptions::new().read(true).custom_flags(FILE_FLAG_NO_BUFFERING).open(path).map(drop)
}

/// Windows trims its own cache of a file that is closed.
pub(crate) fn drop_clean_pages(_: &File) {}

/// A file opened for reading at any offset from many threads.
pub(crate) struct ModelFile {
    original: File,
    /// Windows serves one read at a time on a handle, so each reader takes its own.
    idle_handles: Mutex<Vec<File>>,
    access: Access,
}

impl ModelFile {
    /// Windows has no call for a part of a file.
    pub(crate) fn forget_cached(&self, _offset: u64, _bytes: u64) {}

    pub(crate) fn open(path: &Path, access: Access) -> io::Result<Self> {
        // While any handle has cached a file, Windows serves its unbuffered reads one at a time.
        let original = OpenOptions::new().read(true).share_mode(SHARING).custom_flags(flags_for(access)).open(path)?;
        if !original.metadata()?.is_file() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "not a regular file"));
        }
        Ok(Self { original, idle_handles: Mutex::default(), access })
    }

    pub(crate) fn is_direct(&self) -> bool {
        self.access == Access::Direct
    }

    /// A handle that was opened while the file was cached stays slow after that has ended.
    pub(crate) fn close_idle_handles(&self) {
        self.idle_handles.lock().clear();
    }

    /// By handle, not by name, which may be another file's by now.
    fn reopen(&self) -> io::Result<File> {
        // SAFETY: the original is open.
        match unsafe { ReOpenFile(self.original.as_raw_handle(), GENERIC_READ, SHARING, flags_for(self.access)) } {
            INVALID_HANDLE_VALUE => Err(io::Error::last_os_error()),
            // SAFETY: the handle is new, and nothing else owns it.
            handle => Ok(unsafe { File::from_raw_handle(handle) }),
        }
    }

    pub(crate) fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        // Windows refuses anything else. Wine does not, and would hide the mistake.
        let is_aligned = [buffer.as_ptr().addr(), buffer.len(), offset as usize].iter().all(|n| n % SECTOR == 0);
        assert!(is_aligned || !self.is_direct(), "an unbuffered read is not sector-aligned");
        let idle = self.idle_handles.lock().pop();
        let handle = idle.map_or_else(|| self.reopen(), Ok)?;
        let outcome = handle.seek_read(buffer, offset);
        self.idle_handles.lock().push(handle);
        outcome
    }

    pub(crate) fn stamp(&self) -> io::Result<Stamp> {
        let handle = self.original.as_raw_handle();
        let mut info = FILE_BASIC_INFO::default();
        // SAFETY: the handle is open, and the size is the struct's.
        let succeeded = unsafe {
            GetFileInformationByHandleEx(handle, FileBasicInfo, (&raw mut info).cast(), size_of_val(&info) as u32)
        };
        if succeeded == 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(Stamp {
            bytes: self.original.metadata()?.len(),
            times: [info.LastWriteTime, info.ChangeTime, info.CreationTime, 0],
            writes: 0,
        })
    }
}

/// The ranges that a file has no data for. Only a sparse file has any.
pub(crate) fn holes(file: &File) -> impl Iterator<Item = std::ops::Range<u64>> {
    let length = file.metadata().map_or(0, |metadata| metadata.len());
    // The start of the first allocated range at or after `from`, and its end.
    let data_from = move |from: u64| {
        let query = FILE_ALLOCATED_RANGE_BUFFER { FileOffset: from as i64, Length: (length - from) as i64 };
        let mut found = FILE_ALLOCATED_RANGE_BUFFER::default();
        let size = size_of_val(&found) as u32;
        let mut filled = 0;
        // SAFETY: the handle is open and synchronous, and both buffers are locals of the stated size.
        let succeeded = unsafe {
            let input = (&raw const query).cast();
            let output = (&raw mut found).cast();
            let code = FSCTL_QUERY_ALLOCATED_RANGES;
            DeviceIoControl(file.as_raw_handle(), code, input, size, output, size, &mut filled, std::ptr::null_mut())
        };
        if filled == size {
            return Some(found.FileOffset as u64..(found.FileOffset + found.Length) as u64);
        }
        (succeeded != 0).then_some(length..length)
    };
    let mut position = 0;
    std::iter::from_fn(move || {
        while position < length {
            let data = data_from(position)?;
            let hole = position..data.start;
            position = data.end.max(position + 1);
            if !hole.is_empty() {
                return Some(hole);
            }
        }
        None
    })
}

/// Windows has no soft limit on handles.
pub(crate) fn allow_more_open_files(_: usize) {}

pub(crate) fn can_open_a_file() -> bool {
    true
}

pub(crate) fn is_out_of_descriptors(_: &io::Error) -> bool {
    false
}

/// Asks that this thread, which runs for microseconds at a time, need not wait out a compute thread's time slice.
pub(crate) fn prefer_quick_wakeups() {
    // SAFETY: the current thread's pseudo-handle is always valid.
    unsafe { SetThreadPriority(GetCurrentThread(), THREAD_PRIORITY_ABOVE_NORMAL) };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_handle_is_not_shared_and_a_renamed_file_is_still_read() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("mod\u{e8}le \u{6a21}\u{578b}");
        std::fs::write(&path, [7; SECTOR + 1]).unwrap();
        let file = ModelFile::open(&path, Access::Direct).unwrap();
        let mut buffer = memmap2::MmapMut::map_anon(2 * SECTOR).unwrap();
        assert_eq!(file.read_at(&mut buffer, 0).unwrap(), SECTOR + 1);
        let busy = file.idle_handles.lock().pop().unwrap();
        assert_eq!(file.read_at(&mut buffer, SECTOR as u64).unwrap(), 1);
        assert_ne!(file.idle_handles.lock()[0].as_raw_handle(), busy.as_raw_handle());
        // Wine reopens by name, so the rename waits until there is an idle handle.
        std::fs::rename(&path, folder.path().join("moved")).unwrap();
        assert_eq!(file.read_at(&mut buffer, SECTOR as u64).unwrap(), 1);
        assert!(OpenOptions::new().write(true).open(folder.path().join("moved")).is_err());
    }

    #[test]
    #[should_panic(expected = "not sector-aligned")]
    fn an_unaligned_read_is_caught() {
        let file = ModelFile::open(&std::env::current_exe().unwrap(), Access::Direct).unwrap();
        let _ = file.read_at(&mut memmap2::MmapMut::map_anon(SECTOR).unwrap(), 512);
    }
}

//! The files and libraries that other code in this process has opened.

use std::collections::BTreeSet;
use std::ffi::{c_int, c_void};
use std::path::{Path, PathBuf};

#[cfg(unix)]
use libloading::os::unix::Library;
#[cfg(windows)]
use libloading::os::windows::Library;

pub(crate) use system::mapped_files;

use super::file::FileRoute;

/// By their real names, each once. A route holds for as long as the file's opener keeps it open.
pub(crate) fn open_files_starting_with(magic: &[u8]) -> Vec<FileRoute> {
    let mut routes = system::open_files_starting_with(magic);
    routes.sort();
    routes.dedup_by(|one, other| one.name == other.name);
    routes
}

/// To the file that is open as `descriptor`, and goes by `name`. `None` if that file can no longer be reached.
#[cfg_attr(windows, allow(unused_variables))]
pub(crate) fn route_through(descriptor: c_int, name: &Path) -> Option<FileRoute> {
    #[cfg(unix)]
    return system::route_to(descriptor).map(|route| FileRoute { name: name.to_owned(), ..route });
    // Nothing can be renamed over a file that is open.
    #[cfg(windows)]
    return Some(FileRoute::by_name(name));
}

/// The size of the shared, read-only mappings of files other than these. Such is a draft model, and no library. Only
/// Linux tells.
pub(crate) fn mapped_data_bytes(except: &[PathBuf]) -> u64 {
    if !cfg!(target_os = "linux") {
        return 0;
    }
    let except: Vec<PathBuf> = except.iter().filter_map(|path| path.canonicalize().ok()).collect();
    let size_in = |line: &str| {
        let (addresses, rest) = line.split_once(" r--s ")?;
        let path = Path::new(&rest[rest.find('/')?..]);
        let (start, end) = addresses.split_once('-')?;
        let bytes = u64::from_str_radix(end, 16).ok()? - u64::from_str_radix(start, 16).ok()?;
        (path.is_file() && !except.iter().any(|excepted| excepted == path)).then_some(bytes)
    };
    let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
    String::from_utf8_lossy(&maps).lines().filter_map(size_in).sum()
}

/// It keeps them loaded, and never loads one.
pub(crate) struct LoadedLibraries(Vec<Library>);

impl LoadedLibraries {
    /// Those whose file names have this in them, and then the program itself.
    pub(crate) fn with_name(part: &str) -> Self {
        let is_wanted = |path: &PathBuf| path.file_name().is_some_and(|name| name.to_string_lossy().contains(part));
        let libraries = mapped_files().into_iter().filter(is_wanted).filter_map(|path| system::if_loaded(&path));
        Self(libraries.chain(system::program()).collect())
    }

    /// They are valid for as long as `self` lives.
    pub(crate) fn addresses_of(&self, name: &str) -> impl Iterator<Item = *mut c_void> {
        // SAFETY: only its address is taken.
        self.0.iter().filter_map(move |library| unsafe { library.get::<*mut c_void>(name) }.ok()).map(|symbol| *symbol)
    }

    pub(crate) fn definitions_of(&self, name: &str) -> usize {
        self.addresses_of(name).collect::<BTreeSet<_>>().len()
    }
}

#[cfg(unix)]
mod system {
    use std::os::fd::RawFd;
    use std::path::{Path, PathBuf};

    use crate::os::process_files::{FileRoute, Library};

    #[cfg(target_os = "linux")]
    const DESCRIPTORS: &str = "/proc/self/fd";
    #[cfg(not(target_os = "linux"))]
    const DESCRIPTORS: &str = "/dev/fd";

    /// A descriptor may be for direct reads.
    #[repr(align(4096))]
    struct Sector([u8; 4096]);

    pub(super) fn if_loaded(path: &Path) -> Option<Library> {
        // SAFETY: nothing is loaded, so no initialiser runs.
        unsafe { Library::open(Some(path), libc::RTLD_NOW | libc::RTLD_NOLOAD) }.ok()
    }

    pub(super) fn program() -> Option<Library> {
        Some(Library::this())
    }

    /// It reads through the descriptor itself: closing one of our own would end the process's locks on the file.
    fn starts_with(descriptor: RawFd, magic: &[u8]) -> bool {
        let mut start = Sector([0; _]);
        // SAFETY: the buffer is that long. A descriptor that has been closed since only makes the call fail.
        let count = unsafe { libc::pread(descriptor, start.0.as_mut_ptr().cast(), start.0.len(), 0) };
        count > 0 && start.0.starts_with(magic)
    }

    pub(super) fn open_files_starting_with(magic: &[u8]) -> Vec<FileRoute> {
        let links = std::fs::read_dir(DESCRIPTORS).into_iter().flatten().flatten();
        let files = links.filter(|link| link.path().is_file());
        let descriptors = files.filter_map(|link| link.file_name().to_str()?.parse().ok());
        descriptors.filter(|&descriptor| starts_with(descriptor, magic)).filter_map(route_to).collect()
    }

    #[cfg(not(target_os = "macos"))]
    pub(super) fn route_to(descriptor: RawFd) -> Option<FileRoute> {
        let path = PathBuf::from(format!("{DESCRIPTORS}/{descriptor}"));
        Some(FileRoute { name: std::fs::read_link(&path).ok()?, path })
    }

    #[cfg(not(target_os = "macos"))]
    pub(crate) fn mapped_files() -> Vec<PathBuf> {
        use std::os::unix::ffi::OsStrExt;

        let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
        let paths = maps.split(|&byte| byte == b'\n').filter_map(|line| {
            let start = line.iter().position(|&byte| byte == b'/')?;
            Some(PathBuf::from(std::ffi::OsStr::from_bytes(&line[start..])))
        });
        let mut paths: Vec<_> = paths.collect();
        paths.dedup();
        paths
    }

    #[cfg(target_os = "macos")]
    fn path_in(text: &std::ffi::CStr) -> PathBuf {
        <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(text.to_bytes()).into()
    }

    /// Opening `/dev/fd` would share the host's position in the file. So this goes by name, while that is still right.
    #[cfg(target_os = "macos")]
    pub(super) fn route_to(descriptor: RawFd) -> Option<FileRoute> {
        use std::os::unix::fs::MetadataExt;

        let name = path_of(descriptor)?;
        let opened = std::fs::metadata(format!("{DESCRIPTORS}/{descriptor}")).ok()?;
        (name.metadata().ok()?.ino() == opened.ino()).then(|| FileRoute::by_name(&name))
    }

    #[cfg(target_os = "macos")]
    fn path_of(descriptor: RawFd) -> Option<PathBuf> {
        let mut path = [0_u8; libc::PATH_MAX as usize];
        // SAFETY: F_GETPATH writes at most PATH_MAX bytes.
        let status = unsafe { libc::fcntl(descriptor, libc::F_GETPATH, path.as_mut_ptr()) };
        std::ffi::CStr::from_bytes_until_nul(&path).ok().filter(|_| status == 0).map(path_in)
    }

    /// Only programs and libraries.
    #[cfg(target_os = "macos")]
    pub(crate) fn mapped_files() -> Vec<PathBuf> {
        unsafe extern "C" {
            safe fn _dyld_get_image_name(index: u32) -> *const std::ffi::c_char;
        }
        let names = (0..).map(|index| _dyld_get_image_name(index)).take_while(|name| !name.is_null());
        // SAFETY: a name lasts while its library is loaded.
        names.map(|name| path_in(unsafe { std::ffi::CStr::from_ptr(name) })).collect()
    }
}

#[cfg(windows)]
mod system {
    use std::ffi::OsString;
    use std::io::Read;
    use std::os::windows::ffi::OsStringExt;
    use std::path::{Path, PathBuf};
    use std::ptr::{null_mut, without_provenance_mut};

    use windows_sys::Win32::Storage::FileSystem::{FILE_TYPE_DISK, GetFileType, GetFinalPathNameByHandleW};
    use windows_sys::Win32::System::ProcessStatus::{EnumProcessModules, GetModuleFileNameExW};
    use windows_sys::Win32::System::Threading::GetCurrentProcess;

    use crate::os::process_files::{FileRoute, Library};

    const MAX_PATH_LETTERS: usize = 1 << 15;
    const MAX_MODULES: usize = 4096;
    /// Windows has no documented list of a process's handles, but they are small multiples of four.
    const MAX_HANDLES: usize = 1 << 14;

    pub(super) fn if_loaded(path: &Path) -> Option<Library> {
        Library::open_already_loaded(path).ok()
    }

    pub(super) fn program() -> Option<Library> {
        Library::this().ok()
    }

    /// `write` is given a buffer and its length, and returns how much it has filled.
    fn path_from(write: impl FnOnce(*mut u16, u32) -> u32) -> Option<PathBuf> {
        let mut letters = vec![0; MAX_PATH_LETTERS];
        let count = write(letters.as_mut_ptr(), letters.len() as u32) as usize;
        letters.get(..count).filter(|path| !path.is_empty()).map(|path| OsString::from_wide(path).into())
    }

    fn starts_with(path: &Path, magic: &[u8]) -> bool {
        let mut start = vec![0; magic.len()];
        std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == magic
    }

    pub(super) fn open_files_starting_with(magic: &[u8]) -> Vec<FileRoute> {
        let handles = (1..MAX_HANDLES).map(|number| without_provenance_mut(4 * number));
        // SAFETY: a value that is no file's handle only makes the call fail.
        let files = handles.filter(|&handle| unsafe { GetFileType(handle) } == FILE_TYPE_DISK);
        // SAFETY: as above, and the buffer is as long as is said.
        let paths =
            files.filter_map(|file| path_from(|path, room| unsafe { GetFinalPathNameByHandleW(file, path, room, 0) }));
        // Nothing can be renamed over a file that the host has open.
        paths.filter(|path| starts_with(path, magic)).map(|path| FileRoute::by_name(&path)).collect()
    }

    /// Only programs and libraries.
    pub(crate) fn mapped_files() -> Vec<PathBuf> {
        let mut modules = vec![null_mut(); MAX_MODULES];
        let mut needed = 0;
        // SAFETY: each buffer is as long as is said.
        unsafe {
            let process = GetCurrentProcess();
            EnumProcessModules(process, modules.as_mut_ptr(), size_of_val(&modules[..]) as u32, &mut needed);
            let loaded = modules.into_iter().take_while(|module| !module.is_null());
            loaded
                .filter_map(|module| path_from(|path, room| GetModuleFileNameExW(process, module, path, room)))
                .collect()
        }
    }
}

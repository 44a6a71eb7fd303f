//! Folders and files that only this user may read.

use std::fs::{self, DirBuilder, Metadata, OpenOptions};
use std::io;
#[cfg(unix)]
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

/// A link, or another user's folder, is an error. Nothing is written.
pub(crate) fn check_own_folder(path: &Path) -> io::Result<Metadata> {
    let folder = fs::symlink_metadata(path)?;
    if !folder.is_dir() {
        return Err(io::Error::new(io::ErrorKind::NotADirectory, "it is a link or a file, and not a directory"));
    }
    #[cfg(unix)]
    // SAFETY: the call takes nothing, and cannot fail.
    if folder.uid() != unsafe { libc::geteuid() } {
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, "it belongs to another user"));
    }
    Ok(folder)
}

#[cfg(unix)]
fn close_to_others(path: &Path, folder: &Metadata) -> io::Result<()> {
    if folder.mode() & 0o077 != 0 {
        fs::set_permissions(path, fs::Permissions::from_mode(0o700))?;
    }
    Ok(())
}

#[cfg(windows)]
fn close_to_others(path: &Path, _: &Metadata) -> io::Result<()> {
    super::windows_access::keep_for_this_user(path)
}

/// Makes the folder, or closes it to others if it is there. A link, or another user's folder, is an error.
pub(crate) fn make_private_folder(path: &Path) -> io::Result<()> {
    let builder = &mut DirBuilder::new();
    #[cfg(unix)]
    builder.mode(0o700);
    match builder.create(path) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
        _ => {}
    }
    close_to_others(path, &check_own_folder(path)?)
}

/// For writing a file that is private if it has to be made.
pub(crate) fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true);
    #[cfg(unix)]
    options.mode(0o600);
    options
}

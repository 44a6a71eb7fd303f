//! Which disk a path is on.

use std::path::Path;

/// Equal for two paths that are known to share a disk. Volumes that are built on one disk, as with LVM, still differ.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct DiskId(pub String);

#[cfg(unix)]
pub(crate) fn disk_of(path: &Path) -> Option<DiskId> {
    let device = std::os::unix::fs::MetadataExt::dev(&path.metadata().ok()?);
    #[cfg(target_os = "linux")]
    let name = whole_disk(Path::new("/sys/dev/block"), format!("{}:{}", libc::major(device), libc::minor(device)));
    #[cfg(not(target_os = "linux"))]
    let name = device.to_string();
    Some(DiskId(name))
}

/// The drive, or the network share.
#[cfg(windows)]
pub(crate) fn disk_of(path: &Path) -> Option<DiskId> {
    let resolved = path.canonicalize().ok()?;
    let prefix = resolved.components().next()?;
    Some(DiskId(prefix.as_os_str().to_string_lossy().into_owned()))
}

/// The number of the disk that a partition is on. Any other device stands for itself.
#[cfg(target_os = "linux")]
fn whole_disk(block_devices: &Path, number: String) -> String {
    let device = block_devices.join(&number);
    if !device.join("partition").exists() {
        return number;
    }
    std::fs::read_to_string(device.join("../dev")).map_or(number, |parent| parent.trim().to_owned())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_partition_is_on_its_disk() {
        let sys = tempfile::tempdir().unwrap();
        let sys = sys.path();
        fs::create_dir_all(sys.join("sda/sda2")).unwrap();
        fs::write(sys.join("sda/dev"), "8:0\n").unwrap();
        fs::write(sys.join("sda/sda2/partition"), "2\n").unwrap();
        std::os::unix::fs::symlink("sda", sys.join("8:0")).unwrap();
        std::os::unix::fs::symlink("sda/sda2", sys.join("8:2")).unwrap();
        assert_eq!(["8:0", "8:2", "0:41"].map(|number| whole_disk(sys, number.into())), ["8:0", "8:0", "0:41"]);
    }
}

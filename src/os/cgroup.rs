//! Linux control-group memory limits. `sysinfo` reads only the root group, and counts page cache as taken.

use std::fs;
use std::path::Path;

struct Version {
    mount: &'static str,
    limits: &'static [&'static str],
    usage: &'static str,
    page_cache: [&'static str; 2],
}

const V1: Version = Version {
    mount: "memory",
    limits: &["memory.limit_in_bytes"],
    usage: "memory.usage_in_bytes",
    page_cache: ["total_inactive_file", "total_active_file"],
};
const V2: Version = Version {
    mount: "",
    limits: &["memory.max", "memory.high"],
    usage: "memory.current",
    page_cache: ["inactive_file", "active_file"],
};

/// The least room left under any limit on this process's group or its parents.
pub(super) fn headroom() -> Option<u64> {
    headroom_in(Path::new("/sys/fs/cgroup"), &fs::read_to_string("/proc/self/cgroup").ok()?)
}

fn headroom_in(root: &Path, membership: &str) -> Option<u64> {
    let groups = membership.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let version = if controllers.is_empty() {
            &V2
        } else {
            controllers.split(',').any(|name| name == "memory").then_some(&V1)?
        };
        Some((version, Path::new(group.trim_start_matches('/'))))
    });
    groups
        .flat_map(|(version, group)| {
            group.ancestors().filter_map(|group| room(&root.join(version.mount).join(group), version))
        })
        .min()
}

fn room(group: &Path, version: &Version) -> Option<u64> {
    let number = |name: &str| fs::read_to_string(group.join(name)).ok()?.trim().parse::<u64>().ok();
    let limit = version.limits.iter().filter_map(|name| number(name)).min()?;
    let stat = fs::read_to_string(group.join("memory.stat")).unwrap_or_default();
    let fields =
        stat.lines().filter_map(|line| line.split_once(' ')).filter(|(name, _)| version.page_cache.contains(name));
    let reclaimable: u64 = fields.filter_map(|(_, bytes)| bytes.parse::<u64>().ok()).sum();
    Some(limit.saturating_sub(number(version.usage)?.saturating_sub(reclaimable)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tree(files: &[(&str, &str)]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        root
    }

    #[test]
    fn a_parents_limit_binds_and_page_cache_is_room() {
        let root = tree(&[
            ("a/b/memory.max", "max\n"),
            ("a/b/memory.current", "10\n"),
            ("a/memory.max", "1000\n"),
            ("a/memory.current", "900\n"),
            ("a/memory.stat", "anon 400\ninactive_file 300\nactive_file 200\n"),
        ]);
        assert_eq!(headroom_in(root.path(), "0::/a/b\n"), Some(600));
    }

    #[test]
    fn version_one_is_found_at_a_containers_root() {
        let root = tree(&[("memory/memory.limit_in_bytes", "500\n"), ("memory/memory.usage_in_bytes", "120\n")]);
        assert_eq!(headroom_in(root.path(), "5:cpu:/x\n4:memory:/docker/abc\n0::/\n"), Some(380));
        assert_eq!(headroom_in(root.path(), "0::/\n"), None);
    }
}

//! Memory limits on this process's control group and its parents, in either version.

use std::path::{Path, PathBuf};

use super::kernel_file::{KernelFile, sum_of};
use super::room::Room;

/// Version 1 writes no limit as a number just under 2^63.
const UNLIMITED: u64 = 1 << 62;

struct Version {
    mount: &'static str,
    limits: &'static [&'static str],
    usage: &'static str,
    file_lists: [&'static str; 2],
    /// The page cache, with shared memory.
    cached: &'static str,
    shared: &'static str,
    swap_limit: &'static str,
    /// Whether that limit is on memory and swap together.
    swap_limit_includes_memory: bool,
}

const V1: Version = Version {
    mount: "memory",
    limits: &["memory.limit_in_bytes"],
    usage: "memory.usage_in_bytes",
    file_lists: ["total_inactive_file", "total_active_file"],
    cached: "total_cache",
    shared: "total_shmem",
    swap_limit: "memory.memsw.limit_in_bytes",
    swap_limit_includes_memory: true,
};
const V2: Version = Version {
    mount: "",
    limits: &["memory.max", "memory.high"],
    usage: "memory.current",
    file_lists: ["inactive_file", "active_file"],
    cached: "file",
    shared: "shmem",
    swap_limit: "memory.swap.max",
    swap_limit_includes_memory: false,
};

struct Group {
    version: &'static Version,
    directory: PathBuf,
    limits: Vec<KernelFile>,
    usage: KernelFile,
    stat: KernelFile,
}

impl Group {
    /// `None` where the memory controller is not on.
    fn open(directory: &Path, version: &'static Version) -> Option<Self> {
        let open = |name: &str| KernelFile::open(&directory.join(name));
        let usage = open(version.usage);
        if !usage.exists() {
            return None;
        }
        Some(Self {
            version,
            directory: directory.to_owned(),
            limits: version.limits.iter().map(|name| open(name)).collect(),
            usage,
            stat: open("memory.stat"),
        })
    }

    fn limit(&mut self) -> Option<u64> {
        self.limits.iter_mut().filter_map(KernelFile::number).min().filter(|&limit| limit < UNLIMITED)
    }

    /// `None` if it has no limit, or plainly more room than `enough`.
    fn headroom(&mut self, offered_bytes: u64, enough: u64) -> Option<u64> {
        let limit = self.limit()?;
        let usage = self.usage.number()?;
        // The statistics are slow to gather, and can only add.
        if limit.saturating_sub(usage + offered_bytes) >= enough {
            return None;
        }
        let stat = self.stat.read();
        let listed = sum_of(stat, &self.version.file_lists, 1);
        let cached = sum_of(stat, &[self.version.cached], 1).saturating_sub(sum_of(stat, &[self.version.shared], 1));
        let page_cache = listed.min(cached);
        let room =
            Room { bytes: limit.saturating_sub(usage.saturating_sub(page_cache)), on_offer: listed - page_cache };
        Some(room.beside(offered_bytes))
    }

    fn allows_swap(&mut self) -> bool {
        let Some(swap_limit) = KernelFile::open(&self.directory.join(self.version.swap_limit)).number() else {
            return true;
        };
        let for_memory = if self.version.swap_limit_includes_memory { self.limit().unwrap_or(0) } else { 0 };
        swap_limit > for_memory
    }
}

/// It follows a limit that changes.
pub(super) struct ControlGroups {
    root: PathBuf,
    membership: KernelFile,
    /// What `groups` were opened for.
    membership_seen: String,
    groups: Vec<Group>,
}

impl ControlGroups {
    pub(super) fn new(membership: &Path, root: &Path) -> Self {
        Self {
            root: root.to_owned(),
            membership: KernelFile::open(membership),
            membership_seen: String::new(),
            groups: Vec::new(),
        }
    }

    pub(super) fn follow_any_move(&mut self) {
        let membership = self.membership.read();
        if membership != self.membership_seen {
            self.groups = groups_in(&self.root, membership);
            self.membership_seen = membership.to_owned();
        }
    }

    pub(super) fn limit(&mut self) -> Option<u64> {
        self.groups.iter_mut().filter_map(Group::limit).min()
    }

    pub(super) fn allow_swap(&mut self) -> bool {
        self.groups.iter_mut().all(Group::allows_swap)
    }

    /// The least room left under any limit, for a process that has so much on offer.
    pub(super) fn headroom(&mut self, offered_bytes: u64) -> Option<u64> {
        let mut least: Option<u64> = None;
        for group in &mut self.groups {
            if let Some(headroom) = group.headroom(offered_bytes, least.unwrap_or(u64::MAX)) {
                least = Some(least.map_or(headroom, |least| least.min(headroom)));
            }
        }
        least
    }
}

/// Each line of `membership` is `ID:CONTROLLERS:PATH`. A container sees its own group at the root, so every parent counts.
fn groups_in(root: &Path, membership: &str) -> Vec<Group> {
    let mut groups = Vec::new();
    for line in membership.lines() {
        let mut fields = line.splitn(3, ':').skip(1);
        let version = match fields.next() {
            Some("") => &V2,
            Some(controllers) if controllers.split(',').any(|name| name == "memory") => &V1,
            _ => continue,
        };
        let own = Path::new(fields.next().unwrap_or_default().trim_start_matches('/'));
        groups.extend(own.ancestors().filter_map(|path| Group::open(&root.join(version.mount).join(path), version)));
    }
    groups
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::os::linux::kernel_file::tree_of;

    #[test]
    fn a_parents_limit_binds_page_cache_is_room_and_a_new_limit_is_seen() {
        let root = tree_of(&[
            ("membership", "0::/a/b\n"),
            ("a/b/memory.max", "max\n"),
            ("a/b/memory.high", "max\n"),
            ("a/b/memory.current", "10\n"),
            ("a/memory.max", "1000\n"),
            ("a/memory.current", "900\n"),
            ("a/memory.stat", "anon 400\nfile 500\ninactive_file 300\nactive_file 200\n"),
        ]);
        let mut groups = ControlGroups::new(&root.path().join("membership"), root.path());
        groups.follow_any_move();
        assert_eq!((groups.limit(), groups.headroom(0)), (Some(1000), Some(600)));
        fs::write(root.path().join("a/b/memory.high"), "50\n").unwrap();
        assert_eq!(groups.headroom(0), Some(40));
    }

    #[test]
    fn pages_on_offer_are_no_room_and_those_that_were_taken_are_owed() {
        let root = tree_of(&[
            ("membership", "0::/\n"),
            ("memory.max", "1000\n"),
            ("memory.current", "900\n"),
            ("memory.stat", "anon 700\nfile 200\nshmem 50\ninactive_file 450\nactive_file 100\n"),
        ]);
        let mut groups = ControlGroups::new(&root.path().join("membership"), root.path());
        groups.follow_any_move();
        assert_eq!([0, 400, 500].map(|offered| groups.headroom(offered)), [Some(250), Some(250), Some(150)]);
    }

    #[test]
    fn any_parent_can_forbid_swap() {
        let cases = [
            ("0::/a\n", "memory.swap.max", "max", "0"),
            ("4:memory:/a\n", "memory/memory.memsw.limit_in_bytes", "600", "500"),
        ];
        for (membership, file, some, none) in cases {
            for (limit, is_allowed) in [(some, true), (none, false)] {
                let root = tree_of(&[
                    ("membership", membership),
                    ("memory.current", "1"),
                    ("a/memory.current", "1"),
                    ("memory/memory.usage_in_bytes", "1"),
                    ("memory/memory.limit_in_bytes", "500"),
                    (file, limit),
                ]);
                let mut groups = ControlGroups::new(&root.path().join("membership"), root.path());
                groups.follow_any_move();
                assert_eq!(groups.allow_swap(), is_allowed, "{file} is {limit}");
            }
        }
    }

    #[test]
    fn version_one_is_found_at_a_containers_root_and_a_move_is_followed() {
        let root = tree_of(&[
            ("membership", "5:cpu:/x\n4:memory:/docker/abc\n0::/\n"),
            ("memory/memory.limit_in_bytes", "500\n"),
            ("memory/memory.usage_in_bytes", "120\n"),
        ]);
        let mut groups = ControlGroups::new(&root.path().join("membership"), root.path());
        groups.follow_any_move();
        assert_eq!(groups.headroom(0), Some(380));
        fs::write(root.path().join("membership"), "0::/\n").unwrap();
        groups.follow_any_move();
        assert_eq!(groups.headroom(0), None);
    }
}

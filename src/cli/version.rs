//! Which build of the command this is.

/// The library's version, the hash of its sources, and its ABI.
pub(crate) fn of_library() -> String {
    format!("{} (ABI {})", expert_arena::BUILD_ID.trim_start_matches("expert-arena "), expert_arena::ABI_VERSION)
}

/// From the note that `cargo package` leaves in a crate.
fn packaged_commit(vcs_info: &str) -> Option<String> {
    let info: serde_json::Value = serde_json::from_str(vcs_info).ok()?;
    let commit = info["git"]["sha1"].as_str()?;
    let mark = if info["git"]["dirty"] == true { "-dirty" } else { "" };
    Some(format!("{commit}{mark}"))
}

/// The commit that this was built from, which ends in `-dirty` if tracked files had been changed.
pub(crate) fn commit() -> Option<String> {
    // A macro asks git, since a build script that did would rebuild the library after every commit.
    #[cfg(own_repository)]
    let described =
        git_version::git_version!(args = ["--always", "--dirty", "--abbrev=40", "--exclude=*"], fallback = "");
    #[cfg(not(own_repository))]
    let described = "";
    match described {
        "" => packaged_commit(env!("EXPERT_ARENA_VCS_INFO")),
        commit => Some(commit.to_owned()),
    }
}

/// What `--version` prints after the command's name.
pub(crate) fn text() -> String {
    match commit() {
        Some(commit) => format!("{}, commit {commit}", of_library()),
        None => of_library(),
    }
}

#[cfg(test)]
mod tests {
    use super::packaged_commit;

    #[test]
    fn a_package_names_its_commit_and_says_if_the_tree_was_dirty() {
        assert_eq!(packaged_commit(r#"{"git": {"sha1": "ab12"}, "path_in_vcs": ""}"#).unwrap(), "ab12");
        assert_eq!(packaged_commit(r#"{"git": {"sha1": "ab12", "dirty": true}}"#).unwrap(), "ab12-dirty");
        assert_eq!(packaged_commit(""), None);
    }
}

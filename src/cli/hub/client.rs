//! A repository's files, by the hub's HTTP API.

use std::ops::Range;
use std::path::{Component, Path};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::connection::{Connection, header};
use super::transfer::Transfer;

const MOST_PAGES: usize = 100;

#[derive(Clone, Deserialize)]
struct Lfs {
    oid: String,
}

#[derive(Clone, Deserialize)]
pub(super) struct RemoteFile {
    pub path: String,
    #[serde(default)]
    pub size: u64,
    oid: String,
    lfs: Option<Lfs>,
}

impl RemoteFile {
    /// Known for large files alone.
    pub(super) fn sha256(&self) -> Option<&str> {
        self.lfs.as_ref().map(|lfs| lfs.oid.as_str())
    }

    pub(super) fn blob_name(&self) -> &str {
        self.sha256().unwrap_or(&self.oid)
    }

    /// A gated repository can be listed without access, and a listing may then have asterisks for hashes.
    fn has_hidden_hash(&self) -> bool {
        self.blob_name().starts_with('*')
    }

    /// Its path and hash become file names, so they must not lead out of the cache.
    fn is_safe_to_store(&self) -> bool {
        let stays_below = Path::new(&self.path).components().all(|part| matches!(part, Component::Normal(_)));
        stays_below && !self.path.contains(char::is_control) && is_hash(self.blob_name())
    }
}

fn is_hash(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// A repository as it was when it was opened.
pub(super) struct Repository {
    connection: Connection,
    pub name: String,
    pub commit: String,
    pub files: Vec<RemoteFile>,
}

impl Repository {
    pub(super) fn open(name: &str) -> Result<Self> {
        let connection = Connection::to(name)?;
        let mut repository = Self { connection, name: name.to_owned(), commit: String::new(), files: Vec::new() };
        repository.commit = repository.newest_commit()?;
        repository.files = repository.list()?;
        Ok(repository)
    }

    fn newest_commit(&self) -> Result<String> {
        #[derive(Deserialize)]
        struct Revision {
            sha: String,
        }
        let mut response = self.connection.get(&format!("api/models/{}/revision/main", self.name), None)?;
        let revision: Revision =
            serde_json::from_slice(&response.body_mut().read_to_vec()?).context("the hub's answer names no commit")?;
        ensure!(is_hash(&revision.sha), "the hub's answer names no commit");
        Ok(revision.sha)
    }

    fn list(&self) -> Result<Vec<RemoteFile>> {
        let tree = format!("api/models/{}/tree/{}", self.name, self.commit);
        let mut query = "recursive=true".to_owned();
        let mut files: Vec<RemoteFile> = Vec::new();
        for _ in 0..MOST_PAGES {
            let mut response = self.connection.get(&format!("{tree}?{query}"), None)?;
            let page: Vec<RemoteFile> = serde_json::from_slice(&response.body_mut().read_to_vec()?)
                .context("the hub's answer is not a list of files")?;
            if page.iter().any(RemoteFile::has_hidden_hash) {
                return Err(self.connection.gated());
            }
            files.extend(page.into_iter().filter(RemoteFile::is_safe_to_store));
            // Only the query is taken from the link, so that the token goes to no other host.
            let link = header(&response, "link").strip_suffix(">; rel=\"next\"");
            let Some((_, next)) = link.and_then(|link| link.split_once('?')) else { return Ok(files) };
            query = next.to_owned();
        }
        bail!("{} has more than {MOST_PAGES} pages of files", self.name)
    }

    pub(super) fn paths(&self) -> Vec<String> {
        self.files.iter().map(|file| file.path.clone()).collect()
    }

    pub(super) fn file(&self, path: &str) -> Result<&RemoteFile> {
        self.files.iter().find(|file| file.path == path).with_context(|| format!("{} has no {path}", self.name))
    }

    pub(super) fn read(&self, file: &RemoteFile, range: Range<u64>) -> Transfer<'_> {
        let path = percent_encoding::utf8_percent_encode(&file.path, ESCAPED_IN_PATHS);
        Transfer::new(&self.connection, format!("{}/resolve/{}/{path}", self.name, self.commit), range)
    }
}

const ESCAPED_IN_PATHS: &percent_encoding::AsciiSet =
    &percent_encoding::NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.');

//! The hub's HTTP API.

use std::io::Read;
use std::path::{Component, Path};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use ureq::config::RedirectAuthHeaders;
use ureq::http::{Response, StatusCode};
use ureq::tls::{RootCerts, TlsConfig};

use super::store;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// A transfer that takes longer is resumed, so this only bounds a stall.
const TRANSFER_TIMEOUT: Duration = Duration::from_mins(5);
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

    /// Its path and hash become file names, so they must not lead out of the cache.
    fn is_safe_to_store(&self) -> bool {
        let stays_below = Path::new(&self.path).components().all(|part| matches!(part, Component::Normal(_)));
        stays_below && !self.path.contains(char::is_control) && is_hash(self.blob_name())
    }
}

fn is_hash(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn token() -> Option<String> {
    let saved = || std::fs::read_to_string(store::hub_home()?.join("token")).ok();
    let token = std::env::var("HF_TOKEN").ok().or_else(saved)?;
    Some(token.trim().to_owned()).filter(|token| !token.is_empty())
}

fn header<'a>(response: &'a Response<ureq::Body>, name: &str) -> &'a str {
    response.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// The hub's answer was final, so asking again would not help.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Refusal(String);

/// A repository as it was when it was opened.
pub(super) struct Repository {
    agent: ureq::Agent,
    endpoint: String,
    pub name: String,
    pub commit: String,
    pub files: Vec<RemoteFile>,
}

impl Repository {
    pub(super) fn open(name: &str) -> Result<Self> {
        #[allow(deprecated, reason = "the other provider adds minutes of C to every build")]
        let ciphers = Arc::new(rustls::crypto::ring::default_provider());
        let tls =
            TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).unversioned_rustls_crypto_provider(ciphers);
        let config = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .tls_config(tls.build())
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_global(Some(TRANSFER_TIMEOUT));
        let chosen = ["MODEL_ENDPOINT", "HF_ENDPOINT"].iter().find_map(|name| std::env::var(name).ok());
        let mut repository = Self {
            agent: config.build().new_agent(),
            endpoint: chosen.as_deref().unwrap_or("https://huggingface.co").trim().trim_end_matches('/').to_owned(),
            name: name.to_owned(),
            commit: String::new(),
            files: Vec::new(),
        };
        repository.commit = repository.newest_commit()?;
        repository.files = repository.list()?;
        Ok(repository)
    }

    fn newest_commit(&self) -> Result<String> {
        #[derive(Deserialize)]
        struct Revision {
            sha: String,
        }
        let mut response = self.get(&format!("{}/api/models/{}/revision/main", self.endpoint, self.name), None)?;
        let revision: Revision =
            serde_json::from_slice(&response.body_mut().read_to_vec()?).context("the hub's answer names no commit")?;
        ensure!(is_hash(&revision.sha), "the hub's answer names no commit");
        Ok(revision.sha)
    }

    fn list(&self) -> Result<Vec<RemoteFile>> {
        let mut url = format!("{}/api/models/{}/tree/{}?recursive=true", self.endpoint, self.name, self.commit);
        let mut files: Vec<RemoteFile> = Vec::new();
        for _ in 0..MOST_PAGES {
            let mut response = self.get(&url, None)?;
            let page: Vec<RemoteFile> = serde_json::from_slice(&response.body_mut().read_to_vec()?)
                .context("the hub's answer is not a list of files")?;
            files.extend(page.into_iter().filter(RemoteFile::is_safe_to_store));
            // Only the query is taken from the link, so that the token goes to no other host.
            let link = header(&response, "link").strip_suffix(">; rel=\"next\"");
            let Some((_, query)) = link.and_then(|link| link.split_once('?')) else { return Ok(files) };
            url = format!("{}?{query}", url.split('?').next().unwrap_or_default());
        }
        bail!("{} has more than {MOST_PAGES} pages of files", self.name)
    }

    pub(super) fn paths(&self) -> Vec<String> {
        self.files.iter().map(|file| file.path.clone()).collect()
    }

    pub(super) fn file(&self, path: &str) -> Result<&RemoteFile> {
        self.files.iter().find(|file| file.path == path).with_context(|| format!("{} has no {path}", self.name))
    }

    /// The bytes from `start` up to `end`, or fewer if the transfer breaks off.
    pub(super) fn read(&self, file: &RemoteFile, start: u64, end: u64) -> Result<impl Read + use<>> {
        let path = percent_encoding::utf8_percent_encode(&file.path, ESCAPED_IN_PATHS);
        let url = format!("{}/{}/resolve/{}/{path}", self.endpoint, self.name, self.commit);
        let is_whole = start == 0 && end == file.size;
        let response = self.get(&url, (!is_whole).then(|| format!("bytes={start}-{}", end - 1)))?;
        // A server may answer a range with the whole file.
        let unwanted = if response.status() == StatusCode::PARTIAL_CONTENT { 0 } else { start };
        let mut body = response.into_body().into_reader();
        std::io::copy(&mut body.by_ref().take(unwanted), &mut std::io::sink())?;
        Ok(body.take(end - start))
    }

    fn get(&self, url: &str, range: Option<String>) -> Result<Response<ureq::Body>> {
        let mut request = self.agent.get(url);
        if let Some(token) = token() {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        if let Some(range) = range {
            request = request.header("Range", range);
        }
        let response = request.call().with_context(|| format!("cannot reach {}", self.endpoint))?;
        let Self { endpoint, name, .. } = self;
        let refusal = match response.status().as_u16() {
            200..300 => return Ok(response),
            401 | 403 if header(&response, "x-error-code") == "GatedRepo" => format!(
                "{name} is gated: accept its terms at {endpoint}/{name}, and set HF_TOKEN to a token of that account"
            ),
            401 | 403 | 404 => format!(
                "{endpoint} has no {name}, or does not give it out ({}): check the name, or set HF_TOKEN if it is \
                 private. If you meant a file, check its path",
                response.status()
            ),
            _ => bail!("{endpoint} answered {}", response.status()),
        };
        Err(Refusal(refusal).into())
    }
}

const ESCAPED_IN_PATHS: &percent_encoding::AsciiSet =
    &percent_encoding::NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.');

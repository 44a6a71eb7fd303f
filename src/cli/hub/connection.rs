//! Requests to the hub about one repository: its token, its rate limit, and what its refusals mean.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ureq::ResponseExt;
use ureq::config::RedirectAuthHeaders;
use ureq::http::{StatusCode, Uri};
use ureq::tls::{RootCerts, TlsConfig};

use super::token::Token;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// A transfer that takes longer is resumed, so this only bounds a stall.
const TRANSFER_TIMEOUT: Duration = Duration::from_mins(5);
/// For one request. The hub counts requests in windows of five minutes.
const MOST_WAITING_S: u64 = 600;
const MOST_WAITS: u32 = 5;
/// For a server that does not say how long to wait.
const USUAL_WAIT_S: u64 = 60;

pub(super) type Response = ureq::http::Response<ureq::Body>;

/// The hub's answer was final, so asking again would not help.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Refusal(String);

pub(super) fn header<'a>(response: &'a Response, name: &str) -> &'a str {
    response.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// The hub's header reads `"api";r=0;t=55`, where `r` requests are left for the next `t` seconds.
fn seconds_to_wait(rate_limit: &str, retry_after: &str) -> u64 {
    let number = |name: &str| rate_limit.split(';').find_map(|part| part.trim().strip_prefix(name)?.parse().ok());
    let until_reset: Option<u64> = if number("r=") == Some(0) { number("t=") } else { None };
    let stated = until_reset.or_else(|| retry_after.parse().ok());
    // The server has rounded it down.
    stated.map_or(USUAL_WAIT_S, |seconds| seconds.saturating_add(1))
}

fn is_offline() -> bool {
    let value = std::env::var("HF_HUB_OFFLINE").unwrap_or_default();
    ["1", "ON", "YES", "TRUE"].contains(&value.to_uppercase().as_str())
}

fn new_agent() -> ureq::Agent {
    #[allow(deprecated, reason = "the other provider adds minutes of C to every build")]
    let ciphers = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).unversioned_rustls_crypto_provider(ciphers);
    let config = ureq::Agent::config_builder()
        .http_status_as_error(false)
        .redirect_auth_headers(RedirectAuthHeaders::SameHost)
        .tls_config(tls.build())
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .timeout_global(Some(TRANSFER_TIMEOUT));
    config.build().new_agent()
}

pub(super) struct Connection {
    agent: ureq::Agent,
    endpoint: String,
    repository: String,
    token: Option<Token>,
    is_token_refused: Cell<bool>,
}

impl Connection {
    pub(super) fn to(repository: &str) -> Result<Self> {
        ensure!(!is_offline(), "HF_HUB_OFFLINE is set, so the hub was not asked for {repository}");
        let chosen = ["MODEL_ENDPOINT", "HF_ENDPOINT"].iter().find_map(|name| std::env::var(name).ok());
        Ok(Self {
            agent: new_agent(),
            endpoint: chosen.as_deref().unwrap_or("https://huggingface.co").trim().trim_end_matches('/').to_owned(),
            repository: repository.to_owned(),
            token: Token::find(),
            is_token_refused: Cell::new(false),
        })
    }

    /// A successful answer for a path on the hub.
    pub(super) fn get(&self, path: &str, range: Option<&str>) -> Result<Response> {
        let url: Uri = format!("{}/{path}", self.endpoint).parse().with_context(|| self.unreachable())?;
        let mut response = self.send_within_rate_limit(&url, range)?;
        if response.status() == StatusCode::UNAUTHORIZED && self.usable_token().is_some() {
            // A token that has expired is refused even where none is needed.
            self.is_token_refused.set(true);
            response = self.send_within_rate_limit(&url, range)?;
        }
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        // Files come from another host, which now and then refuses a public one.
        let answerer = response.get_uri().authority();
        if status == StatusCode::FORBIDDEN && answerer != url.authority() {
            bail!("{} answered {status}", answerer.map_or("", |host| host.as_str()));
        }
        match status.as_u16() {
            401 | 403 if header(&response, "x-error-code") == "GatedRepo" => Err(self.gated()),
            401 | 403 | 404 => Err(self.absent(status)),
            _ => bail!("{} answered {status}", self.endpoint),
        }
    }

    fn usable_token(&self) -> Option<&Token> {
        if self.is_token_refused.get() { None } else { self.token.as_ref() }
    }

    fn send(&self, url: &Uri, range: Option<&str>) -> Result<Response> {
        let mut request = self.agent.get(url);
        if let Some(token) = self.usable_token() {
            request = request.header("Authorization", format!("Bearer {}", token.secret));
        }
        if let Some(range) = range {
            request = request.header("Range", range);
        }
        request.call().with_context(|| self.unreachable())
    }

    fn send_within_rate_limit(&self, url: &Uri, range: Option<&str>) -> Result<Response> {
        let mut waits = 0;
        let mut waited_s = 0;
        loop {
            let response = self.send(url, range)?;
            if response.status() != StatusCode::TOO_MANY_REQUESTS {
                return Ok(response);
            }
            let seconds = seconds_to_wait(header(&response, "ratelimit"), header(&response, "retry-after"));
            if waits == MOST_WAITS || seconds > MOST_WAITING_S - waited_s {
                return Err(self.limited(seconds));
            }
            eprintln!("{} has had too many requests. Waiting {seconds} s", self.endpoint);
            std::thread::sleep(Duration::from_secs(seconds));
            waits += 1;
            waited_s += seconds;
        }
    }

    fn unreachable(&self) -> String {
        format!("cannot reach {}", self.endpoint)
    }

    fn refusal(&self, mut message: String) -> anyhow::Error {
        if let Some(Token { origin, .. }) = &self.token
            && self.is_token_refused.get()
        {
            message += &format!(". The token in {origin} was refused, and may have expired");
        }
        Refusal(message).into()
    }

    pub(super) fn gated(&self) -> anyhow::Error {
        let Self { endpoint, repository, .. } = self;
        self.refusal(format!(
            "{repository} is gated: accept its terms at {endpoint}/{repository}, and set HF_TOKEN to a token of that \
             account"
        ))
    }

    fn absent(&self, status: StatusCode) -> anyhow::Error {
        let Self { endpoint, repository, .. } = self;
        self.refusal(format!(
            "{endpoint} has no {repository}, or does not give it out ({status}): check the name, or set HF_TOKEN if \
             it is private. If you meant a file, check its path"
        ))
    }

    fn limited(&self, seconds: u64) -> anyhow::Error {
        let advice = if self.usable_token().is_none() { ", or set HF_TOKEN, which raises the limit" } else { "" };
        let endpoint = &self.endpoint;
        self.refusal(format!("{endpoint} has had too many requests: run the same command again in {seconds} s{advice}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_is_the_hubs_own_or_else_the_standard_one() {
        assert_eq!(seconds_to_wait(r#""api";r=0;t=55"#, "7"), 56);
        assert_eq!(seconds_to_wait(r#""resolvers"; r=0; t=0"#, ""), 1);
        assert_eq!(seconds_to_wait(r#""api";r=9;t=55"#, "7"), 8);
        assert_eq!(seconds_to_wait("", "Fri, 31 Dec 2027 23:59:59 GMT"), USUAL_WAIT_S);
    }
}

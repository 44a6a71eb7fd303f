//! Where the server will listen.

use std::net::ToSocketAddrs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::planning::server_flags::ServerFlags;
use crate::plugin_host::is_patched;
use crate::ports;

pub(super) const DEFAULT_PORT: &str = "9931";

fn hosts(given: ServerFlags) -> Vec<String> {
    let listed = given.given(&["--host", "LLAMA_ARG_HOST"]).unwrap_or("127.0.0.1".to_owned());
    listed.split(',').map(|host| host.trim().to_owned()).collect()
}

fn port(given: ServerFlags) -> String {
    given.given(&["--port", "LLAMA_ARG_PORT"]).unwrap_or(DEFAULT_PORT.to_owned())
}

fn is_socket_file(host: &str) -> bool {
    host.ends_with(".sock")
}

pub(super) fn check_free(given: ServerFlags) -> Result<()> {
    if given.given(&["--reuse-port", "LLAMA_ARG_REUSE_PORT"]).is_some() {
        return Ok(());
    }
    let typed = port(given);
    let port: u16 = typed.trim().parse().ok().with_context(|| format!("--port {typed:?} is no number up to 65535"))?;
    for host in hosts(given).iter().filter(|host| !is_socket_file(host)) {
        let mut found = (host.as_str(), port).to_socket_addrs().with_context(|| format!("--host {host:?}"))?;
        found.next().map(ports::check_free).transpose()?;
    }
    Ok(())
}

fn url(given: ServerFlags) -> String {
    let port = port(given);
    let prefix = given.given(&["--api-prefix", "LLAMA_ARG_API_PREFIX"]).unwrap_or_default();
    let has_certificate = given.given(&["--ssl-cert-file", "LLAMA_ARG_SSL_CERT_FILE"]).is_some();
    let scheme = if has_certificate { "https" } else { "http" };
    match hosts(given)[0].as_str() {
        socket if is_socket_file(socket) => format!("unix://{socket}{prefix}"),
        "0.0.0.0" | "::" => format!("{scheme}://localhost:{port}{prefix}"),
        ipv6 if ipv6.contains(':') => format!("{scheme}://[{ipv6}]:{port}{prefix}"),
        address => format!("{scheme}://{address}:{port}{prefix}"),
    }
}

pub(super) fn print(given: ServerFlags, uses_cache: bool, server: &Path) {
    let url = url(given);
    if !uses_cache {
        println!("Once loaded, the OpenAI API is at {url}/v1");
    } else if is_patched(server) {
        println!("Once loaded, chat at {url}/");
        println!("The OpenAI API is at {url}/v1 and the live page at {url}/expert-cache/view");
    } else {
        println!("Once loaded, the OpenAI API is at {url}/v1. For a live page, add --expert-cache-listen PORT");
    }
}

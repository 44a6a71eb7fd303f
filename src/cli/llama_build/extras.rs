//! HTTPS and the Web UI, which llama.cpp's build leaves out with no error when it lacks their tools.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};

/// With this among the definitions, the build runs npm.
pub(crate) const WEB_UI: &str = "LLAMA_BUILD_UI=ON";

fn wants_web_ui(definitions: &[String]) -> bool {
    definitions.iter().any(|definition| definition == WEB_UI)
}

pub(crate) fn check_npm() -> Result<()> {
    ensure!(
        which::which("npm").is_ok(),
        "the Web UI is built with npm: install Node.js 20 or later, or leave out --ui"
    );
    Ok(())
}

/// Names each that `build` has not got, unless the definitions turned it off.
pub(super) fn warn_of_missing(build: &Path, definitions: &[String]) -> Result<()> {
    let settings = fs::read(build.join("CMakeCache.txt"))?;
    let settings = String::from_utf8_lossy(&settings);
    let has_https = settings.lines().any(|line| line == "OPENSSL_VERSION_SUPPORTED:INTERNAL=1");
    let chose_own_tls =
        definitions.iter().any(|definition| definition.starts_with("LLAMA_") && definition.contains("SSL="));
    if !has_https && !chose_own_tls {
        eprintln!(
            "warning: OpenSSL 3 was not found, so `llama-server -hf` will not work. `expert-arena serve NAME` will. To \
             have both, install it (on Debian or Ubuntu: sudo apt-get install libssl-dev) and run setup again"
        );
    }
    if wants_web_ui(definitions) && !build.join("ui/apps/chat/dist/index.html").exists() {
        eprintln!("warning: npm did not build the Web UI. It needs Node.js 20 or later, and its package registry");
    }
    Ok(())
}

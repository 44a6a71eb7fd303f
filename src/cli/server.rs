//! A llama-server on loopback that lives as long as its handle.

use std::fs::File;
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

pub struct Server {
    child: Child,
    address: String,
    agent: ureq::Agent,
}

impl Server {
    /// Returns once the model has loaded.
    pub fn start(mut command: Command) -> Result<Self> {
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        let log = tempfile::NamedTempFile::new()?;
        let sink = File::options().append(true).open(log.path())?;
        command
            .args(["--host", "127.0.0.1", "--port", &port.to_string()])
            .stdin(Stdio::null())
            .stdout(sink.try_clone()?)
            .stderr(sink);
        let child = command.spawn().with_context(|| format!("cannot run {}", command.get_program().display()))?;
        let agent = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().into();
        let mut server = Self { child, address: format!("http://127.0.0.1:{port}"), agent };
        while server.get("/health").is_err() {
            if let Some(status) = server.child.try_wait()? {
                bail!("llama-server stopped ({status}):\n{}", String::from_utf8_lossy(&std::fs::read(log.path())?));
            }
            std::thread::sleep(Duration::from_millis(50));
        }
        Ok(server)
    }

    pub fn get(&self, route: &str) -> Result<Value> {
        answer(route, self.agent.get(format!("{}{route}", self.address)).call()?)
    }

    pub fn post(&self, route: &str, body: &Value) -> Result<Value> {
        answer(
            route,
            self.agent
                .post(format!("{}{route}", self.address))
                .content_type("application/json")
                .send(body.to_string())?,
        )
    }
}

fn answer(route: &str, mut response: ureq::http::Response<ureq::Body>) -> Result<Value> {
    let text = response.body_mut().read_to_string()?;
    ensure!(response.status().is_success(), "{route} answered {}: {text}", response.status());
    Ok(serde_json::from_str(&text)?)
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

//! A llama-server on loopback that lives as long as its handle.

use std::fs::File;
use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

/// Tokens of context for each request that is measured.
const CONTEXT: u32 = 2048;

pub struct Server {
    child: Child,
    address: String,
    agent: ureq::Agent,
    pub ready_seconds: f64,
    scratch: Option<tempfile::TempDir>,
}

impl Server {
    /// Returns once the model has loaded.
    pub fn start(mut command: Command) -> Result<Self> {
        let started = Instant::now();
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
        let mut server =
            Self { child, address: format!("http://127.0.0.1:{port}"), agent, ready_seconds: 0.0, scratch: None };
        while server.get("/health").is_err() {
            if let Some(status) = server.child.try_wait()? {
                bail!("llama-server stopped ({status}):\n{}", String::from_utf8_lossy(&std::fs::read(log.path())?));
            }
            std::thread::sleep(Duration::from_millis(50));
        }
        // It would lose a signal that came before its main loop had started.
        let _ = server.get("/slots");
        server.ready_seconds = started.elapsed().as_secs_f64();
        Ok(server)
    }

    /// With room for `level` requests at once, no prompt cache, and no warm profile from earlier runs.
    pub fn for_measuring(program: &Path, model: &Path, level: u32, flags: &[String]) -> Result<Self> {
        let (mut command, scratch) = (Command::new(program), tempfile::tempdir()?);
        command.arg("-m").arg(model).args(["-c", &(CONTEXT * level).to_string(), "-np", &level.to_string()]);
        command.args(["--cache-ram", "0", "--ctx-checkpoints", "0"]).args(flags);
        command.env("EXPERT_ARENA_CACHE", scratch.path()).env_remove("LLAMA_API_KEY");
        let mut server = Self::start(command)?;
        server.scratch = Some(scratch);
        Ok(server)
    }

    /// A user's message, in the model's chat template.
    pub fn tokenize(&self, text: &str) -> Result<Vec<u64>> {
        let chat = self.post("/apply-template", &json!({"messages": [{"role": "user", "content": text}]}))?;
        let mut reply = self.post("/tokenize", &json!({"content": chat["prompt"], "add_special": true}))?;
        Ok(serde_json::from_value(reply["tokens"].take())?)
    }

    /// Only Linux says.
    pub fn peak_memory(&self) -> Option<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).ok()?;
        let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.split_whitespace().next()?;
        Some(kib.parse::<u64>().ok()? << 10)
    }

    pub fn bytes_read(&self) -> Option<u64> {
        self.with_process(|process| process.disk_usage().total_read_bytes)
    }

    fn with_process<T>(&self, action: impl FnOnce(&sysinfo::Process) -> T) -> Option<T> {
        let (mut system, id) = (sysinfo::System::new(), sysinfo::Pid::from_u32(self.child.id()));
        system.refresh_processes(sysinfo::ProcessesToUpdate::Some(&[id]), false);
        system.process(id).map(action)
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

/// Between two readings of `GET /expert-cache`: the share of routes that needed no read.
pub fn hit_rate(before: &Value, after: &Value) -> Option<f64> {
    let total = |stats: &Value, name: &str| {
        stats["layers"].as_array().into_iter().flatten().filter_map(|layer| layer[name].as_f64()).sum::<f64>()
    };
    let [l1, l2, misses] = ["l1_hits", "hits", "misses"].map(|name| total(after, name) - total(before, name));
    Some((l1 + l2) / (l1 + l2 + misses)).filter(|rate| rate.is_finite())
}

fn answer(route: &str, mut response: ureq::http::Response<ureq::Body>) -> Result<Value> {
    let text = response.body_mut().with_config().limit(1 << 30).read_to_string()?;
    ensure!(response.status().is_success(), "{route} answered {}: {text}", response.status());
    Ok(serde_json::from_str(&text)?)
}

impl Drop for Server {
    fn drop(&mut self) {
        // Asked first where that can be done, so that it parks its experts.
        let is_running = matches!(self.child.try_wait(), Ok(None));
        if is_running && self.with_process(|process| process.kill_with(sysinfo::Signal::Term)) != Some(Some(true)) {
            let _ = self.child.kill();
        }
        let _ = self.child.wait();
    }
}

//! A llama-server on loopback that lives as long as its handle.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use crate::completion::Completion;
use crate::plugin_host::{Launch, is_patched};

/// The least context for each request that is measured, in tokens.
const LEAST_CONTEXT: u64 = 2048;
const MAX_REPLY_BYTES: u64 = 1 << 30;
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// How long a server may take before it counts as hung.
#[derive(Clone, Copy)]
struct Deadlines {
    start: Duration,
    reply: Duration,
    /// Added to `reply` for each token of a completion.
    token: Duration,
    /// After this, it is killed.
    stop: Duration,
}

/// Long enough for stock llama.cpp to page a large model in from a slow network disk.
const DEADLINES: Deadlines = Deadlines {
    start: Duration::from_mins(60),
    reply: Duration::from_mins(30),
    token: Duration::from_secs(60),
    stop: Duration::from_mins(5),
};

pub(crate) struct Server {
    child: Child,
    address: String,
    /// A plug-in serves the cache's routes at an address of its own.
    cache_address: String,
    deadlines: Deadlines,
    pub ready_seconds: f64,
    /// The server's own cache directory, which goes when it does.
    scratch: Option<tempfile::TempDir>,
}

impl Server {
    /// Returns once the model has loaded. `cache` takes the place of the user's cache directory.
    pub(crate) fn start(program: &Path, model: &Path, flags: &[String], cache: Option<&Path>) -> Result<Self> {
        let mut arguments: Vec<OsString> = vec!["-m".into(), model.into()];
        arguments.extend(flags.iter().map(OsString::from));
        // It is held until the plug-in's port has been chosen, so that the two differ.
        let port = TcpListener::bind("127.0.0.1:0")?;
        let mut cache_address = None;
        if flags.iter().any(|flag| flag == "--expert-cache") && !is_patched(program) {
            let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
            arguments.push(format!("--expert-cache-listen={address}").into());
            cache_address = Some(format!("http://{address}"));
        }
        let mut command = Launch::of_server(program, arguments)?.command;
        command.envs(cache.map(|cache| ("EXPERT_ARENA_CACHE", cache))).env_remove("LLAMA_API_KEY");
        let mut server = Self::start_within(command, port, DEADLINES)?;
        server.cache_address = cache_address.unwrap_or_else(|| server.address.clone());
        Ok(server)
    }

    fn start_within(mut command: Command, free_port: TcpListener, deadlines: Deadlines) -> Result<Self> {
        let started = Instant::now();
        let port = free_port.local_addr()?.port();
        drop(free_port);
        let log = tempfile::NamedTempFile::new()?;
        let sink = File::options().append(true).open(log.path())?;
        command.args(["--host", "127.0.0.1", "--port", &port.to_string()]);
        command.stdin(Stdio::null()).stdout(sink.try_clone()?).stderr(sink);
        let child = command.spawn().with_context(|| format!("cannot run {}", command.get_program().display()))?;
        let address = format!("http://127.0.0.1:{port}");
        let mut server =
            Self { child, cache_address: address.clone(), address, deadlines, ready_seconds: 0.0, scratch: None };
        if let Err(error) = server.wait_until_ready() {
            bail!("{error}:\n{}", String::from_utf8_lossy(&fs::read(log.path())?));
        }
        // The server loses a signal that comes before its main loop has started, and only that loop answers this.
        let _ = server.get("/slots");
        server.ready_seconds = started.elapsed().as_secs_f64();
        Ok(server)
    }

    fn wait_until_ready(&mut self) -> Result<()> {
        let started = Instant::now();
        while let Some(left) = self.deadlines.start.checked_sub(started.elapsed()) {
            if self.call("/health", None, left).is_ok() {
                return Ok(());
            }
            if let Some(status) = self.child.try_wait()? {
                bail!("llama-server stopped ({status})");
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        bail!("llama-server was not ready within {:?}", self.deadlines.start)
    }

    /// With room for `level` requests of `tokens` at once, no prompt cache, and no warm profile from earlier runs.
    pub(crate) fn for_measuring(
        program: &Path,
        model: &Path,
        level: u32,
        tokens: u64,
        flags: &[String],
    ) -> Result<Self> {
        let context = LEAST_CONTEXT.max(tokens + 1) * u64::from(level);
        let scratch = tempfile::tempdir()?;
        let own = ["-c", &context.to_string(), "-np", &level.to_string(), "--cache-ram", "0", "--ctx-checkpoints", "0"];
        let flags = [&own.map(String::from), flags].concat();
        let mut server = Self::start(program, model, &flags, Some(scratch.path()))?;
        server.scratch = Some(scratch);
        Ok(server)
    }

    pub(crate) fn get(&self, route: &str) -> Result<Value> {
        self.call(route, None, self.deadlines.reply)
    }

    pub(crate) fn post(&self, route: &str, body: &Value) -> Result<Value> {
        self.call(route, Some(body), self.deadlines.reply)
    }

    /// A reply for each prompt.
    pub(crate) fn complete(&self, request: &Completion) -> Result<Vec<Value>> {
        let deadline = self.deadlines.reply + self.deadlines.token * request.total_tokens();
        let replies = match self.call("/completion", Some(&request.body()), deadline)? {
            Value::Array(replies) => replies,
            reply => vec![reply],
        };
        ensure!(replies.len() == request.prompts.len(), "/completion did not answer every prompt");
        Ok(replies)
    }

    /// A user's message, in the model's chat template.
    pub(crate) fn tokenize(&self, text: &str) -> Result<Vec<u64>> {
        let chat = self.post("/apply-template", &json!({"messages": [{"role": "user", "content": text}]}))?;
        let mut reply = self.post("/tokenize", &json!({"content": chat["prompt"], "add_special": true}))?;
        Ok(serde_json::from_value(reply["tokens"].take())?)
    }

    /// `texts` one after another, over and over.
    pub(crate) fn endless_tokens(&self, texts: &[impl AsRef<str>]) -> Result<impl Iterator<Item = u64>> {
        let mut all = Vec::new();
        for text in texts {
            all.extend(self.tokenize(text.as_ref())?);
        }
        Ok(all.into_iter().cycle())
    }

    /// Asks for the reply as server-sent events, and passes on each as it comes.
    pub(crate) fn stream(&self, route: &str, mut body: Value, mut take: impl FnMut(Value) -> Result<()>) -> Result<()> {
        body["stream"] = true.into();
        let reply = self.send(route, Some(&body), self.deadlines.reply)?;
        for line in BufReader::new(reply.into_reader()).lines() {
            let event: Value = match line?.strip_prefix("data: ") {
                Some("[DONE]") => return Ok(()),
                Some(data) => serde_json::from_str(data)?,
                None => continue,
            };
            ensure!(event["error"].is_null(), "{route} failed: {}", event["error"]);
            take(event)?;
        }
        bail!("llama-server broke off its answer")
    }

    fn call(&self, route: &str, body: Option<&Value>, deadline: Duration) -> Result<Value> {
        let reply = self.send(route, body, deadline)?;
        Ok(serde_json::from_str(&reply.into_with_config().limit(MAX_REPLY_BYTES).read_to_string()?)?)
    }

    /// A POST if there is a body, and otherwise a GET.
    fn send(&self, route: &str, body: Option<&Value>, deadline: Duration) -> Result<ureq::Body> {
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        let agent = config.timeout_global(Some(deadline)).build().new_agent();
        let address = if route.starts_with("/expert-cache") { &self.cache_address } else { &self.address };
        let url = format!("{address}{route}");
        let sent = match body {
            Some(body) => agent.post(url).content_type("application/json").send(body.to_string()),
            None => agent.get(url).call(),
        };
        let response = match sent {
            Err(ureq::Error::Timeout(_)) => bail!("llama-server did not answer {route} within {deadline:?}"),
            sent => sent?,
        };
        let status = response.status();
        let mut reply = response.into_body();
        ensure!(status.is_success(), "{route} answered {status}: {}", reply.read_to_string()?);
        Ok(reply)
    }

    /// Known on Linux alone.
    pub(crate) fn peak_memory(&self) -> Option<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).ok()?;
        let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.split_whitespace().next()?;
        Some(kib.parse::<u64>().ok()? << 10)
    }

    pub(crate) fn bytes_read(&self) -> Option<u64> {
        self.with_process(|process| process.disk_usage().total_read_bytes)
    }

    fn with_process<T>(&self, action: impl FnOnce(&sysinfo::Process) -> T) -> Option<T> {
        let id = sysinfo::Pid::from_u32(self.child.id());
        let mut system = sysinfo::System::new();
        system.refresh_processes(sysinfo::ProcessesToUpdate::Some(&[id]), false);
        system.process(id).map(action)
    }

    fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// SIGTERM lets it write its experts to the SSD tier. Windows has no such signal.
    fn ask_to_stop(&mut self) {
        let was_asked = self.with_process(|process| process.kill_with(sysinfo::Signal::Term)).flatten() == Some(true);
        let asked_at = Instant::now();
        while was_asked && self.is_running() && asked_at.elapsed() < self.deadlines.stop {
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if self.is_running() {
            self.ask_to_stop();
        }
        if self.is_running() {
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::io::Read;

    use super::*;

    const BRIEF: Duration = Duration::from_millis(200);
    const SHORT: Deadlines = Deadlines { start: BRIEF, reply: BRIEF, token: BRIEF, stop: BRIEF };

    /// Says that it has started, then ignores SIGTERM and does nothing for an hour.
    fn hung_program() -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", "trap '' TERM; echo started; exec sleep 3600"]);
        command
    }

    fn hung_server(address: String) -> Server {
        let mut child = hung_program().stdout(Stdio::piped()).spawn().unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        Server { child, cache_address: address.clone(), address, deadlines: SHORT, ready_seconds: 0.0, scratch: None }
    }

    #[test]
    fn a_server_that_never_gets_ready_is_given_up() {
        let error =
            Server::start_within(hung_program(), TcpListener::bind("127.0.0.1:0").unwrap(), SHORT).err().unwrap();
        assert!(error.to_string().contains("was not ready within 200ms"), "{error}");
    }

    #[test]
    fn a_request_that_is_never_answered_fails_by_name() {
        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = hung_server(format!("http://{}", silent.local_addr().unwrap()));
        assert_eq!(server.get("/slots").unwrap_err().to_string(), "llama-server did not answer /slots within 200ms");
        let three_tokens = Completion { prompts: vec![vec![1, 2]], tokens: 1, ..Completion::default() };
        assert!(server.complete(&three_tokens).unwrap_err().to_string().ends_with("/completion within 800ms"));
    }

    #[test]
    fn a_server_that_will_not_stop_is_killed() {
        let mut server = hung_server(String::new());
        let mut output = server.child.stdout.take().unwrap();
        drop(server);
        let mut rest = String::new();
        output.read_to_string(&mut rest).unwrap();
        assert_eq!(rest, "tarted\n", "the pipe closes only when the process has gone");
    }
}

//! Counters, metrics and the live page on a loopback address, since the host has no routes of ours.

use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use serde_json::json;

use super::log;
use crate::arena::Arena;
use crate::engine::routes::{self, Reports};

/// A browser opens a few connections that it may never use.
const THREADS: usize = 4;
const MAX_REQUEST_BYTES: usize = 16 << 10;
const MAX_HEADERS: usize = 64;
const PATIENCE: Duration = Duration::from_secs(2);

const JSON: &str = "Content-Type: application/json";

/// The cached model's name, and its arena once that has started.
pub(super) type Look = fn() -> Option<(String, Option<Arena>)>;

struct Reply {
    status: &'static str,
    headers: String,
    body: String,
}

impl Reply {
    fn ok(headers: &str, body: String) -> Self {
        Self { status: "200 OK", headers: headers.to_owned(), body }
    }

    fn refusal(status: &'static str, message: &str) -> Self {
        Self { status, headers: JSON.to_owned(), body: json!({"error": {"message": message}}).to_string() }
    }
}

/// A page from elsewhere can reach loopback through a name of its own, but must then send that name.
fn names_this_machine(host: &str) -> bool {
    let name = host.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).map_or(host, |(name, _)| name);
    name == "localhost" || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

fn answer(request: &httparse::Request, look: Look) -> Reply {
    let host = request.headers.iter().find(|header| header.name.eq_ignore_ascii_case("host"));
    if !host.is_some_and(|host| names_this_machine(&String::from_utf8_lossy(host.value))) {
        return Reply::refusal("403 Forbidden", "the Host header must name a loopback address");
    }
    if request.method != Some("GET") {
        return Reply::refusal("405 Method Not Allowed", "only GET is served");
    }
    let (name, arena) = look().unwrap_or_default();
    let reports = Reports { arena, ..Reports::default() };
    let path = request.path.and_then(|path| path.split('?').next()).unwrap_or_default();
    if let Some(routes::Reply { content_type, security_policy, body }) = reports.answer(path) {
        let mut headers = format!("Content-Type: {content_type}");
        if let Some(policy) = security_policy {
            headers += &format!("\r\nContent-Security-Policy: {}", policy.to_string_lossy());
        }
        return Reply::ok(&headers, body);
    }
    if let Some(way) = routes::way_to_view(path, true) {
        return Reply { status: "302 Found", headers: format!("Location: {way}"), body: String::new() };
    }
    match path {
        "/v1/models" => Reply::ok(JSON, json!({"data": [{"id": name}], "chat": false}).to_string()),
        "/metrics" => Reply::ok("Content-Type: text/plain; version=0.0.4", reports.metrics()),
        _ => Reply::refusal("404 Not Found", "there is no such route"),
    }
}

fn receive(connection: &mut TcpStream, look: Look) -> io::Result<Reply> {
    let deadline = Instant::now() + PATIENCE;
    let mut bytes = vec![0; MAX_REQUEST_BYTES];
    let mut filled = 0;
    while filled < bytes.len() {
        // This fails once no time is left.
        connection.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now())))?;
        match connection.read(&mut bytes[filled..])? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            count => filled += count,
        }
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&bytes[..filled]) {
            Ok(httparse::Status::Partial) => {}
            Ok(httparse::Status::Complete(_)) => return Ok(answer(&request, look)),
            Err(error) => return Ok(Reply::refusal("400 Bad Request", &error.to_string())),
        }
    }
    Ok(Reply::refusal("431 Request Header Fields Too Large", "the limit is 16 KiB"))
}

fn serve(mut connection: TcpStream, look: Look) -> io::Result<()> {
    let Reply { status, headers, body } = receive(&mut connection, look)?;
    let length = body.len();
    let reply =
        format!("HTTP/1.1 {status}\r\n{headers}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{body}");
    connection.set_write_timeout(Some(PATIENCE))?;
    connection.write_all(reply.as_bytes())
}

fn listen(address: SocketAddr, look: Look) -> io::Result<()> {
    let listener = TcpListener::bind(address)?;
    for _ in 0..THREADS {
        let listener = listener.try_clone()?;
        std::thread::Builder::new().name("expert-monitor".to_owned()).spawn(move || {
            for connection in listener.incoming() {
                match connection {
                    Ok(connection) => drop(serve(connection, look)),
                    // With no descriptor to spare, it would fail again at once.
                    Err(_) => std::thread::sleep(PATIENCE),
                }
            }
        })?;
    }
    Ok(())
}

/// It serves for the rest of the process's life. Where a host starts a process for each model, the first has the port.
pub(super) fn start(address: SocketAddr, look: Look) {
    static STARTED: OnceLock<()> = OnceLock::new();
    STARTED.get_or_init(|| match listen(address, look) {
        Ok(()) => log::info(&format!("the live page is at http://{address}/expert-cache/view")),
        Err(error) => log::warn(&format!("there is no live page, as {address} cannot be listened on: {error}")),
    });
}

//! The host's RPC connections: messages to workers, and the loss of any server that a cached model depends on.

use std::ffi::{CStr, CString, c_char};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use super::process::{self, SETTINGS};
use crate::engine::ggml::function;
use crate::workers::message::{Order, Reply, Request};
use crate::{BUILD_ID, Code, Error};

/// `expert_engine_exchange_fn`, and two of its results.
type ExchangeFn =
    unsafe extern "C" fn(address: *const c_char, request: *const c_char, reply: *mut *const c_char) -> i32;
const DELIVERED: i32 = 0;
const IS_PLAIN_SERVER: i32 = 1;

/// The addresses of the target's RPC devices. They outlive it, since a server asks for them as it sleeps.
static WATCHED: Mutex<Vec<String>> = Mutex::new(Vec::new());
static LOST: Mutex<Option<String>> = Mutex::new(None);

/// From here on, losing one of these fails requests instead of ending the process.
pub(crate) fn watch(addresses: Vec<String>) {
    *WATCHED.lock() = addresses;
    *LOST.lock() = None;
}

pub(crate) fn is_watching() -> bool {
    !WATCHED.lock().is_empty()
}

/// Returns whether the process may carry on.
pub(crate) fn note_loss(address: &str) -> bool {
    LOST.lock().get_or_insert_with(|| address.to_owned());
    is_watching()
}

fn loss_of(address: &str) -> String {
    format!("the connection to an RPC device was lost, as {address} has stopped or does not answer")
}

pub(crate) fn describe_loss() -> Option<String> {
    LOST.lock().as_deref().map(loss_of)
}

/// How long a worker may be silent. Without the cache, the host waits as stock does.
pub(crate) fn patience() -> Option<Duration> {
    let chosen = SETTINGS.read_recursive();
    chosen.is_enabled.then_some(chosen.stall_timeout)
}

/// `None` from a plain RPC server, which is sent nothing. An order's reply is empty.
fn exchange(address: &str, request: &Request) -> Result<Option<Vec<u8>>> {
    // SAFETY: that is its signature.
    let exchange = unsafe { function::<ExchangeFn>(&process::find, "expert_cache_rpc_exchange") };
    let exchange = exchange.context("this build has no RPC back end")?;
    let [place, text] = [CString::new(address)?, CString::new(serde_json::to_vec(request)?)?];
    let mut reply = c"".as_ptr();
    let place_for_reply = if matches!(request, Request::Order(_)) { std::ptr::null_mut() } else { &raw mut reply };
    // SAFETY: it takes two strings, and may point `reply` at another.
    match unsafe { exchange(place.as_ptr(), text.as_ptr(), place_for_reply) } {
        // SAFETY: that one lasts until this thread's next exchange.
        DELIVERED => Ok(Some(unsafe { CStr::from_ptr(reply) }.to_bytes().to_vec())),
        IS_PLAIN_SERVER => Ok(None),
        _ => Err(Error::new(Code::Device, format!("stage device, cause: {}", loss_of(address))).into()),
    }
}

fn decode<T: DeserializeOwned>(address: &str, bytes: &[u8]) -> Result<T> {
    let reply: Reply<T> = serde_json::from_slice(bytes).with_context(|| format!("worker {address} makes no sense"))?;
    Ok(reply.map_err(|refusal| refusal.to_error().within(format_args!("worker {address}")))?)
}

pub(crate) fn ask<T: DeserializeOwned>(address: &str, request: &Request) -> Result<T> {
    let reply = exchange(address, request)?.with_context(|| format!("{address} is no longer a worker"))?;
    decode(address, &reply)
}

/// If it is not delivered, the loss has been noted.
pub(crate) fn tell(address: &str, order: Order) {
    let _ = exchange(address, &Request::Order(order));
}

/// Fails unless it answers, and is either a plain RPC server or a worker of this very build.
pub(crate) fn is_worker(address: &str) -> Result<bool> {
    let advice = "start it, and see that no other server is using it";
    let reply =
        exchange(address, &Request::Greet).ok().with_context(|| format!("{address} does not answer: {advice}"))?;
    let Some(reply) = reply else { return Ok(false) };
    let build: String = decode(address, &reply)?;
    ensure!(build == BUILD_ID, "worker {address} is {build}, and this is {BUILD_ID}: install one release on both");
    Ok(true)
}

/// Before the target is loaded again.
pub(crate) fn check_all_answer() -> Result<()> {
    let addresses = WATCHED.lock().clone();
    for address in addresses {
        is_worker(&address)?;
    }
    Ok(())
}

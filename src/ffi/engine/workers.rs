//! RPC servers: their loss, the workers among them, and being one.

use std::ffi::c_char;

use anyhow::{Context, Result, bail};

use super::outcome::{status, text, texts, value};
use crate::engine::ggml::{Object, Tensor};
use crate::engine::policy::host_memory::RamUse;
use crate::ffi::pointers::In;
use crate::patched::marks::Mark;
use crate::patched::worker::station::{self, Station};
use crate::patched::worker::visit;
use crate::patched::{process, rpc, step, target, team};
use crate::workers::Remote;
use crate::workers::message::{MOST_MESSAGE_BYTES, MOST_RUNS, Order, Request, Run, Span};

/// Far more than llama.cpp can use.
const MOST_DEVICES: usize = 1024;

/// `None` unless it is one of the target's workers.
fn member_address(address: In<c_char>) -> Option<String> {
    let member = team::member_at(address.text("address").ok()?)?;
    Some(member.address.clone())
}

fn span_of(tensor: &Tensor, bytes: usize) -> Span {
    Span { address: tensor.data.addr() as u64, bytes: bytes as u64 }
}

/// Logs a failure, as the RPC server only ends the connection.
fn is_acceptable(outcome: Result<()>) -> bool {
    outcome.map_err(|error| process::log().warn(&format!("{error:#}"))).is_ok()
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_watch_devices(addresses: In<In<c_char>>, count: usize) -> i32 {
    status(|| {
        // Another load, which will be refused, must not end the target's watch.
        if target::current().is_some() || !team::members().is_empty() {
            return Ok(());
        }
        let addresses = addresses.optional_slice(count, MOST_DEVICES, "addresses")?.iter();
        rpc::watch(addresses.map(|address| Ok(address.text("address")?.to_owned())).collect::<Result<_>>()?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_is_watching_devices() -> bool {
    rpc::is_watching()
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_note_device_loss(address: In<c_char>) -> bool {
    rpc::note_loss(address.text("address").unwrap_or_default())
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_device_loss() -> *const c_char {
    rpc::describe_loss().map_or(std::ptr::null(), |loss| text(|| Ok(loss)))
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_patience_ms() -> u32 {
    rpc::patience().map_or(0, |patience| u32::try_from(patience.as_millis()).unwrap_or(u32::MAX))
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_most_message_bytes() -> usize {
    MOST_MESSAGE_BYTES
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_greet(address: In<c_char>, is_worker: &mut bool) -> i32 {
    status(|| {
        *is_worker = rpc::is_worker(address.text("address")?)?;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_describe_remote(
    address: In<c_char>,
    free_bytes_by_device: In<u64>,
    count: usize,
    description: &mut *const c_char,
) -> i32 {
    status(|| {
        let address = address.text("address")?;
        let remote = if rpc::is_worker(address)? {
            Remote::Worker(rpc::ask(address, &Request::Describe)?)
        } else {
            Remote::Plain {
                free_bytes_by_device: free_bytes_by_device.optional_slice(count, MOST_DEVICES, "devices")?.to_vec(),
            }
        };
        [*description] = texts([&serde_json::to_string(&remote)?]);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_locate_on_worker(weights: &Tensor, turn: &mut u32) -> bool {
    let Some(Mark::ExpertsOnWorker { turn: its_turn }) = Mark::on(weights) else { return false };
    *turn = *its_turn;
    true
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_start_worker(address: In<c_char>, ram: &RamUse, micro_batch_tokens: u32) -> i32 {
    status(|| {
        let member = team::member_at(address.text("address")?).context("it is no worker")?;
        member.ask(&Request::Start { ram: *ram, micro_batch_tokens })
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_await_worker(address: In<c_char>) {
    status(|| {
        if let Err(error) = team::wait_for(address.text("address")?) {
            step::fail(error);
        }
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_call_roll() {
    status(|| {
        team::call_roll();
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_workers_arithmetic() -> *const c_char {
    text(|| Ok(team::arithmetic()))
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_store_on_worker(address: In<c_char>, tensor: &Tensor, bytes: usize, offset: u64) -> bool {
    let Some(address) = member_address(address) else { return false };
    status(|| {
        rpc::tell(&address, Order::StoreCarry { offset, from: span_of(tensor, bytes) });
        Ok(())
    });
    true
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_load_on_worker(address: In<c_char>, tensor: &Tensor, bytes: usize, offset: u64) -> bool {
    let Some(address) = member_address(address) else { return false };
    status(|| {
        rpc::tell(&address, Order::LoadCarry { offset, to: span_of(tensor, bytes) });
        Ok(())
    });
    true
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_fill_on_worker(address: In<c_char>, tensor: &Tensor, runs: In<Run>, count: usize) -> bool {
    value(|| {
        let address = member_address(address).context("it is no worker")?;
        let runs = runs.slice(count, MOST_RUNS, "runs")?.to_vec();
        rpc::tell(&address, Order::Fill { address: tensor.data.addr() as u64, runs });
        Ok(true)
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_become_worker(model: In<c_char>, threads: u32, cpu: In<c_char>) -> i32 {
    status(|| Station { model: model.path("model")?, threads, cpu: cpu.text("cpu")?.to_owned() }.start())
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_is_worker() -> bool {
    station::get().is_ok()
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_answer_server(
    request: In<u8>,
    bytes: usize,
    buffers: In<Span>,
    count: usize,
    reply: Option<&mut *const c_char>,
) -> bool {
    let answer = || {
        let request = request.slice(bytes, MOST_MESSAGE_BYTES, "request")?;
        // SAFETY: the RPC server lists its own buffers, between graphs.
        let answer = unsafe { visit::answer(request, buffers.optional_slice(count, usize::MAX, "buffers")?) }?;
        match (answer, reply) {
            (Some(answer), Some(reply)) => [*reply] = texts([&answer]),
            (None, None) => {}
            _ => bail!("an order came as a request, or a request as an order"),
        }
        Ok(())
    };
    value(|| Ok(is_acceptable(answer())))
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_prepare_served_graph(graph: Object) -> bool {
    // SAFETY: the RPC server is about to compute it, and frees it before the visit ends.
    value(|| Ok(is_acceptable(unsafe { visit::prepare(graph) })))
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_end_visit() {
    status(|| {
        visit::end();
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_stop_worker() {
    status(|| {
        visit::stop();
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_is_worker_stopping() -> bool {
    visit::is_stopping()
}

//! A pass over all the machines that have some of the target's layers. Each keeps the carry of its own.

use std::cell::RefCell;

use anyhow::{Context, Result};

use super::{process, target, team};
use crate::engine::experts::Stream;
use crate::engine::policy::pass_time::PassTime;
use crate::sizing::one_pass::{PassSize, PassVerdict};
use crate::workers::message::Request;

thread_local! {
    /// For a machine that takes part only for the others' sake. Its arena, if it has one, may have nothing to lend.
    static PLAIN_CARRY: RefCell<Option<Vec<u8>>> = const { RefCell::new(None) };
}

pub(crate) fn judge_here(size: PassSize) -> PassVerdict {
    target::running_arena().map_or(PassVerdict::Needless, |arena| arena.ram().judge_pass(size))
}

pub(crate) fn judge(size: PassSize) -> Result<PassVerdict> {
    let mut verdict = judge_here(size);
    for member in team::members() {
        verdict = verdict.together_with(member.ask(&Request::JudgePass(size))?);
    }
    Ok(verdict)
}

pub(crate) fn time_here(threads: u32) -> PassTime {
    target::running_arena().map(|arena| PassTime::on(&arena, threads)).unwrap_or_default()
}

pub(crate) fn time(threads: u32) -> Result<PassTime> {
    let mut time = time_here(threads);
    for member in team::members() {
        time = time.followed_by(member.ask(&Request::TimePass)?);
    }
    Ok(time)
}

fn borrow_carry(stream: &Stream, size: PassSize) -> Result<()> {
    let session = stream.session().context("no arena is running")?;
    let mut session = session.lock().map_err(|_| crate::Error::after_panic())?;
    Ok(session.begin_pass(size.carry_bytes as usize)?)
}

/// For one machine among several.
pub(crate) fn begin_here(stream: &Stream, size: PassSize) -> Result<()> {
    if judge_here(size) != PassVerdict::Needless {
        return borrow_carry(stream, size);
    }
    process::make_room(size.carry_bytes)?;
    let mut carry = Vec::new();
    carry.try_reserve_exact(size.carry_bytes as usize)?;
    carry.resize(size.carry_bytes as usize, 0);
    PLAIN_CARRY.set(Some(carry));
    Ok(())
}

/// Fails if any machine cannot spare the memory. It lasts until the step ends.
pub(crate) fn begin(stream: &Stream, size: PassSize) -> Result<()> {
    let members = team::members();
    if members.is_empty() {
        return borrow_carry(stream, size);
    }
    for member in members {
        member.ask::<()>(&Request::BeginPass(size))?;
    }
    begin_here(stream, size)
}

pub(super) fn end() {
    PLAIN_CARRY.set(None);
}

fn part_of(carry: &mut [u8], offset: usize, bytes: usize) -> crate::Result<&mut [u8]> {
    let part = carry.get_mut(offset..).and_then(|rest| rest.get_mut(..bytes));
    part.ok_or_else(|| crate::Error::invalid(format!("the carry has no {bytes} bytes at {offset}")))
}

/// A failure of these two is the stream's.
pub(crate) fn store_carry(stream: &Stream, offset: usize, bytes: &[u8]) {
    PLAIN_CARRY.with_borrow_mut(|plain| match plain {
        Some(carry) => stream.attempt(|| part_of(carry, offset, bytes.len()).map(|part| part.copy_from_slice(bytes))),
        None => stream.with_session(|session| session.carry()?.write(offset, bytes)),
    });
}

pub(crate) fn load_carry(stream: &Stream, offset: usize, bytes: &mut [u8]) {
    PLAIN_CARRY.with_borrow_mut(|plain| match plain {
        Some(carry) => stream.attempt(|| part_of(carry, offset, bytes.len()).map(|part| bytes.copy_from_slice(part))),
        None => stream.with_session(|session| session.carry()?.read(offset, bytes)),
    });
}

//! The calls that take a prompt's micro-batches through the model in one pass.

use super::arena::ARENAS;
use super::boundary::guarded;
use super::handles::Handle;
use super::pointers::{In, Out};
use super::session::{SessionHandle, with_session};
use super::types::CPassSize;
use crate::sizing::one_pass::{PassSize, PassVerdict, may_stage};
use crate::{Arena, Code, Error};

const PASS_FITS: u32 = 0;
const PASS_TOO_LARGE: u32 = 1;
const PASS_NEEDLESS: u32 = 2;

const MAX_COPY_BYTES: usize = 1 << 40;

pub(super) fn size_from(pass: In<CPassSize>) -> crate::Result<PassSize> {
    let pass = pass.read("pass")?;
    Ok(PassSize {
        batches: pass.batches,
        tokens: pass.tokens,
        carry_bytes: pass.carry_bytes,
        record_bytes: pass.record_bytes,
        uploads_experts: pass.uploads_experts != 0,
    })
}

pub(super) fn number_of(verdict: PassVerdict) -> u32 {
    match verdict {
        PassVerdict::Fits => PASS_FITS,
        PassVerdict::TooLarge => PASS_TOO_LARGE,
        PassVerdict::Needless => PASS_NEEDLESS,
    }
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_judge_pass(arena: Handle<Arena>, pass: In<CPassSize>, verdict: Out<u32>) -> i32 {
    guarded(|| {
        let verdict = verdict.check("verdict")?;
        let size = size_from(pass)?;
        verdict.set(number_of(ARENAS.get(arena)?.ram().judge_pass(size)));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_may_stage_layer(layer_bytes: u64, free_device_bytes: u64) -> u32 {
    u32::from(may_stage(layer_bytes, free_device_bytes))
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_begin_pass(session: SessionHandle, carry_bytes: usize) -> i32 {
    with_session(session, |session| session.begin_pass(carry_bytes))
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_store_carry(session: SessionHandle, offset: usize, bytes: In<u8>, count: usize) -> i32 {
    with_session(session, |session| session.carry()?.write(offset, bytes.slice(count, MAX_COPY_BYTES, "bytes")?))
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_load_carry(session: SessionHandle, offset: usize, bytes: Out<u8>, count: usize) -> i32 {
    with_session(session, |session| {
        let mut bytes = bytes.check("bytes")?;
        if count > MAX_COPY_BYTES {
            return Err(Error::new(Code::Limit, format!("`bytes` has {count} items: the limit is {MAX_COPY_BYTES}")));
        }
        session.carry()?.read(offset, bytes.slice(count))
    })
}

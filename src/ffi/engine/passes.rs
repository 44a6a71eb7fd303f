//! A pass of the target's, on however many machines.

use super::outcome::value;
use super::steps::STREAMS;
use crate::engine::experts::Stream;
use crate::ffi::handles::Handle;
use crate::ffi::one_pass::{number_of, size_from};
use crate::ffi::pointers::{In, Out};
use crate::ffi::types::CPassSize;
use crate::patched::pass;
use crate::sizing::one_pass::PassVerdict;

#[unsafe(no_mangle)]
extern "C" fn expert_engine_judge_pass(size: In<CPassSize>) -> u32 {
    let verdict = value(|| pass::judge(size_from(size)?).map(Some));
    number_of(verdict.unwrap_or(PassVerdict::TooLarge))
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_has_time_for_more(tokens: u64, tokens_left: u64, threads: u32) -> bool {
    value(|| Ok(pass::time(threads)?.has_time_for_more(tokens, tokens_left)))
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_begin_pass(stream: Handle<Stream>, size: In<CPassSize>) -> bool {
    value(|| pass::begin(&*STREAMS.get(stream)?, size_from(size)?).map(|()| true))
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_store_carry(stream: Handle<Stream>, offset: usize, bytes: In<u8>, count: usize) {
    value(|| {
        pass::store_carry(&*STREAMS.get(stream)?, offset, bytes.slice(count, usize::MAX, "bytes")?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_load_carry(stream: Handle<Stream>, offset: usize, bytes: Out<u8>, count: usize) {
    value(|| {
        pass::load_carry(&*STREAMS.get(stream)?, offset, bytes.check("bytes")?.slice(count));
        Ok(())
    })
}

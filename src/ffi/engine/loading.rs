//! What the host's loader asks, and the target that it makes.

use std::ffi::{c_char, c_int, c_void};

use anyhow::{Context, Result, ensure};

use super::outcome::status;
use crate::MAX_FILES;
use crate::engine::ggml::Tensor;
use crate::engine::kernel_choice::made_up_blocks;
use crate::engine::load::{Claims, OpenModel, Stated, is_experts};
use crate::ffi::boundary::c_string;
use crate::ffi::pointers::{In, Out};
use crate::ggml_type::GgmlType;
use crate::gguf::{expert_major, tables};
use crate::os::{self, FileRoute};
use crate::patched::marks::Mark;
use crate::patched::{process, target, team};
use crate::workers::message::Span;

#[repr(C)]
struct File {
    path: In<c_char>,
    descriptor: c_int,
}

#[repr(C)]
struct Part {
    name: *const c_char,
    kind: u32,
    file: u32,
    offset: u64,
    width: i64,
    rows: i64,
    experts: i64,
}

type PartFn = extern "C" fn(user: *mut c_void, part: &Part);

#[repr(C)]
struct Share {
    address: In<c_char>,
    experts: *mut *mut Tensor,
    expert_count: usize,
    dense_address: u64,
    dense_bytes: u64,
}

#[repr(C)]
struct Load {
    files: In<File>,
    file_count: usize,
    experts: *mut *mut Tensor,
    expert_count: usize,
    shares: In<Share>,
    share_count: usize,
    top_k_by_block: In<u32>,
    block_count: usize,
    table_bytes: u64,
    gating: u32,
    checks_tensors: bool,
}

fn routes_to(files: In<File>, count: usize) -> Result<Vec<FileRoute>> {
    let route_to = |file: &File| {
        let name = file.path.path("path")?;
        let route = os::route_through(file.descriptor, &name);
        route.with_context(|| format!("{} was replaced while it was loading", name.display()))
    };
    files.slice(count, MAX_FILES, "files")?.iter().map(route_to).collect()
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_is_experts(tensor: &Tensor) -> bool {
    is_experts(tensor)
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_is_packed(name: In<c_char>) -> bool {
    name.text("name").is_ok_and(expert_major::is_packed_name)
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_is_large_table(
    name: In<c_char>,
    bytes: u64,
    has_output: bool,
    is_known_table: bool,
) -> bool {
    let is_table = is_known_table || name.text("name").is_ok_and(|name| tables::is_read_by_row(name, has_output));
    is_table && tables::stays_on_disk(bytes)
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_unpack(files: In<File>, count: usize, add: PartFn, user: *mut c_void) -> i32 {
    status(|| {
        let found = OpenModel::of(&routes_to(files, count)?)?;
        for stored in found.gguf.tensors.iter().filter(|stored| stored.stride.is_some()) {
            let name = c_string(&stored.name);
            let [width, rows, experts] = [0, 1, 2].map(|index| stored.dimension(index) as i64);
            let (kind, file) = (stored.kind.number(), stored.file as u32);
            add(user, &Part { name: name.as_ptr(), kind, file, offset: stored.offset, width, rows, experts });
        }
        Ok(())
    })
}

/// # Safety
/// The host lists so many tensors, and each of its tensors only once.
unsafe fn tensors_at<'a>(list: *mut *mut Tensor, count: usize) -> &'a mut [&'a mut Tensor] {
    if count == 0 {
        return &mut [];
    }
    // SAFETY: the caller vouches for them.
    unsafe { std::slice::from_raw_parts_mut(list.cast(), count) }
}

fn open_on_workers(load: &Load, found: &OpenModel, top_k_by_block: &[u32]) -> Result<()> {
    let mut shares = Vec::new();
    for share in load.shares.slice(load.share_count, usize::MAX, "shares")? {
        // SAFETY: the host lists them so.
        let experts = unsafe { tensors_at(share.experts, share.expert_count) };
        let dense = Span { address: share.dense_address, bytes: share.dense_bytes };
        shares.push(team::Share { address: share.address.text("address")?, experts, dense });
    }
    let routing = team::Routing { top_k_by_block, gating: load.gating, checks_tensors: load.checks_tensors };
    // SAFETY: the host closes the target before it frees the tensors.
    unsafe { team::open(found, &mut shares, &routing) }
}

fn open_here(load: &Load, found: &OpenModel, top_k_by_block: &[u32]) -> Result<()> {
    // SAFETY: the host lists them so.
    let experts = unsafe { tensors_at(load.experts, load.expert_count) };
    let mut claims = Claims::new();
    for tensor in experts.iter() {
        claims.insert(tensor.address(), found.find(tensor)?);
    }
    let stated = Stated { top_k_by_block, gating: Some(load.gating.into()) };
    let Load { table_bytes, checks_tensors, .. } = *load;
    let target = target::open(&target::Loaded { found, claims: &claims, stated, table_bytes, checks_tensors })?;
    for tensor in experts {
        // SAFETY: the host closes the target before it frees the tensors.
        unsafe { target.mark(tensor.address(), tensor) };
    }
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_open(load: &Load) -> i32 {
    status(|| {
        let is_free = target::current().is_none() && team::members().is_empty();
        ensure!(is_free, "another model in this process has the cache, and only one can: free it first");
        let top_k_by_block = load.top_k_by_block.slice(load.block_count, usize::MAX, "top_k_by_block")?;
        let found = OpenModel::of(&routes_to(load.files, load.file_count)?)?;
        if load.share_count > 0 {
            open_on_workers(load, &found, top_k_by_block)?;
        }
        if load.expert_count > 0 {
            open_here(load, &found, top_k_by_block).inspect_err(|_| team::close())?;
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_close() {
    status(|| {
        team::close();
        target::close();
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_locate(weights: &Tensor, layer: &mut u32, part: &mut u32) -> bool {
    let Some(cached) = Mark::experts_on(weights) else { return false };
    *layer = cached.layer;
    *part = cached.part;
    true
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_keep_resident(address: *const c_void, bytes: usize) {
    status(|| {
        // If no room can be made, the host must try all the same.
        let _ = process::make_room(bytes as u64);
        // A refusal matters only with swap, which the arena speaks of as it starts.
        os::keep_resident(address.addr(), bytes);
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_make_up(kind: u32, seed: u64, bytes: Out<u8>, count: usize) -> i32 {
    status(|| {
        let kind = GgmlType::from_number(kind).context("the type is unknown")?;
        bytes.check("bytes")?.slice(count).copy_from_slice(&made_up_blocks(process::ggml()?, kind, count, seed)?);
        Ok(())
    })
}

//! Chooses an attention kernel by CPU.

use super::lanes::{Eight, Sixteen};
use super::problem::{Attention, AttentionKernel, Order};
use super::{by_position, by_tile, in_strands};
use crate::kernels::isa::{Avx2, Avx512};
use crate::kernels::x86::has_avx2;

macro_rules! entry {
    ($name:ident, $features:literal, $kernel:expr) => {
        #[target_feature(enable = $features)]
        unsafe fn $name(attention: &Attention, scratch: &mut [f32]) {
            // SAFETY: the caller vouches for the CPU and the pointers.
            unsafe { $kernel(attention, scratch) }
        }
    };
}

entry!(positions_in_eights, "avx2,fma,f16c", by_position::attend::<Eight, Avx2>);
entry!(positions_in_sixteens, "avx2,fma,f16c,avx512f,avx512dq,avx512bw", by_position::attend::<Sixteen, Avx512>);
entry!(tiles_in_eights, "avx2,fma,f16c", by_tile::attend::<Eight, 2>);
entry!(tiles_in_sixteens, "avx2,fma,f16c,avx512f,avx512dq", by_tile::attend::<Sixteen, 4>);
entry!(strands_in_eights, "avx2,fma,f16c", in_strands::attend::<Eight, 2>);
entry!(strands_in_sixteens, "avx2,fma,f16c,avx512f,avx512dq", in_strands::attend::<Sixteen, 4>);
entry!(join_strands, "avx2,fma,f16c", in_strands::join_strands);

pub(super) fn find(lanes: u32, order: Order) -> Result<AttentionKernel, &'static str> {
    if !has_avx2() {
        return Err("this CPU lacks AVX2");
    }
    let has_avx512 = is_x86_feature_detected!("avx512dq") && is_x86_feature_detected!("avx512bw");
    match (lanes, order) {
        (8 | 16, Order::JoinStrands) => Ok(join_strands),
        (8, Order::InStrands | Order::OneStrand(_)) => Ok(strands_in_eights),
        (8, Order::ByTile) => Ok(tiles_in_eights),
        (8, _) => Ok(positions_in_eights),
        (16, _) if !has_avx512 => Err("this CPU lacks AVX-512"),
        (16, Order::InStrands | Order::OneStrand(_)) => Ok(strands_in_sixteens),
        (16, Order::ByTile) => Ok(tiles_in_sixteens),
        (16, _) => Ok(positions_in_sixteens),
        _ => Err("registers have 8 lanes or 16"),
    }
}

//! Both orders for a few tokens, for Q4_K with AVX-512 VNNI. The general kernels cannot keep up with memory on this, the
//! commonest type.
//!
//! Weights are multiplied as they lie. Each quarter of a register then has one of four rows' scales and sums.
//! Every function here needs those sets, and a valid product.

use std::arch::x86_64::*;
use std::mem::MaybeUninit;

use super::formats::{Q4K, Superblock};
use super::input::{CODES_AT, INPUT_BYTES, SUMS_AT, VALUES};
use crate::kernels::isa::{Registers, Zmm, fetch_ahead};
use crate::kernels::product::{MAX_WIDTH, Product};

const ROWS: usize = 4;
const HEADER_BYTES: usize = 16;

/// One superblock of one token.
struct Input {
    /// For each 64 bytes of weights: what their low nibbles multiply, and what their high ones do.
    codes: [[__m512i; 2]; 2],
    /// Of each 32 values, in every quarter.
    sums: __m512i,
    scale: f32,
}

impl Input {
    #[inline(always)]
    unsafe fn at(input: *const u8) -> Self {
        // SAFETY: see the module's note.
        unsafe {
            let mut codes = [[_mm512_setzero_si512(); 2]; 2];
            for (half, codes) in codes.iter_mut().enumerate() {
                let first = _mm512_loadu_si512(input.add(CODES_AT + 128 * half).cast());
                let second = _mm512_loadu_si512(input.add(CODES_AT + 128 * half + 64).cast());
                *codes = [_mm512_shuffle_i64x2::<0x44>(first, second), _mm512_shuffle_i64x2::<0xee>(first, second)];
            }
            let sixteens = input.add(SUMS_AT).cast::<__m128i>();
            let sums = _mm_hadd_epi16(_mm_loadu_si128(sixteens), _mm_loadu_si128(sixteens.add(1)));
            Self { codes, sums: _mm512_broadcast_i32x4(sums), scale: input.cast::<f32>().read_unaligned() }
        }
    }
}

/// Of one superblock of each row. A row has eight scales and eight minimums, of 16 bits.
struct Headers {
    scales: __m512i,
    mins: __m512i,
    d: __m512,
    dmin: __m512,
}

impl Headers {
    #[inline(always)]
    unsafe fn of(blocks: [*const u8; ROWS]) -> Self {
        // SAFETY: see the module's note.
        unsafe {
            let mut bytes = _mm512_castsi128_si512(_mm_loadu_si128(blocks[0].cast()));
            bytes = _mm512_inserti32x4::<1>(bytes, _mm_loadu_si128(blocks[1].cast()));
            bytes = _mm512_inserti32x4::<2>(bytes, _mm_loadu_si128(blocks[2].cast()));
            bytes = _mm512_inserti32x4::<3>(bytes, _mm_loadu_si128(blocks[3].cast()));
            // Of each eight, four are whole. The rest have their top bits in those bytes, and a nibble in the last four.
            let whole = _mm512_srlv_epi32(_mm512_shuffle_epi32::<0b10_10_01_01>(bytes), _mm512_setr4_epi32(0, 2, 0, 2));
            let whole = _mm512_and_si512(whole, _mm512_set1_epi64(0x3030_3030_3f3f_3f3f));
            let nibbles = _mm512_srlv_epi32(_mm512_shuffle_epi32::<0xff>(bytes), _mm512_setr4_epi32(0, 0, 0, 4));
            let both = _mm512_or_si512(whole, _mm512_and_si512(nibbles, _mm512_set1_epi64(0x0f0f_0f0f_0000_0000)));
            Self {
                scales: _mm512_unpacklo_epi8(both, _mm512_setzero_si512()),
                mins: _mm512_unpackhi_epi8(both, _mm512_setzero_si512()),
                d: spread_half(bytes, 0),
                dmin: spread_half(bytes, 1),
            }
        }
    }
}

/// Each quarter's half-precision number at `index`, as a float across that quarter.
#[inline(always)]
unsafe fn spread_half(quarters: __m512i, index: i64) -> __m512 {
    let four_times = |quarter: i64| (8 * quarter + index) * 0x0001_0001_0001_0001;
    // SAFETY: see the module's note.
    unsafe {
        let order = _mm512_setr_epi64(four_times(0), four_times(1), four_times(2), four_times(3), 0, 0, 0, 0);
        _mm512_cvt_roundph_ps::<_MM_FROUND_CUR_DIRECTION>(_mm512_castsi512_si256(_mm512_permutexvar_epi16(
            order, quarters,
        )))
    }
}

/// By token: the host's eight lanes of one row, which are the sum of the two halves.
#[inline(always)]
unsafe fn row_lanes<const T: usize>(block: *const u8, row: i32, scales: __m512i, inputs: &[Input; T]) -> [__m512i; T] {
    // SAFETY: see the module's note.
    unsafe {
        let zeros = _mm512_setzero_si512();
        let mut lanes = [zeros; T];
        for half in 0..2 {
            let first_pair = 4 * row + 2 * half as i32;
            let pairs = Zmm::join(_mm256_set1_epi32(first_pair), _mm256_set1_epi32(first_pair + 1));
            let scales = _mm512_permutexvar_epi32(pairs, scales);
            let bytes = _mm512_loadu_si512(block.add(HEADER_BYTES + 64 * half).cast());
            let low_nibbles = _mm512_and_si512(bytes, _mm512_set1_epi8(0x0f));
            let high_nibbles = _mm512_and_si512(bytes, _mm512_set1_epi8(!0x0f));
            for token in 0..T {
                let low = _mm512_dpbusd_epi32(zeros, low_nibbles, inputs[token].codes[half][0]);
                let sixteenfold = _mm512_dpbusd_epi32(zeros, high_nibbles, inputs[token].codes[half][1]);
                // Four products fit 16 bits, so one instruction can scale both sums.
                let both = _mm512_mask_blend_epi16(0xaaaa_aaaa, low, _mm512_slli_epi32::<12>(sixteenfold));
                lanes[token] = match half {
                    0 => _mm512_madd_epi16(both, scales),
                    _ => _mm512_dpwssds_epi32(lanes[token], both, scales),
                };
            }
        }
        lanes
    }
}

/// By token: eight lanes of row `first`, and then eight of the next.
#[inline(always)]
unsafe fn pair_lanes<const T: usize>(
    blocks: [*const u8; ROWS],
    first: usize,
    scales: __m512i,
    inputs: &[Input; T],
) -> [__m512i; T] {
    // SAFETY: see the module's note.
    unsafe {
        let mut lanes = row_lanes(blocks[first], first as i32, scales, inputs);
        let next = row_lanes(blocks[first + 1], first as i32 + 1, scales, inputs);
        for token in 0..T {
            let straight = _mm512_mask_blend_epi64(0xf0, lanes[token], next[token]);
            lanes[token] = _mm512_add_epi32(straight, _mm512_shuffle_i64x2::<0x4e>(lanes[token], next[token]));
        }
        lanes
    }
}

/// One superblock times one token. A quarter has a row's first four lanes, its last four, and four sums of minimums.
struct Sums<Lanes> {
    low: Lanes,
    high: Lanes,
    mins: Lanes,
}

impl Sums<__m512> {
    #[inline(always)]
    unsafe fn add_as_the_host(&mut self, block: &Sums<__m512i>, headers: &Headers, input_scale: __m512) {
        // SAFETY: see the module's note.
        unsafe {
            let scale = _mm512_mul_ps(input_scale, headers.d);
            self.low = _mm512_fmadd_ps(scale, _mm512_cvtepi32_ps(block.low), self.low);
            self.high = _mm512_fmadd_ps(scale, _mm512_cvtepi32_ps(block.high), self.high);
            let min_scale = _mm512_mul_ps(input_scale, headers.dmin);
            self.mins = _mm512_fnmadd_ps(min_scale, _mm512_cvtepi32_ps(block.mins), self.mins);
        }
    }

    /// In the order of `tiled`. Only `low` is used, and of that each quarter's first lane.
    #[inline(always)]
    unsafe fn add_whole(&mut self, block: &Sums<__m512i>, headers: &Headers, input_scale: __m512) {
        // SAFETY: see the module's note.
        unsafe {
            let dots = _mm512_add_epi32(block.low, block.high);
            let twos =
                _mm512_add_epi32(_mm512_unpacklo_epi32(dots, block.mins), _mm512_unpackhi_epi32(dots, block.mins));
            let both = _mm512_cvtepi32_ps(_mm512_add_epi32(twos, Zmm::swap2(twos)));
            let sum = _mm512_fnmadd_ps(headers.dmin, _mm512_movehdup_ps(both), _mm512_mul_ps(headers.d, both));
            self.low = _mm512_fmadd_ps(sum, input_scale, self.low);
        }
    }
}

/// Of each quarter, by halves as the host does.
#[inline(always)]
unsafe fn sum_four(lanes: __m512) -> __m512 {
    // SAFETY: see the module's note.
    unsafe {
        let two = _mm512_add_ps(lanes, _mm512_permute_ps::<0x4e>(lanes));
        _mm512_add_ps(two, _mm512_movehdup_ps(two))
    }
}

/// Every row times `T` tokens from `first` on. Returns `T`.
#[inline(always)]
unsafe fn sweep<const IS_WHOLE: bool, const T: usize>(product: &Product, first: usize) -> usize {
    let mut room = [const { MaybeUninit::<[Input; T]>::uninit() }; MAX_WIDTH / VALUES];
    let room = &mut room[..product.width / VALUES];
    // SAFETY: see the module's note. The inputs that are read have just been written.
    unsafe {
        for (number, place) in room.iter_mut().enumerate() {
            for token in 0..T {
                let input = Input::at(product.inputs[first + token].add(number * INPUT_BYTES));
                place.as_mut_ptr().cast::<Input>().add(token).write(input);
            }
        }
        let zeros = _mm512_setzero_ps();
        for step in 0..product.rows_in_a_band(ROWS) {
            let rows: [_; ROWS] = std::array::from_fn(|band| product.row_in_band(ROWS, band, step));
            let starts = rows.map(|row| product.start_of(row));
            let mut totals: [_; T] = std::array::from_fn(|_| Sums { low: zeros, high: zeros, mins: zeros });
            for (number, inputs) in room.assume_init_ref().iter().enumerate() {
                let blocks = starts.map(|start| start.wrapping_add(number * Q4K::BYTES));
                for block in blocks {
                    fetch_ahead(block, Q4K::BYTES, ROWS);
                }
                let headers = Headers::of(blocks);
                let upper = pair_lanes(blocks, 0, headers.scales, inputs);
                let lower = pair_lanes(blocks, 2, headers.scales, inputs);
                for token in 0..T {
                    let block = Sums {
                        low: _mm512_shuffle_i32x4::<0x88>(upper[token], lower[token]),
                        high: _mm512_shuffle_i32x4::<0xdd>(upper[token], lower[token]),
                        mins: _mm512_madd_epi16(headers.mins, inputs[token].sums),
                    };
                    let input_scale = _mm512_set1_ps(inputs[token].scale);
                    if IS_WHOLE {
                        totals[token].add_whole(&block, &headers, input_scale);
                    } else {
                        totals[token].add_as_the_host(&block, &headers, input_scale);
                    }
                }
            }
            for token in 0..T {
                let Sums { low, high, mins } = totals[token];
                let total =
                    if IS_WHOLE { low } else { _mm512_add_ps(sum_four(_mm512_add_ps(low, high)), sum_four(mins)) };
                let quarters = std::mem::transmute::<__m512, [[f32; 4]; ROWS]>(total);
                for (row, quarter) in rows.into_iter().zip(quarters) {
                    product.outputs[first + token].add(row).write(quarter[0]);
                }
            }
        }
    }
    T
}

#[inline(always)]
pub(super) unsafe fn multiply<const IS_WHOLE: bool>(product: &Product) {
    let mut token = 0;
    while token < product.inputs.len() {
        // SAFETY: see the module's note. No arm takes more tokens than are left.
        token += unsafe {
            match product.inputs.len() - token {
                1 => sweep::<IS_WHOLE, 1>(product, token),
                2 => sweep::<IS_WHOLE, 2>(product, token),
                4 | 7 => sweep::<IS_WHOLE, 4>(product, token),
                _ => sweep::<IS_WHOLE, 3>(product, token),
            }
        };
    }
}

//! What both orders for a few tokens do alike. Each half of a register has a row of its own.
//!
//! Every function here needs the CPU to have its set, and a valid product.

use std::arch::x86_64::*;
use std::mem::MaybeUninit;

use super::formats::{Blocks, Indices, Offsets, Superblock};
use super::input::{CODES_AT, INPUT_BYTES, SUMS_AT, VALUES};
use crate::kernels::isa::{Float, Int, Isa, Registers, fetch_ahead, splat_half};
use crate::kernels::product::{MAX_WIDTH, Product};

/// The compiler leaves a long body in a loop, and then works out its constants each time round.
macro_rules! unrolled {
    ($index:ident in [$($value:literal)*] $body:block) => {$({ let $index: usize = $value; $body })*};
}

/// By superblock, and by half.
pub(super) type RoomForIndices = [[MaybeUninit<Indices>; 2]; MAX_WIDTH / VALUES];

/// The rows that one register has.
pub(super) struct Rows<'a> {
    numbers: [usize; 2],
    starts: Blocks,
    indices: &'a RoomForIndices,
}

/// One superblock of those rows, times `T` tokens.
pub(super) struct Dots<I: Isa, const T: usize> {
    pub blocks: Blocks,
    pub inputs: [*const u8; T],
    pub scales: Int<I>,
    pub mins: Int<I>,
    /// By token. Lane `i` has bytes `4 * i` to `4 * i + 3` of every 32, scaled.
    pub lanes: [Int<I>; T],
    /// The same of the eighths.
    pub eighths: [Int<I>; T],
}

impl<'a> Rows<'a> {
    #[inline(always)]
    pub(super) unsafe fn from<S: Superblock, I: Isa>(
        product: &Product,
        step: usize,
        room: &'a mut RoomForIndices,
    ) -> Self {
        let numbers = [0, I::R::HALVES - 1].map(|band| product.row_in_band(I::R::HALVES, band, step));
        let starts = numbers.map(|row| product.start_of(row));
        // A whole row ahead, as a load that closely follows its store has to wait.
        for (number, room) in room.iter_mut().enumerate().take(product.width / VALUES) {
            for half in 0..I::R::HALVES {
                // SAFETY: see the module's note.
                unsafe { S::unpack_indices(starts[half].add(number * S::BYTES), room[half].as_mut_ptr()) };
            }
        }
        Self { numbers, starts, indices: room }
    }

    #[inline(always)]
    pub(super) unsafe fn multiply<S: Superblock, I: Isa, const T: usize>(
        &self,
        number: usize,
        inputs: [*const u8; T],
    ) -> Dots<I, T> {
        let blocks = self.starts.map(|start| start.wrapping_add(number * S::BYTES));
        let inputs = inputs.map(|input| input.wrapping_add(number * INPUT_BYTES));
        let room = self.indices.as_ptr().wrapping_add(number).cast::<Indices>();
        let indices = [room.cast(), room.wrapping_add(I::R::HALVES - 1).cast()];
        // SAFETY: see the module's note.
        unsafe {
            for half in 0..I::R::HALVES {
                fetch_ahead(blocks[half], S::BYTES, I::R::HALVES);
            }
            let [scales, mins] = S::scales_and_mins_of::<I::R>(blocks);
            let quarters = I::R::spread_quarters(scales);
            // With one token, two short chains of sums keep the CPU busier than one long one.
            let mut chains = [[I::R::splat(0); T]; 2];
            let mut eighths = chains[0];
            unrolled!(index in [0 1 2 3 4 5 6 7] {
                let spread = |group: usize| (0x0100 + 0x0202 * (group % 8) as i64) * 0x0001_0001_0001_0001;
                let (low, high) = (spread(2 * index), spread(2 * index + 1));
                let scale = I::R::shuffle8(quarters[index / 4], I::R::repeat(_mm256_set_epi64x(high, high, low, low)));
                let codes = S::codes_of::<I::R>(blocks, index, indices);
                let chain = &mut chains[if T == 1 { index % 2 } else { 0 }];
                for token in 0..T {
                    let input = I::R::repeat(_mm256_loadu_si256(inputs[token].add(CODES_AT + 32 * index).cast()));
                    let pairs = pairs_of::<S, I::R>(blocks, index, codes, input);
                    chain[token] = I::add_pairs16(chain[token], scale, pairs);
                    if S::OFFSETS == Offsets::EighthsInEight {
                        let pairs = I::R::pairs8(I::R::splat(0x0101_0101), signed::<S, I::R>(blocks, index, input));
                        eighths[token] = I::add_pairs16(eighths[token], scale, pairs);
                    }
                }
            });
            let mut lanes = chains[0];
            for token in 0..T {
                lanes[token] = I::R::add(lanes[token], chains[1][token]);
            }
            Dots { blocks, inputs, scales, mins, lanes, eighths }
        }
    }

    /// From the first lane of each half.
    #[inline(always)]
    pub(super) unsafe fn store<I: Isa>(&self, totals: Float<I>, output: *mut f32) {
        for half in 0..I::R::HALVES {
            // SAFETY: see the module's note.
            unsafe { output.add(self.numbers[half]).write(_mm256_cvtss_f32(I::R::split_floats(totals)[half])) };
        }
    }
}

#[inline(always)]
unsafe fn signed<S: Superblock, R: Registers>(blocks: Blocks, index: usize, input: R::Int) -> R::Int {
    // SAFETY: see the module's note.
    unsafe { R::apply_signs8(input, R::signs8(R::join(S::signs(blocks[0], index), S::signs(blocks[1], index)))) }
}

/// Products of 32 weights, summed in pairs.
#[inline(always)]
unsafe fn pairs_of<S: Superblock, R: Registers>(blocks: Blocks, index: usize, codes: R::Int, input: R::Int) -> R::Int {
    // SAFETY: see the module's note.
    unsafe {
        match S::OFFSETS {
            Offsets::None | Offsets::EighthsInOne | Offsets::EighthsInEight => {
                R::pairs8(R::abs8(codes), R::apply_signs8(input, R::signs8(codes)))
            }
            Offsets::BiasByCode(bias) => {
                R::sub16(R::pairs8(codes, input), R::pairs8(R::repeat(_mm256_set1_epi8(bias)), input))
            }
            Offsets::Signs(_) => R::pairs8(codes, signed::<S, R>(blocks, index, input)),
            _ => R::pairs8(codes, input),
        }
    }
}

impl<I: Isa, const T: usize> Dots<I, T> {
    #[inline(always)]
    pub(super) unsafe fn d<S: Superblock>(&self) -> Float<I> {
        // SAFETY: see the module's note.
        unsafe { I::R::join_floats(S::d(self.blocks[0]), S::d(self.blocks[1])) }
    }

    #[inline(always)]
    pub(super) unsafe fn dmin<S: Superblock>(&self) -> Float<I> {
        let [low, high] = self.blocks;
        // SAFETY: see the module's note.
        unsafe { I::R::join_floats(splat_half(low.add(S::D_AT + 2)), splat_half(high.add(S::D_AT + 2))) }
    }

    #[inline(always)]
    pub(super) unsafe fn input_scale(&self, token: usize) -> Float<I> {
        // SAFETY: see the module's note.
        unsafe { I::R::splat_float(self.inputs[token].cast::<f32>().read_unaligned()) }
    }

    /// The token's sums of sixteen, times what the format takes off or adds for each group. A lane has two groups.
    #[inline(always)]
    pub(super) unsafe fn offsets<S: Superblock>(&self, token: usize) -> Int<I> {
        // SAFETY: see the module's note.
        unsafe {
            let factors = match S::OFFSETS {
                Offsets::BiasByGroup(bias) => I::R::mul16(self.scales, I::R::repeat(_mm256_set1_epi16(bias.into()))),
                Offsets::EighthsInOne => {
                    let [low, high] = self.blocks;
                    let one = _mm256_set1_epi16(1);
                    let signs = I::R::join(
                        _mm256_sign_epi16(one, S::group_signs(low)),
                        _mm256_sign_epi16(one, S::group_signs(high)),
                    );
                    I::R::mul16(self.scales, signs)
                }
                _ => self.mins,
            };
            I::R::pairs16(factors, I::R::repeat(_mm256_loadu_si256(self.inputs[token].add(SUMS_AT).cast())))
        }
    }
}

/// Each lane gets the sum of its half's even lanes, or of its odd ones.
#[inline(always)]
pub(super) unsafe fn sum_alternate<R: Registers>(lanes: R::Int) -> R::Int {
    // SAFETY: see the module's note.
    unsafe {
        let fours = R::add(lanes, R::swap2(lanes));
        R::add(fours, R::swap4(fours))
    }
}

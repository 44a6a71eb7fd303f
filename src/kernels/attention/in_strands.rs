//! The `fast` order, in which a head's output depends only on the keys and values that its token sees, and their order.
//!
//! Those are cut into blocks of `TILE`, counted from the first. Blocks are dealt in turn to `STRANDS` strands, each with
//! a softmax of its own, and the strands are then joined in order. So threads can share out strands, heads or tokens, and
//! any queries that start at one position and use one KV head can share the unpacking of a block.
//!
//! Every function here needs the CPU to have its set, and the attention's pointers to cover its shape.
#![allow(clippy::needless_range_loop, reason = "loops of constant length are what the compiler unrolls into registers")]

use std::ops::Range;

use super::cache_rows::Coming;
use super::exponential::Exponential;
use super::lanes::MOST_LANES;
use super::panel::{Block, Panel, add_values_in_place, cells_of};
use super::problem::{Attention, CacheFormat, MAX_HEAD_WIDTH, Order, STRANDS, Softmax, Strided, TILE, aligned};
use super::sight::{Sight, WithoutGaps, add_biases};

const MOST_QUERIES: usize = 128;
const FEW_QUERIES: usize = 8;
/// A score's terms are summed so many at a time. One long sum would be less accurate than the host's.
const SCORE_RUN: usize = 16;
/// A softmax keeps its reference until a score passes it by this much, as changing it means shrinking all the sums.
const HEADROOM: f32 = 8.0;

/// One head of one token.
#[derive(Clone, Copy)]
struct Query {
    token: usize,
    head: usize,
    end_position: usize,
    has_biases: bool,
    /// What the present strand's scores are measured from.
    reference: f32,
    /// Of the strands so far, whose sums are in the output.
    joined: Softmax,
}

/// Queries that start at one position, on their way through the cache. They are in order of KV head, and then of token.
struct Walk<'a> {
    attention: &'a Attention<'a>,
    span: Range<usize>,
    queries: &'a mut [Query],
    panel: Panel<'a>,
    /// By query: what multiplies the panel next.
    factors: [*const f32; MOST_QUERIES],
    /// These three are by query. A block's scores become its weights, and those are totalled lane by lane.
    scores: &'a mut [[f32; TILE]],
    totals: &'a mut [[f32; MOST_LANES]],
    sums: &'a mut [f32],
}

/// `R` registers of positions or of values are multiplied at a time.
#[inline(always)]
pub(super) unsafe fn attend<L: Exponential, const R: usize>(attention: &Attention, scratch: &mut [f32]) {
    let scratch = aligned(scratch);
    let for_queries = scratch.len() - attention.panel_floats();
    let most_queries = MOST_QUERIES.min(for_queries / attention.floats_per_query());
    for first_head in attention.heads.clone().step_by(most_queries) {
        let heads = first_head..attention.heads.end.min(first_head + most_queries);
        let mut token = attention.tokens.start;
        while token < attention.tokens.end {
            let mut rest = attention.clone();
            rest.heads = heads.clone();
            rest.tokens = token..attention.tokens.end.min(token + most_queries / heads.len());
            let closed_up;
            // SAFETY: see the module's note. The mask and the cells that stand in for the token's cover its positions.
            unsafe {
                if Sight::of(&rest, token).has_gaps {
                    closed_up = WithoutGaps::of(&rest, token);
                    rest.tokens = token..token + 1;
                    rest.positions = 0..closed_up.cells.len();
                    rest.cells = &closed_up.cells;
                    rest.mask = Strided { start: closed_up.mask.as_ptr().cast(), stride: 0, head_stride: 0 };
                }
                token += walk_with_first_tokens::<L, R>(&rest, scratch);
            }
        }
    }
}

/// Takes the first token, which has no gaps, and those after it that can go with it. Returns how many that is.
#[inline(always)]
unsafe fn walk_with_first_tokens<L: Exponential, const R: usize>(attention: &Attention, scratch: &mut [f32]) -> usize {
    let blank = Query { token: 0, head: 0, end_position: 0, has_biases: false, reference: 0.0, joined: Softmax::EMPTY };
    let mut by_token = [blank; MOST_QUERIES];
    let mut span = 0..0;
    let mut tokens = 0;
    for token in attention.tokens.clone() {
        // SAFETY: see the module's note.
        let sight = unsafe { Sight::of(attention, token) };
        if tokens > 0 && (sight.has_gaps || sight.span.start != span.start) {
            break;
        }
        span = sight.span.start..span.end.max(sight.span.end);
        by_token[tokens] = Query { token, end_position: sight.span.end, has_biases: sight.has_biases, ..blank };
        tokens += 1;
    }
    let mut queries = [blank; MOST_QUERIES];
    let mut count = 0;
    for kv_head in attention.kv_heads() {
        for query in &by_token[..tokens] {
            for head in attention.heads_of(kv_head) {
                queries[count] = Query { head, ..*query };
                count += 1;
            }
        }
    }
    let (panel, scratch) = scratch.split_at_mut(attention.panel_floats());
    let (scores, scratch) = scratch.split_at_mut(count * TILE);
    let (totals, sums) = scratch.split_at_mut(count * MOST_LANES);
    let mut walk = Walk {
        attention,
        span,
        queries: &mut queries[..count],
        panel: Panel(panel),
        factors: [std::ptr::null(); MOST_QUERIES],
        scores: scores.as_chunks_mut().0,
        totals: totals.as_chunks_mut().0,
        sums: &mut sums[..count * attention.values.width],
    };
    // SAFETY: see the module's note.
    unsafe { walk.run::<L, R>(tokens) };
    tokens
}

impl Walk<'_> {
    #[inline(always)]
    unsafe fn run<L: Exponential, const R: usize>(&mut self, tokens: usize) {
        let attention = self.attention;
        let width = attention.values.width;
        let strands = match attention.order {
            Order::OneStrand(strand) => strand..strand + 1,
            _ => 0..STRANDS,
        };
        // SAFETY: see the module's note.
        unsafe {
            for strand in strands {
                self.walk_strand::<L, R>(strand, tokens);
                for (index, query) in self.queries.iter_mut().enumerate() {
                    let sum = L::sum(L::load(self.totals[index].as_ptr()));
                    let part = Softmax { largest: query.reference, sum };
                    let sums = &self.sums[index * width..][..width];
                    if attention.order == Order::InStrands {
                        join(attention, query.token, query.head, &mut query.joined, part, sums);
                    } else {
                        let place = attention.parts.row(strand, query.head).cast::<f32>().cast_mut();
                        place.cast::<[f32; 2]>().write([part.largest, part.sum]);
                        place.add(2).copy_from_nonoverlapping(sums.as_ptr(), width);
                    }
                }
            }
            if attention.order == Order::InStrands {
                for query in self.queries.iter() {
                    finish(attention, query.token, query.head, query.joined, &mut self.sums[..width]);
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn walk_strand<L: Exponential, const R: usize>(&mut self, strand: usize, tokens: usize) {
        let attention = self.attention;
        self.sums.fill(0.0);
        self.totals.fill([0.0; MOST_LANES]);
        for query in self.queries.iter_mut() {
            query.reference = f32::NEG_INFINITY;
        }
        for first in (self.span.start + strand * TILE..self.span.end).step_by(STRANDS * TILE) {
            let coming = cells_of(attention, first + STRANDS * TILE, self.span.end);
            let mut block = Block {
                positions: first..self.span.end.min(first + TILE),
                cells: &cells_of(attention, first, self.span.end),
                coming_keys: Coming::new(&coming, attention.kv_heads()),
                coming_values: Coming::new(&coming, attention.kv_heads()),
            };
            let mut end_query = 0;
            for kv_head in attention.kv_heads() {
                let mut queries = end_query..end_query + tokens * attention.heads_of(kv_head).len();
                end_query = queries.end;
                // A block that a query cannot see would change nothing.
                queries.start +=
                    self.queries[queries.clone()].iter().take_while(|query| query.end_position <= first).count();
                // SAFETY: see the module's note.
                unsafe { self.take_in::<L, R>(&mut block, kv_head, queries) };
            }
        }
    }

    #[inline(always)]
    unsafe fn take_in<L: Exponential, const R: usize>(
        &mut self,
        block: &mut Block,
        kv_head: usize,
        queries: Range<usize>,
    ) {
        let attention = self.attention;
        let width = attention.values.width;
        let factors = &mut self.factors[queries.clone()];
        // SAFETY: see the module's note. Queries and weights are as long as the panels that they multiply.
        unsafe {
            for (factor, query) in factors.iter_mut().zip(&self.queries[queries.clone()]) {
                *factor = attention.queries.row(query.token, query.head).cast();
            }
            self.panel.load_keys::<L>(attention, block, kv_head);
            let scores = self.scores[queries.clone()].as_flattened_mut();
            scores.fill(0.0);
            self.panel.add_product::<L, R, SCORE_RUN>(factors, attention.keys.width, scores, TILE);

            for index in queries.clone() {
                self.weigh::<L>(index, block.positions.start);
                self.factors[index] = self.scores[index].as_ptr();
            }
            let factors = &self.factors[queries.clone()];
            let sums = &mut self.sums[queries.start * width..queries.end * width];
            if queries.len() <= FEW_QUERIES && attention.values.format == CacheFormat::F16 {
                add_values_in_place::<L, R>(attention.values, block, kv_head, factors, sums);
            } else {
                self.panel.load_values::<L>(attention, block, kv_head);
                self.panel.add_product::<L, R, TILE>(factors, block.positions.len(), sums, width);
            }
        }
    }

    /// Turns a query's scores for the block at `first` into weights.
    #[inline(always)]
    unsafe fn weigh<L: Exponential>(&mut self, index: usize, first: usize) {
        let attention = self.attention;
        let query = &mut self.queries[index];
        let scores = &mut self.scores[index];
        let totals = &mut self.totals[index];
        let visible = query.end_position.saturating_sub(first).min(TILE);
        let scale = attention.score_scale();
        for score in scores.iter_mut() {
            *score *= scale;
        }
        attention.cap(&mut scores[..visible]);
        scores[visible..].fill(f32::NEG_INFINITY);
        // SAFETY: see the module's note. A block is a whole number of registers.
        unsafe {
            if query.has_biases {
                add_biases(attention, query.token, first, &mut scores[..visible]);
            }
            let mut largest = L::load(scores.as_ptr());
            for lanes in scores.chunks_exact(L::COUNT) {
                largest = L::max(largest, L::load(lanes.as_ptr()));
            }
            if L::any_above(largest, query.reference + HEADROOM) {
                let reference = L::largest(largest);
                if query.reference > f32::NEG_INFINITY {
                    let factor = (attention.exp)(query.reference - reference);
                    let width = attention.values.width;
                    shrink(&mut self.sums[index * width..][..width], factor);
                    shrink(totals, factor);
                }
                query.reference = reference;
            }
            // A query that has seen nothing must get zeros, and infinity less infinity is no number.
            let reference = L::splat(query.reference.max(f32::MIN));
            let mut total = L::splat(0.0);
            for lanes in scores.chunks_exact_mut(L::COUNT) {
                let weights = L::exp(L::sub(L::load(lanes.as_ptr()), reference));
                L::store(lanes.as_mut_ptr(), weights);
                total = L::add(total, weights);
            }
            L::store(totals.as_mut_ptr(), L::add(L::load(totals.as_ptr()), total));
        }
    }
}

#[inline(always)]
fn shrink(values: &mut [f32], factor: f32) {
    for value in values {
        *value *= factor;
    }
}

#[inline(always)]
unsafe fn output_of<'a>(attention: &Attention<'a>, token: usize, head: usize) -> &'a mut [f32] {
    let start = attention.outputs.row(token, head).cast::<f32>().cast_mut();
    // SAFETY: see the module's note.
    unsafe { std::slice::from_raw_parts_mut(start, attention.values.width) }
}

/// Adds a strand to those before it, whose sums are kept in the output.
#[inline(always)]
unsafe fn join(attention: &Attention, token: usize, head: usize, joined: &mut Softmax, part: Softmax, sums: &[f32]) {
    if part.sum == 0.0 {
        return;
    }
    // SAFETY: see the module's note.
    let output = unsafe { output_of(attention, token, head) };
    if joined.sum == 0.0 {
        output.copy_from_slice(sums);
        *joined = part;
        return;
    }
    let smaller = (attention.exp)(-(part.largest - joined.largest).abs());
    let [old_factor, new_factor] = if part.largest > joined.largest { [smaller, 1.0] } else { [1.0, smaller] };
    for (output, sum) in output.iter_mut().zip(sums) {
        *output = sum.mul_add(new_factor, *output * old_factor);
    }
    joined.sum = part.sum.mul_add(new_factor, joined.sum * old_factor);
    joined.largest = joined.largest.max(part.largest);
}

/// `spare` is as long as the output.
#[inline(always)]
unsafe fn finish(attention: &Attention, token: usize, head: usize, joined: Softmax, spare: &mut [f32]) {
    // SAFETY: see the module's note.
    unsafe {
        if joined.sum == 0.0 {
            spare.fill(0.0);
        } else {
            spare.copy_from_slice(output_of(attention, token, head));
        }
        attention.finish(token, head, joined, spare.iter().copied());
    }
}

/// Ends one token's heads, whose strands have been walked one at a time.
#[inline(always)]
pub(super) unsafe fn join_strands(attention: &Attention, _scratch: &mut [f32]) {
    let width = attention.values.width;
    let token = attention.tokens.start;
    let mut spare = [0.0; MAX_HEAD_WIDTH];
    for head in attention.heads.clone() {
        let mut joined = Softmax::EMPTY;
        // SAFETY: see the module's note.
        unsafe {
            for strand in 0..STRANDS {
                let stored = std::slice::from_raw_parts(attention.parts.row(strand, head).cast::<f32>(), 2 + width);
                let part = Softmax { largest: stored[0], sum: stored[1] };
                join(attention, token, head, &mut joined, part, &stored[2..]);
            }
            finish(attention, token, head, joined, &mut spare[..width]);
        }
    }
}

//! A rough, small copy of a layer's router. Run on an earlier layer's input, it tells which experts to read early.

use once_cell::sync::OnceCell;

use crate::cache::layout::Layout;
use crate::error::{Code, Error, Result};

const MAX_WIDTH: usize = 1 << 16;

/// What a selection bias is added to. The numbers are part of the C ABI and never change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u32)]
#[non_exhaustive]
pub enum Selection {
    /// The router's output as it is.
    #[default]
    Logit = 0,
    /// Its sigmoid.
    Sigmoid = 1,
    /// The square root of its softplus.
    SqrtSoftplus = 2,
}

/// An expert's score is `selection(weights . input + bias) + selection_bias`. Empty slices are left out.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct RouterWeights<'a> {
    /// One row per expert.
    pub weights: &'a [f32],
    /// One for each expert.
    pub bias: &'a [f32],
    /// What is applied before `selection_bias`.
    pub selection: Selection,
    /// One for each expert.
    pub selection_bias: &'a [f32],
    /// The gains of the norm that made this layer's input. With them, one layer's input can stand in for another's.
    pub input_gains: &'a [f32],
}

/// A model's routers, by layer. A layer that has none is not forecast.
pub(crate) struct Routers(Vec<OnceCell<Router>>);

impl Routers {
    pub(crate) fn new(layout: &Layout) -> Self {
        Self(layout.layers.iter().map(|_| OnceCell::new()).collect())
    }

    pub(crate) fn set(&self, layout: &Layout, layer: u32, weights: &RouterWeights) -> Result<()> {
        let router = Router::new(weights, layout.layer(layer)?.experts as usize)?;
        self.0[layer as usize].set(router).map_err(|_| Error::invalid(format!("layer {layer} already has a router")))
    }

    pub(super) fn get(&self, layer: usize) -> Option<&Router> {
        self.0.get(layer)?.get()
    }

    pub(super) fn widest(&self) -> usize {
        self.0.iter().filter_map(OnceCell::get).map(Router::width).max().unwrap_or(0)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Ranked {
    pub expert: u32,
    pub score: f32,
}

pub(super) struct Router {
    width: usize,
    weights: Vec<i8>,
    rows: Vec<Row>,
    selection: Selection,
    input_gains: Vec<f32>,
}

struct Row {
    scale: f32,
    bias: f32,
    selection_bias: f32,
}

/// Buffers that `rank` reuses.
pub(super) struct RankBuffers {
    input: Vec<f32>,
    quantised: Vec<i16>,
    ranking: Vec<Ranked>,
}

impl RankBuffers {
    pub(super) fn new(width: usize, experts: usize) -> Self {
        Self {
            input: Vec::with_capacity(width),
            quantised: Vec::with_capacity(width),
            ranking: Vec::with_capacity(experts),
        }
    }
}

fn step_for(values: &[f32], levels: f32) -> f32 {
    values.iter().fold(f32::MIN_POSITIVE, |most, value| most.max(value.abs())) / levels
}

impl Router {
    pub(super) fn new(router: &RouterWeights, experts: usize) -> Result<Self> {
        let width = router.weights.len() / experts;
        if width > MAX_WIDTH {
            return Err(Error::new(Code::Limit, format!("a router {width} wide: the limit is {MAX_WIDTH}")));
        }
        let fits = |values: &[f32], length: usize| values.is_empty() || values.len() == length;
        let has_whole_rows = width > 0 && router.weights.len() == width * experts;
        let biases_fit = fits(router.bias, experts) && fits(router.selection_bias, experts);
        if !(has_whole_rows && biases_fit && fits(router.input_gains, width)) {
            return Err(Error::invalid(format!("the router's sizes do not fit a layer of {experts} experts")));
        }
        let mut weights = Vec::with_capacity(router.weights.len());
        let mut rows = Vec::new();
        for (expert, row) in router.weights.chunks(width).enumerate() {
            let scale = step_for(row, 127.0);
            weights.extend(row.iter().map(|weight| (weight / scale).round() as i8));
            let of_expert = |values: &[f32]| values.get(expert).copied().unwrap_or(0.0);
            rows.push(Row { scale, bias: of_expert(router.bias), selection_bias: of_expert(router.selection_bias) });
        }
        Ok(Self { width, weights, rows, selection: router.selection, input_gains: router.input_gains.to_vec() })
    }

    pub(super) fn width(&self) -> usize {
        self.width
    }

    /// The best `count` experts, best first, for an input that was made for the router `source`. Each comes with its
    /// score in standard deviations of all the scores.
    pub(super) fn rank<'w>(
        &self,
        input: &[f32],
        source: Option<&Router>,
        count: usize,
        buffers: &'w mut RankBuffers,
    ) -> &'w [Ranked] {
        let RankBuffers { input: adjusted, quantised, ranking } = buffers;
        adjusted.clear();
        adjusted.extend_from_slice(input);
        if let Some(source) = source.filter(|source| source.input_gains.len() == self.input_gains.len()) {
            for ((value, from), to) in adjusted.iter_mut().zip(&source.input_gains).zip(&self.input_gains) {
                *value *= if from.abs() > 1e-6 { to / from } else { 1.0 };
            }
        }
        // Few enough levels that a row's sum cannot overflow.
        let step = step_for(adjusted, (i32::MAX as usize / 128 / self.width).min(i16::MAX as usize) as f32);
        quantised.clear();
        quantised.extend(adjusted.iter().map(|value| (value * step.recip()) as i16));
        ranking.clear();
        for (expert, (weights, row)) in self.weights.chunks_exact(self.width).zip(&self.rows).enumerate() {
            let logit = crate::kernels::dot_i8_i16(weights, quantised) as f32 * step * row.scale + row.bias;
            let score = match self.selection {
                Selection::Logit => logit,
                Selection::Sigmoid => (1.0 + (-logit).exp()).recip(),
                Selection::SqrtSoftplus => logit.exp().ln_1p().sqrt(),
            };
            ranking.push(Ranked { expert: expert as u32, score: score + row.selection_bias });
        }
        let mean = ranking.iter().map(|ranked| ranked.score).sum::<f32>() / ranking.len() as f32;
        let deviation =
            (ranking.iter().map(|ranked| (ranked.score - mean).powi(2)).sum::<f32>() / ranking.len() as f32).sqrt();
        let best_first = |a: &Ranked, b: &Ranked| b.score.total_cmp(&a.score);
        if count < ranking.len() {
            ranking.select_nth_unstable_by(count, best_first);
            ranking.truncate(count);
        }
        ranking.sort_unstable_by(best_first);
        for ranked in ranking.iter_mut() {
            ranked.score /= deviation.max(f32::MIN_POSITIVE);
        }
        ranking
    }
}

//! Which of the recent tokens have been routed most like the present one. They tend to agree in the other layers too,
//! and so do the tokens that follow them.

/// An expert's use by its layer's recent tokens: bit 0 is the latest.
pub(super) type History = u128;

const REMEMBERED: usize = History::BITS as usize;
const CLOSEST: usize = 3;
const CLOSE: usize = 10;
/// What is left of a likeness after a whole token's layers, and then as the next token begins.
const KEPT_OVER_LAYERS: f32 = 0.7;
const KEPT_OVER_TOKENS: f32 = 0.2;
/// Sharing a popular expert says less. This is how much less, for each token that shares it.
const POPULARITY_DISCOUNT: f32 = 0.1;
/// How much less the oldest token counts than the latest.
const AGE_DISCOUNT: f32 = 0.2;

pub(super) struct Lookalikes {
    /// With the token before the present one first.
    likeness: [f32; REMEMBERED],
    kept_per_layer: f32,
    closest: History,
    close: History,
}

impl Lookalikes {
    pub(super) fn new(layers: usize) -> Self {
        Self {
            likeness: [0.0; REMEMBERED],
            kept_per_layer: KEPT_OVER_LAYERS.powf(1.0 / layers as f32),
            closest: 0,
            close: 0,
        }
    }

    pub(super) fn advance(&mut self, is_new_token: bool) {
        let kept = self.kept_per_layer * if is_new_token { KEPT_OVER_TOKENS } else { 1.0 };
        // Rounding to zero, as subnormal numbers are slow.
        self.likeness = self.likeness.map(|likeness| if likeness > 1e-9 { kept * likeness } else { 0.0 });
    }

    /// The present token routes to an expert, as the `earlier` ones did.
    pub(super) fn routed(&mut self, earlier: History) {
        let weight = 1.0 / (1.0 + POPULARITY_DISCOUNT * earlier.count_ones() as f32);
        for (likeness, mut bits) in self.likeness.chunks_mut(64).zip([earlier as u64, (earlier >> 64) as u64]) {
            while bits != 0 {
                likeness[bits.trailing_zeros() as usize] += weight;
                bits &= bits - 1;
            }
        }
    }

    /// Once a layer's routes are in.
    pub(super) fn choose(&mut self) {
        // Positive floats order as their bits do, which leaves room for the age in the lowest.
        let mut ranks: [u32; REMEMBERED] = std::array::from_fn(|age| {
            let likeness = self.likeness[age] * (1.0 - AGE_DISCOUNT * age as f32 / REMEMBERED as f32);
            !likeness.to_bits() & !(REMEMBERED as u32 - 1) | age as u32
        });
        let close = ranks.select_nth_unstable(CLOSE).0;
        close.sort_unstable();
        let mask = |ranks: &[u32]| {
            let ages = ranks.iter().map(|&rank| rank as usize % REMEMBERED).filter(|&age| self.likeness[age] > 0.0);
            ages.fold(0, |mask, age| mask | 1 << age)
        };
        let closest = mask(&close[..CLOSEST]);
        self.close = mask(close);
        self.closest = closest;
    }

    /// The shares that routed to an expert, among the closest tokens, the close ones, and those that followed them.
    ///
    /// A layer that the present token has passed is one bit further on, so there each stands for its successor.
    pub(super) fn shares(&self, history: History) -> [f32; 3] {
        let share = |tokens: History, of: usize| (history & tokens).count_ones() as f32 / of as f32;
        [share(self.closest, CLOSEST), share(self.close, CLOSE), share(self.close >> 1, CLOSE)]
    }
}

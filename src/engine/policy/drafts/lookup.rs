//! Finds where the end of a text has been seen before. What followed it there is the draft.

/// A longer match says little more, and this bounds the search.
const LONGEST_COMPARED: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Match {
    /// Where the token that followed is.
    pub next: usize,
    pub length: usize,
}

/// The longest, and of those the latest.
pub(super) fn best_match(tokens: &[i32]) -> Option<Match> {
    let mut best: Option<Match> = None;
    for next in (1..tokens.len()).rev() {
        let pairs = tokens[..next].iter().rev().zip(tokens.iter().rev());
        let length = pairs.take(LONGEST_COMPARED).take_while(|(earlier, last)| earlier == last).count();
        if length > best.map_or(0, |best| best.length) {
            best = Some(Match { next, length });
        }
        if length == LONGEST_COMPARED {
            break;
        }
    }
    best
}

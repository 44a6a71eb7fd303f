//! Which requests may go on, where all share one KV cache. llama.cpp fails them all when it fills.

/// A request that has a slot.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Turn {
    /// Lower for those that came earlier.
    pub request: i32,
    pub slot: i32,
    /// What it will hold once its prompt and its next step are done.
    pub cells: u64,
    pub can_wait: bool,
    pub must_wait: bool,
}

/// The earliest come first. One always goes on, so that each finishes in the end.
pub(crate) fn decide(turns: &mut [Turn], cells: u64) {
    turns.sort_unstable_by_key(|turn| (turn.can_wait, turn.request));
    let mut taken = 0;
    for turn in turns {
        turn.must_wait = turn.can_wait && taken > 0 && taken + turn.cells > cells;
        if !turn.must_wait {
            taken += turn.cells;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each is a request, its cells and whether it can wait.
    fn waiting(requests: &[(i32, u64, bool)]) -> Vec<i32> {
        let turn = |&(request, cells, can_wait)| Turn { request, slot: 0, cells, can_wait, must_wait: false };
        let mut turns: Vec<Turn> = requests.iter().map(turn).collect();
        decide(&mut turns, 512);
        turns.iter().filter(|turn| turn.must_wait).map(|turn| turn.request).collect()
    }

    #[test]
    fn later_requests_wait_only_while_they_do_not_fit() {
        assert!(waiting(&[(7, 256, true), (3, 256, true)]).is_empty());
        assert_eq!(waiting(&[(7, 300, true), (3, 300, true), (9, 50, true)]), [7]);
        assert_eq!(waiting(&[(3, 600, true), (7, 1, true)]), [7]);
    }

    #[test]
    fn one_that_cannot_wait_comes_before_all() {
        assert_eq!(waiting(&[(3, 300, true), (7, 300, false), (9, 300, false)]), [3]);
    }
}

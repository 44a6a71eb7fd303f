//! When a pass through the model ends. One may span a server's batches, as long as they are all of one prompt.

/// A cancel loses its pass. A client that times out and asks again would never get through, unless batches are kept.
const MOST_CANCELS_IN_A_ROW: u32 = 2;

/// A batch that holds one request's prompt, and nothing else.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct LoneBatch {
    pub cancels_in_a_row: u32,
    pub has_more_text: bool,
    /// Since the server last looked at its queue.
    pub has_had_pass: bool,
    pub has_waiting_task: bool,
}

impl LoneBatch {
    pub(crate) fn may_be_cancelled(&self) -> bool {
        self.cancels_in_a_row < MOST_CANCELS_IN_A_ROW
    }

    /// Whether its pass stays open for the prompt's next batch. A request that waits gets its turn after one pass.
    pub(crate) fn waits_for_next(&self) -> bool {
        let has_had_its_turn = self.has_had_pass && self.has_waiting_task;
        self.has_more_text && self.may_be_cancelled() && !has_had_its_turn
    }

    /// The count starts again once a prompt has got through.
    pub(crate) fn cancels_after(&self, was_cancelled: bool) -> u32 {
        match (was_cancelled, self.has_more_text) {
            (true, _) => self.cancels_in_a_row + 1,
            (false, true) => self.cancels_in_a_row,
            (false, false) => 0,
        }
    }
}

/// Whether a micro-batch is the last of its pass. Outputs are read as soon as it returns, so one that has any must be.
pub(crate) fn ends_pass(outputs: u32, tokens_left_in_batch: u32, waits_for_next_batch: bool) -> bool {
    outputs > 0 || (tokens_left_in_batch == 0 && !waits_for_next_batch)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_that_keeps_timing_out_gets_through_in_the_end() {
        let mut batch = LoneBatch { has_more_text: true, ..LoneBatch::default() };
        for _ in 0..2 {
            assert!(batch.may_be_cancelled() && batch.waits_for_next());
            batch.cancels_in_a_row = batch.cancels_after(true);
        }
        batch.cancels_in_a_row = batch.cancels_after(false);
        assert!(!batch.may_be_cancelled() && !batch.waits_for_next());
        assert_eq!(LoneBatch { has_more_text: false, ..batch }.cancels_after(false), 0);
    }

    #[test]
    fn a_waiting_request_gets_its_turn_after_one_pass() {
        let batch = LoneBatch { has_more_text: true, has_waiting_task: true, ..LoneBatch::default() };
        assert!(batch.waits_for_next());
        assert!(!LoneBatch { has_had_pass: true, ..batch }.waits_for_next());
        assert!(LoneBatch { has_had_pass: true, has_waiting_task: false, ..batch }.waits_for_next());
    }

    #[test]
    fn a_pass_ends_at_an_output_or_when_nothing_follows() {
        assert!(ends_pass(1, 512, true) && ends_pass(0, 0, false));
        assert!(!ends_pass(0, 512, false) && !ends_pass(0, 0, true));
    }
}

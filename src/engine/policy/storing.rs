//! What of a server's slot may go to disk. Consent belongs to the text, so a slot is stored only as the text of a request
//! that has allowed it.

/// A slot's present request, or else its last, and how far the slot has got with it. Requests are known by number.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct SlotRequest {
    pub id: i32,
    /// The last request whose own prompt the slot has begun to hold. Until then it has an earlier one's text.
    pub begun_id: i32,
    pub saved_id: i32,
    /// Its `cache_prompt`.
    pub allows_caching: bool,
    pub is_completion: bool,
    /// It is one of several answers to one prompt, whose state is its parent's.
    pub is_child: bool,
    /// Such an adapter changes only the end of a prompt, so the state is not that of one set of adapters.
    pub has_activated_adapter: bool,
}

impl SlotRequest {
    pub(crate) fn uses_store(&self) -> bool {
        self.allows_caching && self.is_completion && !self.is_child && !self.has_activated_adapter
    }

    pub(crate) fn awaits_saving(&self) -> bool {
        self.uses_store() && self.begun_id == self.id && self.saved_id != self.id
    }
}

/// What a slot holds, in tokens.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct SlotContents {
    pub held: usize,
    /// Those that are not of an image or a sound.
    pub text: usize,
    pub computed: usize,
    /// In its request's prompt.
    pub asked: usize,
    /// The start that the two have in common.
    pub shared: usize,
}

impl SlotContents {
    /// Not so once the slot has been cleared, shifted or given another state, or if a failure has left it part-way.
    pub(crate) fn is_text_of_its_request(&self) -> bool {
        let is_all_text = self.held > 0 && self.text == self.held;
        let is_fully_computed = self.computed == self.held;
        let is_its_prompt = self.shared == self.held.min(self.asked);
        is_all_text && is_fully_computed && is_its_prompt
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slot_is_saved_once_and_only_for_a_request_that_allows_it_and_has_begun() {
        let request = SlotRequest {
            id: 7,
            begun_id: 7,
            saved_id: 3,
            allows_caching: true,
            is_completion: true,
            is_child: false,
            has_activated_adapter: false,
        };
        assert!(request.awaits_saving());
        for other in [
            SlotRequest { begun_id: 3, ..request },
            SlotRequest { saved_id: 7, ..request },
            SlotRequest { allows_caching: false, ..request },
            SlotRequest { is_completion: false, ..request },
            SlotRequest { is_child: true, ..request },
            SlotRequest { has_activated_adapter: true, ..request },
        ] {
            assert!(!other.awaits_saving());
        }
    }

    #[test]
    fn only_the_computed_text_of_the_request_and_its_reply_is_stored() {
        let answered = SlotContents { held: 120, text: 120, computed: 120, asked: 100, shared: 100 };
        assert!(answered.is_text_of_its_request());
        assert!(SlotContents { asked: 500, shared: 120, ..answered }.is_text_of_its_request());
        for other in [
            SlotContents { text: 90, ..answered },
            SlotContents { computed: 119, ..answered },
            SlotContents { shared: 4, ..answered },
            SlotContents { held: 0, text: 0, computed: 0, asked: 100, shared: 0 },
        ] {
            assert!(!other.is_text_of_its_request());
        }
    }
}

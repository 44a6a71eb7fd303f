//! A batch's routes, sorted by expert.

/// One use of an expert, in the layout that ggml's tiled kernels take.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Use {
    pub rank: u32,
    pub token: u32,
}

#[derive(Default)]
pub(crate) struct Uses {
    sorted: Vec<Use>,
    /// For the id -1, then for each expert, and then the end.
    starts: Vec<usize>,
}

impl Uses {
    /// A counting sort. The session has checked the ids.
    pub(super) fn sort(&mut self, ids: &[i32], top_k: usize, experts: usize) {
        self.starts.clear();
        self.starts.resize(experts + 2, 0);
        for id in ids {
            self.starts[(id + 1) as usize] += 1;
        }
        for index in 1..self.starts.len() {
            self.starts[index] += self.starts[index - 1];
        }
        // Each entry is now the end of its expert's uses, and filling them in backwards moves it to their start.
        self.sorted.resize(ids.len(), Use::default());
        for (index, id) in ids.iter().enumerate().rev() {
            let start = &mut self.starts[(id + 1) as usize];
            *start -= 1;
            self.sorted[*start] = Use { rank: (index % top_k) as u32, token: (index / top_k) as u32 };
        }
    }

    pub(crate) fn of(&self, expert: u32) -> &[Use] {
        &self.sorted[self.starts[expert as usize + 1]..self.starts[expert as usize + 2]]
    }

    pub(super) fn of_no_expert(&self) -> &[Use] {
        &self.sorted[..self.starts[1]]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_use_is_under_its_expert_in_the_order_of_the_batch() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut uses = Uses::default();
        for _ in 0..100 {
            let (top_k, experts) = (random.usize(1..5), random.i32(1..9));
            let ids: Vec<i32> = (0..top_k * random.usize(1..20)).map(|_| random.i32(-1..experts)).collect();
            uses.sort(&ids, top_k, experts as usize);
            for id in -1..experts {
                let found = if id < 0 { uses.of_no_expert() } else { uses.of(id as u32) };
                let places = found.iter().map(|used| used.token as usize * top_k + used.rank as usize);
                assert!(places.eq((0..ids.len()).filter(|&place| ids[place] == id)));
            }
        }
    }
}

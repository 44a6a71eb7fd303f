use super::simulated::{Fence, Simulated};
use crate::arena::tests::fixture::{EXPERTS, Fixture, LAYERS, TOP_K};
use crate::sizing::device::{DevicePlan, DeviceRequest, Schema};
use crate::tier::device::{BankOffset, Batch, Device, DeviceTier, Options, TierBelow};
use crate::{Arena, Config, PolicyKind, Result, Session};

pub(super) const OPTIONS: Options = Options { policy: PolicyKind::Slfu, admit_cold: true, demote: false, pin_l2: true };

/// Two schemas of two layers each, on one device or two.
struct Rig {
    fixture: Fixture,
    arena: Arena,
    session: Session,
    tier: DeviceTier,
    devices: Vec<Simulated>,
}

impl Rig {
    fn new(seed: u64, k: u32, l2_share: u64, options: Options) -> Self {
        let fixture = Fixture::paired(seed);
        let sizes = |layer: usize| fixture.layers[layer].parts.iter().map(|part| part.bytes);
        let schema = |index: usize| Schema {
            most_bank_slots: None,
            batch_experts: 0,
            device: index * (seed as usize % 2),
            first_bank: 3 * index as u32,
            top_k: TOP_K,
            experts: 2 * EXPERTS,
            expert_bytes: sizes(2 * index).sum(),
            layers: vec![2 * index, 2 * index + 1],
        };
        let schemas = [schema(0), schema(1)];
        let plan =
            DevicePlan::new(DeviceRequest { resident_slots: Some(k), ..DeviceRequest::default() }, &schemas).unwrap();
        let banks = (0..2).flat_map(|index| sizes(2 * index).map(move |bytes| (index, bytes)));
        let banks: Vec<usize> = banks
            .map(|(index, bytes)| bytes as usize * (plan.resident_slots[index] + plan.transient_slots) as usize)
            .collect();
        let devices: Vec<_> = (0..=seed % 2).map(|index| Simulated::new(seed + index, &banks)).collect();
        let arena = fixture.arena(
            (fixture.model.full_budget() * l2_share / 100).max(fixture.model.smallest_budget()),
            Config::default(),
        );
        let boxed = devices.iter().map(|device| Box::new(device.clone()) as Box<dyn Device>).collect();
        let tier = DeviceTier::new(&arena, options, &plan, &schemas, boxed).unwrap();
        Self { session: Session::new(&arena), fixture, arena, tier, devices }
    }

    fn layer(&mut self, layer: u32, ids: &[i32], only_lend: bool) -> Result<()> {
        let mut slots = [i32::MIN; EXPERTS as usize];
        let call = if only_lend { DeviceTier::lend } else { DeviceTier::place };
        call(&mut self.tier, &mut self.session, Batch { layer, ids, top_k: TOP_K }, &mut slots)?;
        let device = &self.devices[layer as usize / 2 % self.devices.len()];
        for &expert in ids.iter().filter(|&&expert| !only_lend || slots[expert as usize] >= 0) {
            for part in 0..3 {
                let truth = self.fixture.truth(layer, expert as u32, part);
                device.compute(
                    BankOffset { bank: layer / 2 * 3 + part, offset: slots[expert as usize] as usize * truth.len() },
                    truth,
                );
            }
        }
        Ok(())
    }

    fn step(&mut self, mut ids_for: impl FnMut() -> Vec<i32>, only_lend: bool) -> Result<()> {
        let outcome = (0..LAYERS).try_for_each(|layer| self.layer(layer, &ids_for(), only_lend));
        let ended = self.tier.end_step();
        self.session.end_step(false);
        outcome.and(ended)
    }

    /// Low numbers are hotter. Returns the errors.
    fn run(&mut self, seed: u64, steps: usize) -> Vec<String> {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut step = || {
            let (tokens, only_lend) = [(1, false), (1, false), (1, false), (2, false), (30, true)][random.usize(0..5)];
            let ids = || {
                (0..tokens * TOP_K).map(|_| random.i32(0..EXPERTS as i32).min(random.i32(0..EXPERTS as i32))).collect()
            };
            self.step(ids, only_lend).err().map(|error| error.to_string())
        };
        (0..steps).filter_map(|_| step()).collect()
    }

    fn wrong_reads(&self) -> usize {
        self.devices.iter().map(Simulated::wrong_reads).sum()
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.wrong_reads();
    }
}

fn any_rig(seed: u64) -> Rig {
    let mut random = fastrand::Rng::with_seed(seed);
    let options = Options {
        policy: *random.choice(PolicyKind::ALL).unwrap(),
        admit_cold: random.bool(),
        demote: random.bool(),
        pin_l2: random.bool(),
    };
    Rig::new(seed, [TOP_K, 8, 20][random.usize(0..3)], random.u64(0..60), options)
}

#[test]
fn compute_always_reads_the_right_expert() {
    for seed in 0..100 {
        let mut rig = any_rig(seed);
        assert_eq!((rig.run(seed, 40), rig.wrong_reads()), (vec![], 0), "seed {seed}");
        let stats = rig.arena.stats();
        let l1 = stats.l1.unwrap().tier;
        assert!(l1.hits > 0 && l1.resident <= l1.slots && l1.leases + stats.l2.leases == 0);
        assert_eq!(l1.misses, stats.l2.hits + stats.l2.misses);
    }
}

#[test]
fn removing_any_fence_is_noticed() {
    for fence in [
        Fence::ComputeAfterUpload,
        Fence::OverwriteAfterCompute,
        Fence::BufferAfterUpload,
        Fence::BufferAfterDownload,
        Fence::LeaseAfterUpload,
    ] {
        let goes_wrong = |seed| {
            let mut rig = any_rig(seed);
            rig.devices.iter().for_each(|device| device.remove(Some(fence)));
            rig.run(seed, 40);
            rig.wrong_reads() > 0
        };
        assert!((0..100).any(goes_wrong), "{fence:?}");
    }
}

#[test]
fn a_failing_device_is_named_and_never_corrupts_a_later_request() {
    for seed in 0..100 {
        let mut rig = any_rig(seed);
        rig.devices.iter().for_each(|device| device.fail_with_chance(0.02));
        let errors = rig.run(seed, 30);
        let is_named =
            |text: &String| ["layer 1", "bank ", "generation ", "injected"].iter().all(|word| text.contains(word));
        assert!(!errors.is_empty() && errors.iter().all(is_named), "{errors:?}");
        rig.devices.iter().for_each(|device| device.fail_with_chance(0.0));
        assert_eq!((rig.run(seed, 20), rig.wrong_reads()), (vec![], 0), "seed {seed}");
    }
}

#[test]
fn slfu_admits_only_a_candidate_that_strictly_beats_the_coldest() {
    let mut rig = Rig::new(0, 12, 100, OPTIONS);
    let mut holds_after = |ids: [i32; 3]| {
        rig.step(|| ids.to_vec(), false).unwrap();
        (0..6).filter(|&key| rig.arena.device_report().resident.contains(key)).collect::<Vec<_>>()
    };
    assert_eq!(holds_after([0, 1, 2]), [0, 1, 2]);
    assert_eq!(holds_after([0, 1, 3]), [0, 1, 2], "a tie is rejected");
    assert_eq!(holds_after([0, 1, 3]), [0, 1, 3]);
}

#[test]
fn without_cold_admission_a_first_use_never_enters_k() {
    let mut rig = Rig::new(0, 48, 100, Options { admit_cold: false, ..OPTIONS });
    for expected in [0, 12] {
        rig.step(|| vec![0, 1, 2], false).unwrap();
        assert_eq!(rig.arena.stats().l1.unwrap().tier.resident, expected);
    }
}

#[test]
fn more_misses_than_r_slots_borrow_from_k() {
    let mut rig = Rig::new(0, 12, 0, OPTIONS);
    for ids in [0..3, 3..12, 0..12] {
        rig.step(|| ids.clone().collect(), false).unwrap();
    }
    assert_eq!(rig.wrong_reads(), 0);
}

#[test]
fn demotion_keeps_the_tiers_apart_and_saves_reads() {
    let bytes_read = |demote| {
        let mut rig = Rig::new(2, 16, 40, Options { policy: PolicyKind::Lru, demote, ..OPTIONS });
        assert!(rig.run(2, 200).is_empty() && rig.wrong_reads() == 0);
        let in_both = (0..LAYERS * EXPERTS)
            .filter(|&key| rig.arena.device_report().resident.contains(key) && rig.arena.ram().is_complete(key))
            .count();
        let stats = rig.arena.stats();
        assert_eq!((in_both == 0, stats.l1.unwrap().bytes_downloaded > 0), (demote, demote));
        stats.source.bytes_read
    };
    assert!(bytes_read(true) < bytes_read(false));
}

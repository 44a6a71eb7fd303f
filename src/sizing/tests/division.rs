use crate::cache::layout::Layout;
use crate::sizing::device::{self, DevicePlan, DeviceRequest, Schema};
use crate::sizing::{ArenaLimits, Budget, HostMemory, RamRequest, pools};
use crate::{Code, Layer, MIB, Part, Result};

fn layer(block: u32, top_k: u32, part_bytes: &[u64]) -> Layer {
    // No part starts on a sector, as in most files.
    let part = |(index, &bytes): (u64, &u64)| Part { file: 0, offset: (index << 40) + 32, stride: bytes, bytes };
    Layer { block, experts: 64, top_k, parts: (0..).zip(part_bytes).map(part).collect() }
}

fn request(budget: Budget, host: HostMemory) -> RamRequest {
    RamRequest {
        limits: ArenaLimits { smallest: 10 * MIB, smallest_elastic: 18 * MIB, full: 1200 * MIB },
        budget,
        host,
        reserved_bytes: 0,
        can_shrink: true,
    }
}

const SERVER: HostMemory = HostMemory {
    compute_bytes: 30 * MIB,
    companion_bytes: 0,
    table_bytes: 0,
    prompt_cache_bytes: 8192 * MIB,
    checkpoint_bytes: 0,
    checkpoints: 32,
};

#[test]
fn the_smallest_arena_counts_the_padding_that_direct_reads_need() {
    let limits = ArenaLimits::of_layers(&[layer(0, 8, &[2_228_224; 3])]).unwrap();
    assert!(limits.check(51 * MIB).unwrap_err().to_string().ends_with("the smallest that works is 52 MiB"));
    limits.check(52 * MIB).unwrap();
}

#[test]
fn budgets_are_divided_without_waste_and_never_exceeded() {
    for seed in 0..50 {
        let mut random = fastrand::Rng::with_seed(seed);
        let layers: Vec<_> = (0..4).map(|block| layer(block, 3, &[random.u64(8..60_000); 3])).collect();
        let layout = Layout::new(&layers, 1).unwrap();
        let ArenaLimits { smallest, full, .. } = ArenaLimits::of(&layout);
        assert_eq!(pools::divide(&layout, smallest - 1).unwrap_err().code(), Code::BudgetTooSmall);
        for bytes in [smallest, random.u64(smallest..full), full, u64::MAX] {
            let pools = pools::divide(&layout, bytes).unwrap();
            let used: u64 = pools.iter().map(|pool| pool.bytes(pool.shape.slots)).sum();
            assert!(used <= bytes && bytes.min(full) - used < smallest, "{used} of {bytes}");
            assert!(bytes < full || pools.iter().all(|pool| pool.is_complete()));
        }
    }
}

#[test]
fn everything_that_grows_is_in_the_sum() {
    let host = HostMemory { companion_bytes: 20 * MIB, table_bytes: 900 * MIB, checkpoint_bytes: 30 * MIB, ..SERVER };
    let division = RamRequest { reserved_bytes: 5 * MIB, ..request(Budget::Automatic, host) }.divide(1024 * MIB);
    assert_eq!(
        division.sum(),
        "1024 MiB available - 30 MiB for compute - 20 MiB for the draft model and image encoder \
         - 64 MiB for rows of lookup tables - 5 MiB reserved by the host - 64 MiB margin = 841 MiB"
    );
    assert_eq!(division.arena_bytes().unwrap(), 841 * MIB);
}

#[test]
fn an_arena_that_cannot_shrink_leaves_room_for_conversations_at_start() {
    let host = HostMemory { prompt_cache_bytes: 100 * MIB, checkpoint_bytes: 5 * MIB, ..SERVER };
    let arena_mib = |budget, host| {
        let division = RamRequest { can_shrink: false, ..request(budget, host) }.divide(1024 * MIB);
        division.arena_bytes().unwrap() / MIB
    };
    assert_eq!(arena_mib(Budget::Automatic, host), 1024 - 30 - 64 - 100 - 32 * 5);
    assert_eq!(arena_mib(Budget::Automatic, SERVER), 10);
    assert_eq!(arena_mib(Budget::Fixed(600 * MIB), SERVER), 600);
}

#[test]
fn what_cannot_fit_is_refused_with_the_sum() {
    let arena_bytes = |budget, mib: u64| request(budget, HostMemory::default()).divide(mib * MIB).arena_bytes();
    let error = arena_bytes(Budget::Automatic, 50).unwrap_err();
    assert!(error.to_string().contains("50 MiB available - 48 MiB margin = 2 MiB"), "{error}");
    assert_eq!(arena_bytes(Budget::Fixed(51 * MIB), 50).unwrap_err().code(), Code::OutOfMemory);
    assert_eq!(arena_bytes(Budget::Ceiling(51 * MIB), 50).unwrap(), 18 * MIB);
    assert_eq!(arena_bytes(Budget::Ceiling(51 * MIB), 17).unwrap_err().code(), Code::OutOfMemory);
    assert!(request(Budget::NO_CEILING, SERVER).divide(47 * MIB).arena_bytes().is_err());
    assert_eq!(request(Budget::NO_CEILING, SERVER).divide(48 * MIB).arena_bytes().unwrap(), 18 * MIB);
    assert_eq!(arena_bytes(Budget::Ceiling(9 * MIB), 5000).unwrap_err().code(), Code::BudgetTooSmall);
}

#[test]
fn the_fullest_device_sets_an_automatic_budget() {
    let schema = |device| Schema {
        most_bank_slots: None,
        batch_experts: 0,
        device,
        first_bank: 0,
        top_k: 2,
        experts: 400,
        expert_bytes: MIB,
        layers: vec![0, 1, 2, 3],
    };
    let budget = |free_mib: [u64; 2]| {
        device::automatic_budget(
            &[schema(0), schema(1)],
            &free_mib.map(|mib| (mib * MIB).saturating_sub(device::USUAL_RESERVE)),
        )
    };
    // Each keeps 1 GiB and a layer of 100 MiB free.
    assert_eq!(budget([1224, 1324]).unwrap(), 200 * MIB);
    // With eight layers' worth to spare, it keeps two.
    assert_eq!([1823, 1824].map(|mib| budget([mib, 9000]).unwrap() / MIB), [1398, 1200]);
    assert_eq!(budget([1000, 9000]).unwrap(), 1);
    assert_eq!(budget([9000, 9000]).unwrap(), 1600 * MIB);
}

#[test]
fn device_plans_keep_the_rules_and_the_budget() {
    let schema = |experts, expert_bytes| Schema {
        most_bank_slots: None,
        batch_experts: 0,
        device: 0,
        first_bank: 0,
        top_k: 6,
        experts,
        expert_bytes,
        layers: vec![],
    };
    let schemas = [schema(3000, 1 << 20), schema(1000, 2 << 20)];
    let plan = |resident_slots, budget_mib: Option<u64>, transient_slots, ring_buffers| {
        DevicePlan::new(
            DeviceRequest {
                resident_slots,
                budget_bytes: budget_mib.map(|mib| mib << 20),
                transient_slots,
                ring_buffers,
            },
            &schemas,
        )
    };
    assert_eq!(plan(Some(216), None, Some(12), Some(12)).unwrap().resident_slots, [162, 54]);
    let refusal = |outcome: Result<DevicePlan>| outcome.unwrap_err().to_string();
    assert!(refusal(plan(Some(5), None, None, None)).contains("at least top-k"));
    assert!(refusal(plan(Some(6), None, Some(11), None)).contains("R is 11, and must be at least 2 x top-k"));
    assert!(refusal(plan(Some(6), None, None, Some(11))).contains("P is 11"));
    assert!(refusal(plan(Some(6), Some(100), None, None)).contains("one or the other"));
    assert!(refusal(plan(None, Some(1), None, None)).ends_with("47 MiB"));
    assert_eq!(plan(None, Some(46), None, None).unwrap_err().code(), Code::BudgetTooSmall);
    for mib in [47, 100, 1001] {
        assert!(((mib - 1) << 20..=mib << 20).contains(&plan(None, Some(mib), None, None).unwrap().bytes));
    }
}

#[test]
fn a_large_l1_is_cut_into_banks_that_the_device_can_hold() {
    let schema = |layers: usize, most| Schema {
        device: 0,
        first_bank: 0,
        top_k: 2,
        experts: 100 * layers as u32,
        expert_bytes: MIB,
        layers: (0..layers).collect(),
        most_bank_slots: Some(most),
        batch_experts: 0,
    };
    let request = |k| device::DeviceRequest { resident_slots: Some(k), ..Default::default() };
    let pieces = |k, most| device::pieces_of(request(k), &[schema(10, most)]).unwrap()[0];
    assert_eq!([pieces(200, 205), pieces(201, 205), pieces(600, 205), pieces(1000, 55)], [1, 2, 4, 10]);

    let plan = device::DevicePlan::new(request(1000), &[schema(1, 55), schema(3, 205)]).unwrap();
    assert_eq!(plan.resident_slots, [50, 200]);
    let refusal = device::DevicePlan::new(request(2), &[schema(1, 5)]).unwrap_err();
    assert!(refusal.to_string().contains("holds only 5 experts"));
}

#[test]
fn every_l1_that_is_accepted_holds_the_longest_decode_batch() {
    let schema = |experts| Schema {
        device: 0,
        first_bank: 0,
        top_k: 8,
        experts,
        expert_bytes: MIB,
        layers: vec![],
        most_bank_slots: None,
        batch_experts: 32,
    };
    let schemas = [schema(5000), schema(128)];
    let mut accepted = 0;
    for size in 1..100 {
        let by_slots = DeviceRequest { resident_slots: Some(size), ..DeviceRequest::default() };
        let with_r = DeviceRequest { transient_slots: Some(16), ..by_slots };
        let by_bytes = DeviceRequest { budget_bytes: Some(u64::from(size) * MIB), ..DeviceRequest::default() };
        let plans = [by_slots, with_r, by_bytes].map(|request| DevicePlan::new(request, &schemas));
        assert_eq!(plans.each_ref().map(Result::is_ok), [size >= 8, size >= 32, size >= 67], "{size}");
        for plan in plans.into_iter().flatten() {
            assert!(plan.resident_slots.iter().all(|slots| slots + plan.transient_slots >= 32));
            assert!(plan.resident_slots.iter().sum::<u32>() <= size && plan.bytes <= plan.budget_bytes);
            accepted += 1;
        }
    }
    assert!(accepted > 100);
}

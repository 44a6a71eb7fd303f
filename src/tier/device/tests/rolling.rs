use super::simulated::{Fence, Simulated};
use crate::Config;
use crate::arena::tests::fixture::Fixture;
use crate::tier::device::{BankOffset, RolledLayer, Roller, Span};

/// Returns how often a layer found another's weights in its bank, and how many passes failed.
fn roll(seed: u64, removed: Option<Fence>, failure_chance: f32) -> (usize, usize) {
    let (fixture, device) = (Fixture::new(0), Simulated::new(seed, &[64, 64]));
    device.remove(removed);
    device.fail_with_chance(failure_chance);
    let images: Vec<Vec<u8>> = (0..1 + seed as u8 % 7).map(|layer| vec![layer + 1; 64 - usize::from(layer)]).collect();
    let layers =
        (0..).zip(&images).map(|(block, image)| RolledLayer { block, image: Span::new(image.as_ptr(), image.len()) });
    let arena = fixture.arena(fixture.model.smallest_budget(), Config::default());
    let mut roller = Roller::new(&arena, Box::new(device.clone()), layers.collect());
    let mut pass = || {
        images.iter().enumerate().try_for_each(|(index, image)| {
            roller.enter(index).map(|()| device.compute(BankOffset { bank: index as u32 % 2, offset: 0 }, image))
        })
    };
    let errors: Vec<String> = (0..50).filter_map(|_| pass().err()).map(|error| error.to_string()).collect();
    assert!(
        errors.iter().all(|text| ["layer ", "bank ", "generation ", "injected"].iter().all(|word| text.contains(word)))
    );
    (device.wrong_reads(), errors.len())
}

#[test]
fn every_layer_finds_its_own_weights_even_after_failures() {
    for seed in 0..40 {
        assert_eq!(roll(seed, None, 0.0), (0, 0), "seed {seed}");
        assert!(matches!(roll(seed, None, 0.05), (0, 1..50)), "seed {seed}");
    }
}

#[test]
fn removing_either_fence_is_noticed() {
    for fence in [Fence::ComputeAfterUpload, Fence::OverwriteAfterCompute] {
        assert!((0..40).any(|seed| roll(seed, Some(fence), 0.0).0 > 0), "{fence:?}");
    }
}

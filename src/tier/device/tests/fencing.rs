use super::simulated::Simulated;
use crate::tier::device::fences::{FailurePlace, FencedDevice};

#[test]
fn a_missing_or_stale_fence_refuses_the_overwrite() {
    let mut device = FencedDevice::new(Box::new(Simulated::new(0, &[])));
    for _ in 0..2 {
        let reader = device.announce_reader();
        let error = device
            .copy_after(reader)
            .map_err(FailurePlace { block: 7, bank: 1, generation: reader }.in_stage("fence"))
            .unwrap_err();
        assert!(
            error.to_string().contains(&format!("layer 7, bank 1, generation {reader}, cause: its fence is missing"))
        );
        device.fence_readers().unwrap();
        device.copy_after(reader).unwrap();
    }
}

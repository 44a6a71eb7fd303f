use crate::arena::tests::fixture::{EXPERTS, Fixture, TOP_K};
use crate::sizing::device::{DevicePlan, DeviceRequest, Schema};

/// A plan that has only the fixture's first layer on a device.
pub(super) fn plan_first_layer(fixture: &Fixture, resident_slots: u32) -> (DevicePlan, [Schema; 1]) {
    let expert_bytes = fixture.layers[0].parts.iter().map(|part| part.bytes).sum();
    let schemas = [Schema {
        most_bank_slots: None,
        batch_experts: 0,
        device: 0,
        first_bank: 0,
        top_k: TOP_K,
        experts: EXPERTS,
        expert_bytes,
        layers: vec![0],
    }];
    let request = DeviceRequest { resident_slots: Some(resident_slots), ..DeviceRequest::default() };
    (DevicePlan::new(request, &schemas).unwrap(), schemas)
}

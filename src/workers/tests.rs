//! The parser, against messages that are damaged at random.

use super::message::{MOST_MESSAGE_BYTES, MOST_RUNS, Opening, Order, PlacedExperts, Request, Run, Span};
use crate::engine::policy::host_memory::RamUse;
use crate::sizing::one_pass::PassSize;

const BUFFERS: [Span; 2] = [Span { address: 4096, bytes: 1000 }, Span { address: u64::MAX - 500, bytes: 500 }];
const EDGES: [&str; 12] = [
    "0",
    "-1",
    "4095",
    "5096",
    "1001",
    "4294967295",
    "4294967296",
    "18446744073709551615",
    "1e400",
    "[[",
    "null",
    "\0",
];

fn opening(addresses: &[u64]) -> Request {
    let placed = |(block, &address)| PlacedExperts {
        name: format!("blk.{block}.ffn_up_exps.weight"),
        kind: 8,
        shape: [64, 32, 8],
        address,
    };
    let experts = addresses.iter().enumerate().map(placed).collect();
    let dense = Span { address: 4096, bytes: 100 };
    Request::Open(Opening { experts, dense, top_k_by_block: vec![2, 2], gating: 0, checks_tensors: false })
}

fn good_requests() -> Vec<Request> {
    let span = Span { address: 4200, bytes: 896 };
    let size = PassSize { batches: 2, tokens: 1024, carry_bytes: 9000, record_bytes: 70, uploads_experts: false };
    vec![
        Request::Greet,
        opening(&[4224, 4288]),
        Request::Start { ram: RamUse::default(), micro_batch_tokens: 512 },
        Request::BeginPass(size),
        Request::Order(Order::BeginStep { tokens: 1, is_dry_run: false }),
        Request::Order(Order::StoreCarry { offset: 64, from: span }),
        Request::Order(Order::LoadCarry { offset: 64, to: span }),
        Request::Order(Order::Fill { address: 4096, runs: vec![[7, 200].into(), [0, 50].into()] }),
    ]
}

fn parse(request: &Request) -> anyhow::Result<Request> {
    Request::parse(&serde_json::to_vec(request).unwrap(), &BUFFERS)
}

/// With numbers that cannot overflow.
fn lies_in_a_buffer(address: u64, bytes: u128) -> bool {
    let end = u128::from(address) + bytes;
    BUFFERS.iter().any(|buffer| address >= buffer.address && end <= u128::from(buffer.address + buffer.bytes))
}

fn touches_only_buffers(request: &Request) -> bool {
    match request {
        Request::Open(opening) => {
            let are_experts_inside = opening.experts.iter().all(|placed| lies_in_a_buffer(placed.address, 1));
            are_experts_inside && lies_in_a_buffer(opening.dense.address, opening.dense.bytes.into())
        }
        Request::Order(Order::StoreCarry { from: span, .. } | Order::LoadCarry { to: span, .. }) => {
            lies_in_a_buffer(span.address, span.bytes.into())
        }
        Request::Order(Order::Fill { address, runs }) => {
            lies_in_a_buffer(*address, runs.iter().map(|run| u128::from(run.repeats) * 4).sum())
        }
        _ => true,
    }
}

fn damage(text: &mut Vec<u8>, random: &mut fastrand::Rng) {
    let start = random.usize(..text.len());
    let digits = text[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    match random.u8(..4) {
        0 => text[start] = random.u8(..),
        1 => text.truncate(start + 1),
        2 => drop(text.splice(start..start + digits, random.u16(..6000).to_string().into_bytes())),
        _ => drop(text.splice(start..start + digits, EDGES[random.usize(..EDGES.len())].bytes())),
    }
}

#[test]
fn what_a_server_sends_is_taken() {
    for request in good_requests() {
        assert_eq!(format!("{:?}", parse(&request).unwrap()), format!("{request:?}"));
    }
}

#[test]
fn a_damaged_request_is_refused_or_stays_within_the_buffers() {
    let mut random = fastrand::Rng::with_seed(27);
    let good: Vec<Vec<u8>> = good_requests().iter().map(|request| serde_json::to_vec(request).unwrap()).collect();
    let mut taken = 0;
    for _ in 0..200_000 {
        let mut text = good[random.usize(..good.len())].clone();
        for _ in 0..random.u8(1..4) {
            damage(&mut text, &mut random);
        }
        if let Ok(request) = Request::parse(&text, &BUFFERS) {
            assert!(touches_only_buffers(&request), "{request:?}");
            taken += 1;
        }
    }
    assert!(taken > 1000, "only {taken} got past the syntax");
}

#[test]
fn each_refusal_names_its_cause() {
    let wrapping = Span { address: u64::MAX - 10, bytes: 4200 };
    for (request, cause) in [
        (opening(&[4224, 4224]), "given twice"),
        (opening(&[5096]), "none of its buffers"),
        (Request::Order(Order::LoadCarry { offset: 0, to: wrapping }), "none of its buffers"),
        (Request::Order(Order::LoadCarry { offset: u64::MAX, to: BUFFERS[0] }), "the limit is"),
        (Request::Order(Order::BeginStep { tokens: u32::MAX, is_dry_run: true }), "the limit is"),
    ] {
        assert!(parse(&request).unwrap_err().to_string().contains(cause), "{request:?}");
    }
    assert!(Request::parse(&vec![b' '; MOST_MESSAGE_BYTES + 1], &BUFFERS).is_err());
    assert!(Request::parse(&vec![b'['; 100_000], &BUFFERS).is_err());
}

#[test]
fn the_longest_fill_fits_a_message() {
    let runs = vec![Run { word: u32::MAX, repeats: u32::MAX }; MOST_RUNS];
    let fill = Request::Order(Order::Fill { address: u64::MAX, runs });
    assert!(serde_json::to_vec(&fill).unwrap().len() <= MOST_MESSAGE_BYTES);
}

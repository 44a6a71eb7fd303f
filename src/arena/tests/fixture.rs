//! A small model of random bytes on fake storage, and requests that check every byte that they are lent.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::source::fake::FakeFile;
use crate::{Arena, Config, Layer, Log, Model, Part, Result, RouterWeights, Session};

pub(crate) const LAYERS: u32 = 4;
pub(crate) const EXPERTS: u32 = 12;
pub(crate) const TOP_K: u32 = 3;
const PARTS: u32 = 3;

/// Long enough for any machine, and short enough that a test fails instead of hanging.
pub(crate) const PATIENCE: Duration = Duration::from_secs(20);

#[track_caller]
pub(crate) fn wait_until(mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < PATIENCE, "it never happened");
        std::thread::sleep(Duration::from_micros(200));
    }
}

pub(crate) struct Fixture {
    pub bytes: Vec<u8>,
    pub file: FakeFile,
    pub model: Arc<Model>,
    pub warnings: Arc<Mutex<String>>,
    pub layers: Vec<Layer>,
}

impl Fixture {
    /// Offsets are unaligned, sizes differ by layer, odd layers are expert-major, and the file has no final pad.
    pub(crate) fn new(seed: u64) -> Self {
        Self::build(seed, 1, 8..6000, &[1, 3])
    }

    /// Layers 0 and 1 have the same part sizes, and so do 2 and 3.
    pub(crate) fn paired(seed: u64) -> Self {
        Self::build(seed, 2, 8..6000, &[1, 3])
    }

    /// All layers are alike, so they share a pool.
    pub(crate) fn uniform(seed: u64) -> Self {
        Self::build(seed, LAYERS, 8..6000, &[])
    }

    /// Large enough that the samples taken at start cover little of it.
    pub(crate) fn large(seed: u64) -> Self {
        Self::build(seed, 1, 60_000..90_000, &[1, 3])
    }

    /// So many `neighbours` in a row have the same part sizes.
    fn build(seed: u64, neighbours: u32, part_bytes: Range<u64>, expert_major: &[u32]) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut end = random.u64(0..5000);
        let mut layers = Vec::new();
        for block in 0..LAYERS {
            let mut for_sizes = fastrand::Rng::with_seed(seed * 100 + u64::from(block / neighbours));
            let sizes: Vec<u64> = (0..PARTS).map(|_| for_sizes.u64(part_bytes.clone())).collect();
            let (mut parts, mut offset, whole) = (Vec::new(), end, sizes.iter().sum::<u64>());
            for bytes in sizes {
                let is_packed = expert_major.contains(&block);
                parts.push(Part { file: 0, offset, stride: if is_packed { whole } else { bytes }, bytes });
                offset += if is_packed { bytes } else { bytes * u64::from(EXPERTS) };
            }
            end += whole * u64::from(EXPERTS);
            layers.push(Layer { block: block + 10, experts: EXPERTS, top_k: TOP_K, parts });
        }
        let mut bytes = vec![0; end as usize];
        random.fill(&mut bytes);
        let (file, (log, warnings)) = (FakeFile::new(bytes.clone(), seed), Log::recording());
        let model = Model::on(&layers, vec![Box::new(file.clone())], log).unwrap();
        // An expert's score is the input at its own number.
        let identity: Vec<f32> = (0..EXPERTS * EXPERTS).map(|at| f32::from(at / EXPERTS == at % EXPERTS)).collect();
        for layer in 0..LAYERS {
            model.set_router(layer, &RouterWeights { weights: &identity, ..RouterWeights::default() }).unwrap();
        }
        Self { bytes, file, model, warnings, layers }
    }

    pub(crate) fn truth(&self, layer: u32, expert: u32, part: u32) -> &[u8] {
        let Part { offset, stride, bytes, .. } = self.layers[layer as usize].parts[part as usize];
        &self.bytes[(offset + stride * u64::from(expert)) as usize..][..bytes as usize]
    }

    pub(crate) fn arena(&self, budget: u64, config: Config) -> Arena {
        Arena::new(&self.model, &Config { budget_bytes: Some(budget), ..config }).unwrap()
    }

    /// One layer of a batch, in two passes as a host makes them. The forecast points at `expected`.
    pub(crate) fn layer(&self, session: &mut Session, layer: u32, ids: &[i32], expected: &[i32]) -> Result<()> {
        session.route(layer, ids, TOP_K)?;
        for parts in [0b011, 0b100] {
            let mut lent = Vec::new();
            loop {
                let wave = session.wave(parts)?;
                for (index, lease) in wave.leases().iter().enumerate() {
                    lent.push(lease.expert() as i32);
                    for part in (0..PARTS).filter(|part| parts >> part & 1 == 1) {
                        let truth = self.truth(layer, lease.expert(), part);
                        assert!(wave.wait(index, part)? == truth, "wrong bytes for {lease:?}, part {part}");
                    }
                }
                let remaining = wave.remaining();
                let scores = |ids: &[i32]| (0..EXPERTS as i32).map(|expert| f32::from(ids.contains(&expert))).collect();
                let inputs: Vec<Vec<f32>> = expected.chunks(TOP_K as usize).map(scores).collect();
                session.forecast(inputs.iter().map(Vec::as_slice))?;
                if remaining == 0 {
                    break;
                }
            }
            let mut routed = ids.to_vec();
            routed.sort_unstable();
            routed.dedup();
            lent.sort_unstable();
            assert_eq!(lent, routed, "each routed expert is lent once per pass");
        }
        Ok(())
    }

    pub(crate) fn read_every_expert(&self, arena: &Arena) {
        let all: Vec<i32> = (0..EXPERTS as i32).collect();
        for layer in 0..LAYERS {
            self.layer(&mut Session::new(arena), layer, &all, &all).unwrap();
        }
    }

    /// One pass through the model with random routes, whose forecasts are right or else random too.
    pub(crate) fn step(
        &self,
        session: &mut Session,
        random: &mut fastrand::Rng,
        tokens: usize,
        foresight: bool,
    ) -> Result<()> {
        let mut draw = || {
            (0..tokens).flat_map(|_| random.choose_multiple(0..EXPERTS as i32, TOP_K as usize)).collect::<Vec<i32>>()
        };
        let mut ids = draw();
        let outcome = (0..LAYERS).try_for_each(|layer| {
            let (next, decoy) = (draw(), draw());
            self.layer(session, layer, &ids, if foresight { &next } else { &decoy })?;
            ids = next;
            Ok(())
        });
        session.end_step(outcome.is_ok());
        outcome
    }
}

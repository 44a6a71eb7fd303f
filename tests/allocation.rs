//! Once an arena and a session exist, serving tokens allocates nothing on the host's thread or the readers'.
//! The SSD tier's writer is left out: it is not on the way of any token.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use expert_arena::{Arena, Config, Layer, Log, Model, Part, PolicyKind, RouterWeights, Session, SsdConfig};

const LAYERS: u32 = 4;
const EXPERTS: u32 = 32;
const EXPERT_BYTES: u64 = 4096;
const WIDTH: usize = 8;
const THREADS: usize = 16;

struct Counting;

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Ordering::Relaxed);
        // SAFETY: as above.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn model_in(directory: &Path, router_weights: &[f32]) -> Arc<Model> {
    let path = directory.join("model");
    let layer_bytes = u64::from(EXPERTS) * EXPERT_BYTES;
    std::fs::write(&path, vec![1; LAYERS as usize * layer_bytes as usize]).unwrap();
    let layer = |block: u32| {
        let part = Part { file: 0, offset: u64::from(block) * layer_bytes, stride: EXPERT_BYTES, bytes: EXPERT_BYTES };
        Layer { block, experts: EXPERTS, top_k: 4, parts: vec![part] }
    };
    let model = Model::open(&[path], &(0..LAYERS).map(layer).collect::<Vec<_>>(), Log::default()).unwrap();
    let mut router = RouterWeights::default();
    router.weights = router_weights;
    for layer in 0..LAYERS {
        model.set_router(layer, &router).unwrap();
    }
    model
}

fn allocations_in(steps: usize, session: &mut Session, inputs: &[f32]) -> usize {
    let mut random = fastrand::Rng::with_seed(steps as u64);
    let before = ALLOCATIONS.load(Ordering::Relaxed);
    for step in 0..steps {
        let tokens = [1, 1, 4, 30][step % 4];
        for layer in 0..LAYERS {
            let ids: [i32; 120] = std::array::from_fn(|_| random.i32(0..EXPERTS as i32));
            session.route(layer, &ids[..tokens * 4], 4).unwrap();
            let wave = session.wave(1).unwrap();
            for index in 0..wave.leases().len() {
                assert_eq!(wave.wait(index, 0).unwrap()[0], 1);
            }
            session.forecast(inputs.chunks(WIDTH).take(tokens)).unwrap();
        }
        session.end_step(true);
    }
    ALLOCATIONS.load(Ordering::Relaxed) - before
}

#[test]
fn tokens_allocate_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let weights: Vec<f32> = (0..EXPERTS as usize * WIDTH).map(|_| random.f32()).collect();
    let model = model_in(directory.path(), &weights);
    let ssd = SsdConfig::new(directory.path().join("ssd"));
    model.warm_ssd(&ssd, None, |_| ()).unwrap();

    for &policy in PolicyKind::ALL {
        let mut config = Config::default();
        config.budget_bytes = Some(model.full_budget() / 3);
        config.policy = policy;
        config.elastic = true;
        config.trace = Some(directory.path().join("trace"));
        // On Windows, the standard library allocates to open a file by name, as each SSD hit does.
        if policy == PolicyKind::default() && cfg!(unix) {
            config.ssd = Some(ssd.clone());
        }
        let mut session = Session::new(&Arena::new(&model, &config).unwrap());
        allocations_in(100, &mut session, &weights);
        // A thread allocates as it starts and when it first sleeps, which can be late on a busy machine. That is a few
        // times for each thread, where one allocation in every fourth step would be many times more.
        let allocations = allocations_in(16 * THREADS, &mut session, &weights);
        assert!(allocations < THREADS, "{policy}: {allocations}");
    }
}

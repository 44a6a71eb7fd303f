//! Once an arena and a session exist, serving tokens allocates nothing, on any thread.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering};

use expert_arena::{Arena, Config, Layer, Log, Model, Part, PolicyKind, RouterWeights, Session};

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

#[test]
fn tokens_allocate_nothing() {
    let file = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    std::fs::write(&file, vec![1; 4 * 32 * 4096]).unwrap();
    let part = |block: u32| Part { file: 0, offset: u64::from(block) * 32 * 4096, stride: 4096, bytes: 4096 };
    let layers: Vec<Layer> =
        (0..4).map(|block| Layer { block, experts: 32, top_k: 4, parts: vec![part(block)] }).collect();
    let model = Model::open(&[file.to_path_buf()], &layers, Log::default()).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let weights: Vec<f32> = (0..32 * 8).map(|_| random.f32()).collect();
    let mut router = RouterWeights::default();
    router.weights = &weights;
    (0..4).for_each(|layer| model.set_router(layer, &router).unwrap());

    for &policy in PolicyKind::ALL {
        let mut config = Config::default();
        (config.budget_bytes, config.policy) = (Some(model.full_budget() / 3), policy);
        let mut session = Session::new(&Arena::new(&model, &config).unwrap());
        let mut allocations_in = |steps: usize| {
            let before = ALLOCATIONS.load(Ordering::Relaxed);
            for step in 0..steps {
                let tokens = [1, 1, 4, 30][step % 4];
                for layer in 0..4 {
                    let ids: [i32; 120] = std::array::from_fn(|_| random.i32(0..32));
                    session.route(layer, &ids[..tokens * 4], 4).unwrap();
                    let wave = session.wave(1).unwrap();
                    (0..wave.leases().len()).for_each(|index| assert_eq!(wave.wait(index, 0).unwrap()[0], 1));
                    session.forecast(weights.chunks(8).take(tokens)).unwrap();
                }
                session.end_step(true);
            }
            ALLOCATIONS.load(Ordering::Relaxed) - before
        };
        // A thread allocates as it starts and when it first sleeps, which can be late on a busy machine.
        assert!((0..5).any(|_| allocations_in(40) == 0), "{policy}");
    }
}

//! Seeded random walks of the core, beside a model that is too simple to be wrong.

use std::collections::HashMap;

use super::policy::PolicyKind;
use super::slots::StaleLease;
use super::*;

/// What the model knows of a resident expert.
#[derive(Default)]
struct Resident {
    slot: SlotId,
    leases: u32,
    ready: ExtentSet,
    reading: ExtentSet,
}

impl Resident {
    fn is_busy(&self) -> bool {
        self.leases > 0 || !self.reading.is_empty()
    }
}

struct Walk {
    random: fastrand::Rng,
    keys: Keys,
    shapes: Vec<PoolShape>,
    cache: Cache,
    model: HashMap<Key, Resident>,
    leases: Vec<(Key, Lease)>,
    reads: Vec<(Key, usize)>,
    stale: Vec<Lease>,
    retired: [Vec<SlotId>; 2],
}

impl Walk {
    fn new(seed: u64, policy: PolicyKind) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let keys = Keys::new((0..4).map(|_| random.u32(1..12)));
        let shapes = vec![
            PoolShape { layers: vec![0, 2, 3], slots: random.u32(1..14) },
            PoolShape { layers: vec![1], slots: random.u32(1..4) },
        ];
        let cache = Cache::new(&keys, &shapes, policy);
        Self {
            random,
            keys,
            shapes,
            cache,
            model: HashMap::new(),
            leases: vec![],
            reads: vec![],
            stale: vec![],
            retired: Default::default(),
        }
    }

    fn pool(&self, key: Key) -> usize {
        usize::from(self.keys.layer(key) == 1)
    }

    fn record(&mut self) {
        let (layer, mut routes) = (self.random.usize(0..4), Routes::new(12));
        routes.restart(layer, [1, 3, 200][self.random.usize(0..3)]);
        for _ in 0..3 {
            routes.add(self.random.u32(0..self.keys.of_layer(layer).len() as u32), 1);
        }
        self.cache.record(&routes);
    }

    fn lease(&mut self) {
        let key = self.random.u32(0..self.keys.count() as u32);
        let neighbours = || self.model.iter().filter(|&(&other, _)| self.pool(other) == self.pool(key));
        let (residents, busy) = (neighbours().count(), neighbours().filter(|(_, other)| other.is_busy()).count());
        let slots = self.shapes[self.pool(key)].slots as usize - self.retired[self.pool(key)].len();
        let Some(lease) = self.cache.lease(key) else {
            return assert!(busy == slots && !self.model.contains_key(&key), "refused although a slot was idle");
        };
        assert_eq!(usize::from(lease.slot() >= self.shapes[0].slots), self.pool(key), "a slot of the wrong size");
        assert!(!self.retired[self.pool(key)].contains(&lease.slot()), "a retired slot was leased");
        for (_, victim) in self.model.extract_if(|&other, resident| other != key && resident.slot == lease.slot()) {
            assert!(!victim.is_busy(), "a slot was reused under a reader");
            assert_eq!(residents, slots, "evicted although a slot was free");
        }
        let resident = self.model.entry(key).or_insert(Resident { slot: lease.slot(), ..Resident::default() });
        assert_eq!(resident.slot, lease.slot(), "an expert got a second slot");
        resident.leases += 1;
        self.leases.push((key, lease));
    }

    fn release(&mut self) {
        let Some(index) = self.random.choice(0..self.leases.len()) else { return };
        let (key, lease) = self.leases.swap_remove(index);
        assert_eq!(self.cache.release(lease), Ok(()));
        let resident = self.model.get_mut(&key).unwrap();
        resident.leases -= 1;
        if resident.leases == 0 {
            self.stale.push(lease);
        }
    }

    fn begin_reads(&mut self) {
        let Some(&(key, lease)) = self.random.choice(&self.leases) else { return };
        let (wanted, resident) = (ExtentSet(self.random.u8(1..8)), self.model.get_mut(&key).unwrap());
        let began = self.cache.begin_reads(lease, wanted).unwrap();
        assert_eq!(began.0, wanted.0 & !resident.ready.0 & !resident.reading.0, "a read was repeated or missed");
        resident.reading = resident.reading | began;
        self.reads.extend(began.iter().map(|extent| (key, extent)));
    }

    fn finish_read(&mut self) {
        let Some(index) = self.random.choice(0..self.reads.len()) else { return };
        let ((key, extent), succeeded) = (self.reads.swap_remove(index), self.random.u8(0..5) > 0);
        let resident = self.model.get_mut(&key).unwrap();
        if succeeded {
            self.cache.finish_read(resident.slot, extent);
        } else {
            self.cache.abandon_read(resident.slot, extent);
        }
        resident.reading.0 &= !(1 << extent);
        resident.ready.0 |= u8::from(succeeded) << extent;
    }

    fn retire(&mut self) {
        let pool = self.random.usize(0..2);
        let Some(retirement) = self.cache.retire(pool) else { return };
        let evicted: Vec<_> = self.model.extract_if(|&key, _| self.cache.slot_of(key).is_none()).collect();
        assert!(evicted.len() <= 1 && evicted.iter().all(|(_, victim)| !victim.is_busy()));
        if let Some(moved) = self.model.values_mut().find(|resident| resident.slot == retirement.slot) {
            assert!(!moved.is_busy(), "a slot was retired under a reader");
            moved.slot = retirement.moved_to.expect("an expert was left in a retired slot");
        }
        self.retired[pool].push(retirement.slot);
    }

    fn reinstate(&mut self) {
        let pool = self.random.usize(0..2);
        let Some(lowest) = self.retired[pool].iter().copied().min() else { return };
        assert_eq!(self.cache.reinstate(pool), lowest);
        self.retired[pool].retain(|&slot| slot != lowest);
    }

    fn use_stale_lease(&mut self) {
        let Some(&lease) = self.random.choice(&self.stale) else { return };
        assert_eq!(self.cache.release(lease), Err(StaleLease));
        assert_eq!(self.cache.begin_reads(lease, ExtentSet(1)), Err(StaleLease));
    }

    fn compare(&mut self) {
        self.model.retain(|_, resident| resident.is_busy() || !resident.ready.is_empty());
        for key in 0..self.keys.count() as Key {
            let actual = self.cache.slot_of(key).map(|id| (id, self.cache.slot(id)));
            assert_eq!(
                actual.map(|(id, slot)| (id, slot.key, slot.leases, slot.ready, slot.reading)),
                self.model.get(&key).map(|model| (model.slot, Some(key), model.leases, model.ready, model.reading)),
            );
        }
        assert_eq!((0..4).map(|layer| self.cache.resident_in(layer) as usize).sum::<usize>(), self.model.len());
    }
}

#[test]
fn every_policy_keeps_the_invariants() {
    for (seed, &policy) in (0..60).flat_map(|seed| PolicyKind::ALL.iter().map(move |policy| (seed, policy))) {
        println!("seed {seed}, policy {policy}");
        let mut walk = Walk::new(seed, policy);
        for _ in 0..1500 {
            match walk.random.u8(0..16) {
                0..2 => walk.record(),
                2..4 => walk.lease(),
                4..7 => walk.release(),
                7..9 => walk.begin_reads(),
                9..12 => walk.finish_read(),
                12 => walk.retire(),
                13..15 => walk.reinstate(),
                _ => walk.use_stale_lease(),
            }
            walk.compare();
        }
    }
}

/// Routes a batch and loads what it lacks. Returns the misses.
fn serve(cache: &mut Cache, layer: usize, tokens: u32, experts: &[u32]) -> usize {
    let mut routes = Routes::new(64);
    routes.restart(layer, tokens);
    experts.iter().for_each(|&expert| routes.add(expert, 1));
    cache.record(&routes);
    let keys: Vec<Key> = routes.experts().iter().map(|&expert| layer as Key * 64 + expert).collect();
    let (hits, misses): (Vec<Key>, Vec<Key>) = keys.iter().partition(|&&key| cache.slot_of(key).is_some());
    let leases: Vec<Lease> = hits.iter().chain(&misses).map(|&key| cache.lease(key).unwrap()).collect();
    for lease in leases {
        cache.fill(lease);
        cache.release(lease).unwrap();
    }
    misses.len()
}

fn cache_of(layers: usize, slots: u32, policy: PolicyKind) -> Cache {
    Cache::new(&Keys::new(vec![64; layers]), &[PoolShape { layers: (0..layers).collect(), slots }], policy)
}

#[test]
fn each_policy_picks_its_own_victim() {
    let victim = |policy, uses: &[u32]| {
        let mut cache = cache_of(1, 2, policy);
        uses.iter().for_each(|&expert| _ = serve(&mut cache, 0, 1, &[expert]));
        let before: Vec<Key> = cache.slots().iter().filter_map(|slot| slot.key).collect();
        serve(&mut cache, 0, 1, &[9]);
        before.into_iter().find(|&key| cache.slot_of(key).is_none()).unwrap()
    };
    assert_eq!(victim(PolicyKind::Lru, &[0, 0, 0, 1]), 0);
    assert_eq!(victim(PolicyKind::Lfu, &[0, 0, 0, 1]), 1);
    assert_eq!(victim(PolicyKind::WTinyLfu, &[0, 0, 0, 1]), 1);
    // Expert 1 is evicted after two uses and comes back: only SLFU remembers them.
    let returning = [0, 0, 0, 1, 1, 2, 1, 1];
    assert_eq!(victim(PolicyKind::Lfu, &returning), 1);
    assert_eq!(victim(PolicyKind::Slfu, &returning), 0);
}

#[test]
fn a_prompt_does_not_flush_the_hot_set() {
    let (hot, all): (Vec<u32>, Vec<u32>) = ((0..8).collect(), (0..64).collect());
    for &policy in PolicyKind::ALL {
        let mut cache = cache_of(24, 24 * 8 + 64, policy);
        let mut pass =
            |tokens, experts: &[u32]| (0..24).map(|layer| serve(&mut cache, layer, tokens, experts)).sum::<usize>();
        (0..20).for_each(|_| _ = pass(1, &hot));
        pass(512, &all);
        assert_eq!(pass(1, &hot), 0, "{policy}");
    }
}

#[test]
fn a_pool_that_has_shrunk_evicts_as_one_of_that_size_does() {
    for &policy in PolicyKind::ALL {
        let mut shrunk = cache_of(1, 64, policy);
        shrunk.limit_capacity(0, 6);
        let mut small = cache_of(1, 6, policy);
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let expert = [random.u32(0..20).min(random.u32(0..20))];
            assert_eq!(serve(&mut shrunk, 0, 1, &expert), serve(&mut small, 0, 1, &expert), "{policy}");
        }
    }
}

#[test]
fn retiring_costs_the_coldest_expert_and_takes_the_highest_slot() {
    let mut cache = cache_of(1, 4, PolicyKind::Lru);
    for expert in [10, 11, 12, 13, 10] {
        serve(&mut cache, 0, 1, &[expert]);
    }
    let retirement = cache.retire(0).unwrap();
    assert_eq!((retirement.slot, retirement.moved_to), (3, Some(1)));
    assert_eq!(cache.resident_keys().collect::<Vec<_>>(), [10, 13, 12]);
}

#[test]
fn policies_answer_to_their_aliases() {
    assert_eq!("cumulative-lfu".parse::<PolicyKind>().unwrap(), PolicyKind::Slfu);
    assert_eq!(" WTinyLFU-w10-slru-p80\r".parse::<PolicyKind>().unwrap(), PolicyKind::WTinyLfu);
    assert!("fifo".parse::<PolicyKind>().unwrap_err().to_string().contains("reuse, lru, lfu, slfu"));
}

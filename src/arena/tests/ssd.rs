//! The SSD tier, under an arena. Every request checks every byte that it is lent.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::fixture::{EXPERTS, Fixture, LAYERS, wait_until};
use crate::internal::SsdFolder;
use crate::{Arena, Config, Session, SsdConfig, Stats};

pub(super) const ALL: u64 = (LAYERS * EXPERTS) as u64;
pub(super) const PLENTY: u64 = 8 << 20;

fn arena(fixture: &Fixture, directory: &Path, cap: u64, inclusive: bool) -> Arena {
    let ssd = SsdConfig { directory: directory.into(), budget_bytes: Some(cap), inclusive };
    fixture.arena(fixture.model.full_budget() / 2, Config { ssd: Some(ssd), ..Config::default() })
}

/// Serves some tokens, and stops cleanly.
pub(super) fn serve(fixture: &Fixture, arena: Arena) -> Stats {
    let (mut session, mut random) = (Session::new(&arena), fastrand::Rng::with_seed(1));
    (0..40).for_each(|step| fixture.step(&mut session, &mut random, 1 + step % 10 / 9 * 20, step % 2 == 0).unwrap());
    arena.stats()
}

pub(super) fn warm(fixture: &Fixture, directory: &Path, cap: u64) -> u64 {
    let config = SsdConfig { budget_bytes: Some(cap), ..SsdConfig::new(directory) };
    fixture.model.warm_ssd(&config, None, |_| ()).unwrap().resident
}

fn files(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).into_iter().flatten().flatten().map(|item| item.path());
    paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

pub(super) fn entries(directory: &Path) -> Vec<PathBuf> {
    files(directory).into_iter().filter(|path| path.extension().is_some_and(|kind| kind == "expert")).collect()
}

fn size(directory: &Path) -> u64 {
    files(directory).iter().filter_map(|path| path.metadata().ok()).map(|file| file.len().next_multiple_of(4096)).sum()
}

/// As another process would. The writer then stops at its next expert.
pub(super) fn lock_ledger(directory: &Path) -> fs::File {
    let ledger = fs::File::open(directory.join("expert-arena-v1/ledger")).unwrap();
    ledger.lock().unwrap();
    ledger
}

#[test]
fn a_full_tier_evicts_without_the_lock_that_decode_needs() {
    const CAP: u64 = 200 << 10;
    let fixture = Fixture::paired(1);
    let directory = tempfile::tempdir().unwrap();
    assert!(warm(&fixture, directory.path(), CAP) < u64::from(EXPERTS));
    let arena = arena(&fixture, directory.path(), CAP, true);
    let ledger = lock_ledger(directory.path());
    fixture.layer(&mut Session::new(&arena), LAYERS - 1, &[1, 2, 3], &[1, 2, 3]).unwrap();
    wait_until(|| arena.stats().l2.leases == 1);
    arena.ram().while_locked(|| {
        drop(ledger);
        wait_until(|| arena.tiers().ssd.stats().unwrap().evictions > 0);
    });
}

#[test]
fn a_thread_that_is_left_behind_never_calls_the_log() {
    let fixture = Fixture::paired(1);
    let directory = tempfile::tempdir().unwrap();
    let arena = arena(&fixture, directory.path(), PLENTY, false);
    fixture.layer(&mut Session::new(&arena), LAYERS - 1, &[1, 2, 3], &[1, 2, 3]).unwrap();
    let ssd = arena.tiers().ssd.directories()[0].clone();
    let warnings = fixture.warnings.clone();
    let _ledger = lock_ledger(directory.path());
    drop(arena);
    drop(fixture);
    assert_eq!(Arc::strong_count(&warnings), 1, "the log is still held");
    let heard = warnings.lock().clone();
    wait_until(|| ssd.stats().failed_writes > 0 && Arc::strong_count(&ssd) == 1);
    assert_eq!(*warnings.lock(), heard);
}

#[test]
fn a_restart_reads_and_writes_nothing_twice() {
    for inclusive in [false, true] {
        let (fixture, directory) = (Fixture::paired(1), tempfile::tempdir().unwrap());
        // A writer that is behind skips some.
        assert!((0..20).any(|_| {
            serve(&fixture, arena(&fixture, directory.path(), PLENTY, inclusive));
            entries(directory.path()).len() as u64 == ALL
        }));
        let reads = fixture.file.reads();
        let Stats { ssd, source, .. } = serve(&fixture, arena(&fixture, directory.path(), PLENTY, inclusive));
        assert_eq!((source.reads, source.busy_seconds), (0, 0.0));
        let ssd = ssd.unwrap();
        assert_eq!((fixture.file.reads(), ssd.misses, ssd.bytes_written, ssd.inclusive), (reads, 0, 0, inclusive));
        assert!(ssd.hits > ALL);
    }
}

#[test]
fn exclusive_writes_only_what_ram_lets_go() {
    let (fixture, directory) = (Fixture::paired(2), tempfile::tempdir().unwrap());
    let arena = arena(&fixture, directory.path(), PLENTY, false);
    // The last layer has none after it to prefetch for.
    fixture.layer(&mut Session::new(&arena), LAYERS - 1, &[1, 2, 3], &[1, 2, 3]).unwrap();
    assert_eq!((arena.stats().l2.resident, entries(directory.path()).len()), (3, 0));
    drop(arena);
    assert_eq!(entries(directory.path()).len(), 3);
}

#[test]
fn any_damage_is_only_a_miss() {
    for seed in 0..12 {
        let (fixture, directory) = (Fixture::paired(seed), tempfile::tempdir().unwrap());
        assert_eq!(warm(&fixture, directory.path(), PLENTY), ALL);
        let (mut random, paths) = (fastrand::Rng::with_seed(seed), entries(directory.path()));
        // With odd seeds this process has never seen the true bytes, and has only the sums to go by.
        let fixture = if seed % 2 == 1 { Fixture::paired(seed) } else { fixture };
        for pair in paths.windows(2).step_by(4) {
            let mut bytes = fs::read(&pair[0]).unwrap();
            match random.u8(0..4) {
                0 => bytes.truncate(random.usize(0..4100)),
                1 => bytes[4096..].fill(0),
                2 => bytes = fs::read(&pair[1]).unwrap(),
                _ => {
                    let position = u64::from_le_bytes(*bytes[56..].first_chunk().unwrap());
                    bytes[position as usize + random.usize(0..8)] ^= 1 << random.u8(0..8);
                }
            }
            fs::write(&pair[0], bytes).unwrap();
        }
        assert_eq!(serve(&fixture, arena(&fixture, directory.path(), PLENTY, false)).ssd.unwrap().corrupt, ALL / 4);
        assert_eq!(serve(&fixture, arena(&fixture, directory.path(), PLENTY, false)).ssd.unwrap().corrupt, 0);
    }
}

#[test]
fn damage_after_an_entry_has_passed_is_caught_too() {
    let (fixture, directory) = (Fixture::paired(3), tempfile::tempdir().unwrap());
    warm(&fixture, directory.path(), PLENTY);
    let arena = arena(&fixture, directory.path(), PLENTY, false);
    serve(&fixture, arena.clone());
    for path in entries(directory.path()) {
        let mut bytes = fs::read(&path).unwrap();
        bytes[4096..].iter_mut().for_each(|byte| *byte ^= 1);
        fs::write(path, bytes).unwrap();
    }
    assert!(serve(&fixture, arena).ssd.unwrap().corrupt >= ALL / 2);
}

#[test]
fn models_and_servers_share_one_cap() {
    const CAP: u64 = 600 << 10;
    let directory = tempfile::tempdir().unwrap();
    let (first, second) = (Fixture::paired(4), Fixture::paired(5));
    warm(&first, directory.path(), PLENTY);
    let of_the_model = entries(directory.path())[0].parent().unwrap().to_owned();
    let own = [directory.path().join("notes"), of_the_model.join("0-0.expert"), of_the_model.with_file_name("notes")];
    own.iter().for_each(|path| fs::write(path, "").unwrap());
    assert!(size(directory.path()) > CAP);
    let arenas = [&first, &first, &second].map(|fixture| (fixture, arena(fixture, directory.path(), CAP, false)));
    assert!(size(directory.path()) <= CAP);
    std::thread::scope(|scope| {
        for (fixture, arena) in arenas {
            scope.spawn(move || assert_eq!(serve(fixture, arena).ssd.unwrap().corrupt, 0));
        }
    });
    assert!((CAP / 2..=CAP).contains(&size(directory.path())));
    let folder = SsdFolder::open(directory.path()).unwrap();
    assert!(folder.models().unwrap().iter().map(|model| model.entries > 0).eq([true, true]));
    folder.verify(|path, is_sound| assert!(is_sound, "{path:?}")).unwrap();
    folder.clear(|_| true, |_| ()).unwrap();
    assert!(own.iter().all(|path| path.exists()) && size(directory.path()) == 4096);
}

#[test]
#[cfg_attr(windows, ignore = "Wine cannot remove a directory that has an open file")]
fn a_directory_that_vanishes_or_cannot_be_made_is_only_misses() {
    let (fixture, directory) = (Fixture::paired(6), tempfile::tempdir().unwrap());
    let cache = directory.path().join("cache");
    warm(&fixture, &cache, PLENTY);
    let running = arena(&fixture, &cache, PLENTY, false);
    fs::remove_dir_all(&cache).unwrap();
    assert_eq!(serve(&fixture, running).ssd.unwrap().hits, 0);
    assert!(!cache.exists() && fixture.warnings.lock().contains("cannot write to the SSD cache"));
    fs::write(&cache, "a file").unwrap();
    assert_eq!(serve(&fixture, arena(&fixture, &cache, PLENTY, false)).ssd.unwrap().hits, 0);
    assert!(fixture.warnings.lock().contains("nothing will be added"));
}

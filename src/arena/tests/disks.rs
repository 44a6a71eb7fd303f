//! Several copies of an expert, on several disks. Every request checks every byte that it is lent.

use std::fs;
use std::path::Path;
use std::time::Duration;

use super::fixture::{Fixture, wait_until};
use super::ssd::{ALL, PLENTY, entries, serve, warm};
use crate::source::READERS;
use crate::source::fake::{FakeFile, Fault};
use crate::{Arena, Code, Config, Layer, Log, MAX_SSD_DIRECTORIES, Model, Part, Session, SsdConfig};

fn config(directories: &[&Path], cap: u64) -> Config {
    let ssd = |directory: &&Path| SsdConfig { budget_bytes: Some(cap), ..SsdConfig::new(directory) };
    let mut all = directories.iter().map(ssd);
    Config { ssd: all.next(), more_ssds: all.collect(), ..Config::default() }
}

fn arena(fixture: &Fixture, config: Config) -> Arena {
    fixture.arena(fixture.model.full_budget() / 4, config)
}

/// The model has a disk of its own, and every expert is in the directory too.
fn on_two_disks(seed: u64) -> (Fixture, tempfile::TempDir) {
    let fixture = Fixture::paired(seed);
    fixture.file.give_own_disk();
    let directory = tempfile::tempdir().unwrap();
    assert_eq!(warm(&fixture, directory.path(), PLENTY), ALL);
    (fixture, directory)
}

#[test]
fn both_disks_are_read_and_counted() {
    let (fixture, directory) = on_two_disks(1);
    let stats = serve(&fixture, arena(&fixture, Config { prefetch: false, ..config(&[directory.path()], PLENTY) }));
    let ssd = stats.ssd.unwrap();
    let [model, tier] = &stats.disks[..] else { panic!("{:?}", stats.disks) };
    assert!(model.holds_model && model.directories.is_empty() && !tier.holds_model);
    assert!(model.bytes_per_second > 0.0 && tier.bytes_per_second > 0.0);
    assert_eq!(model.reads, stats.source.reads);
    assert_eq!((tier.bytes_read, tier.directories[0].bytes_read), (ssd.bytes_read, ssd.bytes_read));
    assert!(stats.prometheus().contains(&format!("disk_read_bytes_total{{disk=\"1\"}} {}\n", tier.bytes_read)));
}

#[test]
fn a_model_that_cannot_be_read_is_not_missed_while_there_is_a_copy() {
    let (fixture, directory) = on_two_disks(2);
    fixture.file.inject(&[(Fault::Eio, 1.0)]);
    let stats = serve(&fixture, arena(&fixture, config(&[directory.path()], PLENTY)));
    assert!(stats.disks[0].failed_reads > 0);
    assert_eq!(stats.disks[0].bytes_read, 0);
}

#[test]
fn a_rewritten_model_is_not_read_in_place_of_a_copy() {
    let fixture = Fixture::large(2);
    let directory = tempfile::tempdir().unwrap();
    assert_eq!(warm(&fixture, directory.path(), 4 * PLENTY), ALL);
    // This one has read no expert, so it has no checksum to tell a rewritten one by.
    let fixture = Fixture::large(2);
    fixture.file.give_own_disk();
    let arena = arena(&fixture, config(&[directory.path()], 4 * PLENTY));
    fixture.file.rewrite(&fixture.bytes.iter().map(|byte| !byte).collect::<Vec<u8>>());
    let stats = serve(&fixture, arena);
    assert_eq!((stats.disks[0].bytes_read, stats.ssd.unwrap().corrupt), (0, 0));
    assert!((1..=READERS as u64).contains(&stats.disks[0].reads));
}

#[test]
fn a_model_that_gives_wrong_bytes_is_checked_against_what_has_been_seen() {
    let (fixture, directory) = on_two_disks(2);
    fixture.file.inject(&[(Fault::WrongBytes, 1.0)]);
    let stats = serve(&fixture, arena(&fixture, config(&[directory.path()], PLENTY)));
    assert!(stats.disks[0].failed_reads > 0);
}

#[test]
fn a_hung_read_is_served_by_another_copy_and_harms_nothing_when_it_ends() {
    let (fixture, directory) = on_two_disks(3);
    let stall_timeout = Duration::from_secs(2);
    let arena = arena(&fixture, Config { stall_timeout, ..config(&[directory.path()], PLENTY) });
    fixture.file.inject(&[(Fault::Stall(2 * stall_timeout), 1.0)]);
    assert!(serve(&fixture, arena.clone()).disks[0].abandoned_reads > 0);
    assert!(fixture.warnings.lock().contains("the disk of fake.gguf is not answering"));
    fixture.file.inject(&[]);
    // The late reads write their bytes while other experts have the slots.
    wait_until(|| !serve(&fixture, arena.clone()).disks[0].hung);
    wait_until(|| arena.tiers().desks.lock().len() == READERS);
}

#[test]
fn a_damaged_copy_gives_way_to_a_sound_one_in_another_directory() {
    let fixture = Fixture::paired(4);
    let [damaged, sound] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    warm(&fixture, damaged.path(), PLENTY);
    warm(&fixture, sound.path(), PLENTY);
    for path in entries(damaged.path()) {
        let mut bytes = fs::read(&path).unwrap();
        bytes[4096..].iter_mut().for_each(|byte| *byte ^= 1);
        fs::write(path, bytes).unwrap();
    }
    // This one has never seen the true bytes.
    let fixture = Fixture::paired(4);
    let stats = serve(&fixture, arena(&fixture, config(&[damaged.path(), sound.path()], PLENTY)));
    let [first, second] = &stats.disks[1].directories[..] else { panic!("{:?}", stats.disks) };
    assert_eq!((first.corrupt, first.bytes_read, second.corrupt, stats.source.reads), (ALL, 0, 0, 0));
    assert_eq!(stats.ssd.unwrap().resident, ALL);
}

#[test]
fn an_extent_of_several_stages_arrives_whole() {
    const PART: Part = Part { file: 0, offset: 77, stride: 2_500_001, bytes: 2_500_001 };
    let mut bytes = vec![0; (PART.offset + 2 * PART.bytes) as usize];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    let file = FakeFile::new(bytes.clone(), 0);
    let layers = [Layer { block: 0, experts: 2, top_k: 1, parts: vec![PART] }];
    let model = Model::on(&layers, vec![Box::new(file.clone())], Log::default()).unwrap();
    let directory = tempfile::tempdir().unwrap();
    model.warm_ssd(&SsdConfig::new(directory.path()), None, |_| ()).unwrap();
    file.inject(&[(Fault::Eio, 1.0)]);
    let mut session = Session::new(&Arena::new(&model, &config(&[directory.path()], PLENTY)).unwrap());
    session.route(0, &[1], 1).unwrap();
    assert!(session.wave(1).unwrap().wait(0, 0).unwrap() == &bytes[(PART.offset + PART.stride) as usize..]);
}

#[test]
fn a_directory_counts_once_however_it_is_spelt() {
    let fixture = Fixture::paired(5);
    let parent = tempfile::tempdir().unwrap();
    let directory = parent.path().join("new");
    let stats = arena(&fixture, config(&[&directory, &directory.join("../new/."), &directory], PLENTY)).stats();
    assert_eq!((stats.disks[1].directories.len(), stats.ssd.unwrap().budget_bytes), (1, PLENTY));
    assert!(fixture.warnings.lock().contains("was given twice"));
}

#[test]
fn too_many_directories_and_mixed_modes_are_refused() {
    let fixture = Fixture::paired(6);
    let directory = tempfile::tempdir().unwrap();
    let refusal = |config: &Config| Arena::new(&fixture.model, config).err().unwrap();
    let error = refusal(&config(&[directory.path(); MAX_SSD_DIRECTORIES + 1], PLENTY));
    assert!(error.code() == Code::Limit && error.to_string().contains("the limit is 8"));
    let mut mixed = config(&[directory.path(); 2], PLENTY);
    mixed.more_ssds[0].inclusive = true;
    assert!(refusal(&mixed).to_string().contains("must all be inclusive"));
}

#[test]
fn directories_on_one_disk_share_the_experts_out() {
    let fixture = Fixture::paired(7);
    let [first, second] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let arena = arena(&fixture, config(&[first.path(), second.path()], PLENTY));
    wait_until(|| serve(&fixture, arena.clone()).ssd.unwrap().resident == ALL);
    drop(arena);
    let counts = [first.path(), second.path()].map(|directory| entries(directory).len() as u64);
    // An expert may be evicted again while it is still being written.
    assert!(counts[0] > 0 && counts[1] > 0 && counts[0] + counts[1] < ALL * 3 / 2, "{counts:?}");
}

#[test]
fn small_directories_add_up() {
    let fixture = Fixture::paired(7);
    let [first, second] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let cap = 300 << 10;
    let alike = warm(&fixture, first.path(), cap);
    assert!(warm(&fixture, second.path(), cap) == alike && alike < ALL / 2);
    let arena = arena(&fixture, config(&[first.path(), second.path()], cap));
    assert_eq!(arena.stats().ssd.unwrap().resident, alike);
    wait_until(|| serve(&fixture, arena.clone()).ssd.unwrap().resident > alike * 3 / 2);
}

/// Only Linux has a second file system to hand.
#[cfg(target_os = "linux")]
mod apart {
    use super::super::ssd::lock_ledger;
    use super::*;

    fn directories() -> [tempfile::TempDir; 2] {
        [env!("CARGO_MANIFEST_DIR").to_owned() + "/target", "/dev/shm".to_owned()].map(|parent| {
            fs::create_dir_all(&parent).unwrap();
            tempfile::tempdir_in(parent).unwrap()
        })
    }

    fn inclusive_arena(fixture: &Fixture, directories: &[&Path]) -> Arena {
        let mut config = config(directories, PLENTY);
        config.ssd.iter_mut().chain(&mut config.more_ssds).for_each(|ssd| ssd.inclusive = true);
        arena(fixture, config)
    }

    #[test]
    fn each_disk_with_room_gets_a_copy_and_one_that_vanishes_is_not_missed() {
        let fixture = Fixture::paired(8);
        let [first, second] = directories();
        let arena = inclusive_arena(&fixture, &[first.path(), second.path()]);
        wait_until(|| serve(&fixture, arena.clone()).disks[1..].iter().all(|disk| disk.directories[0].resident == ALL));
        first.close().unwrap();
        fixture.file.inject(&[(Fault::Eio, 1.0)]);
        assert!(serve(&fixture, arena).disks[2].bytes_read > 0);
    }

    #[test]
    fn a_directory_whose_writer_is_stuck_does_not_hold_up_another() {
        let fixture = Fixture::paired(9);
        let [stuck, free] = directories();
        let arena = inclusive_arena(&fixture, &[stuck.path(), free.path()]);
        let _ledger = lock_ledger(stuck.path());
        // The stuck writer holds one expert.
        wait_until(|| serve(&fixture, arena.clone()).disks[2].directories[0].resident >= ALL - 1);
        assert_eq!(arena.stats().disks[1].directories[0].resident, 0);
    }
}

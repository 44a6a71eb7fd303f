//! An SSD cache and a warm profile that release 8a43ca1 stored. An SSD entry belongs to a file's place and times, so
//! only a model on fake storage can be the same one in every checkout.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use super::fixture::wait_until;
use crate::internal::SsdFolder;
use crate::source::fake::FakeFile;
use crate::{Arena, Config, Layer, Log, Model, Part, Session, SsdConfig};

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/abi/released");
const PARTS: [Part; 2] =
    [Part { file: 0, offset: 10, stride: 100, bytes: 100 }, Part { file: 0, offset: 400, stride: 50, bytes: 50 }];

fn contents() -> Vec<u8> {
    (0..600_u32).map(|at| (at * 7 % 251) as u8).collect()
}

fn model_on(file: &FakeFile) -> Arc<Model> {
    let layer = Layer { block: 5, experts: 3, top_k: 1, parts: PARTS.to_vec() };
    Model::on(&[layer], vec![Box::new(file.clone())], Log::default()).unwrap()
}

fn copy_tree(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for item in fs::read_dir(from).unwrap() {
        let item = item.unwrap();
        if item.path().is_dir() {
            copy_tree(&item.path(), &to.join(item.file_name()));
        } else {
            fs::copy(item.path(), to.join(item.file_name())).unwrap();
        }
    }
}

fn copy_of(sample: &str) -> tempfile::TempDir {
    let directory = tempfile::tempdir().unwrap();
    copy_tree(&Path::new(SAMPLES).join(sample), directory.path());
    directory
}

fn request(arena: &Arena, expert: i32) {
    let mut session = Session::new(arena);
    session.route(0, &[expert], 1).unwrap();
    let wave = session.wave(0b11).unwrap();
    for (number, part) in (0..).zip(PARTS) {
        let start = (part.offset + part.stride * expert as u64) as usize;
        assert_eq!(wave.wait(0, number).unwrap(), &contents()[start..][..part.bytes as usize]);
    }
}

#[test]
fn a_version_1_ssd_cache_serves_every_expert() {
    let directory = copy_of("ssd-cache-v1");
    let file = FakeFile::new(contents(), 0);
    let config = Config { ssd: Some(SsdConfig::new(directory.path())), ..Config::default() };
    let arena = Arena::new(&model_on(&file), &config).unwrap();
    let reads_at_start = file.reads();
    for expert in 0..3 {
        request(&arena, expert);
    }
    assert_eq!(file.reads(), reads_at_start);
    assert_eq!(arena.stats().ssd.unwrap().hits, 3);

    let folder = SsdFolder::open(directory.path()).unwrap();
    assert_eq!(folder.models().unwrap()[0].source.as_deref(), Some("fake.gguf"));
    let mut sound = 0;
    folder.verify(|_, is_sound| sound += u32::from(is_sound)).unwrap();
    assert_eq!(sound, 3);
}

#[test]
fn a_version_1_warm_profile_loads_the_experts_that_it_lists() {
    let directory = copy_of("warm-profile-v1");
    let config = Config { profile_directory: Some(directory.path().into()), ..Config::default() };
    let arena = Arena::new(&model_on(&FakeFile::new(contents(), 0)), &config).unwrap();
    wait_until(|| arena.stats().prefetch.warmed == 2);
    assert_eq!(arena.map()[0].tiers, "2.2");
}

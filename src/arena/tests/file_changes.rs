//! A model's file that is touched or rewritten while it is served.

use std::time::Duration;

use super::faults::recovers;
use super::fixture::{Fixture, wait_until};
use crate::source::fake::Fault;
use crate::{Arena, Code, Config, Session};

/// So slow that the samples and a few probes are all that there is time to check at once.
const SLOW: [(Fault, f32); 1] = [(Fault::Stall(Duration::from_millis(10)), 1.0)];

/// An arena that has read every expert, and holds next to none.
fn after_a_long_run(fixture: &Fixture) -> Arena {
    let arena = fixture.arena(fixture.model.smallest_budget(), Config { prefetch: false, ..Config::default() });
    fixture.read_every_expert(&arena);
    arena
}

/// The last byte of an expert's part, which no probe covers, and which lies in no sample if the file is large.
fn damaged(fixture: &Fixture, expert: u64) -> Vec<u8> {
    let part = fixture.layers[0].parts[0];
    let mut bytes = fixture.bytes.clone();
    bytes[(part.offset + expert * part.stride + part.bytes - 1) as usize] ^= 1;
    bytes
}

#[test]
fn a_touch_on_a_slow_disk_does_not_make_a_request_wait_for_every_expert() {
    let fixture = Fixture::new(3);
    let arena = after_a_long_run(&fixture);
    let reads_of_every_expert = arena.stats().source.reads;
    let samples = fixture.bytes.len().div_ceil(4096).min(128) as u64;
    fixture.file.rewrite_untold(&fixture.bytes);
    fixture.file.inject(&SLOW);
    let before = fixture.file.reads();
    fixture.layer(&mut Session::new(&arena), 0, &[1, 2, 3], &[1, 2, 3]).unwrap();
    assert!(fixture.file.reads() - before - samples < reads_of_every_expert);
}

#[test]
fn a_rewrite_that_the_quick_check_misses_is_caught_by_the_read_and_while_idle() {
    let fixture = Fixture::large(3);
    let arena = after_a_long_run(&fixture);
    let mut session = Session::new(&arena);
    for is_read in [true, false] {
        fixture.file.rewrite_untold(&damaged(&fixture, 7));
        fixture.file.inject(&SLOW);
        fixture.model.check().expect("the quick check found it, so this test proves nothing");
        fixture.file.inject(&[]);
        if is_read {
            assert_eq!(fixture.layer(&mut session, 0, &[7, 8, 9], &[7, 8, 9]).unwrap_err().code(), Code::SourceChanged);
        } else {
            wait_until(|| fixture.warnings.lock().contains("changed while in use"));
        }
        assert_eq!(fixture.layer(&mut session, 1, &[1, 2, 3], &[1, 2, 3]).unwrap_err().code(), Code::SourceChanged);
        fixture.file.rewrite_untold(&fixture.bytes);
        recovers(&fixture, &mut session, &mut fastrand::Rng::with_seed(1), &arena);
    }
}

#[test]
fn after_a_write_only_what_was_read_before_is_served() {
    let fixture = Fixture::large(3);
    let arena = fixture.arena(fixture.model.smallest_budget(), Config { prefetch: false, ..Config::default() });
    let mut session = Session::new(&arena);
    let mut read = |ids: [i32; 3]| fixture.layer(&mut session, 0, &ids, &ids);
    for ids in [[0, 1, 2], [3, 4, 5]] {
        read(ids).unwrap();
    }
    fixture.file.rewrite(&damaged(&fixture, 7));
    assert!(read([6, 7, 8]).unwrap_err().to_string().contains("cannot be vouched for"));
    read([0, 1, 2]).unwrap();

    fixture.file.rewrite(&fixture.bytes);
    assert_eq!(read([6, 7, 8]).unwrap_err().code(), Code::SourceChanged);
    assert_eq!(fixture.model.check().unwrap_err().code(), Code::SourceChanged, "a mapped table has no checksums");
    read([3, 4, 5]).unwrap();
}

#[test]
fn one_rewritten_byte_of_an_expert_that_was_read_is_caught() {
    let fixture = Fixture::new(3);
    let mut random = fastrand::Rng::with_seed(3);
    let arena = after_a_long_run(&fixture);
    let mut session = Session::new(&arena);
    for _ in 0..20 {
        let mut damaged = fixture.bytes.clone();
        damaged[random.usize(fixture.layers[0].parts[0].offset as usize..fixture.bytes.len())] ^= 1;
        fixture.file.rewrite(&damaged);
        assert_eq!(fixture.step(&mut session, &mut random, 30, false).unwrap_err().code(), Code::SourceChanged);
        fixture.file.rewrite(&fixture.bytes);
        recovers(&fixture, &mut session, &mut random, &arena);
    }
}

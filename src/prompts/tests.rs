//! The store as a host uses it, on a real folder.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::entry::{BLOCK_BYTES, EntryReader, EntryWriter, Header, Version};
use super::folder::{Folder, MAX_ENTRIES};
use super::{Limits, Occasion, Prompt, PromptFolder, PromptSelection, PromptStore, Span};
use crate::MIB;
use crate::error::{Code, Result};
use crate::telemetry::Log;

const SAMPLE_OF_VERSION_1: &str = "tests/abi/prompts-v1";
const SAMPLE_OF_VERSION_2: &str = "tests/abi/prompts-v2";

/// A model's file, and a directory for its prompts.
struct Place {
    scratch: TempDir,
}

impl Place {
    fn new() -> Self {
        let place = Self { scratch: TempDir::new().unwrap() };
        fs::write(place.model(), state(1, 10_000)).unwrap();
        place
    }

    fn model(&self) -> PathBuf {
        self.scratch.path().join("model.gguf")
    }

    fn directory(&self) -> PathBuf {
        self.scratch.path().join("kept")
    }

    fn folder(&self) -> Folder {
        Folder::within(&self.directory())
    }

    fn entries(&self) -> Vec<PathBuf> {
        self.folder().files().unwrap().into_iter().map(|file| file.path).collect()
    }

    fn try_open(&self, files: &[PathBuf], cap_mib: u64, log: Log) -> Result<PromptStore> {
        PromptStore::open(&self.directory(), Limits { cap: Some(cap_mib * MIB), max_age: None }, files, log)
    }

    fn open(&self, cap_mib: u64) -> PromptStore {
        self.try_open(&[self.model()], cap_mib, Log::default()).unwrap()
    }

    /// Blocks that wait for the disk get the least that there is, 4 MiB.
    fn open_short_of_memory(&self) -> PromptStore {
        let mut store = self.open(64);
        store.available_memory = || 0;
        store
    }

    fn bytes_in_files(&self) -> u64 {
        let files = fs::read_dir(&self.folder().root).unwrap().flatten();
        files.filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum()
    }
}

fn state(seed: u64, bytes: usize) -> Vec<u8> {
    let mut state = vec![0; bytes];
    fastrand::Rng::with_seed(seed).fill(&mut state);
    state
}

/// Prompts on one topic start alike.
fn tokens(topic: i32, count: i32) -> Vec<i32> {
    (0..count).map(|index| topic * 100_000 + index).collect()
}

/// As plain attention's, its state can be cut back to any token.
fn prompt_of(tokens: Vec<i32>) -> Prompt {
    let spans = vec![Span { needs: 1, spares: tokens.len() as u32 }];
    Prompt::new("setting", tokens, spans)
}

fn prompt(topic: i32, count: i32) -> Prompt {
    prompt_of(tokens(topic, count))
}

/// It shares `shared` tokens with its topic, and then has `own` more.
fn branch(topic: i32, shared: i32, own: i32) -> Prompt {
    prompt_of([tokens(topic, shared), tokens(-own, own)].concat())
}

fn write_all(store: &PromptStore, mut bytes: &[u8]) -> Result<()> {
    while !bytes.is_empty() {
        // Pieces are in no step with blocks.
        let taken = store.write(&bytes[..bytes.len().min(300_001)])?;
        bytes = &bytes[taken..];
    }
    Ok(())
}

fn hand_over(store: &PromptStore, prompt: Prompt, state: &[u8], occasion: &Occasion) -> Result<()> {
    assert!(store.begin_save(prompt, state.len() as u64, occasion)?);
    let outcome = write_all(store, state);
    assert_eq!(store.end(), outcome.is_ok());
    outcome
}

fn settle(store: &PromptStore) {
    assert!(store.writer.wait_for_all(Instant::now() + Duration::from_secs(60)), "the writer never finished");
}

fn save(store: &PromptStore, prompt: Prompt, state: &[u8]) {
    hand_over(store, prompt, state, &Occasion::Idle).unwrap();
    settle(store);
}

fn restore(store: &PromptStore, request: &Prompt, bytes: usize) -> Option<Vec<u8>> {
    store.begin_restore(request, None)?;
    let mut state = vec![0; bytes];
    for piece in state.chunks_mut(700_001) {
        store.read(piece).ok()?;
    }
    assert!(store.end());
    settle(store);
    Some(state)
}

fn has(store: &PromptStore, topic: i32) -> bool {
    store.begin_restore(&prompt(topic, 500), None).is_some()
}

#[test]
fn a_state_of_any_size_comes_back_after_a_restart() {
    let place = Place::new();
    for (topic, bytes) in (1..).zip([1, BLOCK_BYTES - 1, BLOCK_BYTES, BLOCK_BYTES + 1, 3 * BLOCK_BYTES + 17]) {
        let saved = state(topic as u64, bytes);
        save(&place.open(64), prompt(topic, 100), &saved);
        let store = place.open(64);
        assert!(restore(&store, &branch(topic, 90, 5), bytes) == Some(saved));
        let stats = store.stats();
        assert_eq!((stats.hits, stats.tokens_restored, stats.bytes_read), (1, 90, bytes as u64));
    }
}

#[test]
fn the_entry_that_spares_most_is_chosen_and_of_equals_the_latest() {
    let place = Place::new();
    let store = place.open(64);
    save(&store, branch(1, 300, 200), b"a");
    save(&store, branch(1, 100, 201), b"b");
    assert_eq!(restore(&store, &prompt(1, 400), 1).unwrap(), b"a");
    assert_eq!(restore(&store, &branch(1, 100, 7), 1).unwrap(), b"a");
    assert_eq!(restore(&store, &branch(1, 100, 201), 1).unwrap(), b"b");
    assert_eq!(restore(&store, &branch(1, 100, 7), 1).unwrap(), b"b");
}

#[test]
fn little_is_neither_kept_nor_read() {
    let place = Place::new();
    let store = place.open(64);
    assert!(!store.begin_save(prompt(1, 63), 10, &Occasion::Idle).unwrap());
    save(&store, prompt(1, 300), b"a");
    let is_read = |request: &Prompt, held| store.begin_restore(request, Some(&prompt(1, held))).is_some();
    assert!(is_read(&prompt(1, 400), 236));
    assert!(!is_read(&prompt(1, 400), 237));
    assert!(is_read(&branch(1, 64, 9), 0));
    assert!(!is_read(&branch(1, 63, 9), 0));

    save(&store, prompt(2, 6400), b"b");
    assert!(is_read(&branch(2, 200, 9), 0));
    assert!(!is_read(&branch(2, 199, 9), 0));
}

#[test]
fn a_recurrent_state_spares_only_what_its_checkpoints_allow() {
    let spans = vec![Span { needs: 500, spares: 500 }, Span { needs: 200, spares: 200 }];
    let stored = Prompt::new("setting", tokens(1, 500), spans);
    let spared = [199, 200, 499, 500].map(|shared| stored.spares(&branch(1, shared, 9)));
    assert_eq!(spared, [0, 200, 200, 500]);
    assert_eq!(stored.spares(&prompt(1, 500)), 200, "the last token must be computed");
}

#[test]
fn an_entry_belongs_to_one_setting_and_one_set_of_files() {
    let place = Place::new();
    let adapter = place.scratch.path().join("adapter.gguf");
    fs::write(&adapter, "adapter").unwrap();
    let store = place.open(64);
    save(&store, prompt(1, 100), b"a");
    assert!(has(&store, 1));
    assert_eq!(store.begin_restore(&Prompt::new("another", tokens(1, 500), Vec::new()), None), None);
    assert!(!has(&place.try_open(&[place.model(), adapter], 64, Log::default()).unwrap(), 1));

    let modified = fs::metadata(place.model()).unwrap().modified().unwrap();
    fs::write(place.model(), state(2, 10_000)).unwrap();
    fs::File::options().write(true).open(place.model()).unwrap().set_modified(modified).unwrap();
    assert!(!has(&place.open(64), 1));
    assert_eq!(place.entries().len(), 1);
}

#[test]
fn a_file_that_changes_while_it_loads_turns_the_store_off() {
    let place = Place::new();
    save(&place.open(64), prompt(1, 100), b"a");
    let (log, heard) = Log::recording();
    let store = place.try_open(&[place.model()], 64, log).unwrap();
    fs::write(place.model(), state(2, 10_000)).unwrap();
    assert!(!has(&store, 1));
    assert!(!store.begin_save(prompt(2, 100), 1, &Occasion::Idle).unwrap());
    assert!(heard.lock().contains("a file has changed"));
}

#[test]
fn a_conversation_keeps_only_its_latest_turn() {
    let place = Place::new();
    let store = place.open(64);
    for (length, saved) in [(100, b"a"), (200, b"b"), (200, b"c")] {
        save(&store, prompt(1, length), saved);
        assert_eq!(place.entries().len(), 1);
        assert_eq!(restore(&store, &prompt(1, 500), 1).unwrap(), saved);
    }
}

#[test]
fn room_is_made_from_version_1_then_the_same_conversation_then_the_least_recently_used() {
    let place = Place::new();
    let store = place.open(5);
    let saved = state(1, BLOCK_BYTES);
    // All of these start with one long system prompt.
    let conversation = |own| branch(1, 900, own);
    let edit = |own: i32| prompt_of([conversation(103).tokens, tokens(-own, own)].concat());
    let is_whole = |prompt: &Prompt| store.begin_restore(prompt, None).as_ref() == Some(&prompt.tokens);
    for own in [101, 102] {
        save(&store, conversation(own), &saved);
    }
    save(&store, edit(70).opening_with(1003), &saved);
    let old = place.folder().root.join(format!("{0:032x}-{0:032x}.prompt", 7));
    fs::write(&old, &saved).unwrap();

    save(&store, edit(71), &saved);
    assert!(!old.exists() && store.stats().evictions == 1);
    save(&store, edit(72), &saved);
    assert_eq!(
        [conversation(101), conversation(102), edit(70), edit(71)].each_ref().map(is_whole),
        [true, true, false, true]
    );
    assert!(restore(&store, &conversation(101), saved.len()).is_some());
    save(&store, prompt(2, 100), &saved);
    assert_eq!([conversation(101), conversation(102)].each_ref().map(is_whole), [true, false]);

    assert_eq!(place.open(2).stats().entries, 1, "a smaller cap holds from the start");
}

#[test]
fn at_the_cap_a_save_that_is_abandoned_keeps_the_turn_before() {
    for cap_mib in [3, 5] {
        let place = Place::new();
        let (log, heard) = Log::recording();
        let store = place.try_open(&[place.model()], cap_mib, log).unwrap();
        let saved = state(1, 2 * BLOCK_BYTES);
        save(&store, prompt(2, 100), &saved);
        // The next turn shares little of it, as when a template drops the reply's reasoning.
        save(&store, branch(1, 100, 400).opening_with(100), &saved);
        assert!(store.begin_save(prompt(1, 200), 2 * MIB, &Occasion::Idle).unwrap());
        let _ = write_all(&store, &saved[..BLOCK_BYTES]);
        assert!(!store.end());
        settle(&store);
        assert!(restore(&store, &prompt(1, 500), saved.len()) == Some(saved));
        assert_eq!(heard.lock().contains("beside its previous turn it needs a cap of 5 MiB"), cap_mib == 3);
    }
}

#[test]
fn erasing_removes_every_turn_and_edit_of_one_conversation() {
    let place = Place::new();
    let store = place.open(64);
    let turn = |own: i32| prompt_of([branch(1, 900, 50).tokens, tokens(-own, own)].concat());
    save(&store, branch(1, 900, 51), b"another, with the same system prompt");
    save(&store, turn(8).opening_with(950), b"a");
    save(&store, Prompt::new("another setting", turn(9).tokens, Vec::new()), b"b");
    hand_over(&store, turn(10), b"still on its way", &Occasion::Idle).unwrap();
    store.erase(turn(11)).unwrap();
    assert_eq!(place.entries().len(), 1);
    assert_eq!(store.begin_restore(&turn(10), None), Some(branch(1, 900, 51).tokens));
}

#[test]
fn entries_expire_while_the_host_is_idle_and_at_the_next_start() {
    let place = Place::new();
    let open = |seconds| {
        let limits = Limits { cap: None, max_age: Some(Duration::from_secs(seconds)) };
        PromptStore::open(&place.directory(), limits, &[place.model()], Log::default()).unwrap()
    };
    let store = open(3600);
    for topic in 1..=2 {
        save(&store, prompt(topic, 100), b"a");
    }
    let long_ago = std::time::SystemTime::now() - Duration::from_hours(2);
    fs::File::options().write(true).open(&place.entries()[0]).unwrap().set_modified(long_ago).unwrap();
    assert_eq!([has(&store, 1), has(&store, 2)], [false, true]);
    drop(store);
    assert_eq!((open(3600).stats().expired, place.entries().len()), (1, 1));

    let _store = open(1);
    let started = Instant::now();
    while !place.entries().is_empty() {
        assert!(started.elapsed() < Duration::from_secs(60), "it never expired");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn the_cap_holds_at_every_moment_with_two_writers() {
    let place = Place::new();
    let stores = [place.open(4), place.open(4)];
    let is_done = |store: &PromptStore| store.stats().writes + store.stats().failed_writes == 12;
    std::thread::scope(|scope| {
        for (first, store) in [0, 100].into_iter().zip(&stores) {
            scope.spawn(move || {
                for topic in first..first + 12 {
                    save(store, prompt(topic, 100), &state(1, 1_500_000));
                }
            });
        }
        while !stores.iter().all(is_done) {
            // A file that is renamed meanwhile can be seen twice, but not in two listings running.
            let bytes = place.bytes_in_files().min(place.bytes_in_files());
            assert!(bytes <= 4 * MIB, "{bytes} bytes");
            std::thread::yield_now();
        }
    });
    assert_eq!(stores.map(|store| store.stats().writes), [12, 12]);
    assert_eq!(place.entries().len(), 2);
}

#[test]
fn the_number_of_entries_is_bounded() {
    let place = Place::new();
    let store = place.open(64);
    for number in 0..MAX_ENTRIES {
        fs::write(place.folder().root.join(format!("{:032x}-{number:032x}.prompt", 0)), "another model's").unwrap();
    }
    save(&store, prompt(1, 100), b"a");
    assert_eq!(place.entries().len(), MAX_ENTRIES);
    assert!(has(&store, 1));
}

#[test]
fn a_state_beyond_the_cap_is_named_and_evicts_nothing() {
    let place = Place::new();
    let (log, heard) = Log::recording();
    let store = place.try_open(&[place.model()], 2, log).unwrap();
    save(&store, prompt(1, 100), b"a");
    assert!(!store.begin_save(prompt(2, 100), 2 * MIB, &Occasion::Idle).unwrap());
    assert!(heard.lock().contains("needs a cap of 3 MiB"));
    assert!(has(&store, 1));
}

#[test]
fn any_changed_byte_or_length_is_a_miss() {
    let place = Place::new();
    save(&place.open(64), prompt(1, 70), &state(1, 40));
    let path = &place.entries()[0];
    let sound = fs::read(path).unwrap();
    let mut damaged: Vec<_> = (0..sound.len()).step_by(7).map(|length| sound[..length].to_vec()).collect();
    damaged.push([&sound[..], &[0]].concat());
    for index in 0..sound.len() {
        let mut bytes = sound.clone();
        bytes[index] ^= 1 << (index % 8);
        damaged.push(bytes);
    }
    let store = place.open(64);
    for bytes in &damaged {
        fs::write(path, bytes).unwrap();
        assert_eq!(restore(&store, &prompt(1, 500), 40), None);
        settle(&store);
        assert!(!path.exists());
    }
    assert_eq!((store.stats().corrupt, store.stats().hits), (damaged.len() as u64, 0));
    fs::write(path, sound).unwrap();
    assert_eq!(restore(&store, &prompt(1, 500), 40), Some(state(1, 40)));
}

#[test]
fn no_byte_of_a_misplaced_block_is_given_out_and_what_the_host_holds_is_not_risked() {
    let place = Place::new();
    let saved = state(1, 9 * BLOCK_BYTES);
    let damage = || {
        save(&place.open(64), prompt(1, 400), &saved);
        let path = &place.entries()[0];
        let mut bytes = fs::read(path).unwrap();
        let eighth_block = bytes.len() - 2 * (BLOCK_BYTES + 4);
        bytes[eighth_block..].rotate_left(BLOCK_BYTES + 4);
        fs::write(path, bytes).unwrap();
    };
    damage();
    let store = place.open_short_of_memory();
    store.begin_restore(&prompt(1, 500), None).unwrap();
    let mut blocks = vec![0; 7 * BLOCK_BYTES];
    store.read(&mut blocks).unwrap();
    assert_eq!(store.read(&mut blocks[..1]).unwrap_err().code(), Code::Io);
    assert!(blocks == saved[..7 * BLOCK_BYTES] && !store.end());

    for store in [store, place.open(64)] {
        assert!(!has(&store, 2));
        settle(&store);
        damage();
        assert_eq!(store.begin_restore(&prompt(1, 500), Some(&prompt(1, 100))), None);
        settle(&store);
    }
}

#[test]
fn a_state_that_is_checked_first_comes_back_whole() {
    let place = Place::new();
    let store = place.open_short_of_memory();
    let saved = state(1, 9 * BLOCK_BYTES + 5);
    save(&store, prompt(1, 400), &saved);
    store.look_ahead(prompt(1, 500), None, true);
    assert!(store.await_lookup(Duration::from_secs(60)));
    assert!(restore(&store, &prompt(1, 500), saved.len()) == Some(saved));
    assert_eq!(store.stats().lookups, 1);
}

#[test]
fn an_entry_under_another_models_name_is_not_used() {
    let place = Place::new();
    save(&place.open(64), prompt(1, 100), b"old");
    let old = place.entries().remove(0);
    fs::write(place.model(), "another model").unwrap();
    save(&place.open(64), prompt(1, 100), b"new");
    fs::rename(old, &place.entries()[1]).unwrap();
    assert!(!has(&place.open(64), 1));
}

#[test]
fn a_save_that_is_cut_short_leaves_nothing_and_keeps_the_turn_before() {
    let place = Place::new();
    let store = place.open(64);
    save(&store, prompt(1, 100), b"a");
    assert!(store.begin_save(prompt(1, 200), 3 * MIB, &Occasion::Idle).unwrap());
    write_all(&store, &state(1, 2 * BLOCK_BYTES + 5)).unwrap();
    assert!(!store.end());
    settle(&store);
    assert_eq!(restore(&store, &prompt(1, 500), 1).unwrap(), b"a");
    assert!(!place.folder().incoming().exists());
    assert_eq!((store.stats().skipped, store.stats().pending_bytes), (1, 0));

    fs::write(place.folder().incoming(), "what a killed writer left").unwrap();
    drop(place.open(64));
    assert!(!place.folder().incoming().exists());
}

#[test]
fn a_writer_that_is_stuck_holds_up_no_host_that_has_work() {
    let place = Place::new();
    let store = place.open_short_of_memory();
    let hang = place.folder().lock().unwrap();
    let saved = state(1, 3 * BLOCK_BYTES);
    hand_over(&store, prompt(1, 100), &saved, &Occasion::Busy).unwrap();
    assert_eq!((store.stats().pending_bytes, store.stats().writes), (3 * MIB, 0));

    let refusal = |occasion| hand_over(&store, prompt(2, 100), &saved, &occasion).unwrap_err().code();
    assert_eq!(refusal(Occasion::Busy), Code::Busy);
    assert_eq!(refusal(Occasion::Request(prompt(2, 150))), Code::Busy);
    assert_eq!(refusal(Occasion::Request(prompt(3, 150))), Code::Stalled);
    assert!(store.stats().pending_bytes <= 4 * MIB);

    drop(hang);
    settle(&store);
    assert!(restore(&store, &prompt(1, 500), saved.len()) == Some(saved));
    assert!(!has(&store, 2));
}

#[test]
fn an_idle_host_streams_a_state_that_is_larger_than_its_memory() {
    let place = Place::new();
    let store = place.open_short_of_memory();
    let hang = place.folder().lock().unwrap();
    let saved = state(1, 9 * BLOCK_BYTES);
    assert!(store.begin_save(prompt(1, 100), 9 * MIB, &Occasion::Idle).unwrap());
    assert_eq!(store.write(&saved).unwrap(), 4 * BLOCK_BYTES);
    drop(hang);
    write_all(&store, &saved[4 * BLOCK_BYTES..]).unwrap();
    assert!(store.end());
    settle(&store);
    assert!(restore(&store, &prompt(1, 500), saved.len()) == Some(saved));
}

#[test]
fn a_failed_write_is_logged_once_and_the_next_is_tried() {
    let place = Place::new();
    let (log, heard) = Log::recording();
    let store = place.try_open(&[place.model()], 64, log).unwrap();
    fs::create_dir(place.folder().incoming()).unwrap();
    for topic in 1..=2 {
        // The writer may fail before the host has finished, or after.
        let _ = hand_over(&store, prompt(topic, 100), b"a", &Occasion::Idle);
        settle(&store);
    }
    assert_eq!(store.stats().failed_writes, 2);
    assert_eq!(heard.lock().matches("cannot keep a prompt").count(), 1);
    fs::remove_dir_all(&place.folder().root).unwrap();
    save(&store, prompt(3, 100), b"a");
    assert!(has(&store, 3));
    // This closes the entry, which would keep its folder in place under Wine.
    store.end();

    fs::remove_dir_all(place.directory()).unwrap();
    assert!(!has(&store, 3));
    assert!(!place.directory().exists(), "its disk may have been unmounted");
}

#[test]
fn a_state_whose_last_block_is_refused_is_not_whole() {
    let place = Place::new();
    let store = place.open(64);
    fs::create_dir(place.folder().incoming()).unwrap();
    assert!(store.begin_save(prompt(1, 100), 1, &Occasion::Idle).unwrap());
    settle(&store);
    assert_eq!(store.write(b"a").unwrap_err().code(), Code::Io);
    assert!(!store.end());
}

#[test]
fn misuse_is_named() {
    let place = Place::new();
    let failure = |files: &[PathBuf]| place.try_open(files, 64, Log::default()).err().unwrap().to_string();
    assert!(failure(&[]).contains("at least one file"));
    assert!(failure(&["absent.gguf".into()]).contains("cannot read absent.gguf"));

    let store = place.open(64);
    assert_eq!(store.write(b"a").unwrap_err().code(), Code::InvalidArgument);
    assert_eq!(store.read(&mut [0]).unwrap_err().code(), Code::InvalidArgument);
    assert_eq!(store.begin_save(prompt(1, 100), 0, &Occasion::Idle).unwrap_err().code(), Code::Limit);
    assert!(store.begin_save(prompt(1, 100), 1, &Occasion::Idle).unwrap());
    assert!(store.write(b"ab").unwrap_err().to_string().contains("longer than was stated"));
    save(&store, prompt(1, 100), b"a");
    assert!(has(&store, 1));
    assert!(store.read(&mut [0; 2]).unwrap_err().to_string().contains("shorter than what is asked for"));
}

#[cfg(unix)]
#[test]
fn files_are_private_and_a_link_is_refused() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let place = Place::new();
    let root = place.folder().root.clone();
    fs::create_dir_all(&root).unwrap();
    fs::set_permissions(&root, fs::Permissions::from_mode(0o777)).unwrap();
    save(&place.open(64), prompt(1, 100), b"a");
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(&root), mode(&place.entries()[0])), (0o700, 0o600));

    fs::remove_dir_all(&root).unwrap();
    symlink(place.scratch.path(), &root).unwrap();
    let refused = place.try_open(&[place.model()], 64, Log::default()).err().unwrap();
    assert!(refused.to_string().contains("it is a link"));
}

#[test]
fn listing_checking_and_clearing_touch_only_entries() {
    let place = Place::new();
    let store = place.open(64);
    save(&store, prompt(1, 100), b"a");
    save(&store, prompt(2, 150), b"b");
    let foreign = place.folder().root.join("notes.prompt");
    fs::write(&foreign, "mine").unwrap();
    let folder = PromptFolder::within(&place.directory());
    let model = folder.models().unwrap().remove(0);
    assert_eq!((model.entries, model.tokens), (2, 250));
    assert_eq!(model.source, Some(place.model().display().to_string()));

    fs::write(&place.entries()[0], "damaged").unwrap();
    let mut verdicts = Vec::new();
    folder.verify(|_, is_sound| verdicts.push(is_sound)).unwrap();
    verdicts.sort();
    assert_eq!(verdicts, [false, true]);
    let all = PromptSelection::default();
    let (second, first) = (&model.conversations[0].id, &model.conversations[1].id);
    let others = [
        PromptSelection { model: "not its", ..all },
        PromptSelection { conversation: Some(first), ..all },
        PromptSelection { age: Duration::from_hours(1), ..all },
    ];
    for chosen in others {
        folder.clear(chosen, drop).unwrap();
        assert!(has(&store, 2));
    }
    folder.clear(PromptSelection { model: &model.identity, conversation: Some(second), ..all }, drop).unwrap();
    assert!(!has(&store, 2));
    assert!(foreign.exists());
}

#[test]
fn clearing_waits_for_the_entry_that_is_being_written() {
    let place = Place::new();
    let store = place.open(64);
    assert!(store.begin_save(prompt(1, 100), 1, &Occasion::Idle).unwrap());
    while !place.folder().incoming().exists() {
        std::thread::yield_now();
    }
    std::thread::scope(|scope| {
        scope.spawn(|| PromptFolder::within(&place.directory()).clear(PromptSelection::default(), drop).unwrap());
        // Without the lock, this is time enough for it to finish first.
        std::thread::sleep(Duration::from_millis(100));
        write_all(&store, b"a").unwrap();
    });
    settle(&store);
    assert_eq!((store.stats().writes, place.entries().len()), (1, 0));
}

#[test]
fn the_stored_samples_open_and_the_latest_is_written_alike() {
    let spans = vec![Span { needs: 64, spares: 64 }, Span { needs: 32, spares: 31 }];
    let saved = b"what the host saved";
    for (version, sample, opening) in [(Version::One, SAMPLE_OF_VERSION_1, 64), (Version::Two, SAMPLE_OF_VERSION_2, 40)]
    {
        let prompt = Prompt::new("sample", (-1..63).collect(), spans.clone()).opening_with(opening);
        let label = "sample.gguf".to_owned();
        let header = Header { version, model: [7; 16], label, prompt, state_bytes: saved.len() as u64 };
        let path = Folder::within(Path::new(sample)).root.join(header.file_name());
        let mut reader = EntryReader::open(&path).unwrap();
        assert_eq!(reader.header, header);
        assert_eq!(reader.next_block().unwrap().unwrap()[..], *saved);
        if version == Version::Two {
            let again = tempfile::NamedTempFile::new().unwrap();
            EntryWriter::new(again.reopen().unwrap(), &header).unwrap().write_block(saved).unwrap();
            assert_eq!(fs::read(again).unwrap(), fs::read(path).unwrap());
        }
    }
}

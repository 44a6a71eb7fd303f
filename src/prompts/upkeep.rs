//! Every change that a server makes to the folder. Only the writer's thread calls these.

use std::path::Path;
use std::{fs, io};

use crossbeam::channel::Receiver;

use super::catalogue::Catalogue;
use super::entry::{BLOCK_BYTES, EntryWriter, Header};
use super::folder::{self, StoredFile};
use super::prompt::Prompt;
use super::retention::{self, Room};
use super::saving::Block;
use crate::{MIB, os};

/// Pages that wait in the OS are memory too, and an exit would have to wait for them.
const BLOCKS_BETWEEN_FLUSHES: usize = 8;

fn room_in(catalogue: &Catalogue) -> Room {
    Room::of(catalogue.cap().saturating_sub(catalogue.folder.total(&[])))
}

fn remove(catalogue: &Catalogue, path: &Path) -> io::Result<()> {
    os::remove_if_there(path)?;
    catalogue.forget(path);
    Ok(())
}

fn evict(catalogue: &Catalogue, order: &[&StoredFile], room: Room) -> io::Result<()> {
    for file in &order[..retention::count_to_evict(order, room)] {
        remove(catalogue, &file.path)?;
        catalogue.stats.lock().evictions += 1;
    }
    Ok(())
}

/// A disk that cannot be written to now is no mistake of the user's, and each write tries it again.
fn make_folder(catalogue: &Catalogue) -> io::Result<()> {
    use io::ErrorKind::{QuotaExceeded, ReadOnlyFilesystem, StorageFull};

    let folder = &catalogue.folder;
    let made = fs::create_dir_all(folder.directory()).and_then(|()| os::make_private_folder(&folder.root));
    match made {
        Err(error) if matches!(error.kind(), QuotaExceeded | ReadOnlyFilesystem | StorageFull) => {
            catalogue.log.warn(&format!("cannot keep prompts in {}: {error}", folder.root.display()));
            Ok(())
        }
        outcome => outcome,
    }
}

/// Without a stated cap, the catalogue's is the most that an automatic one may be.
pub(super) fn prepare(catalogue: &Catalogue, has_stated_cap: bool) -> io::Result<()> {
    let Catalogue { folder, log, .. } = catalogue;
    make_folder(catalogue)?;
    let _ = folder.remove_leftover();
    let _ = tidy(catalogue);
    let files = folder.files().unwrap_or_default();
    if !has_stated_cap {
        let free = fs4::available_space(folder.directory()).unwrap_or(0);
        let cap = catalogue.cap().min(folder.total(&files) + free / 2);
        catalogue.stats.lock().budget_bytes = cap;
    }
    log.info(&format!("prompts are kept in {}, up to {} MiB", folder.root.display(), catalogue.cap() / MIB));
    let order: Vec<&StoredFile> = files.iter().collect();
    if let Err(error) = evict(catalogue, &order, room_in(catalogue)).and_then(|()| catalogue.count()) {
        log.warn(&format!("cannot hold {} to its cap: {error}", folder.directory().display()));
    }
    Ok(())
}

/// Removes entries that are damaged, or have expired.
pub(super) fn tidy(catalogue: &Catalogue) -> io::Result<()> {
    let damaged = catalogue.damaged.lock().clone();
    for path in damaged {
        remove(catalogue, &path)?;
    }
    for file in catalogue.folder.files()?.iter().filter(|file| catalogue.has_expired(file)) {
        remove(catalogue, &file.path)?;
        catalogue.stats.lock().expired += 1;
    }
    Ok(())
}

pub(super) fn erase(catalogue: &Catalogue, prompt: &Prompt) -> io::Result<()> {
    let listed = match catalogue.list(|| ()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        listed => listed?,
    };
    for entry in listed.iter().filter(|entry| entry.is(|stored| stored.is_same_conversation(prompt))) {
        remove(catalogue, &entry.file.path)?;
    }
    // These have no prompt to compare.
    tidy(catalogue)
}

pub(super) fn warn_of_cap(catalogue: &Catalogue, header: &Header, needed: u64, beside: &str) {
    let tokens = header.prompt.tokens.len();
    let mib = needed.div_ceil(MIB);
    catalogue.log.warn(&format!("a prompt of {tokens} tokens is not kept, as{beside} it needs a cap of {mib} MiB"));
    catalogue.stats.lock().skipped += 1;
}

pub(super) fn store(catalogue: &Catalogue, header: &Header, blocks: &Receiver<Block>) -> io::Result<()> {
    let folder = &catalogue.folder;
    os::make_private_folder(&folder.root)?;
    let _lock = folder.lock()?;
    folder.discard_incoming()?;
    tidy(catalogue)?;

    let listed = catalogue.list(|| ())?;
    let mut header = header.clone();
    header.prompt.opening = retention::opening_of(&listed, &header.prompt);
    // The previous turn must outlive this write, which may yet be abandoned.
    let previous = retention::previous_turn(&listed, &header.prompt);
    let charges = [Some(folder.charge(header.file_bytes())), previous.map(|entry| entry.file.charge)];
    let Some(room) = charges.into_iter().flatten().try_fold(room_in(catalogue), Room::less) else {
        let needed = folder.total(&[]) + charges.into_iter().flatten().sum::<u64>();
        warn_of_cap(catalogue, &header, needed, " beside its previous turn");
        return Ok(());
    };
    evict(catalogue, &retention::eviction_order(&listed, &header.prompt, previous), room)?;

    let is_whole = write_incoming(catalogue, &header, blocks);
    if !matches!(is_whole, Ok(true)) {
        folder.discard_incoming()?;
        return is_whole.map(drop);
    }
    let path = folder.root.join(header.file_name());
    folder::mark_used(&folder.incoming());
    let _ = os::drop_from_page_cache(&folder.incoming());
    folder.publish(&path)?;
    catalogue.forget(&path);
    let outgrown = listed.iter().filter(|entry| entry.is(|stored| stored.is_start_of(&header.prompt)));
    for entry in outgrown.filter(|entry| entry.file.path != path) {
        remove(catalogue, &entry.file.path)?;
    }
    let mut stats = catalogue.stats.lock();
    stats.writes += 1;
    stats.bytes_written += header.file_bytes();
    Ok(())
}

/// Returns whether the host gave all of the state.
fn write_incoming(catalogue: &Catalogue, header: &Header, blocks: &Receiver<Block>) -> io::Result<bool> {
    let path = catalogue.folder.incoming();
    let mut entry = EntryWriter::new(os::private_file().create_new(true).open(&path)?, header)?;
    for number in 1..=header.state_bytes.div_ceil(BLOCK_BYTES as u64) as usize {
        let Ok(block) = blocks.recv() else { return Ok(false) };
        entry.write_block(&block.memory)?;
        if number.is_multiple_of(BLOCKS_BETWEEN_FLUSHES) {
            let _ = os::drop_from_page_cache(&path);
        }
    }
    entry.sync()?;
    Ok(true)
}

//! The one thread that changes the folder. No one waits for it without a deadline, as its disk may hang.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam::channel::{self, Receiver, RecvTimeoutError, Sender};

use super::catalogue::Catalogue;
use super::entry::Header;
use super::patience::DISK_PATIENCE;
use super::prompt::Prompt;
use super::saving::{Backlog, Block, Saving};
use super::{folder, upkeep};
use crate::error::{Code, Error, Result};
use crate::os;

const LONGEST_EXPIRY_INTERVAL: Duration = Duration::from_secs(60);

enum Job {
    Prepare { has_stated_cap: bool, outcome: Sender<io::Result<()>> },
    Store { header: Arc<Header>, blocks: Receiver<Block> },
    Erase { prompt: Prompt, outcome: Sender<io::Result<()>> },
    MarkUsed(PathBuf),
    Tidy,
}

/// Once every clone is dropped, the thread does what is waiting and ends.
#[derive(Clone)]
pub(super) struct Writer {
    jobs: Sender<Job>,
    backlog: Arc<Backlog>,
}

pub(super) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    let started = std::thread::Builder::new().name(name.to_owned()).spawn(work);
    started.map(drop).map_err(|error| Error::new(Code::OutOfMemory, format!("cannot start a thread: {error}")))
}

impl Writer {
    pub(super) fn start(catalogue: Arc<Catalogue>) -> Result<Self> {
        let (jobs, queue) = channel::unbounded();
        let backlog = Arc::<Backlog>::default();
        let shared = backlog.clone();
        spawn("expert-prompts", move || serve(&catalogue, &queue, &shared))?;
        Ok(Self { jobs, backlog })
    }

    fn send(&self, job: Job) {
        self.backlog.waiting.lock().jobs += 1;
        // The thread lasts as long as this sender does.
        let _ = self.jobs.send(job);
    }

    /// `None` if the job is not done in time. It is still done when the disk allows.
    fn ask(&self, job_with: impl FnOnce(Sender<io::Result<()>>) -> Job) -> Option<io::Result<()>> {
        let (sender, outcome) = channel::bounded(1);
        self.send(job_with(sender));
        outcome.recv_timeout(DISK_PATIENCE).ok()
    }

    pub(super) fn prepare(&self, has_stated_cap: bool) -> Option<io::Result<()>> {
        self.ask(|outcome| Job::Prepare { has_stated_cap, outcome })
    }

    /// It comes after any of the conversation's states that are still to be written.
    pub(super) fn erase(&self, prompt: Prompt) -> Option<io::Result<()>> {
        self.ask(|outcome| Job::Erase { prompt, outcome })
    }

    pub(super) fn mark_used(&self, path: PathBuf) {
        self.send(Job::MarkUsed(path));
    }

    pub(super) fn tidy(&self) {
        self.send(Job::Tidy);
    }

    pub(super) fn begin(&self, header: Header, most_waiting_bytes: u64, deadline: Instant) -> Saving {
        let (saving, blocks) = Saving::new(header.state_bytes, self.backlog.clone(), most_waiting_bytes, deadline);
        let header = Arc::new(header);
        self.backlog.waiting.lock().headers.push_back(header.clone());
        self.send(Job::Store { header, blocks });
        saving
    }

    pub(super) fn waiting_prompts(&self) -> usize {
        self.backlog.waiting.lock().headers.len()
    }

    pub(super) fn waiting_bytes(&self) -> u64 {
        self.backlog.waiting.lock().bytes
    }

    /// Until no prompt that is `wanted` is still to be written, or until `deadline`.
    pub(super) fn wait_for(&self, deadline: Instant, wanted: impl Fn(&Prompt) -> bool) {
        self.backlog.wait_until(deadline, |waiting| !waiting.headers.iter().any(|header| wanted(&header.prompt)));
    }

    /// Returns whether there was nothing left to do in time.
    pub(super) fn wait_for_all(&self, deadline: Instant) -> bool {
        self.backlog.wait_until(deadline, |waiting| waiting.jobs == 0)
    }
}

fn carry_out(catalogue: &Catalogue, job: Job) -> io::Result<()> {
    os::wait_until_thawed(&catalogue.folder.root);
    match job {
        Job::Prepare { has_stated_cap, outcome } => drop(outcome.send(upkeep::prepare(catalogue, has_stated_cap))),
        Job::Store { header, blocks } => upkeep::store(catalogue, &header, &blocks)?,
        Job::Erase { prompt, outcome } => drop(outcome.send(upkeep::erase(catalogue, &prompt))),
        Job::MarkUsed(path) => folder::mark_used(&path),
        Job::Tidy => upkeep::tidy(catalogue)?,
    }
    Ok(())
}

/// `None` once there will be no more. While it waits, entries expire.
fn next_job(catalogue: &Catalogue, jobs: &Receiver<Job>) -> Option<Job> {
    let Some(max_age) = catalogue.max_age else { return jobs.recv().ok() };
    loop {
        match jobs.recv_timeout(max_age.min(LONGEST_EXPIRY_INTERVAL)) {
            Err(RecvTimeoutError::Timeout) => {}
            received => return received.ok(),
        }
        if catalogue.count().is_ok_and(|files| files.iter().any(|file| catalogue.has_expired(file))) {
            let _ = carry_out(catalogue, Job::Tidy).and_then(|()| catalogue.count());
        }
    }
}

fn serve(catalogue: &Catalogue, jobs: &Receiver<Job>, backlog: &Backlog) {
    let mut is_failing = false;
    while let Some(job) = next_job(catalogue, jobs) {
        let is_state = matches!(job, Job::Store { .. });
        let outcome = catch_unwind(AssertUnwindSafe(|| carry_out(catalogue, job)));
        let outcome = outcome.unwrap_or_else(|panic| Err(io::Error::other(Error::from_panic(&*panic))));
        if is_state {
            if let Err(error) = &outcome {
                note_failed_write(catalogue, error, is_failing);
            }
            is_failing = outcome.is_err();
        }
        let _ = catalogue.count();
        let mut waiting = backlog.waiting.lock();
        if is_state {
            waiting.headers.pop_front();
        }
        waiting.jobs -= 1;
        backlog.shrunk.notify_all();
    }
}

fn note_failed_write(catalogue: &Catalogue, error: &io::Error, has_been_told: bool) {
    catalogue.stats.lock().failed_writes += 1;
    if !has_been_told {
        catalogue.log.warn(&format!("cannot keep a prompt in {}: {error}", catalogue.folder.root.display()));
    }
}

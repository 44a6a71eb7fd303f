//! `expert_arena_wait`, which every compute thread calls for every part of every routed expert.

use std::cell::RefCell;
use std::ffi::c_void;
use std::sync::Arc;

use super::arena::ARENAS;
use super::boundary::guarded;
use super::handles::{Handle, HandleStamp};
use super::pointers::{In, Out};
use crate::tier::ram::HitIndex;
use crate::{Arena, ExpertLease, Result};

struct RecentArena {
    stamp: HandleStamp,
    hits: Arc<HitIndex>,
}

thread_local! {
    /// Looking a handle up writes to its table's lock and its count, which every core would then contend for.
    static RECENT: RefCell<Option<RecentArena>> = const { RefCell::new(None) };
}

fn address_of(handle: Handle<Arena>, lease: &ExpertLease, part: u32) -> Result<*const u8> {
    let stamp = ARENAS.stamp(handle);
    let hit = RECENT.try_with(|recent| {
        let recent = recent.borrow();
        recent.as_ref().filter(|recent| recent.stamp == stamp)?.hits.address(lease, part)
    });
    if let Ok(Some(address)) = hit {
        return Ok(address);
    }
    let arena = ARENAS.get(handle)?;
    // A thread that is exiting keeps nothing.
    let _ =
        RECENT.try_with(|recent| recent.replace(Some(RecentArena { stamp, hits: arena.ram().hit_index().clone() })));
    arena.ram().wait_for_address(lease, part)
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_wait(
    arena: Handle<Arena>,
    lease: In<ExpertLease>,
    part: u32,
    bytes: Out<*const c_void>,
) -> i32 {
    guarded(|| {
        let lease = lease.slice(1, 1, "lease")?[0];
        let bytes = bytes.check("bytes")?;
        bytes.set(address_of(arena, &lease, part)?.cast());
        Ok(())
    })
}

#[cfg(all(test, not(feature = "loom")))]
mod tests {
    use std::sync::mpsc;

    use super::*;
    use crate::arena::tests::fixture::{Fixture, PATIENCE};
    use crate::{Code, Config, Session};

    #[test]
    fn a_hit_takes_no_lock_and_a_freed_handle_is_still_refused() {
        let fixture = Fixture::new(1);
        let arena = fixture.arena(fixture.model.full_budget(), Config::default());
        let mut session = Session::new(&arena);
        fixture.layer(&mut session, 0, &[1, 2, 3], &[1, 2, 3]).unwrap();
        let wave = session.wave(1).unwrap();
        let lease = wave.leases()[0];
        let expected = wave.wait(0, 0).unwrap().as_ptr().addr();

        let (ask, asked) = mpsc::channel();
        let (answer, answers) = mpsc::channel();
        let for_thread = arena.clone();
        let compute_thread = std::thread::spawn(move || {
            let handle = ARENAS.insert(for_thread);
            for () in asked {
                answer.send(address_of(handle, &lease, 0).unwrap().addr()).unwrap();
            }
            ARENAS.remove(handle).unwrap();
            address_of(handle, &lease, 0).unwrap_err().code()
        });
        let hit = || {
            ask.send(()).unwrap();
            answers.recv_timeout(PATIENCE)
        };
        assert_eq!(hit(), Ok(expected));
        assert_eq!(ARENAS.while_locked(|| arena.ram().while_locked(hit)), Ok(expected));
        drop(ask);
        assert_eq!(compute_thread.join().unwrap(), Code::Stale);
    }
}

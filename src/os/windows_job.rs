//! Ties a program's life to this process's, since Windows has no `exec`. This has run only under Wine.

use std::io;
use std::os::windows::io::{AsRawHandle, HandleOrNull, IntoRawHandle, OwnedHandle};
use std::process::Child;

use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE,
    JOB_OBJECT_LIMIT_SILENT_BREAKAWAY_OK, JOBOBJECT_EXTENDED_LIMIT_INFORMATION, JobObjectExtendedLimitInformation,
    SetInformationJobObject,
};

/// Has Windows kill the child when this process ends, however it ends. The child's own children are left to it.
pub fn kill_with_this_process(child: &Child) -> io::Result<()> {
    // SAFETY: both arguments are optional, and the result is null or a new handle that nothing else owns.
    let created = unsafe { HandleOrNull::from_raw_handle(CreateJobObjectW(std::ptr::null(), std::ptr::null())) };
    let job = OwnedHandle::try_from(created).map_err(|_| io::Error::last_os_error())?;

    let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
    limits.BasicLimitInformation.LimitFlags = JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | JOB_OBJECT_LIMIT_SILENT_BREAKAWAY_OK;
    let size = size_of_val(&limits) as u32;
    // SAFETY: the handle is open, and the class and the size are the struct's.
    let limited = unsafe {
        SetInformationJobObject(
            job.as_raw_handle(),
            JobObjectExtendedLimitInformation,
            (&raw const limits).cast(),
            size,
        )
    };
    if limited == 0 {
        return Err(io::Error::last_os_error());
    }

    // SAFETY: both handles are open.
    let assigned = unsafe { AssignProcessToJobObject(job.as_raw_handle(), child.as_raw_handle()) };
    if assigned == 0 {
        return Err(io::Error::last_os_error());
    }
    // Closing the handle is what kills the child, so that is left to the end of this process.
    let _ = job.into_raw_handle();
    Ok(())
}

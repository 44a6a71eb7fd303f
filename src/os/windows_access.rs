//! Access lists on Windows. This has run only under Wine.

use std::io;
use std::os::windows::ffi::OsStrExt;
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::path::Path;
use std::ptr::{null, null_mut};

use windows_sys::Win32::Security::Authorization::{SE_FILE_OBJECT, SetNamedSecurityInfoW};
use windows_sys::Win32::Security::{
    ACL, ACL_REVISION, AddAccessAllowedAceEx, CONTAINER_INHERIT_ACE, DACL_SECURITY_INFORMATION, GetTokenInformation,
    InitializeAcl, OBJECT_INHERIT_ACE, OWNER_SECURITY_INFORMATION, PROTECTED_DACL_SECURITY_INFORMATION, TOKEN_QUERY,
    TOKEN_USER, TokenUser,
};
use windows_sys::Win32::Storage::FileSystem::FILE_ALL_ACCESS;
use windows_sys::Win32::System::Threading::{GetCurrentProcess, OpenProcessToken};

/// Room for a user's id, which has at most 68 bytes, and what comes before it in a token or a list.
type Buffer = [u64; 32];
const BUFFER_BYTES: u32 = size_of::<Buffer>() as u32;

fn check(succeeded: i32) -> io::Result<()> {
    if succeeded == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// The `TOKEN_USER` that it writes points into `buffer` itself.
fn read_this_user(buffer: &mut Buffer) -> io::Result<()> {
    let mut token = null_mut();
    let mut needed = 0;
    // SAFETY: the handle is new and is closed once, and the buffer is as long as is said.
    unsafe {
        check(OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &mut token))?;
        let token = OwnedHandle::from_raw_handle(token);
        check(GetTokenInformation(
            token.as_raw_handle(),
            TokenUser,
            buffer.as_mut_ptr().cast(),
            BUFFER_BYTES,
            &mut needed,
        ))
    }
}

/// Makes this user the folder's owner, and the only one with access to it or to what it holds.
pub(super) fn keep_for_this_user(folder: &Path) -> io::Result<()> {
    let mut user = Buffer::default();
    read_this_user(&mut user)?;
    let name: Vec<u16> = folder.as_os_str().encode_wide().chain([0]).collect();
    let mut list = Buffer::default();
    let list = list.as_mut_ptr().cast::<ACL>();
    // SAFETY: both buffers are aligned, long enough and outlive the calls, and the name ends with a NUL.
    let status = unsafe {
        let id = (*user.as_ptr().cast::<TOKEN_USER>()).User.Sid;
        check(InitializeAcl(list, BUFFER_BYTES, ACL_REVISION))?;
        let inherited = OBJECT_INHERIT_ACE | CONTAINER_INHERIT_ACE;
        check(AddAccessAllowedAceEx(list, ACL_REVISION, inherited, FILE_ALL_ACCESS, id))?;
        let set = |parts| SetNamedSecurityInfoW(name.as_ptr(), SE_FILE_OBJECT, parts, id, null_mut(), list, null());
        // An owner may always change the list, and only the new list gives it the right to set the owner.
        match set(DACL_SECURITY_INFORMATION | PROTECTED_DACL_SECURITY_INFORMATION) {
            0 => set(OWNER_SECURITY_INFORMATION),
            failure => failure,
        }
    };
    if status == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(status as i32)) }
}

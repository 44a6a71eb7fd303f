//! Pointers that came from C, and the only code that follows them.
//!
//! Rust code cannot make these types, so each value is one that a caller has vouched for.

use std::ffi::{CStr, c_char};
use std::path::PathBuf;

use crate::error::{Code, Error, Result};
use crate::os;

/// No struct of the ABI will ever be larger.
const MAX_STRUCT_BYTES: usize = 4096;

fn check<T>(pointer: *const T, name: &str) -> Result<()> {
    if pointer.is_null() || !pointer.is_aligned() {
        Err(Error::invalid(format!("`{name}` is null or misaligned")))
    } else {
        Ok(())
    }
}

/// Something to read during the call.
#[repr(transparent)]
pub(super) struct In<T>(*const T);

impl<T> Clone for In<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for In<T> {}

impl<T> In<T> {
    pub(super) fn slice(&self, count: usize, most: usize, name: &str) -> Result<&[T]> {
        check(self.0, name)?;
        if count > most {
            return Err(Error::new(Code::Limit, format!("`{name}` has {count} items: the limit is {most}")));
        }
        // SAFETY: the caller vouches for `count` items, and the pointer is neither null nor misaligned.
        Ok(unsafe { std::slice::from_raw_parts(self.0, count) })
    }

    /// Empty if the pointer is null.
    pub(super) fn optional_slice(&self, count: usize, most: usize, name: &str) -> Result<&[T]> {
        if self.0.is_null() { Ok(&[]) } else { self.slice(count, most, name) }
    }
}

/// A struct that starts with its own size.
///
/// # Safety
/// It is `repr(C)`, starts with a `u32`, and is valid when zeroed.
pub(super) unsafe trait SizeTagged: Copy {
    /// Its size in the first ABI version that had it.
    const FIRST_SIZE: usize;
}

impl<T: SizeTagged> In<T> {
    pub(super) fn read(&self, name: &str) -> Result<T> {
        self.read_nth(0, name)
    }

    pub(super) fn read_optional(&self, name: &str) -> Result<Option<T>> {
        if self.0.is_null() { Ok(None) } else { self.read(name).map(Some) }
    }

    pub(super) fn read_all(&self, count: usize, most: usize, name: &str) -> Result<Vec<T>> {
        if count == 0 || count > most {
            return Err(Error::new(Code::Limit, format!("`{name}` has {count} items: the limit is 1 to {most}")));
        }
        (0..count).map(|index| self.read_nth(index, name)).collect()
    }

    /// Reads a struct of the caller's size. Fields that it lacks are zero; fields that we lack must be.
    fn read_nth(&self, index: usize, name: &str) -> Result<T> {
        check(self.0, name)?;
        // SAFETY: every version of the struct starts with its size.
        let size = unsafe { self.0.cast::<u32>().read() } as usize;
        if !(T::FIRST_SIZE..=MAX_STRUCT_BYTES).contains(&size) || !size.is_multiple_of(align_of::<T>()) {
            return Err(Error::invalid(format!(
                "`{name}` has size {size}: set it to sizeof the struct, {}",
                size_of::<T>()
            )));
        }
        let known = size.min(size_of::<T>());
        // SAFETY: the caller vouches for more than `index` structs of `size` bytes, and `T` is valid when zeroed.
        let (item, unknown) = unsafe {
            let start = self.0.cast::<u8>().add(index * size);
            let mut item: T = std::mem::zeroed();
            std::ptr::copy_nonoverlapping(start, (&raw mut item).cast(), known);
            (item, std::slice::from_raw_parts(start.add(known), size - known))
        };
        if unknown.iter().any(|&byte| byte != 0) {
            return Err(Error::new(
                Code::AbiMismatch,
                format!("`{name}` sets fields that this library is too old to know"),
            ));
        }
        Ok(item)
    }
}

impl In<c_char> {
    pub(super) fn bytes(&self, name: &str) -> Result<&CStr> {
        check(self.0, name)?;
        // SAFETY: the caller vouches for a NUL-terminated string.
        Ok(unsafe { CStr::from_ptr(self.0) })
    }

    pub(super) fn text(&self, name: &str) -> Result<&str> {
        self.bytes(name)?.to_str().map_err(|_| Error::invalid(format!("`{name}` is not UTF-8")))
    }

    pub(super) fn path(&self, name: &str) -> Result<PathBuf> {
        os::path_from(self.bytes(name)?.to_bytes()).ok_or_else(|| Error::invalid(format!("`{name}` is not UTF-8")))
    }

    pub(super) fn optional_path(&self, name: &str) -> Result<Option<PathBuf>> {
        (!self.0.is_null()).then(|| self.path(name)).transpose()
    }
}

/// Where a result goes. It is checked before the call has any effect.
#[repr(transparent)]
pub(super) struct Out<T>(*mut T);

pub(super) struct Checked<T>(*mut T);

impl<T> Out<T> {
    pub(super) fn check(self, name: &str) -> Result<Checked<T>> {
        check(self.0, name).map(|()| Checked(self.0))
    }
}

impl<T: Copy> Checked<T> {
    /// For arrays of integers, which the header says must be initialised.
    pub(super) fn slice(&mut self, count: usize) -> &mut [T] {
        // SAFETY: the caller vouches for `count` items, and the pointer is neither null nor misaligned.
        unsafe { std::slice::from_raw_parts_mut(self.0, count) }
    }
}

impl<T> Checked<T> {
    pub(super) fn set(self, value: T) {
        // SAFETY: the caller vouches for room for a `T`, and the pointer is neither null nor misaligned.
        unsafe { self.0.write(value) };
    }
}

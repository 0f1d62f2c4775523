//! Sets a variable while other threads run.

use std::ffi::{CStr, c_char};
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

unsafe extern "C" {
    static mut environ: *mut *const c_char;
}

/// Adds `NAME=VALUE` unless the name is set.
///
/// `setenv` may free the list that another thread's `getenv` is reading. This leaves that list as it is, and puts a longer one
/// in its place with one store.
pub fn set_if_unset(assignment: &'static CStr) {
    let name = assignment.to_bytes().split_inclusive(|byte| *byte == b'=').next().unwrap_or_default();
    // SAFETY: the C library's pointer lasts as long as the process.
    let list = unsafe { AtomicPtr::from_ptr(&raw mut environ) };
    let old = list.load(Ordering::Acquire);
    // SAFETY: the list is null, or holds C strings up to a null.
    let entry = |index| unsafe { (!old.is_null()).then(|| *old.add(index)).filter(|entry| !entry.is_null()) };
    let mut entries: Vec<_> = (0..).map_while(entry).collect();
    // SAFETY: as above.
    if !entries.iter().any(|entry| unsafe { CStr::from_ptr(*entry) }.to_bytes().starts_with(name)) {
        entries.extend([assignment.as_ptr(), ptr::null()]);
        list.store(entries.leak().as_mut_ptr(), Ordering::Release);
    }
}

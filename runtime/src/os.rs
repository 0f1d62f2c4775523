//! The calls of the operating system that the standard library lacks.

use std::ffi::{CStr, OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// The handler also runs if this library is unloaded before the process ends.
pub(crate) fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the C library calls it while its code is still loaded.
    unsafe { libc::atexit(handler) };
}

/// The program or library that holds `code`.
pub(crate) fn file_of(code: *const c_void) -> Option<PathBuf> {
    // SAFETY: dladdr fills the struct, and its file name is a C string when it succeeds.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(code, &mut found) != 0)
            .then(|| OsStr::from_bytes(CStr::from_ptr(found.dli_fname).to_bytes()).into())
    }
}

/// Whether the system took the advice. `start` is the start of a page.
#[allow(clippy::not_unsafe_ptr_arg_deref)]
pub fn advise_huge_pages(start: *mut c_void, bytes: usize) -> bool {
    // SAFETY: this advice changes no byte, and a range that is not mapped is an error.
    unsafe { libc::madvise(start, bytes, libc::MADV_HUGEPAGE) == 0 }
}

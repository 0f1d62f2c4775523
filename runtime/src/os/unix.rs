//! The calls of Linux that the standard library lacks.

use std::ffi::{CStr, OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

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

/// Words that tell processor models apart.
pub(crate) fn processor_model() -> Vec<String> {
    let about = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let value =
        |key: &str| Some(about.lines().find(|line| line.starts_with(key))?.split_once(':')?.1.trim().to_owned());
    ["model name", "cpu family", "model\t", "CPU implementer", "CPU part"].into_iter().filter_map(value).collect()
}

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

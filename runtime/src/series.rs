//! The patches that this library was linked with.

use lf_switches::Registry;

use crate::State;

pub struct Series {
    pub registry: &'static Registry,
    pub states: &'static [&'static State],
}

#[allow(improper_ctypes)] // Both sides are Rust.
unsafe extern "Rust" {
    /// The `patches` crate defines it. ggml calls the library with no earlier step in which a list could be passed.
    safe static GGML_LF_SERIES: Series;
}

pub(crate) fn registry() -> &'static Registry {
    GGML_LF_SERIES.registry
}

pub(crate) fn states() -> impl Iterator<Item = &'static State> {
    GGML_LF_SERIES.states.iter().copied()
}

//! Bindings to ggml and llama, and loading of a built library.

#[allow(non_camel_case_types, non_snake_case, non_upper_case_globals, unsafe_op_in_unsafe_fn, clippy::all, clippy::missing_safety_doc)]
#[rustfmt::skip]
mod generated {
    #[cfg(feature = "load")]
    pub mod ggml;
    #[cfg(feature = "load")]
    pub mod llama;
    pub mod types;
}
#[cfg(feature = "load")]
mod llama;
#[cfg(feature = "load")]
mod replay;

#[cfg(feature = "load")]
pub use generated::ggml::GgmlApi;
pub use generated::types::*;
#[cfg(feature = "load")]
pub use llama::{Context, ContextOptions, Llama, Model, SHIM_SOURCE, log_errors};
#[cfg(feature = "load")]
pub use replay::{Entry, Replay, Row};

/// The KV cache types by the names that llama.cpp's options use.
pub const CACHE_TYPES: [(&str, ggml_type); 9] = [
    ("f32", GGML_TYPE_F32),
    ("f16", GGML_TYPE_F16),
    ("bf16", GGML_TYPE_BF16),
    ("q8_0", GGML_TYPE_Q8_0),
    ("q4_0", GGML_TYPE_Q4_0),
    ("q4_1", GGML_TYPE_Q4_1),
    ("iq4_nl", GGML_TYPE_IQ4_NL),
    ("q5_0", GGML_TYPE_Q5_0),
    ("q5_1", GGML_TYPE_Q5_1),
];

//! The middle layer: it runs processes to get speeds, divergences and findings. It prints no result and stores none.

pub mod accuracy;
pub mod contest;
pub mod encoder;
pub mod encoder_jobs;
pub mod finding;
pub mod headline;
pub mod meter;
pub mod peer;
pub mod reproducers;
pub mod sample;
pub mod session;
pub mod setup;

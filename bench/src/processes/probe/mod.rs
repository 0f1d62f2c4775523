//! The probe is this program, started again for one measurement: switches are read once per process, and a crash must
//! not end the bench.

pub mod job;
pub mod kld;
pub mod recall;
pub mod run;
mod same_answer;

//! The top layer: each command chooses its measurements, judges them, and reports.

pub mod bench;
pub mod portable;
pub mod report;
pub mod summary;
pub mod tune;
pub mod verify;

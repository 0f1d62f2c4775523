//! The engine on a toy base and a toy series, with the real git, cmake and ninja.

mod builds;
mod diffs;
mod parts;
mod tools;
mod toy;

//! The lowest layer: it starts a probe or a server of some build with some switches, and reads what that leaves.

pub mod child;
pub mod options;
#[cfg_attr(unix, path = "os/unix.rs")]
#[cfg_attr(windows, path = "os/windows.rs")]
mod os;
pub mod placement;
pub mod probe;
mod progress;
pub mod rig;
pub mod server;
pub mod shim;
pub mod sides;
pub mod text;

//! How far a slot is with its request. The adapter's C header is generated from this file too.

#[repr(C)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Idle,
    /// It has a request, and the base has not yet dropped the tokens that this does not start with.
    Starting,
    Reading,
    Generating,
    /// It is a further choice of another slot's request, and waits for that prompt.
    Following,
}

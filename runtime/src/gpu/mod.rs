//! The GPU backend's ops, as the patches take them.
//!
//! For each node the backend makes a [`Request`]. A patch's [`Rules`] answer with a [`Launch`], which runs once its
//! [`Variant`] has passed the first-use check.

pub mod abi;
pub mod algorithms;
mod cards;
mod check;
mod dispatch;
mod exports;
mod reference;
mod request;
mod results;
mod rules;
mod timing;
mod trial;
mod variant;

pub use self::abi::{GemmPlan, Narrow};
pub(crate) use self::cards::refresh;
pub use self::cards::request_for;
pub use self::request::{Attention, Request};
pub use self::rules::{Launch, Op, Route, Rules};
pub use self::trial::takes_hints;
pub use self::variant::{Tokens, Variant};
pub use crate::compare::Tolerance;

//! What a server starts with: profiles, options, and the search for a guilty patch.

pub mod bisect;
pub mod cache;
mod config_ini;
pub mod drafts;
pub mod profiles;
pub mod server_args;

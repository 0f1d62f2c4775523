//! What a draft model needs of the server's options.

use lf_models::gguf::Header;
use lf_overlay::{Error, Result};

use crate::server_args::ServerArgs;

/// The base lets two vocabularies differ by this many tokens, for padding.
const MOST_EXTRA_TOKENS: u64 = 128;

const PLAIN: &str = "draft-simple";

/// The `--spec-type` that runs `drafter`.
pub fn spec_type(drafter: &Header) -> &'static str {
    match drafter.architecture() {
        "dflash" => "draft-dflash",
        "eagle3" => "draft-eagle3",
        "gemma4-assistant" => "draft-mtp",
        _ if has_mtp_head(drafter) => "draft-mtp",
        _ => PLAIN,
    }
}

fn has_mtp_head(model: &Header) -> bool {
    model.tensors.iter().any(|tensor| tensor.name.ends_with(".nextn.eh_proj.weight"))
}

/// Whether the server would load `drafter` and never use it. It finds the type by itself only for DFlash and MTP.
pub fn is_idle(drafter: &Header, args: &ServerArgs) -> bool {
    let types = args.spec_types();
    let is_found = types.is_empty() && (drafter.architecture() == "dflash" || has_mtp_head(drafter));
    !is_found && !types.iter().any(|name| name.starts_with("draft-"))
}

/// Refuses a plain drafter whose vocabulary is clearly another, which the server would drop after loading both.
pub fn require_same_vocabulary(model: &Header, drafter: &Header) -> Result<()> {
    let tokens = |header: &Header| {
        header.tensors.iter().find(|tensor| tensor.name == "token_embd.weight")?.shape.get(1).copied()
    };
    match (tokens(model), tokens(drafter)) {
        (Some(wanted), Some(found)) if spec_type(drafter) == PLAIN && wanted.abs_diff(found) > MOST_EXTRA_TOKENS => {
            Err(Error::input(format!("the draft model has {found} tokens in its vocabulary, and the model {wanted}"))
                .then("choose a small model of the same family"))
        }
        _ => Ok(()),
    }
}

//! Which weights lie on a GPU, in the terms of llama-server's `-ngl`, `--cpu-moe`, `--n-cpu-moe` and `-ot`.

use serde::{Deserialize, Serialize};

/// The names of a layer's expert tensors.
const EXPERTS: &str = r"\.ffn_(up|down|gate|gate_up)_(ch|)exps";

/// The tensors whose names match a regular expression go in a type of buffer, such as `CPU` or `Vulkan1`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Override {
    pub pattern: String,
    pub buffer: String,
}

impl Override {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (pattern, buffer) = text.split_once('=').ok_or("write it as PATTERN=BUFFER, as in exps=CPU")?;
        Ok(Self { pattern: pattern.to_owned(), buffer: buffer.trim().to_owned() })
    }

    /// Keeps the experts of one `layer` in RAM, or else those of all.
    pub fn experts_in_ram(layer: Option<u16>) -> Self {
        let prefix = layer.map_or(String::new(), |layer| format!(r"blk\.{layer}"));
        Self { pattern: prefix + EXPERTS, buffer: "CPU".to_owned() }
    }

    /// The value of an `-ot`, if there are any. llama-server parts them with a comma, and llama-bench with a semicolon.
    pub(crate) fn joined(overrides: &[Self], separator: &str) -> Option<String> {
        let each: Vec<_> = overrides.iter().map(|Self { pattern, buffer }| format!("{pattern}={buffer}")).collect();
        (!each.is_empty()).then(|| each.join(separator))
    }
}

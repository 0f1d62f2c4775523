//! A model that can be read before the server starts, and which options suit it.

use std::path::{Path, PathBuf};

use lf_models::Recipe;
use lf_models::gguf::{Header, TensorInfo, Value};
use lf_overlay::Result;
use lf_overlay::manifest::{Safeguard, ServerOptions};
use lf_switches::{ModelKind, ModelKinds};

/// Keys and queries have entries of a few units. A larger bias takes over the scale of a key's block, so that the part
/// which tells tokens apart is rounded more coarsely, and a query's bias multiplies that error.
const LARGEST_HARMLESS_BIAS: f32 = 4.0;

pub struct Model {
    pub path: PathBuf,
    pub header: Header,
    /// Of all its files, each with the one that holds it.
    tensors: Vec<(PathBuf, TensorInfo)>,
}

impl Model {
    pub fn read(path: &Path) -> Result<Self> {
        let header = Header::skim(path)?;
        let in_file = |path: &Path, header: Header| -> Vec<_> {
            header.tensors.into_iter().map(|tensor| (path.to_owned(), tensor)).collect()
        };
        let mut tensors = in_file(path, header.clone());
        // The server names a part that is missing, and can be told of one that lies elsewhere.
        tensors.extend(later_parts(path).map_while(|part| Some(in_file(&part, Header::skim(&part).ok()?))).flatten());
        Ok(Self { path: path.to_owned(), header, tensors })
    }

    /// Why a patch's `group` of options would not help this model, or would cost it accuracy.
    pub fn obstacle(&self, group: &ServerOptions) -> Option<String> {
        let (sizes, taken) = (self.header.head_sizes(), &group.head_sizes);
        // The sizes come as K and V, for the full layers and then for those with a window.
        let is_taken = |pair: &[u32]| pair.first() == pair.last() && taken.contains(&pair[0]);
        if !taken.is_empty() && !sizes.chunks(2).any(is_taken) {
            Some(format!("it takes heads of {taken:?} here, and this model has {sizes:?}"))
        } else if group.needs_quantized_weights && !self.has_quantized_dense_weights() {
            Some("this model's dense layers have no quantized weights that it takes".to_owned())
        } else if group.sets("-ub") && self.resumes_from_checkpoints() {
            Some("this model resumes from checkpoints, which a larger ubatch moves further back".to_owned())
        } else {
            group.sets("-ctk").then(|| self.large_bias()).flatten()
        }
    }

    pub fn needs(&self, safeguard: &Safeguard) -> bool {
        let layers = self.header.size("block_count").unwrap_or(0) as usize;
        (safeguard.with_experts && self.has_experts()) || self.tensors.len() < safeguard.under_tensors_a_layer * layers
    }

    pub fn kinds(&self) -> ModelKinds {
        let has_window = self.header.size("attention.sliding_window").unwrap_or(0) > 0;
        let mut kinds = ModelKinds::new(self.header.architecture(), self.is_encoder(), has_window);
        self.tensors
            .iter()
            .for_each(|(_, tensor)| kinds.add_tensor(&tensor.name, tensor.type_id, tensor.is_quantized()));
        kinds
    }

    /// The size of its weights.
    pub fn bytes(&self) -> u64 {
        self.tensors.iter().fold(0, |sum, (_, tensor)| sum.saturating_add(tensor.bytes()))
    }

    /// Whether it gives embeddings or scores, and no text.
    pub fn is_encoder(&self) -> bool {
        let causal = self.header.metadata.get(&format!("{}.attention.causal", self.header.architecture()));
        causal == Some(&Value::Bool(false)) || self.header.size("pooling_type").is_some_and(|kind| kind > 0)
    }

    pub fn is_reranker(&self) -> bool {
        self.tensors.iter().any(|(_, tensor)| tensor.name.starts_with("cls."))
    }

    pub fn has_experts(&self) -> bool {
        self.header.size("expert_count").unwrap_or(0) > 0
    }

    /// MXFP4 is another patch's, which needs no large batch.
    fn has_quantized_dense_weights(&self) -> bool {
        const MXFP4: u32 = 39;
        let is_dense = |tensor: &TensorInfo| tensor.name.starts_with("blk.") && tensor.shape.len() == 2;
        self.tensors.iter().any(|(_, tensor)| is_dense(tensor) && tensor.is_quantized() && tensor.type_id != MXFP4)
    }

    /// A recurrent state or a sliding window cannot be cut back to any token, so the server saves it a ubatch before
    /// each prompt's end.
    pub fn resumes_from_checkpoints(&self) -> bool {
        let keys =
            ["attention.sliding_window", "ssm.conv_kernel", "ssm.state_size", "wkv.head_size", "shortconv.l_cache"];
        keys.iter().any(|key| self.header.size(key).unwrap_or(0) > 0)
    }

    fn large_bias(&self) -> Option<String> {
        let is_bias =
            |name: &str| [".attn_q.bias", ".attn_k.bias", ".attn_qkv.bias"].iter().any(|end| name.ends_with(end));
        self.tensors.iter().filter(|(_, tensor)| is_bias(&tensor.name)).find_map(|(file, tensor)| {
            let Some(values) = tensor.floats(file) else { return Some(format!("{} cannot be read", tensor.name)) };
            let largest = values.iter().fold(0.0, |largest, value| value.abs().max(largest));
            (largest > LARGEST_HARMLESS_BIAS).then(|| {
                format!("this model loses accuracy with a quantized cache, since {} reaches {largest:.0}", tensor.name)
            })
        })
    }
}

/// The kinds of a model of the catalogue, which need not have been made yet.
pub fn kinds_of_recipe(recipe: &Recipe) -> ModelKinds {
    let mut kinds = ModelKinds::new("", false, false);
    kinds.add(ModelKind::Experts, recipe.has_experts());
    kinds.add(ModelKind::Quantized, !["F16", "BF16", "F32"].contains(&recipe.quant));
    kinds.add(ModelKind::Mxfp4, recipe.quant.starts_with("MXFP4"));
    kinds
}

/// The files that follow `NAME-00001-of-00003.gguf`.
fn later_parts(first: &Path) -> impl Iterator<Item = PathBuf> {
    let name = first.file_name().and_then(|name| name.to_str()?.strip_suffix(".gguf")?.rsplit_once("-00001-of-"));
    let (stem, count) = name.unwrap_or_default();
    (2..=count.parse().unwrap_or(0u16))
        .map(move |part| first.with_file_name(format!("{stem}-{part:05}-of-{count}.gguf")))
}

#[test]
fn a_split_model_has_later_parts() {
    let parts = |path| later_parts(Path::new(path)).collect::<Vec<_>>();
    assert_eq!(parts("a/m-00001-of-00003.gguf"), ["a/m-00002-of-00003.gguf", "a/m-00003-of-00003.gguf"].map(Path::new));
    assert!(parts("a/m.gguf").is_empty());
}

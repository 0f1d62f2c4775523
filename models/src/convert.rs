//! A Llama or Granite MoE checkpoint as a BF16 GGUF, with the tensors and vocabulary that the base's converter gives.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

use lf_overlay::{Context, Error, Result};
use safetensors::SafeTensors;
use safetensors::tensor::TensorView;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::gguf::{self, Tensor, Value};

#[derive(Deserialize)]
struct Config {
    model_type: String,
    hidden_size: u32,
    intermediate_size: u32,
    max_position_embeddings: u32,
    num_attention_heads: u32,
    num_key_value_heads: u32,
    num_hidden_layers: u32,
    rms_norm_eps: f32,
    rope_theta: f32,
    vocab_size: u32,
    #[serde(flatten)]
    granite: Option<Granite>,
}

#[derive(Deserialize)]
struct Granite {
    num_local_experts: u32,
    num_experts_per_tok: u32,
    attention_multiplier: f32,
    embedding_multiplier: f32,
    residual_multiplier: f32,
    logits_scaling: f32,
}

#[derive(Deserialize)]
struct Tokenizer {
    added_tokens: Vec<AddedToken>,
    model: Bpe,
}

#[derive(Deserialize)]
struct AddedToken {
    id: u32,
    content: String,
}

#[derive(Deserialize)]
struct Bpe {
    vocab: BTreeMap<String, u32>,
    merges: Vec<Merge>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Merge {
    Joined(String),
    Pair([String; 2]),
}

#[derive(Deserialize)]
struct TokenizerConfig {
    bos_token: String,
    eos_token: String,
    unk_token: String,
    pad_token: String,
    chat_template: String,
    clean_up_tokenization_spaces: bool,
}

const NORMAL_TOKEN: i32 = 1;
const CONTROL_TOKEN: i32 = 3;
const MOSTLY_BF16: u32 = 32;

const LAYER_TENSORS: [(&str, &str); 6] = [
    ("input_layernorm", "attn_norm"),
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.o_proj", "attn_output"),
    ("post_attention_layernorm", "ffn_norm"),
];

const DENSE_TENSORS: &[(&str, &str)] =
    &[("mlp.gate_proj", "ffn_gate"), ("mlp.up_proj", "ffn_up"), ("mlp.down_proj", "ffn_down")];

const EXPERT_TENSORS: &[(&str, &str)] = &[
    ("block_sparse_moe.router.layer", "ffn_gate_inp"),
    ("block_sparse_moe.input_linear", "ffn_gate_exps"),
    ("block_sparse_moe.input_linear", "ffn_up_exps"),
    ("block_sparse_moe.output_linear", "ffn_down_exps"),
];

/// `checkpoint` holds the files of the catalogue, whose hashes have been checked.
pub fn convert(checkpoint: &Path, name: &str, pre_tokenizer: &str, target: &Path) -> Result<()> {
    let config: Config = read_json(&checkpoint.join("config.json"))?;
    let mut metadata = model_metadata(name, &config);
    metadata.extend(tokenizer_metadata(checkpoint, pre_tokenizer)?);

    let path = checkpoint.join("model.safetensors");
    // SAFETY: the file is the tool's own, and the caller holds its lock.
    let mapped = File::open(&path).and_then(|file| unsafe { memmap2::Mmap::map(&file) }).at("read", &path)?;
    let unreadable = |error| Error::failed(format!("cannot read {}: {error}", path.display()));
    let weights = SafeTensors::deserialize(&mapped).map_err(unreadable)?;
    let head_size = (config.hidden_size / config.num_attention_heads) as usize;
    let tensor = |(theirs, ours): (String, String)| {
        let view = weights.tensor(&format!("model.{theirs}.weight")).map_err(unreadable)?;
        Ok(convert_tensor(&ours, &view, head_size))
    };
    gguf::write(target, &metadata, &tensor_names(&config).into_iter().map(tensor).collect::<Result<Vec<_>>>()?)
}

/// Each tensor's name in the checkpoint and in the GGUF.
fn tensor_names(config: &Config) -> Vec<(String, String)> {
    let feed_forward = if config.granite.is_some() { EXPERT_TENSORS } else { DENSE_TENSORS };
    let mut names = vec![("embed_tokens".to_owned(), "token_embd".to_owned())];
    for layer in 0..config.num_hidden_layers {
        let both = LAYER_TENSORS.iter().chain(feed_forward);
        names.extend(both.map(|(theirs, ours)| (format!("layers.{layer}.{theirs}"), format!("blk.{layer}.{ours}"))));
    }
    names.push(("norm".to_owned(), "output_norm".to_owned()));
    names
}

fn convert_tensor<'a>(name: &str, view: &TensorView<'a>, head_size: usize) -> Tensor<'a> {
    let mut shape: Vec<_> = view.shape().iter().rev().map(|size| *size as u64).collect();
    let (type_id, data) = match (name.rsplit('.').next().unwrap_or(name), view.shape()) {
        // A bf16 is the upper half of an f32.
        (_, [_]) | ("ffn_gate_inp", _) => {
            (gguf::F32, view.data().chunks(2).flat_map(|half| [0, 0, half[0], half[1]]).collect())
        }
        ("attn_q" | "attn_k", [_, columns]) => {
            (gguf::BF16, Cow::Owned(pair_rotary_rows(view.data(), 2 * columns, head_size)))
        }
        // Each expert's matrix holds its gate above its up.
        (part @ ("ffn_gate_exps" | "ffn_up_exps"), [_, rows, columns]) => {
            shape[1] /= 2;
            let halves = view.data().chunks(rows / 2 * columns * 2);
            let ours: Vec<_> = halves.skip(usize::from(part == "ffn_up_exps")).step_by(2).collect();
            (gguf::BF16, Cow::Owned(ours.concat()))
        }
        _ => (gguf::BF16, Cow::Borrowed(view.data())),
    };
    Tensor { name: format!("{name}.weight"), shape, type_id, data }
}

/// The checkpoint rotates row `i` of a head with row `i + size / 2`, and llama.cpp rotates neighbours.
fn pair_rotary_rows(data: &[u8], row_bytes: usize, head_size: usize) -> Vec<u8> {
    let rows = data.chunks(row_bytes * head_size).flat_map(|head| {
        (0..head_size).map(move |row| &head[(row / 2 + row % 2 * head_size / 2) * row_bytes..][..row_bytes])
    });
    rows.collect::<Vec<_>>().concat()
}

fn model_metadata(name: &str, config: &Config) -> Vec<(String, Value)> {
    let head_size = Value::U32(config.hidden_size / config.num_attention_heads);
    let size_label = name.split('-').find(|part| part.starts_with(char::is_numeric) && part.ends_with(['M', 'B', 'b']));
    let general = [
        ("general.architecture", config.model_type.as_str().into()),
        ("general.type", "model".into()),
        ("general.name", name.into()),
        ("general.size_label", size_label.unwrap_or_default().into()),
        ("general.license", "apache-2.0".into()),
        ("general.file_type", Value::U32(MOSTLY_BF16)),
        ("general.quantization_version", Value::U32(2)),
    ];
    let mut sizes = vec![
        ("block_count", Value::U32(config.num_hidden_layers)),
        ("context_length", Value::U32(config.max_position_embeddings)),
        ("embedding_length", Value::U32(config.hidden_size)),
        ("feed_forward_length", Value::U32(config.intermediate_size)),
        ("attention.head_count", Value::U32(config.num_attention_heads)),
        ("attention.head_count_kv", Value::U32(config.num_key_value_heads)),
        ("attention.key_length", head_size.clone()),
        ("attention.value_length", head_size.clone()),
        ("attention.layer_norm_rms_epsilon", Value::F32(config.rms_norm_eps)),
        ("rope.dimension_count", head_size),
        ("rope.freq_base", Value::F32(config.rope_theta)),
        ("vocab_size", Value::U32(config.vocab_size)),
    ];
    if let Some(granite) = &config.granite {
        sizes.extend([
            ("expert_count", Value::U32(granite.num_local_experts)),
            ("expert_used_count", Value::U32(granite.num_experts_per_tok)),
            ("attention.scale", Value::F32(granite.attention_multiplier)),
            ("embedding_scale", Value::F32(granite.embedding_multiplier)),
            ("residual_scale", Value::F32(granite.residual_multiplier)),
            ("logit_scale", Value::F32(granite.logits_scaling)),
        ]);
    }
    let sizes = sizes.into_iter().map(|(key, value)| (format!("{}.{key}", config.model_type), value));
    general.into_iter().map(|(key, value)| (key.to_owned(), value)).chain(sizes).collect()
}

fn tokenizer_metadata(checkpoint: &Path, pre_tokenizer: &str) -> Result<Vec<(String, Value)>> {
    let Tokenizer { added_tokens, mut model } = read_json(&checkpoint.join("tokenizer.json"))?;
    model.vocab.extend(added_tokens.iter().map(|added| (added.content.clone(), added.id)));
    let config: TokenizerConfig = read_json(&checkpoint.join("tokenizer_config.json"))?;
    let by_id: BTreeMap<u32, &str> = model.vocab.iter().map(|(token, id)| (*id, token.as_str())).collect();
    let kind = |id: &u32| {
        Value::I32(if added_tokens.iter().any(|added| added.id == *id) { CONTROL_TOKEN } else { NORMAL_TOKEN })
    };
    let joined = |merge: &Merge| match merge {
        Merge::Joined(text) => Value::Text(text.clone()),
        Merge::Pair(pair) => Value::Text(pair.join(" ")),
    };
    let id = |token: &String| Value::U32(model.vocab[token]);
    let metadata = [
        ("ggml.model", "gpt2".into()),
        ("ggml.pre", pre_tokenizer.into()),
        ("ggml.tokens", Value::Array(by_id.values().map(|token| Value::from(*token)).collect())),
        ("ggml.token_type", Value::Array(by_id.keys().map(kind).collect())),
        ("ggml.merges", Value::Array(model.merges.iter().map(joined).collect())),
        ("ggml.bos_token_id", id(&config.bos_token)),
        ("ggml.eos_token_id", id(&config.eos_token)),
        ("ggml.unknown_token_id", id(&config.unk_token)),
        ("ggml.padding_token_id", id(&config.pad_token)),
        ("ggml.add_space_prefix", Value::Bool(false)),
        ("ggml.add_bos_token", Value::Bool(false)),
        ("ggml.clean_spaces", Value::Bool(config.clean_up_tokenization_spaces)),
        ("chat_template", config.chat_template.as_str().into()),
    ];
    Ok(metadata.map(|(key, value)| (format!("tokenizer.{key}"), value)).into())
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_slice(&std::fs::read(path).at("read", path)?).at("parse", path)
}

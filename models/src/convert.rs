//! A SmolLM2 checkpoint as a BF16 GGUF, with the tensors and vocabulary that the base's converter gives.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

use lf_overlay::{Context, Error, Result};
use safetensors::SafeTensors;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::gguf::{self, Tensor, Value};

#[derive(Deserialize)]
struct Config {
    hidden_size: u32,
    intermediate_size: u32,
    max_position_embeddings: u32,
    num_attention_heads: u32,
    num_key_value_heads: u32,
    num_hidden_layers: u32,
    rms_norm_eps: f32,
    rope_theta: f32,
    vocab_size: u32,
}

#[derive(Deserialize)]
struct Tokenizer {
    added_tokens: Vec<AddedToken>,
    model: Bpe,
}

#[derive(Deserialize)]
struct AddedToken {
    id: u32,
}

#[derive(Deserialize)]
struct Bpe {
    vocab: BTreeMap<String, u32>,
    merges: Vec<String>,
}

#[derive(Deserialize)]
struct TokenizerConfig {
    bos_token: String,
    eos_token: String,
    unk_token: String,
    pad_token: String,
    chat_template: String,
}

const NORMAL_TOKEN: i32 = 1;
const CONTROL_TOKEN: i32 = 3;
const MOSTLY_BF16: u32 = 32;

const LAYER_TENSORS: [(&str, &str); 9] = [
    ("input_layernorm", "attn_norm"),
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.o_proj", "attn_output"),
    ("post_attention_layernorm", "ffn_norm"),
    ("mlp.gate_proj", "ffn_gate"),
    ("mlp.up_proj", "ffn_up"),
    ("mlp.down_proj", "ffn_down"),
];

/// `checkpoint` holds the files of the catalogue, whose hashes have been checked.
pub fn convert(checkpoint: &Path, name: &str, target: &Path) -> Result<()> {
    let config: Config = read_json(&checkpoint.join("config.json"))?;
    let mut metadata = model_metadata(name, &config);
    metadata.extend(tokenizer_metadata(checkpoint)?);

    let path = checkpoint.join("model.safetensors");
    // SAFETY: the file is the tool's own, and the caller holds its lock.
    let mapped = File::open(&path).and_then(|file| unsafe { memmap2::Mmap::map(&file) }).at("read", &path)?;
    let unreadable = |error| Error::failed(format!("cannot read {}: {error}", path.display()));
    let weights = SafeTensors::deserialize(&mapped).map_err(unreadable)?;
    let mut names = vec![("embed_tokens".to_owned(), "token_embd".to_owned())];
    for layer in 0..config.num_hidden_layers {
        names.extend(
            LAYER_TENSORS.map(|(theirs, ours)| (format!("layers.{layer}.{theirs}"), format!("blk.{layer}.{ours}"))),
        );
    }
    names.push(("norm".to_owned(), "output_norm".to_owned()));
    let head_size = (config.hidden_size / config.num_attention_heads) as usize;
    let tensor = |(theirs, ours): (String, String)| {
        let view = weights.tensor(&format!("model.{theirs}.weight")).map_err(unreadable)?;
        let (type_id, data) = match view.shape() {
            // A bf16 is the upper half of an f32.
            [_] => (gguf::F32, view.data().chunks(2).flat_map(|half| [0, 0, half[0], half[1]]).collect()),
            [_, columns] if ours.ends_with("attn_q") || ours.ends_with("attn_k") => {
                (gguf::BF16, Cow::Owned(pair_rotary_rows(view.data(), 2 * columns, head_size)))
            }
            _ => (gguf::BF16, Cow::Borrowed(view.data())),
        };
        let shape = view.shape().iter().rev().map(|size| *size as u64).collect();
        Ok(Tensor { name: format!("{ours}.weight"), shape, type_id, data })
    };
    gguf::write(target, &metadata, &names.into_iter().map(tensor).collect::<Result<Vec<_>>>()?)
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
    let metadata = [
        ("general.architecture", "llama".into()),
        ("general.type", "model".into()),
        ("general.name", name.into()),
        ("general.size_label", name.split('-').nth(1).unwrap_or_default().into()),
        ("general.license", "apache-2.0".into()),
        ("general.file_type", Value::U32(MOSTLY_BF16)),
        ("general.quantization_version", Value::U32(2)),
        ("llama.block_count", Value::U32(config.num_hidden_layers)),
        ("llama.context_length", Value::U32(config.max_position_embeddings)),
        ("llama.embedding_length", Value::U32(config.hidden_size)),
        ("llama.feed_forward_length", Value::U32(config.intermediate_size)),
        ("llama.attention.head_count", Value::U32(config.num_attention_heads)),
        ("llama.attention.head_count_kv", Value::U32(config.num_key_value_heads)),
        ("llama.attention.key_length", head_size.clone()),
        ("llama.attention.value_length", head_size.clone()),
        ("llama.attention.layer_norm_rms_epsilon", Value::F32(config.rms_norm_eps)),
        ("llama.rope.dimension_count", head_size),
        ("llama.rope.freq_base", Value::F32(config.rope_theta)),
        ("llama.vocab_size", Value::U32(config.vocab_size)),
    ];
    metadata.map(|(key, value)| (key.to_owned(), value)).into()
}

fn tokenizer_metadata(checkpoint: &Path) -> Result<Vec<(String, Value)>> {
    let Tokenizer { added_tokens, model } = read_json(&checkpoint.join("tokenizer.json"))?;
    let config: TokenizerConfig = read_json(&checkpoint.join("tokenizer_config.json"))?;
    let by_id: BTreeMap<u32, &str> = model.vocab.iter().map(|(token, id)| (*id, token.as_str())).collect();
    let kind = |id: &u32| {
        Value::I32(if added_tokens.iter().any(|added| added.id == *id) { CONTROL_TOKEN } else { NORMAL_TOKEN })
    };
    let id = |token: &String| Value::U32(model.vocab[token]);
    let metadata = [
        ("ggml.model", "gpt2".into()),
        ("ggml.pre", "smollm".into()),
        ("ggml.tokens", Value::Array(by_id.values().map(|token| Value::from(*token)).collect())),
        ("ggml.token_type", Value::Array(by_id.keys().map(kind).collect())),
        ("ggml.merges", Value::Array(model.merges.iter().map(|merge| merge.as_str().into()).collect())),
        ("ggml.bos_token_id", id(&config.bos_token)),
        ("ggml.eos_token_id", id(&config.eos_token)),
        ("ggml.unknown_token_id", id(&config.unk_token)),
        ("ggml.padding_token_id", id(&config.pad_token)),
        ("ggml.add_space_prefix", Value::Bool(false)),
        ("ggml.add_bos_token", Value::Bool(false)),
        ("ggml.clean_spaces", Value::Bool(false)),
        ("chat_template", config.chat_template.as_str().into()),
    ];
    Ok(metadata.map(|(key, value)| (format!("tokenizer.{key}"), value)).into())
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_slice(&std::fs::read(path).at("read", path)?).at("parse", path)
}

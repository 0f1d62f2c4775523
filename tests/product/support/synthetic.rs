//! Small random models with SmolLM2's vocabulary.
//!
//! The hybrid says its favourite word about three times in four, by a rule that depends on its whole state, and the
//! drafters always guess that word. So drafts are accepted wholly, partly and not at all.

use std::path::Path;
use std::sync::LazyLock;

use fastrand::Rng;
use lf_models::gguf::{self, Header, Tensor, Value};

const WIDTH: usize = 64;
const HEAD: usize = 32;
const VOCABULARY: usize = 49152;
/// The words that the hybrid can say, its favourite first.
const WORDS: std::ops::Range<usize> = 1000..1012;

/// A recurrent layer's head size, key heads and value heads.
pub type StateShape = [usize; 3];

struct Writer {
    architecture: &'static str,
    metadata: Vec<(String, Value)>,
    tensors: Vec<Tensor<'static>>,
    random: Rng,
    head: usize,
}

impl Writer {
    fn empty(architecture: &'static str, seed: u64) -> Self {
        let metadata = vec![("general.architecture".to_owned(), architecture.into())];
        Self { architecture, metadata, tensors: Vec::new(), random: Rng::with_seed(seed), head: HEAD }
    }

    fn adapter(architecture: &'static str, seed: u64) -> Self {
        let mut adapter = Self::empty(architecture, seed);
        adapter.metadata.push(("general.type".to_owned(), "adapter".into()));
        adapter.metadata.push(("adapter.type".to_owned(), "lora".into()));
        adapter
    }

    fn new(architecture: &'static str, layers: usize) -> Self {
        let tokenizer = Header::read(Path::new(&super::model("smollm2-135m"))).unwrap().metadata;
        let mut writer = Self::empty(architecture, 5);
        writer.metadata.extend(tokenizer.into_iter().filter(|(key, _)| key.starts_with("tokenizer.")));
        writer.metadata.push((format!("{architecture}.attention.layer_norm_rms_epsilon"), Value::F32(1e-6)));
        writer.sizes(&[
            ("block_count", layers),
            ("context_length", 8192),
            ("embedding_length", WIDTH),
            ("feed_forward_length", WIDTH),
        ]);
        writer.sizes(&[
            ("attention.head_count", 2),
            ("attention.head_count_kv", 1),
            ("attention.key_length", HEAD),
            ("attention.value_length", HEAD),
        ]);
        writer.constant("output_norm.weight", &[WIDTH], 1.0);
        // The first dimension is the same for every token and no layer writes to it, so it acts as a bias.
        writer.tensor("token_embd.weight", &[WIDTH, VOCABULARY], |random, _, column| match (column, architecture) {
            (0, _) => 8.0,
            (_, "dflash") => 0.0,
            _ => normal(random),
        });
        writer.tensor("output.weight", &[WIDTH, VOCABULARY], |random, word, column| match column {
            0 if word == WORDS.start => 12.0,
            0 if WORDS.contains(&word) => 8.0,
            1.. if WORDS.contains(&word) && word != WORDS.start => 0.95 * normal(random),
            _ => 0.0,
        });
        writer
    }

    fn sizes(&mut self, sizes: &[(&str, usize)]) {
        self.metadata
            .extend(sizes.iter().map(|(key, size)| (format!("{}.{key}", self.architecture), Value::U32(*size as u32))));
    }

    fn set_head_size(&mut self, size: usize) {
        self.metadata.retain(|(key, _)| !key.ends_with("key_length") && !key.ends_with("value_length"));
        self.sizes(&[("attention.key_length", size), ("attention.value_length", size)]);
        self.head = size;
    }

    fn list(&mut self, key: &str, values: &[i32]) {
        self.metadata.push((
            format!("{}.{key}", self.architecture),
            Value::Array(values.iter().copied().map(Value::I32).collect()),
        ));
    }

    /// `value` gets the row and the column.
    fn tensor(&mut self, name: &str, shape: &[usize], value: impl Fn(&mut Rng, usize, usize) -> f32) {
        let data = (0..shape.iter().product())
            .flat_map(|index: usize| value(&mut self.random, index / shape[0], index % shape[0]).to_le_bytes())
            .collect();
        self.tensors.push(Tensor {
            name: name.to_owned(),
            shape: shape.iter().map(|size| *size as u64).collect(),
            type_id: gguf::F32,
            data,
        });
    }

    fn constant(&mut self, name: &str, shape: &[usize], value: f32) {
        self.tensor(name, shape, |_, _, _| value);
    }

    /// Its first row is zero.
    fn matrix(&mut self, name: &str, shape: [usize; 2], gain: f32) {
        self.tensor(
            name,
            &shape,
            |random, row, _| if row == 0 { 0.0 } else { gain * normal(random) / (shape[0] as f32).sqrt() },
        );
    }

    fn attention(&mut self, layer: usize, query_width: usize, gain: f32) {
        let head = self.head;
        for (name, shape) in
            [("q", [WIDTH, query_width]), ("k", [WIDTH, head]), ("v", [WIDTH, head]), ("output", [2 * head, WIDTH])]
        {
            self.matrix(&format!("blk.{layer}.attn_{name}.weight"), shape, gain);
        }
        ["q", "k"].iter().for_each(|name| self.constant(&format!("blk.{layer}.attn_{name}_norm.weight"), &[head], 3.0));
    }

    fn feed_forward(&mut self, layer: usize, norm: &str, gain: f32) {
        ["attn_norm", norm].iter().for_each(|name| self.constant(&format!("blk.{layer}.{name}.weight"), &[WIDTH], 1.0));
        ["gate", "up", "down"]
            .iter()
            .for_each(|name| self.matrix(&format!("blk.{layer}.ffn_{name}.weight"), [WIDTH, WIDTH], gain));
    }

    fn save(self, name: &str) -> String {
        self.save_in(Path::new(env!("CARGO_TARGET_TMPDIR")), name)
    }

    fn save_in(self, folder: &Path, name: &str) -> String {
        let path = folder.join(format!("{name}.gguf"));
        gguf::write(&path, &self.metadata, &self.tensors).unwrap();
        path.display().to_string()
    }
}

fn normal(random: &mut Rng) -> f32 {
    2.0 * (random.f32() + random.f32() + random.f32() - 1.5)
}

/// A qwen35 of three recurrent layers and one of attention.
pub fn hybrid_with(name: &str, shape: StateShape) -> String {
    hybrid_writer(shape, 4, HEAD).save(name)
}

/// `blocks` counts an MTP head too, which the caller writes.
fn hybrid_writer([size, key_heads, value_heads]: StateShape, blocks: usize, head: usize) -> Writer {
    let (values, channels) = (size * value_heads, size * (2 * key_heads + value_heads));
    let mut model = Writer::new("qwen35", blocks);
    model.set_head_size(head);
    model.sizes(&[
        ("ssm.conv_kernel", 4),
        ("ssm.inner_size", values),
        ("ssm.state_size", size),
        ("ssm.time_step_rank", value_heads),
    ]);
    model.sizes(&[("ssm.group_count", key_heads), ("rope.dimension_count", HEAD)]);
    model.list("rope.dimension_sections", &[6, 5, 5, 0]);
    for layer in 0..3 {
        let named = |name: &str| format!("blk.{layer}.{name}");
        let matrices = [
            ("attn_qkv", [WIDTH, channels]),
            ("attn_gate", [WIDTH, values]),
            ("ssm_conv1d", [4, channels]),
            ("ssm_out", [values, WIDTH]),
        ];
        let gates = [("ssm_beta", [WIDTH, value_heads]), ("ssm_alpha", [WIDTH, value_heads])];
        matrices
            .iter()
            .chain(&gates)
            .for_each(|(name, shape)| model.matrix(&named(&format!("{name}.weight")), *shape, 1.0));
        model.constant(&named("ssm_dt.bias"), &[value_heads], 0.0);
        model.constant(&named("ssm_a"), &[value_heads], -0.05);
        model.constant(&named("ssm_norm.weight"), &[size], 1.0);
        model.feed_forward(layer, "post_attention_norm", 0.5);
    }
    model.attention(3, 4 * head, 2.0);
    model.feed_forward(3, "post_attention_norm", 1.0);
    model
}

/// [`hybrid`] with an MTP head that guesses the favourite word.
pub fn hybrid_with_head() -> &'static str {
    static PATH: LazyLock<String> = LazyLock::new(|| hybrid_with_head_of(HEAD));
    &PATH
}

/// The same with attention heads of another size.
pub fn hybrid_with_head_of(size: usize) -> String {
    let mut model = hybrid_writer([16, 2, 4], 5, size);
    model.sizes(&[("nextn_predict_layers", 1)]);
    model.attention(4, 4 * size, 0.0);
    model.feed_forward(4, "post_attention_norm", 0.0);
    model.tensor("blk.4.nextn.eh_proj.weight", &[2 * WIDTH, WIDTH], |_, row, column| f32::from(row + column == 0));
    for name in ["enorm", "hnorm"] {
        model.constant(&format!("blk.4.nextn.{name}.weight"), &[WIDTH], 1.0);
    }
    model.save(&format!("hybrid-with-head-{size}"))
}

/// A Llama of two layers, with `experts` of which each token uses two, or with none.
fn llama(experts: usize) -> Writer {
    let mut model = Writer::new("llama", 2);
    model.sizes(&[("expert_count", experts), ("expert_used_count", experts.min(2))]);
    for layer in 0..2 {
        model.attention(layer, 2 * HEAD, 2.0);
        model.feed_forward(layer, "ffn_norm", 1.0);
        model.tensors.retain(|tensor| !tensor.name.contains("q_norm") && !tensor.name.contains("k_norm"));
        if experts > 0 {
            model.tensors.truncate(model.tensors.len() - 3);
            model.matrix(&format!("blk.{layer}.ffn_gate_inp.weight"), [WIDTH, experts], 1.0);
            for name in ["gate", "up", "down"] {
                let name = format!("blk.{layer}.ffn_{name}_exps.weight");
                model.tensor(&name, &[WIDTH, WIDTH, experts], |random, row, _| match row % WIDTH {
                    0 => 0.0,
                    _ => normal(random) / 8.0,
                });
            }
        }
    }
    model
}

pub fn dense() -> &'static str {
    static PATH: LazyLock<String> = LazyLock::new(|| llama(0).save("llama-0"));
    &PATH
}

/// Its tokenizer knows only bytes, and spells a space with three of them.
pub fn with_byte_tokens() -> String {
    let mut model = llama(0);
    let name = |id: usize| if id < 256 { format!("<0x{id:02X}>") } else { format!("<unused {id}>") };
    let tokens = (0..VOCABULARY).map(|id| name(id).as_str().into()).collect();
    model.metadata.retain(|(key, _)| !key.starts_with("tokenizer."));
    model.metadata.push(("tokenizer.ggml.model".to_owned(), "llama".into()));
    model.metadata.push(("tokenizer.ggml.tokens".to_owned(), Value::Array(tokens)));
    model.save("byte-tokens")
}

pub fn experts() -> &'static str {
    static PATH: LazyLock<String> = LazyLock::new(|| llama(8).save("llama-8"));
    &PATH
}

/// The first of two files, between which one layer's experts are divided.
pub fn experts_in_two_files(folder: &Path) -> String {
    let (mut first, mut second) = (llama(8), Writer::empty("llama", 0));
    let tensors = first.tensors.len();
    second.tensors = first.tensors.split_off(tensors - 2);
    let [path, _] = [(0, first), (1, second)].map(|(index, mut part)| {
        let u16_of = |number| Value::Other(2, number);
        let keys = [("no", u16_of(index)), ("count", u16_of(2)), ("tensors.count", Value::I32(tensors as i32))];
        part.metadata.extend(keys.map(|(key, value)| (format!("split.{key}"), value)));
        part.save_in(folder, &format!("experts-0000{}-of-00002", index + 1))
    });
    path
}

/// A LoRA adapter for the gate and down projections of [`experts`].
pub fn expert_adapter(folder: &Path) -> String {
    let mut adapter = Writer::adapter("llama", 1);
    for name in ["gate", "down"] {
        for (half, shape) in [("a", [WIDTH, 32, 8]), ("b", [32, WIDTH, 8])] {
            let name = format!("blk.0.ffn_{name}_exps.weight.lora_{half}");
            adapter.tensor(&name, &shape, |random, _, _| normal(random) / 8.0);
        }
    }
    adapter.save_in(folder, "expert-adapter")
}

/// A Gemma 3 with one layer that sees 24 tokens, and one that sees all.
pub fn windowed() -> &'static str {
    static PATH: LazyLock<String> = LazyLock::new(|| {
        let mut model = Writer::new("gemma3", 2);
        model.sizes(&[("attention.sliding_window", 24), ("attention.sliding_window_pattern", 2)]);
        for layer in 0..2 {
            model.attention(layer, 2 * HEAD, 2.0);
            model.feed_forward(layer, "ffn_norm", 1.0);
            // Gemma multiplies its embeddings by 8.
            for name in ["post_attention_norm", "post_ffw_norm"] {
                model.constant(&format!("blk.{layer}.{name}.weight"), &[WIDTH], 5.0);
            }
        }
        model.save("windowed")
    });
    &PATH
}

/// Two LoRA adapters for `model`, which is one of this file's, written into `folder`.
pub fn adapters(model: &str, folder: &Path) -> [String; 2] {
    let (architecture, layer) = match model {
        _ if model == hybrid() || model == hybrid_with_head() => ("qwen35", 3),
        _ if model == windowed() => ("gemma3", 0),
        _ => ("llama", 0),
    };
    [1, 2].map(|seed| {
        let mut adapter = Writer::adapter(architecture, seed);
        adapter.matrix(&format!("blk.{layer}.attn_v.weight.lora_a"), [WIDTH, 32], 1.0);
        adapter.matrix(&format!("blk.{layer}.attn_v.weight.lora_b"), [32, HEAD], 1.0);
        adapter.save_in(folder, &format!("adapter-{seed}"))
    })
}

/// A projector in Gemma 3's form, which turns an image into 16 tokens.
pub fn projector() -> &'static str {
    static PATH: LazyLock<String> = LazyLock::new(|| projector_with_heads(2));
    &PATH
}

pub fn projector_with_heads(heads: usize) -> String {
    let mut model = Writer::empty("clip", 3);
    model.metadata.push(("clip.projector_type".to_owned(), "gemma3".into()));
    model.metadata.push(("clip.has_vision_encoder".to_owned(), Value::Bool(true)));
    model.metadata.push(("clip.vision.attention.layer_norm_epsilon".to_owned(), Value::F32(1e-6)));
    for key in ["mean", "std"] {
        model.metadata.push((format!("clip.vision.image_{key}"), Value::Array(vec![Value::F32(0.5); 3])));
    }
    let widths = ["embedding_length", "feed_forward_length", "projection_dim"].map(|key| (key, WIDTH));
    let others = [("attention.head_count", heads), ("block_count", 1), ("image_size", 32), ("patch_size", 2)];
    for (key, size) in widths.into_iter().chain(others) {
        model.sizes(&[(&format!("vision.{key}"), size)]);
    }
    model.tensor("v.patch_embd.weight", &[2, 2, 3, WIDTH], |random, _, _| normal(random));
    model.matrix("v.position_embd.weight", [WIDTH, 256], 1.0);
    for name in ["attn_q", "attn_k", "attn_v", "attn_out", "ffn_up", "ffn_down"] {
        model.matrix(&format!("v.blk.0.{name}.weight"), [WIDTH, WIDTH], 1.0);
    }
    for name in ["v.blk.0.ln1", "v.blk.0.ln2", "mm.soft_emb_norm"] {
        model.constant(&format!("{name}.weight"), &[WIDTH], 1.0);
    }
    model.matrix("mm.input_projection.weight", [WIDTH, WIDTH], 1.0);
    model.save(&format!("projector-{heads}"))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BertHead {
    None,
    WithoutPooler,
    Whole,
}

/// So many places after each of [`bert`]'s tokens is one whose embedding already holds the second segment.
pub const SECOND_SEGMENT: usize = 160;

/// A BERT of two layers that spells its words. Its special tokens have BERT's numbers.
pub fn bert(head: BertHead) -> String {
    let mut model = Writer::empty("bert", 4);
    let letters =
        ["\u{2581}", ""].into_iter().flat_map(|start| ('a'..='z').map(move |letter| format!("{start}{letter}")));
    let names = letters.chain((52..2 * SECOND_SEGMENT).map(|token| format!("[{token}]")));
    model.metadata.extend([
        ("tokenizer.ggml.model".to_owned(), "bert".into()),
        ("tokenizer.ggml.tokens".to_owned(), Value::Array(names.map(Value::Text).collect())),
        ("tokenizer.ggml.token_type_count".to_owned(), Value::U32(2)),
        ("tokenizer.ggml.eos_token_id".to_owned(), Value::U32(102)),
        ("tokenizer.ggml.add_eos_token".to_owned(), Value::Bool(true)),
        ("tokenizer.ggml.add_sep_token".to_owned(), Value::Bool(false)),
        ("bert.attention.causal".to_owned(), Value::Bool(false)),
        ("bert.attention.layer_norm_epsilon".to_owned(), Value::F32(1e-12)),
    ]);
    model.sizes(&[("block_count", 2), ("context_length", 512), ("attention.head_count", 2), ("pooling_type", 1)]);
    model.sizes(&[("embedding_length", WIDTH), ("feed_forward_length", 2 * WIDTH)]);
    let fixed = |row: usize, column: usize| normal(&mut Rng::with_seed((row * WIDTH + column) as u64));
    let segment = |row: usize, column: usize| row as f32 * fixed(1000, column);
    model.tensor("token_types.weight", &[WIDTH, 2], |_, row, column| segment(row, column));
    model.tensor("token_embd.weight", &[WIDTH, 2 * SECOND_SEGMENT], |_, row, column| {
        fixed(row % SECOND_SEGMENT, column) + segment(row / SECOND_SEGMENT, column)
    });
    model.matrix("position_embd.weight", [WIDTH, 512], 4.0);
    let mut parts = vec![("token_embd_norm".to_owned(), vec![WIDTH])];
    for layer in 0..2 {
        let squares = ["attn_q", "attn_k", "attn_v", "attn_output"].map(|name| (name, vec![WIDTH, WIDTH]));
        let norms = ["attn_output_norm", "layer_output_norm"].map(|name| (name, vec![WIDTH]));
        let wide = [("ffn_up", vec![WIDTH, 2 * WIDTH]), ("ffn_down", vec![2 * WIDTH, WIDTH])];
        parts.extend(
            squares.into_iter().chain(norms).chain(wide).map(|(name, shape)| (format!("blk.{layer}.{name}"), shape)),
        );
    }
    parts.extend((head == BertHead::Whole).then(|| ("cls".to_owned(), vec![WIDTH, WIDTH])));
    parts.extend((head != BertHead::None).then(|| ("cls.output".to_owned(), vec![WIDTH, 1])));
    for (name, shape) in parts {
        let weight =
            |random: &mut Rng, _, _| if shape.len() == 1 { 1.0 + 0.1 * normal(random) } else { normal(random) / 8.0 };
        model.tensor(&format!("{name}.weight"), &shape, weight);
        model.tensor(&format!("{name}.bias"), &shape[shape.len() - 1..], |random, _, _| 0.1 * normal(random));
    }
    model.save(&format!("bert-{head:?}"))
}

pub fn hybrid() -> &'static str {
    static PATH: LazyLock<String> = LazyLock::new(|| hybrid_with("hybrid", [16, 2, 4]));
    &PATH
}

/// A Llama of one layer.
pub fn plain_with_head_size(size: usize) -> String {
    let mut model = Writer::new("llama", 1);
    model.set_head_size(size);
    for (name, shape) in
        [("q", [WIDTH, 2 * size]), ("k", [WIDTH, size]), ("v", [WIDTH, size]), ("output", [2 * size, WIDTH])]
    {
        model.matrix(&format!("blk.0.attn_{name}.weight"), shape, 1.0);
    }
    model.feed_forward(0, "ffn_norm", 1.0);
    model.save(&format!("head-{size}"))
}

fn drafter(second_version: bool) -> String {
    let mut model = Writer::new("dflash", 1);
    model.metadata.push(("tokenizer.ggml.mask_token_id".to_owned(), Value::U32(16)));
    model.sizes(&[("block_size", 16)]);
    model.list("target_layers", &[1]);
    model.matrix("fc.weight", [WIDTH, WIDTH], 1.0);
    model.constant("enc.output_norm.weight", &[WIDTH], 1.0);
    model.attention(0, 2 * HEAD, 0.0);
    model.feed_forward(0, "ffn_norm", 0.0);
    if second_version {
        let (rank, kernel, group) = (8, 2, 16);
        model.sizes(&[
            ("conv_kernel_size", kernel),
            ("conv_group_size", group),
            ("selector_rank", rank),
            ("selector_top_k", 4),
        ]);
        ["predecessor", "successor"]
            .iter()
            .for_each(|name| model.constant(&format!("selector_{name}.weight"), &[rank, VOCABULARY], 0.0));
        model.constant("selector_hidden.weight", &[WIDTH, rank], 0.0);
        for part in ["attn", "ffn"] {
            model.constant(&format!("blk.0.{part}_conv_base"), &[WIDTH, kernel, 2], 0.5);
            model.constant(&format!("blk.0.{part}_conv_proj.weight"), &[WIDTH, 2 * kernel * WIDTH / group], 0.0);
        }
    }
    model.save(if second_version { "dflash2" } else { "dflash" })
}

/// DFlash and DFlash2.
pub fn drafters() -> &'static [String; 2] {
    static PATHS: LazyLock<[String; 2]> = LazyLock::new(|| [false, true].map(drafter));
    &PATHS
}

//! The requests of each job, and how far two servers' results for them are apart.

use std::collections::BTreeMap;
use std::time::Instant;

use base64::Engine;
use serde_json::{Value, json};

use crate::processes::options::EncoderJob;
use crate::processes::server::{Answer, Client};

const CHUNKS: usize = 32;
/// Even dense code has under 512 tokens in this many characters, and most encoders take no more.
const CHUNK_CHARACTERS: usize = 480;

/// After an image, the next token is predicted at this many places of a text.
const PREDICTIONS: usize = 96;
const CHARACTERS_BETWEEN_PREDICTIONS: usize = 8;
const LIKELIEST_TOKENS: usize = 64;

/// How much of a job is done, and how it is sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Requests {
    /// Only what is timed.
    Timed,
    Together,
    OneByOne,
}

#[derive(Debug, Clone, Default)]
pub struct Results {
    pub seconds: f64,
    /// A chunk's embedding, its score, or the log-probabilities of a prediction, each by its index or token.
    pub rows: Vec<BTreeMap<u64, f64>>,
}

impl EncoderJob {
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Embeddings => "Embeddings",
            Self::Reranking => "Reranking",
            Self::Image => "Image",
        }
    }

    pub(crate) fn work(self) -> String {
        match self {
            Self::Image => "to the first token after one image".to_owned(),
            _ => format!("for {CHUNKS} chunks"),
        }
    }

    /// What [`Self::distance`] is, for a user.
    pub(crate) fn measure(self) -> &'static str {
        match self {
            Self::Embeddings => "1 - cosine",
            Self::Reranking => "the scores' difference",
            Self::Image => "the KLD",
        }
    }

    /// A distance that no use of the results would notice: for the same weights, and for quantized ones.
    pub(crate) fn negligible(self) -> [f64; 2] {
        match self {
            Self::Embeddings => [1e-4, 1e-3],
            Self::Reranking => [0.01, 0.05],
            Self::Image => [1e-4, 1e-3],
        }
    }

    /// The mean over the rows. It is NaN if a value is missing or is no number.
    pub(crate) fn distance(self, found: &Results, reference: &Results) -> f64 {
        let of_row = |(found, reference): (&BTreeMap<u64, f64>, &BTreeMap<u64, f64>)| {
            let pairs = || reference.iter().filter_map(|(key, theirs)| Some((*found.get(key)?, *theirs)));
            let sum = |term: fn(f64, f64) -> f64| pairs().map(|(ours, theirs)| term(ours, theirs)).sum::<f64>();
            match self {
                _ if pairs().next().is_none() => f64::NAN,
                Self::Embeddings => 1.0 - sum(|a, b| a * b) / (sum(|a, _| a * a) * sum(|_, b| b * b)).sqrt(),
                Self::Reranking => sum(|a, b| (a - b).abs()),
                // Over the tokens that both list. In this form each term is at least 0, so those left out hide nothing.
                Self::Image => sum(|a, b| b.exp() * (b - a) - b.exp() + a.exp()),
            }
        };
        let is_whole = found.rows.len() == reference.rows.len();
        let mean = found.rows.iter().zip(&reference.rows).map(of_row).sum::<f64>() / reference.rows.len() as f64;
        if is_whole { mean.abs() } else { f64::NAN }
    }

    pub(crate) fn run(self, client: &Client, text: &str, requests: Requests) -> Answer<Results> {
        let characters: Vec<char> = text.chars().collect();
        if self == Self::Image {
            return read_image(client, &characters, if requests == Requests::Timed { 1 } else { PREDICTIONS });
        }
        let chunks = characters.chunks(CHUNK_CHARACTERS).cycle().take(CHUNKS).map(String::from_iter);
        let chunks: Vec<String> = chunks.collect();
        // The first request pages the weights in.
        self.read_chunks(client, &chunks[..1])?;
        let start = Instant::now();
        let calls = chunks.chunks(if requests == Requests::OneByOne { 1 } else { CHUNKS });
        let rows = calls.map(|chunks| self.read_chunks(client, chunks)).collect::<Answer<Vec<_>>>()?.concat();
        Ok(Results { seconds: start.elapsed().as_secs_f64(), rows })
    }

    fn read_chunks(self, client: &Client, chunks: &[String]) -> Answer<Vec<BTreeMap<u64, f64>>> {
        let (reply, list) = match self {
            Self::Reranking => {
                (client.post("v1/rerank", &json!({"query": "How is a bug reported?", "documents": chunks}))?, "results")
            }
            _ => (client.post("v1/embeddings", &json!({"input": chunks}))?, "data"),
        };
        let mut items: Vec<&Value> = reply[list].as_array().into_iter().flatten().collect();
        items.sort_by_key(|item| item["index"].as_u64());
        let row = |item: &Value| {
            let values =
                item["embedding"].as_array().map_or(std::slice::from_ref(&item["relevance_score"]), Vec::as_slice);
            (0..).zip(values.iter().map(number)).collect()
        };
        Ok(items.into_iter().map(row).collect())
    }
}

/// JSON has null in place of a NaN.
fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(f64::NAN)
}

/// Only the first prediction is timed. The others find the image in the server's cache.
fn read_image(client: &Client, text: &[char], predictions: usize) -> Answer<Results> {
    let marker = client.get("props")?["media_marker"].as_str().unwrap_or("<__media__>").to_owned();
    let (image, mut results) = (base64::engine::general_purpose::STANDARD.encode(picture()), Results::default());
    for count in 1..=predictions {
        let words = String::from_iter(text.iter().take(count * CHARACTERS_BETWEEN_PREDICTIONS));
        let prompt = json!({"prompt_string": format!("{marker}{words}"), "multimodal_data": [image]});
        let start = Instant::now();
        let body =
            json!({"prompt": prompt, "n_predict": 1, "temperature": 0, "n_probs": LIKELIEST_TOKENS, "id_slot": 0});
        let reply = client.post("completion", &body)?;
        if count == 1 {
            results.seconds = start.elapsed().as_secs_f64();
        }
        // A token that is only part of a character comes with no probabilities.
        if let Some(tokens) = reply["completion_probabilities"][0]["top_logprobs"].as_array() {
            results
                .rows
                .push(tokens.iter().filter_map(|it| Some((it["id"].as_u64()?, number(&it["logprob"])))).collect());
        }
    }
    Ok(results)
}

/// Rings and stripes, 512 pixels square, as a PPM file.
fn picture() -> Vec<u8> {
    let pixel = |at: u32| {
        let (x, y) = (at % 512, at / 512);
        [(x.abs_diff(200).pow(2) + y.abs_diff(300).pow(2)) / 64, x / 2, y / 32 % 2 * 200].map(|value| value as u8)
    };
    b"P6\n512 512\n255\n".iter().copied().chain((0..512 * 512).flat_map(pixel)).collect()
}

#[test]
fn distances_are_what_their_names_say() {
    let results = |values: &[f64]| Results { seconds: 0.0, rows: vec![(0..).zip(values.iter().copied()).collect()] };
    let distance =
        |job: EncoderJob, found: &[f64], reference: &[f64]| job.distance(&results(found), &results(reference));
    assert!((distance(EncoderJob::Embeddings, &[3.0, 4.0], &[2.0, 0.0]) - 0.4).abs() < 1e-12);
    assert_eq!(distance(EncoderJob::Reranking, &[1.5], &[2.0]), 0.5);
    let kld = 0.5 * (0.5f64 / 0.25).ln() + 0.5 * (0.5f64 / 0.75).ln();
    assert!((distance(EncoderJob::Image, &[0.25, 0.75].map(f64::ln), &[0.5, 0.5].map(f64::ln)) - kld).abs() < 1e-12);
    assert!(
        distance(EncoderJob::Embeddings, &[f64::NAN, 1.0], &[1.0, 1.0]).is_nan()
            && distance(EncoderJob::Image, &[], &[0.0]).is_nan()
    );
}

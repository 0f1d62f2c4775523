//! Embeddings, reranking and images, on synthetic models. `scripts/check-encoders` checks real ones.

use serde_json::{Value, json};

use crate::drafts::IMAGES;
use crate::support::server::*;
use crate::support::synthetic::{BertHead, SECOND_SEGMENT, bert, dense, projector};
use crate::support::*;

const TEXTS: [&str; 4] =
    ["the tide", "old maps of the valley show seven bridges over a river that has long run dry", "a", "salt and stone"];

fn embeddings(server: &Server, input: Value) -> Vec<Value> {
    let reply = server.post("/v1/embeddings", &json!({"input": input, "embd_normalize": -1}));
    reply["data"].as_array().unwrap().iter().map(|item| item["embedding"].clone()).collect()
}

#[test]
fn an_embedding_does_not_depend_on_its_batch() {
    for model in [&bert(BertHead::None)[..], dense()] {
        let server = Server::patched(model, &["--embeddings", "--pooling", "mean"], &[]);
        let alone = TEXTS.map(|text| embeddings(&server, json!(text)).remove(0));
        assert!(embeddings(&server, json!(TEXTS)) == alone && alone[0] != alone[1], "{model}");
        let ended = server.stop();
        assert!(ended.ran("0029") > 0 && !ended.log.contains("may depend on the batch"), "{}", ended.log);
    }
}

#[test]
fn a_reranker_sees_the_document_as_its_second_segment() {
    let model = bert(BertHead::Whole);
    let [ours, unpatched] =
        [&[][..], &[("GGML_LF_RERANK", "0")]].map(|env| Server::patched(&model, &["--reranking"], env));
    let scores = |server: &Server| {
        let mut results =
            server.post("/v1/rerank", &json!({"query": "which tide", "documents": TEXTS}))["results"].take();
        results.as_array_mut().unwrap().sort_by_key(|result| result["index"].as_u64());
        Vec::from_iter(results.as_array().unwrap().iter().map(|result| result["relevance_score"].as_f64().unwrap()))
    };
    let tokens = |text: &str| -> Vec<usize> {
        serde_json::from_value(ours.post("/tokenize", &json!({"content": text, "add_special": true}))["tokens"].take())
            .unwrap()
    };
    for ((text, found), without) in TEXTS.iter().zip(scores(&ours)).zip(scores(&unpatched)) {
        // These tokens carry the second segment in their own embeddings.
        let document = tokens(text).into_iter().skip(1).map(|token| token + SECOND_SEGMENT);
        let pair: Vec<usize> = tokens("which tide").into_iter().chain(document).collect();
        let wanted = embeddings(&unpatched, json!([pair]))[0][0].as_f64().unwrap();
        assert!((found - wanted).abs() < 2e-3 && (found - without).abs() > 1e-2, "{found} {wanted} {without}");
    }
    assert_eq!(embeddings(&ours, json!("tide"))[0].as_array().unwrap().len(), 1);
}

#[test]
fn a_file_that_cannot_score_is_refused_with_the_remedy() {
    for (head, remedy) in [(BertHead::WithoutPooler, "convert_hf_to_gguf.py"), (BertHead::None, "--embeddings")] {
        let server = Server::patched(&bert(head), &["--reranking"], &[]);
        let (status, text) = server.send("/v1/rerank", &json!({"query": "which", "documents": TEXTS}));
        assert!(status == 501 && text.contains(remedy), "{status} {text}");
    }
}

#[test]
fn an_images_reply_does_not_depend_on_its_neighbours() {
    let server = Server::patched(dense(), &["--mmproj", projector()], &[]);
    let marker = serde_json::from_str::<Value>(&server.get("/props")).unwrap()["media_marker"].clone();
    let ask = |client: &usize| {
        let text = format!("{}{}", TEXTS[*client], marker.as_str().unwrap());
        let prompt = json!({"prompt_string": text, "multimodal_data": [IMAGES[client % 2]]});
        answer(&server.post("/completion", &merged(request(&[], 12), json!({"prompt": prompt, "cache_prompt": false}))))
    };
    assert!(server.together(&[0, 1, 2, 3], ask) == [0, 1, 2, 3].each_ref().map(ask));
    let ended = server.stop();
    assert!(ended.ran("0029") > 0 && !ended.log.contains("may depend on the batch"), "{}", ended.log);
}

#[test]
fn verify_and_the_summary_take_each_job() {
    stock();
    let (embedder, reranker) = (bert(BertHead::None), bert(BertHead::Whole));
    for model in [&["-m", &embedder][..], &["-m", &reranker], &["-m", dense(), "--mmproj", projector()]] {
        let checks = tool(&["verify", "--skip-fixes", "--json", "-t", "1"]).args(model).json();
        assert_eq!(checks["counts"], json!({"passed": 3, "failed": 0, "unchecked": 0}), "{checks}");
    }
    let summary = tool(&["bench", "--summary", "--minutes", "60", "--json", "-t", "1", "-m", &embedder]).json();
    assert!(summary["job"] == "embeddings" && summary["speedup"].as_f64() > Some(0.0), "{summary}");
    let [floats, quantized] = ["accuracy", "accuracy_with_q8_0"].map(|it| summary[it]["distance"].as_f64().unwrap());
    assert!(floats < quantized && summary["accuracy"]["is_within_budget"] == true, "{summary}");
    tool(&["tune", "-m", &embedder]).fails(2, &["bench --summary"]);
}

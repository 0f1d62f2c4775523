use lf_launch::drafts;
use lf_launch::server_args::ServerArgs;
use lf_models::gguf::{Header, TensorInfo, Value};

fn header(architecture: &str, sizes: &[(&str, u32)]) -> Header {
    let sizes = [("attention.head_count", 32)].iter().chain(sizes);
    let mut metadata: std::collections::BTreeMap<_, _> =
        sizes.map(|(key, size)| (format!("{architecture}.{key}"), Value::U32(*size))).collect();
    metadata.insert("general.architecture".to_owned(), architecture.into());
    Header { metadata, tensors: Vec::new() }
}

fn args(given: &str) -> ServerArgs {
    ServerArgs(given.split_whitespace().map(Into::into).collect())
}

/// The options that are added, or why none is.
fn outcome(given: &str, model: Option<Header>) -> String {
    let wanted =
        [("-fa", "on"), ("-ctk", "q8_0"), ("-ctv", "q8_0")].map(|(option, value)| (option.into(), value.into()));
    let mut after = args(given);
    match after.add_together(&wanted, model.as_ref()) {
        Ok(added) => added.into_iter().map(|(option, _)| option).collect(),
        Err(why) => {
            assert_eq!(after.0, args(given).0);
            why
        }
    }
}

#[test]
fn the_cache_type_is_added_for_both_or_neither_and_the_users_choice_wins() {
    let cases = [
        ("", "-fa-ctk-ctv"),
        ("--flash_attn on", "-ctk-ctv"),
        ("-ctk q8_0 --cache-type-v q8_0", "-fa"),
        ("-ctk f16", "you chose -ctk f16"),
        ("--cache-type-v q4_0", "you chose -ctv q4_0"),
        ("-ctk q8_0", "you chose the cache type of only one of K and V"),
        ("-fa on -fa OFF", "you chose -fa off"),
        ("-fa auto", "you chose -fa auto"),
    ];
    for (given, wanted) in cases {
        assert_eq!(outcome(given, Some(header("llama", &[("attention.key_length", 128)]))), wanted, "{given}");
    }
}

#[test]
fn a_model_that_cannot_take_the_cache_or_cannot_be_read_goes_without() {
    let mut by_layer = header("llama", &[]);
    by_layer.metadata.insert("llama.attention.key_length".into(), Value::Array(vec![Value::U32(128), Value::U32(48)]));
    let mut encoder = header("bert", &[]);
    encoder.metadata.insert("bert.attention.causal".into(), Value::Bool(false));
    let cases = [
        (Some(header("phi2", &[("embedding_length", 2560)])), "head size, 80"),
        (Some(by_layer), "head size, 48"),
        (Some(header("gpt-oss", &[])), "loses accuracy"),
        (Some(header("grok", &[])), "no flash attention"),
        (Some(header("mamba", &[("attention.head_count", 0)])), "no KV cache"),
        (Some(encoder), "no KV cache"),
        (None, "cannot be read beforehand"),
    ];
    for (model, cause) in cases {
        let why = outcome("", model);
        assert!(why.contains(cause), "{why}");
    }
}

#[test]
fn spec_types_add_up_and_shorthands_choose_a_model() {
    assert_eq!(args("--spec-type none --spec_type ngram-mod,draft-mtp").spec_types(), ["ngram-mod", "draft-mtp"]);
    assert!(args("--gpt-oss-20b-default").choose_a_model() && !args("--spec-default").choose_a_model());
}

#[test]
fn a_drafter_gets_its_spec_type_and_must_share_the_vocabulary() {
    let with_tokens = |architecture, tokens| {
        let embedding = TensorInfo { name: "token_embd.weight".into(), shape: vec![64, tokens], type_id: 0, offset: 0 };
        Header { tensors: vec![embedding], ..header(architecture, &[]) }
    };
    let (plain, dflash) = (with_tokens("llama", 1000), with_tokens("dflash", 10));
    assert_eq!([drafts::spec_type(&plain), drafts::spec_type(&dflash)], ["draft-simple", "draft-dflash"]);
    let is_idle = |given| [&plain, &dflash].map(|drafter| drafts::is_idle(drafter, &args(given)));
    assert_eq!(
        ["", "--spec-type ngram-mod", "--spec-type draft-simple"].map(is_idle),
        [[true, false], [true; 2], [false; 2]]
    );
    let fits = |tokens, drafter| drafts::require_same_vocabulary(&with_tokens("llama", tokens), drafter).is_ok();
    assert_eq!([fits(1128, &plain), fits(1129, &plain), fits(1129, &dflash)], [true, false, true]);
}

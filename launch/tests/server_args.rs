use lf_launch::server_args::ServerArgs;
use lf_models::gguf::{Header, Value};

fn added(given: &str, architecture: &str, sizes: &[(&str, u32)]) -> String {
    let mut metadata: std::collections::BTreeMap<_, _> =
        sizes.iter().map(|(key, size)| (format!("{architecture}.{key}"), Value::U32(*size))).collect();
    metadata.insert("general.architecture".to_owned(), architecture.into());
    let (model, mut args) =
        (Header { metadata, tensors: Vec::new() }, ServerArgs(given.split_whitespace().map(Into::into).collect()));
    let wanted = [("-fa", "on"), ("-ctk", "q8_0"), ("-ctv", "q8_0")];
    wanted
        .into_iter()
        .filter(|(option, value)| args.add(option, value, Some(&model)) == Ok(true))
        .map(|(option, _)| option)
        .collect()
}

#[test]
fn only_what_the_user_left_open_and_the_model_can_take_is_added() {
    assert_eq!(added("", "llama", &[("attention.key_length", 128)]), "-fa-ctk-ctv");
    assert_eq!(added("--flash_attn on --cache-type-v q4_0", "llama", &[]), "-ctk");
    assert_eq!(added("-fa on -fa OFF", "llama", &[]), "");
    assert_eq!(added("", "phi2", &[("embedding_length", 2560), ("attention.head_count", 32)]), "-fa");
    assert_eq!(added("-ctk f16", "deepseek2", &[("attention.kv_lora_rank", 512)]), "-fa");
    assert_eq!(added("", "grok", &[]), "");
}

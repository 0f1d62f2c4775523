//! No batch drops a cell that a sliding window still needs.

use crate::support::synthetic::windowed;
use crate::support::*;

#[test]
fn in_batches_of_several_ubatches_a_windowed_sequence_has_its_lone_logits() {
    let folder = scratch();
    let program = folder.path().join("windows");
    compile("patches/0030-whole-windows/tests/windows.cpp", &["-std=c++17", "-w", "-lllama", "-lggml-base"], &program);
    let wrong_parts = |work: &str, cache: &str, switch: &str| -> u32 {
        command(&program)
            .args([windowed(), work, cache])
            .env("GGML_LF_WHOLE_WINDOWS", switch)
            .ok()
            .trim()
            .parse()
            .unwrap()
    };
    for work in ["prompts", "drafts"] {
        assert_eq!(["unified", "split"].map(|cache| wrong_parts(work, cache, "1")), [0, 0], "{work}");
        assert!(wrong_parts(work, "unified", "0") > 0, "{work}");
    }
}

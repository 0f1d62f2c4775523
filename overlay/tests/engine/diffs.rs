use std::fs;
use std::path::PathBuf;

use lf_overlay::base::Base;
use lf_overlay::{ErrorKind, Result};

use crate::toy::{Toy, output};

const ADD_LINE: &str = "diff --git a/main.c b/main.c\n--- a/main.c\n+++ b/main.c\n@@ -2,3 +2,4 @@\n int main(void) {\n     \
    puts(\"base\");\n+    puts(\"mine\");\n }\n";
const CHANGE_LINE: &str = "--- a/main.c\n+++ b/main.c\n@@ -3,3 +3,3 @@ int main\n     puts(\"base\");\n-    puts(\"mine\");\n+    \
    puts(\"ours\");\n }\n";

fn save(toy: &Toy, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
    let path = toy.folder.path().join(name);
    fs::write(&path, bytes).unwrap();
    path
}

fn apply(toy: &Toy, bytes: impl AsRef<[u8]>) -> Result<Base> {
    toy.options().base.with_diffs(&[save(toy, "my change.patch", bytes)], &toy.home())
}

#[test]
fn diffs_go_in_order_under_the_hooks_and_get_a_build_of_their_own() {
    let toy = Toy::new();
    let diffs = vec![save(&toy, "a.diff", ADD_LINE), save(&toy, "b.diff", CHANGE_LINE)];
    let (plain, changed) = (toy.build(|_| ()).unwrap(), toy.build(|options| options.diffs = diffs.clone()).unwrap());
    assert_eq!(output(&changed), "0000 0001 0002 0003 base ours ");
    assert_eq!(output(&plain), "0000 0001 0002 0003 base ");
    assert!(changed.record.base.ends_with(" + a.diff + b.diff"));
    save(&toy, "b.diff", CHANGE_LINE.replace("ours", "edited"));
    assert!(output(&toy.build(|options| options.diffs = diffs).unwrap()).ends_with("base edited "));
    assert!(!fs::read_to_string(toy.folder.path().join("base/main.c")).unwrap().contains("mine"));
}

#[test]
fn a_diff_gives_the_same_file_however_it_was_saved() {
    let toy = Toy::new();
    let mail = |diff: &str| {
        format!(
            "From 0 Mon Sep 17 00:00:00 2001\nSubject: [PATCH] x\n\nWhy.\n---\n main.c | 1 +\n\n{diff}-- \n2.39.5\n\n"
        )
    };
    let windows = ADD_LINE.replace('\n', "\r\n");
    let utf16: Vec<u8> = format!("\u{feff}{windows}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [mail(ADD_LINE), windows.clone(), format!("\u{feff}{ADD_LINE}"), ADD_LINE.trim_end().to_owned()];
    for saved in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        let file = String::from_utf8(apply(&toy, saved).unwrap().read("main.c").unwrap()).unwrap();
        assert!(file.ends_with("puts(\"base\");\r\n    puts(\"mine\");\r\n}\r\n"), "{file:?}");
    }
    let two_commits = apply(&toy, mail(ADD_LINE) + &mail(CHANGE_LINE)).unwrap();
    assert!(String::from_utf8(two_commits.read("main.c").unwrap()).unwrap().contains("ours"));
}

#[test]
fn a_diff_may_add_remove_and_rename_files() {
    let toy = Toy::new();
    let diff = "diff --git a/new.sh b/new.sh\nnew file mode 100755\n--- /dev/null\n+++ b/new.sh\n@@ -0,0 +1 @@\n+true\n\
        diff --git a/include/llama.h b/include/llama.h\ndeleted file mode 100644\nindex e69de29..0000000\n\
        diff --git a/rest.c b/sub/moved.c\nsimilarity index 100%\nrename from rest.c\nrename to sub/moved.c\n";
    let base = apply(&toy, diff).unwrap();
    assert_eq!(base.changes["new.sh"].as_ref().unwrap().mode, 0o755);
    assert!(base.read("include/llama.h").is_err() && base.read("rest.c").is_err());
    assert!(base.read("sub/moved.c").unwrap().starts_with(b"int main"));
}

#[test]
fn a_diff_that_does_not_apply_is_named_with_its_hunk() {
    let toy = Toy::new();
    let error = apply(&toy, CHANGE_LINE).unwrap_err();
    assert_eq!(error.kind, ErrorKind::Failed);
    assert!(error.cause.contains("my change.patch") && error.cause.contains("`@@ -3,3 +3,3 @@ int main`"), "{error}");
    let twice = vec![save(&toy, "a.diff", ADD_LINE); 2];
    assert!(toy.build(|options| options.diffs = twice).unwrap_err().next_step.unwrap().contains("already"));
    assert!(apply(&toy, ADD_LINE.replace("main.c", "gone.c")).unwrap_err().cause.contains("gone.c"));
    assert!(!toy.home().join("builds").exists());
}

#[test]
fn what_is_no_diff_of_the_base_is_refused() {
    let toy = Toy::new();
    let link = "diff --git a/link b/link\nnew file mode 120000\n--- /dev/null\n+++ b/link\n@@ -0,0 +1 @@\n+main.c\n";
    for (text, cause) in [
        ("", "is no diff"),
        ("<html>Not Found</html>", "is no diff"),
        (&ADD_LINE[..ADD_LINE.len() - 24], "damaged"),
        (&ADD_LINE.replace("main.c", "../main.c"), "outside the base"),
        (link, "a link"),
    ] {
        let error = apply(&toy, text).unwrap_err();
        assert!(error.kind == ErrorKind::Input && error.cause.contains(cause), "{error}");
    }
}

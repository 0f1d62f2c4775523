use std::fs;

use lf_overlay::build::{Build, Tools};
use lf_overlay::series::Series;
use lf_overlay::{ErrorKind, Result};

use crate::toy::{Toy, output};

fn build(toy: &Toy, tools: &Tools) -> Result<Build> {
    toy.options().build_tools(tools, &Series::parse(toy.files.clone())?, &toy.home())
}

fn count(build: &Build) -> usize {
    build.bin().read_dir().unwrap().count()
}

#[test]
fn tools_are_built_on_demand_and_none_is_left_stale() {
    let mut toy = Toy::new();
    assert_eq!(count(&build(&toy, &Tools::named(&["server"])).unwrap()), 1);
    toy.edit("0003", "puts(\"0003\");", "puts(\"new\");");
    let with_cli = build(&toy, &Tools::named(&[" CLI"])).unwrap();
    assert!(count(&with_cli) == 2 && with_cli.tool("llama-cli").is_some() && output(&with_cli).contains("new"));
    let error = build(&toy, &Tools::named(&["imatrx"])).unwrap_err();
    assert!(error.kind == ErrorKind::Input && error.next_step.unwrap().contains("imatrix"));
    assert!(toy.options().find(&toy.home()).is_ok());
    assert_eq!(count(&build(&toy, &Tools::usual_and(&["All".to_owned()])).unwrap()), 6);
}

#[test]
fn a_finished_build_takes_no_lock() {
    let toy = Toy::new();
    toy.build(|_| ()).unwrap();
    // Unlike a read-only folder, this also stops root from locking.
    let locks = toy.home().join("builds/.locks");
    fs::remove_dir_all(&locks).and_then(|()| fs::write(&locks, "")).unwrap();
    assert!(toy.build(|_| ()).is_ok() && build(&toy, &Tools::named(&["cli"])).is_err());
}

#[test]
fn a_killed_compiler_gets_advice_on_the_jobs() {
    let toy = Toy::new();
    let compiler = toy.folder.path().join("compiler.sh");
    fs::write(&compiler, "echo 'cc: fatal error: Killed signal terminated program cc1'; exit 1").unwrap();
    let error = toy.build(|options| {
        options.jobs = Some(6);
        options.cmake_args = vec![format!("-DCMAKE_C_COMPILER_LAUNCHER=sh;{}", compiler.display())];
    });
    assert!(error.unwrap_err().next_step.unwrap().contains("LLAMA_OVERLAY_JOBS=3"));
}

/// A script stands in for the base's, which downloads a page or runs npm.
#[test]
fn a_chat_page_that_cannot_be_downloaded_is_built_once_for_all_builds() {
    let toy = Toy::new();
    let base = toy.folder.path().join("base");
    let script = "file(WRITE \"${UI_BINARY_DIR}/dist/index.html\" \"${LLAMA_SOURCE_DIR}\")";
    let target = "add_custom_target(llama-ui-assets COMMAND echo UI: HF download failed)\n";
    let cmake = fs::read_to_string(base.join("CMakeLists.txt")).unwrap() + target;
    for (file, text) in
        [("ui/apps/chat/package.json", ""), ("scripts/ui-assets.cmake", script), ("CMakeLists.txt", &cmake)]
    {
        lf_overlay::store::write_atomic(&base.join(file), text.as_bytes()).unwrap();
    }
    let builds = [toy.build(|_| ()).unwrap(), toy.build(|options| options.stock = true).unwrap()];
    for build in &builds {
        let page = fs::read_to_string(build.folder.join("build/ui/apps/chat/dist/index.html")).unwrap();
        assert_eq!(page, builds[0].tree().display().to_string());
    }
}

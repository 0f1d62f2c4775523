//! A toy base, with CRLF line ends, and a toy series whose patches each print their id.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use lf_overlay::Result;
use lf_overlay::base::BaseSpec;
use lf_overlay::build::{Backend, Build, Options};
use lf_overlay::series::{Files, Series};

const CMAKE: &str = "cmake_minimum_required(VERSION 3.14)\nproject(toy C)\nset(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)\n\
    add_library(rest rest.c)\nadd_executable(llama-server main.c)\n\
    foreach(tool bench perplexity quantize cli imatrix)\nadd_executable(llama-${tool} rest.c)\nendforeach()\n";

pub struct Toy {
    pub folder: tempfile::TempDir,
    pub files: Files,
}

impl Toy {
    pub fn new() -> Self {
        let mut toy =
            Self { folder: tempfile::Builder::new().prefix("tôy base ").tempdir().unwrap(), files: Files::new() };
        let main = "#include <stdio.h>\nint main(void) {\n    puts(\"base\");\n}\n";
        let base = [
            ("CMakeLists.txt", CMAKE),
            ("main.c", main),
            ("rest.c", "int main(void) {}\n"),
            ("include/llama.h", ""),
            ("ggml/include/ggml.h", ""),
        ];
        for (file, text) in base.into_iter().chain([("build/CMakeCache.txt", ""), ("models/big.gguf", "")]) {
            let path = toy.folder.path().join("base").join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text.replace('\n', "\r\n")).unwrap();
        }
        toy.files.insert("patches/series".to_owned(), "0000-p\n0001-p\n0002-p\n0003-p\n".to_owned());
        for (id, depends) in [("0000", ""), ("0001", ""), ("0002", "'0001'"), ("0003", "")] {
            let manifest = format!(
                "id = '{id}'\nname = 'p'\nclass = 'exact'\nreason = ''\nuntil = ''\ndepends = [{depends}]\nscenario.work.kind = 'prefill'\n\
                 [[hook]]\nfile = 'main.c'\nfunction = 'main'\nanchor = 'puts(\"base\");'\nbefore = 'puts(\"{id}\");'\n"
            );
            toy.files.insert(format!("patches/{id}-p/patch.toml"), manifest);
        }
        toy
    }

    pub fn edit(&mut self, id: &str, from: &str, to: &str) {
        let manifest = self.files.get_mut(&format!("patches/{id}-p/patch.toml")).unwrap();
        *manifest = manifest.replace(from, to);
    }

    pub fn home(&self) -> PathBuf {
        self.folder.path().join("home")
    }

    pub fn options(&self) -> Options {
        let base = BaseSpec::Directory(self.folder.path().join("base"));
        Options {
            prebuilt: None,
            backend: Backend::Cpu,
            gpu_targets: vec![],
            base,
            diffs: vec![],
            only: None,
            stock: false,
            skip_unfit: false,
            overwrite_edits: false,
            cmake_args: vec![],
            jobs: Some(1),
        }
    }

    pub fn build(&self, change: impl FnOnce(&mut Options)) -> Result<Build> {
        let mut options = self.options();
        change(&mut options);
        options.build(&Series::parse(self.files.clone())?, &self.home())
    }
}

pub fn output(build: &Build) -> String {
    String::from_utf8(Command::new(build.bin().join("llama-server")).output().unwrap().stdout)
        .unwrap()
        .replace('\n', " ")
}

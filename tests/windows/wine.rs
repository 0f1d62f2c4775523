//! Runs Windows programs, in a folder whose name has spaces and letters of no code page.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::support::*;

pub fn place() -> PathBuf {
    let place = Path::new(env!("CARGO_TARGET_TMPDIR")).join("Wine tëst 模型");
    fs::create_dir_all(&place).unwrap();
    place
}

pub fn in_wine(path: &Path) -> String {
    format!("Z:{}", path.display()).replace('/', "\\")
}

fn in_place(program: &str) -> Command {
    let mut command = command(program);
    command.env("LC_ALL", "C.UTF-8").env("LLAMA_OVERLAY_HOME", in_wine(&place().join("hôme"))).current_dir(place());
    command
}

pub fn wine(program: PathBuf) -> Command {
    let mut wine = in_place("wine");
    wine.arg(program);
    wine
}

/// A file that `scripts/check-windows` names in the variable `name`.
pub fn given(name: &str) -> PathBuf {
    std::env::var_os(name).unwrap_or_else(|| panic!("scripts/check-windows sets {name}")).into()
}

/// Under Wine, PowerShell does nothing without a terminal, so `script` gives it one. More arguments go to `file`.
pub fn powershell(file: &Path) -> Command {
    let mut shell = in_place("bash");
    shell
        .args(["-c", r#"SHELL=$BASH exec script -qec "${*@Q}" /dev/null"#, "bash", "wine"])
        .arg(given("WINE_POWERSHELL"));
    shell.args(["-NoProfile", "-ExecutionPolicy", "Bypass", "-File", &in_wine(file)]);
    // .NET needs the library that the other tests go without.
    shell.env("WINEDLLOVERRIDES", "mshtml=").stdin(Stdio::piped());
    shell
}

/// A folder of programs that only note how they were called; see stand-in.c.
pub struct StandIns(tempfile::TempDir);

impl StandIns {
    /// Each of `files` that ends in `.exe` is such a program, and the others are empty.
    pub fn new(files: &[&str]) -> Self {
        let stand_ins = Self(tempfile::tempdir_in(place()).unwrap());
        let program = stand_ins.path("stand-in.exe");
        command("x86_64-w64-mingw32-gcc")
            .args(["-municode", "-o"])
            .arg(&program)
            .arg(checkout("tests/windows/stand-in.c"))
            .ok();
        for file in files {
            stand_ins.write(file, if file.ends_with(".exe") { fs::read(&program).unwrap() } else { Vec::new() });
        }
        stand_ins
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    pub fn in_wine(&self, file: &str) -> String {
        in_wine(&self.path(file))
    }

    pub fn write(&self, file: &str, content: impl AsRef<[u8]>) {
        write(self.path(file), content);
    }

    /// The arguments and variables that `program` has been given, one to a line.
    pub fn calls(&self, program: &str) -> String {
        let bytes = fs::read(self.path(&format!("{program}.calls"))).unwrap_or_default();
        let units: Vec<_> = bytes.chunks(2).map(|pair| u16::from_le_bytes([pair[0], pair[1]])).collect();
        format!("\n{}", String::from_utf16(&units).unwrap())
    }
}

/// The message leaves out `calls`, which hold this machine's whole environment.
#[track_caller]
pub fn assert_given(calls: &str, lines: &[&str]) {
    for line in lines {
        assert!(calls.replace('/', "\\").contains(&format!("\n{line}\n").replace('/', "\\")), "no call had {line}");
    }
}

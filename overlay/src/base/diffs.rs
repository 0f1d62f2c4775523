//! Applies the user's own diffs. git does the work, on copies of the files that a diff names.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Component, Path};
use std::process::{Command, Output};

use super::changed::{Base, ChangedFile};
use crate::process::{self, GIT};
use crate::{Context, Error, Result, os, store};

const MAX_DIFF_BYTES: u64 = 64 << 20;

pub fn apply(base: &mut Base, diff: &Path) -> Result<()> {
    let text = read_diff(diff)?;
    let scratch = tempfile::tempdir().at("write in", &std::env::temp_dir())?;
    let copies = scratch.path().join("tree");
    fs::create_dir(&copies).at("create", &copies)?;
    store::replace(&scratch.path().join("diff"), &text, 0o644)?;
    let names = named_files(&copies, diff)?;

    // The diff and the base may each have either kind of line end, so git sees LF in both.
    let mut with_crlf = BTreeSet::new();
    for name in &names {
        let Ok(bytes) = base.read(name) else { continue };
        let mode = match base.changes.get(name) {
            Some(Some(earlier)) => earlier.mode,
            _ => os::mode_of(&fs::metadata(base.root.join(name)).at("read", &base.root.join(name))?),
        };
        let plain = if bytes.contains(&0) { bytes.clone() } else { to_lf(&bytes) };
        with_crlf.extend((plain != bytes).then_some(name));
        store::replace(&copies.join(name), &plain, mode)?;
    }
    let applied = git_apply(&copies, &[])?;
    if !applied.status.success() {
        let is_in_already = git_apply(&copies, &["--reverse", "--check"])?.status.success();
        let error = Error::failed(format!("{} does not apply:{}", diff.display(), explain(&applied, &text)));
        return Err(error.then(match is_in_already {
            true => "leave it out, since the base or an earlier diff has this change already",
            false => "rebase it on this base, or give the base that it was made for with --base",
        }));
    }
    for name in &names {
        let path = copies.join(name);
        let changed = match fs::symlink_metadata(&path) {
            Ok(about) if about.is_file() => {
                let bytes = fs::read(&path).at("read", &path)?;
                let bytes = if with_crlf.contains(name) { to_crlf(&bytes) } else { bytes };
                Some(ChangedFile { bytes, mode: os::mode_of(&about) })
            }
            Ok(_) => {
                return Err(Error::input(format!("{} makes {name} a link or a submodule", diff.display()))
                    .then("take that out of the diff, since a tree holds only plain files"));
            }
            Err(_) => None,
        };
        base.changes.insert(name.clone(), changed);
    }
    Ok(())
}

fn read_diff(diff: &Path) -> Result<Vec<u8>> {
    let decoded = store::read_text(diff, MAX_DIFF_BYTES)?;
    let bytes = fs::read(diff).at("read", diff)?;
    // Without a byte-order mark the bytes stay as they are, since a source file need not be UTF-8.
    let mut text = if encoding_rs::Encoding::for_bom(&bytes).is_some() { decoded.into_bytes() } else { to_lf(&bytes) };
    // A diff that was pasted into an editor often lacks it.
    text.extend((!text.ends_with(b"\n")).then_some(b'\n'));
    Ok(text)
}

/// The files that the diff reads or writes. Only the reversed diff names the old side of a rename.
fn named_files(copies: &Path, diff: &Path) -> Result<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    for args in [&["--numstat", "-z"][..], &["--numstat", "-z", "--reverse"]] {
        let listed = git_apply(copies, args)?;
        if !listed.status.success() {
            let said = process::tail(&String::from_utf8_lossy(&listed.stderr), 3);
            return Err(Error::input(format!("{} is no diff, or is damaged:\n{said}", diff.display()))
                .then("give the output of `git diff` or `git format-patch`, or a pull request's .patch"));
        }
        let entries = String::from_utf8_lossy(&listed.stdout);
        names.extend(entries.split('\0').filter_map(|entry| Some(entry.splitn(3, '\t').nth(2)?.to_owned())));
    }
    let is_inside = |name: &str| Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
    match names.iter().find(|name| !is_inside(name)) {
        Some(name) => Err(Error::input(format!("{} changes {name}, which is outside the base", diff.display()))
            .then("make the diff in the top folder of llama.cpp")),
        None => Ok(names),
    }
}

/// Runs `git apply` in `copies` on the diff beside that folder, unaffected by the user's git settings and language.
fn git_apply(copies: &Path, args: &[&str]) -> Result<Output> {
    let program = GIT.find()?;
    let mut git = Command::new(&program);
    // No program starts on Windows without the first.
    git.env_clear()
        .envs(std::env::var_os("SYSTEMROOT").map(|root| ("SYSTEMROOT", root)))
        .env("GIT_CONFIG_NOSYSTEM", "1")
        .env("GIT_CEILING_DIRECTORIES", copies.join(".."));
    git.current_dir(copies).args(["apply", "--whitespace=nowarn"]).args(args).arg("../diff");
    git.output().at("run", &program)
}

/// git's errors, with the header of each hunk that it names only by file and line.
fn explain(failed: &Output, diff: &[u8]) -> String {
    let diff = String::from_utf8_lossy(diff);
    let hunk = |place: &str| {
        let (file, line) = place.rsplit_once(':')?;
        let (mut is_in_file, start) = (false, format!("-{line}"));
        let header = diff.lines().find(|text| {
            if let Some(old) = text.strip_prefix("--- ") {
                is_in_file = old.split('\t').next().is_some_and(|old| old.ends_with(file));
            }
            is_in_file && text.starts_with("@@ ") && text.split([' ', ',']).nth(1) == Some(&start)
        })?;
        Some(format!("{file}: the hunk `{header}` does not match"))
    };
    let said = String::from_utf8_lossy(&failed.stderr);
    let errors = said.lines().filter(|line| !line.ends_with("patch does not apply"));
    let explained = errors
        .map(|line| line.trim_start_matches("error: "))
        .map(|error| error.strip_prefix("patch failed: ").and_then(hunk).unwrap_or_else(|| error.to_owned()));
    explained.take(20).map(|line| format!("\n  {line}")).collect()
}

fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split_inclusive(|byte| *byte == b'\n')
}

fn to_lf(bytes: &[u8]) -> Vec<u8> {
    lines(bytes)
        .flat_map(|line| line.strip_suffix(b"\r\n").map_or(line.to_vec(), |bare| [bare, b"\n"].concat()))
        .collect()
}

fn to_crlf(bytes: &[u8]) -> Vec<u8> {
    lines(bytes)
        .flat_map(|line| line.strip_suffix(b"\n").map_or(line.to_vec(), |bare| [bare, b"\r\n"].concat()))
        .collect()
}

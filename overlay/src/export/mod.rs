//! The series as mails for `git am`. The output depends only on the base and the series.

mod hunks;

use std::fmt::Write;

use sha1::{Digest, Sha1};
use similar::TextDiff;

use crate::hooks::{self, Splice};
use crate::plan::{Fitted, TreePlan};
use crate::series::Patch;

pub struct Message {
    pub subject: String,
    pub body: String,
}

/// Each fitted patch's file name and text. The files apply in order, and each also applies without those before it.
pub fn mails(plan: &TreePlan<'_>, describe: impl Fn(&Patch) -> Message) -> Vec<(String, String)> {
    let mail = |(index, fitted): (usize, &Fitted<'_>)| {
        let Message { subject, body } = describe(fitted.patch);
        // The first line is git's fixed marker for a mail, and the date is fixed so that the output repeats.
        let mut mail = format!(
            "From {:040} Mon Sep 17 00:00:00 2001\nFrom: llama-overlay <llama-overlay@localhost>\n\
             Date: Sat, 1 Jan 2000 00:00:00 +0000\nSubject: [PATCH] {subject}\nMIME-Version: 1.0\n\
             Content-Type: text/plain; charset=UTF-8\nContent-Transfer-Encoding: 8bit\n\n{}\n---\n",
            0,
            body.trim(),
        );
        for (file, text) in plan.new_files(fitted.patch) {
            write_diff(&mut mail, &file, None, &text, &plain_hunks("", &text));
        }
        let files: std::collections::BTreeSet<_> = fitted.splices.iter().map(|(file, _)| *file).collect();
        for file in files {
            write_edits(&mut mail, plan, index, file);
        }
        (format!("{}.patch", fitted.patch.folder), mail)
    };
    plan.fitted.iter().enumerate().map(mail).collect()
}

/// The diff of what the plan's patch at `index` does to one of the base's files.
fn write_edits(mail: &mut String, plan: &TreePlan<'_>, index: usize, file: &str) {
    fn splices<'a>(patches: &'a [Fitted<'_>], file: &str) -> Vec<&'a Splice> {
        let all = patches.iter().flat_map(|fitted| &fitted.splices);
        all.filter(|(at, _)| *at == file).map(|(_, splice)| splice).collect()
    }
    let base = plan.original(file).unwrap_or_default();
    let (earlier, own) = (splices(&plan.fitted[..index], file), splices(&plan.fitted[index..=index], file));
    let (old, new) = (hooks::apply(base, &earlier), hooks::apply(base, &[&earlier[..], &own].concat()));
    match hunks::independent(base, &own, &earlier, &new) {
        Some(hunks) => write_diff(mail, file, Some(base), &hooks::apply(base, &own), &hunks),
        // Two patches change one line, so this diff is made for the file as the earlier patches leave it.
        None => write_diff(mail, file, Some(&old), &new, &plain_hunks(&old, &new)),
    }
}

fn plain_hunks(old: &str, new: &str) -> String {
    TextDiff::from_lines(old, new).unified_diff().to_string()
}

/// `git am -3` finds the file that a diff was made for by the `index` line.
fn write_diff(mail: &mut String, file: &str, old: Option<&str>, new: &str, hunks: &str) {
    let header = match old {
        Some(old) => format!("index {}..{}\n--- a/{file}", blob_id(old), blob_id(new)),
        None => format!("new file mode 100644\nindex {:040}..{}\n--- /dev/null", 0, blob_id(new)),
    };
    let _ = write!(mail, "diff --git a/{file} b/{file}\n{header}\n+++ b/{file}\n{hunks}");
}

fn blob_id(text: &str) -> String {
    format!("{:x}", Sha1::digest(format!("blob {}\0{text}", text.len())))
}

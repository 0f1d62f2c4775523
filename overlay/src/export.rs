//! The series as mails for `git am`. The output depends only on the base and the series.

use std::fmt::Write;

use similar::TextDiff;

use crate::plan::Plan;
use crate::series::Patch;

/// Each fitted patch's file name and text. `describe` gives what a message says after the patch's reason.
pub fn mails(plan: &Plan<'_>, describe: impl Fn(&Patch) -> String) -> Vec<(String, String)> {
    let mut before = plan.files(0);
    let mut mails = Vec::new();
    for (index, fitted) in plan.fitted.iter().enumerate() {
        let after = plan.files(index + 1);
        let manifest = &fitted.patch.manifest;
        // The first line is git's fixed marker for a mail, and the date is fixed so that the output repeats.
        let mut mail = format!(
            "From {:040} Mon Sep 17 00:00:00 2001\nFrom: llama-overlay <llama-overlay@localhost>\n\
             Date: Sat, 1 Jan 2000 00:00:00 +0000\nSubject: [PATCH] {}: {}\nMIME-Version: 1.0\n\
             Content-Type: text/plain; charset=UTF-8\nContent-Transfer-Encoding: 8bit\n\n{}\n\n{}\n---\n",
            0,
            manifest.id,
            manifest.name,
            manifest.reason.trim(),
            describe(fitted.patch).trim(),
        );
        for (file, new) in &after {
            let old = before.get(file).map(String::as_str).or(plan.original(file));
            if old != Some(new) {
                write_diff(&mut mail, file, old, new);
            }
        }
        mails.push((format!("{}.patch", fitted.patch.folder), mail));
        before = after;
    }
    mails
}

fn write_diff(mail: &mut String, file: &str, old: Option<&str>, new: &str) {
    let (mode, from) = match old {
        Some(_) => ("", format!("a/{file}")),
        None => ("new file mode 100644\n", "/dev/null".to_owned()),
    };
    let diff = TextDiff::from_lines(old.unwrap_or_default(), new);
    let _ =
        write!(mail, "diff --git a/{file} b/{file}\n{mode}{}", diff.unified_diff().header(&from, &format!("b/{file}")));
}

//! What the first-use checks found on one GPU, driver and build, and so which paths may run.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::Path;
use super::check::{LEAST_GAIN, Verdict};
use super::saved::Saved;
use crate::{Decline, log};

const WRONG: Decline = Decline::routine("wrong");
const UNREADABLE: Decline = Decline::routine("verdict_file");
const SLOWER: Decline = Decline::because(
    "slower",
    "the first-use check timed stock faster for some shapes; setting the patch's switch keeps it on for them",
);

pub struct Verdicts {
    file: Saved,
    /// By the patch's id and the variant. `None` until it is read, and empty with `is_unreadable`.
    known: Option<BTreeMap<String, Verdict>>,
    is_unreadable: bool,
    /// The ids of the patches that had a wrong variant, none of whose others is trusted.
    wrong: BTreeSet<String>,
    /// The log has these messages already.
    said: BTreeSet<String>,
}

impl Verdicts {
    pub fn new(folder: &std::path::Path, gpu: &str, build: &str) -> Self {
        let file = Saved::new(folder, "verdicts", format!("{gpu}, build {build}"));
        Self { file, known: None, is_unreadable: false, wrong: BTreeSet::new(), said: BTreeSet::new() }
    }

    /// Whether patch `id` may run `path`. It calls `check` for a variant that has no verdict yet.
    pub fn admit(
        &mut self,
        id: &str,
        path: &Path,
        check: impl FnOnce() -> Result<Verdict, Decline>,
    ) -> Result<(), Decline> {
        if self.known.is_none() {
            self.load();
        }
        if self.is_unreadable {
            return Err(UNREADABLE);
        } else if self.wrong.contains(id) {
            return Err(WRONG);
        }
        let name = format!("{id} {}", path.variant);
        let verdict = match self.known.as_ref().and_then(|known| known.get(&name)) {
            Some(verdict) => *verdict,
            None => {
                let verdict = check()?;
                if let Err(problem) = self.file.update(&name, |_| to_json(verdict)) {
                    self.say(format!("warning: each start will repeat the GPU's first-use checks, since {problem}"));
                }
                self.note(name, verdict);
                verdict
            }
        };
        match verdict {
            Verdict::Wrong => Err(WRONG),
            Verdict::Right { stock_ms, ours_ms, .. } if ours_ms > LEAST_GAIN * stock_ms && !path.is_wanted => {
                Err(SLOWER)
            }
            Verdict::Right { .. } => Ok(()),
        }
    }

    fn load(&mut self) {
        self.known = Some(BTreeMap::new());
        match self.file.read::<_, Vec<_>>(from_json) {
            Ok(saved) => saved.into_iter().for_each(|(name, verdict)| self.note(name, verdict)),
            Err(problem) => {
                self.is_unreadable = true;
                self.say(format!(
                    "error: stock's GPU kernels run, since {problem}; delete it, and the checks run again"
                ));
            }
        }
    }

    fn note(&mut self, name: String, verdict: Verdict) {
        if let (Verdict::Wrong, Some((id, variant))) = (verdict, name.split_once(' ')) {
            self.wrong.insert(id.to_owned());
            self.say(format!(
                "error: {id} is off on this GPU, since its result differed from stock's ({variant}); \
                 please send us {}, and delete it to check again",
                self.file.path.display()
            ));
        }
        self.known.get_or_insert_default().insert(name, verdict);
    }

    fn say(&mut self, message: String) {
        if !self.said.contains(&message) {
            log(&message);
            self.said.insert(message);
        }
    }
}

fn to_json(verdict: Verdict) -> Value {
    match verdict {
        Verdict::Wrong => json!({"verdict": "wrong"}),
        Verdict::Right { error, stock_ms, ours_ms } => {
            json!({"verdict": "right", "error": error, "stock_ms": stock_ms, "ours_ms": ours_ms})
        }
    }
}

fn from_json(entry: &Value) -> Option<Verdict> {
    let number = |name: &str| entry.get(name)?.as_f64();
    match entry.get("verdict")?.as_str()? {
        "wrong" => Some(Verdict::Wrong),
        "right" => {
            Some(Verdict::Right { error: number("error")?, stock_ms: number("stock_ms")?, ours_ms: number("ours_ms")? })
        }
        _ => None,
    }
}

//! What the first-use checks found on one GPU, driver and build, and so which kernels may run.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

use super::check::CheckResult;
use super::timing::LEAST_GAIN;
use super::variant::Variant;
use crate::saved::Saved;
use crate::{Decline, log};

const WRONG: Decline = Decline::routine("wrong");
const UNREADABLE: Decline = Decline::routine("verdict_file");
const SLOWER: Decline = Decline::because(
    "slower",
    "the first-use check timed stock faster for some shapes; setting the patch's switch, without GGML_LF_GPU_IF_FASTER, keeps it on for them",
);

enum Contents {
    Unread,
    Unreadable,
    /// By the patch's id and the variant's name.
    Read(BTreeMap<String, CheckResult>),
}

pub struct CheckResults {
    file: Saved,
    contents: Contents,
    /// For each patch and variant that this process has found right.
    is_slower: HashMap<(&'static str, Variant), bool>,
    /// The ids of the patches that had a wrong variant, none of whose others is trusted.
    wrong: BTreeSet<String>,
    has_warned: bool,
}

impl CheckResults {
    pub fn new(folder: &Path, gpu: &str, build: &str) -> Self {
        let file = Saved::new(folder, "verdicts", format!("{gpu}, build {build}"));
        Self { file, contents: Contents::Unread, is_slower: HashMap::new(), wrong: BTreeSet::new(), has_warned: false }
    }

    /// Whether patch `id` may run `variant`. It calls `check` for one that has no result yet.
    pub fn admit(
        &mut self,
        id: &'static str,
        variant: &Variant,
        even_if_slower: bool,
        check: impl FnOnce() -> Result<CheckResult, Decline>,
    ) -> Result<(), Decline> {
        if let Contents::Unread = self.contents {
            self.contents = self.load();
        }
        let Contents::Read(saved) = &self.contents else { return Err(UNREADABLE) };
        if self.wrong.contains(id) {
            return Err(WRONG);
        }
        let key = (id, variant.clone());
        if !self.is_slower.contains_key(&key) {
            let name = format!("{id} {variant}");
            let result = match saved.get(&name) {
                Some(result) => result.clone(),
                None => check().inspect(|result| self.save(&name, result))?,
            };
            let CheckResult::Right { stock_ms, ours_ms, .. } = result else { return Err(WRONG) };
            self.is_slower.insert(key.clone(), ours_ms > LEAST_GAIN * stock_ms);
        }
        if self.is_slower[&key] && !even_if_slower { Err(SLOWER) } else { Ok(()) }
    }

    fn load(&mut self) -> Contents {
        match self.file.read() {
            Ok(saved) => {
                saved.iter().for_each(|(name, result)| self.turn_off_if_wrong(name, result));
                Contents::Read(saved)
            }
            Err(problem) => {
                log(format_args!(
                    "error: stock's GPU kernels run, since {problem}; delete it, and the checks run again"
                ));
                Contents::Unreadable
            }
        }
    }

    fn save(&mut self, name: &str, result: &CheckResult) {
        self.turn_off_if_wrong(name, result);
        if let (Err(problem), false) = (self.file.update(name, |_| result.clone()), self.has_warned) {
            log(format_args!("warning: each start will repeat the GPU's first-use checks, since {problem}"));
            self.has_warned = true;
        }
    }

    fn turn_off_if_wrong(&mut self, name: &str, result: &CheckResult) {
        if let (CheckResult::Wrong { why }, Some((id, variant))) = (result, name.split_once(' ')) {
            self.wrong.insert(id.to_owned());
            log(format_args!(
                "error: {id} is off on this GPU, since its result differed from stock's ({variant}{}{why}); \
                 please send us {}, and delete it to check again",
                if why.is_empty() { "" } else { ": " },
                self.file.path.display()
            ));
        }
    }
}

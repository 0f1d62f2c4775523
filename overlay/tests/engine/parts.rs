use lf_overlay::base::Base;
use lf_overlay::build::Backend;
use lf_overlay::plan::{Fit, TreePlan};
use lf_overlay::series::Series;

use crate::toy::{Toy, output};

const PART: &str = "[[part]]\nname = 'extra'\ngives = 'the extra line'\n\
    [[hook]]\npart = 'extra'\nfile = 'main.c'\nanchor = 'puts(\"base\");'\nafter = 'puts(\"extra\");'\n";

fn with(more: &str) -> Toy {
    let mut toy = Toy::new();
    toy.files.get_mut("patches/0001-p/patch.toml").unwrap().push_str(more);
    toy
}

fn judge<T>(toy: &Toy, backend: Option<Backend>, look: impl Fn(&TreePlan<'_>) -> T) -> T {
    let series = Series::parse(toy.files.clone()).unwrap();
    let base = Base::at(&toy.folder.path().join("base"));
    look(&TreePlan::for_backend(&series, &series.select(None).unwrap(), &base, backend))
}

fn fits(toy: &Toy, backend: Option<Backend>) -> Vec<Fit> {
    judge(toy, backend, |plan| plan.outcomes.iter().map(|outcome| outcome.fit).collect())
}

#[test]
fn a_part_goes_in_whole_or_stays_out_by_itself() {
    assert_eq!(output(&with(PART).build(|_| ()).unwrap()), "0000 0001 0002 0003 base extra ");
    let toy = with(&format!("{PART}[[hook]]\npart = 'extra'\nfile = 'gone.c'\nappend = ''\n"));
    assert_eq!(fits(&toy, None), [Fit::Whole, Fit::Partly, Fit::Whole, Fit::Whole]);
    let build = toy.build(|_| ()).unwrap();
    assert_eq!(output(&build), "0000 0001 0002 0003 base ");
    let notes = std::fs::read_to_string(build.tree().join("ggml-lf/patches/left-out.txt")).unwrap();
    assert_eq!(notes, "0001 without the extra line (part extra)\n");
}

#[test]
fn a_changed_fingerprint_costs_its_part_and_otherwise_only_warns() {
    let fingerprint = "[[fingerprint]]\nfile = 'main.c'\nfunction = 'main'\nknown = ['0']\n";
    for (owner, fit) in [("", Fit::Whole), ("part = 'extra'\n", Fit::Partly)] {
        judge(&with(&format!("{PART}{fingerprint}{owner}")), None, |plan| {
            assert_eq!((plan.outcomes[1].fit, plan.warnings.len(), plan.failures.len()), (fit, 1, 0));
            assert_eq!(plan.files(4)["main.c"].contains("extra"), fit == Fit::Whole);
        });
    }
}

#[test]
fn a_build_is_judged_only_by_the_hooks_of_its_backend() {
    let mut toy = with("[[hook]]\nbackend = 'hip'\nfile = 'gone.cu'\nappend = ''\n");
    for backend in [Backend::Cpu, Backend::Cuda] {
        assert_eq!(fits(&toy, Some(backend)), [Fit::Whole; 4]);
    }
    for backend in [Some(Backend::Hip), None] {
        assert_eq!(fits(&toy, backend), [Fit::Whole, Fit::Lost, Fit::Lost, Fit::Whole]);
    }
    toy.edit("0000", "[[hook]]", "[[hook]]\nbackend = 'gpu'\nfile = 'gone.cu'\nappend = ''\n[[hook]]");
    assert_eq!(fits(&toy, Some(Backend::Cuda)), [Fit::Lost; 4]);
    assert!(judge(&toy, None, |plan| plan.advice()).contains("--backend cpu"));
    toy.edit("0000", "backend = 'gpu'\n", "");
    assert!(!judge(&toy, None, |plan| plan.advice()).contains("--"));
}

#[test]
fn a_hook_is_dropped_only_with_a_word_and_never_where_the_base_has_its_feature() {
    let hook = |function: &str, condition: &str| {
        let toy = with(&format!("[[hook]]\nfile = 'main.c'\nfunction = '{function}'\nprepend = ''\n{condition}\n"));
        judge(&toy, None, |plan| (plan.outcomes[1].fit, plan.not_needed.len()))
    };
    assert_eq!(hook("gone", "if_present = true"), (Fit::Whole, 1));
    assert_eq!(hook("puts", "if_present = true"), (Fit::Lost, 0));
    assert_eq!(hook("gone", "only_if = { file = 'rest.c', contains = 'feature' }"), (Fit::Whole, 1));
    assert_eq!(hook("gone", "only_if = { file = 'rest.c', contains = 'main' }"), (Fit::Lost, 0));
    assert_eq!(hook("gone", "only_if = { file = 'moved.c', contains = 'feature' }"), (Fit::Lost, 0));
}

#[test]
fn a_part_must_be_declared_and_used() {
    for (text, cause) in [
        (PART.replace("name = 'extra'", "name = 'other'"), "no [[part]] named extra"),
        (PART.replace("part = 'extra'", ""), "has no hook"),
        (format!("{PART}[[hook.or]]\npart = 'extra'\nfile = 'main.c'\nappend = ''\n"), "go on the [[hook]]"),
    ] {
        assert!(Series::parse(with(&text).files).unwrap_err().cause.contains(cause), "{cause}");
    }
}

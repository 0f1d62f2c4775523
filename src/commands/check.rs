//! `check`.

use lf_overlay::base::BaseSpec;
use lf_overlay::plan::{Fit, TreePlan};
use lf_overlay::series::Series;
use lf_overlay::{Error, Result};
use serde_json::json;

use super::print_json;
use crate::app::App;
use crate::cli::{BackendArg, BaseArg};

pub fn run(app: &App, base: &BaseArg, backend: Option<BackendArg>, json: bool) -> Result<()> {
    // Placing hooks runs none of a checkout's code, so an installed tool can do it for a patch that it does not know.
    let of_checkout = app.changed_checkout()?.map(|(root, files)| {
        eprintln!("checking the series of the checkout {}, which differs from this tool's own", root.display());
        Series::parse(files)
    });
    let of_checkout = of_checkout.transpose()?;
    let series = of_checkout.as_ref().unwrap_or(&app.series);
    let plan = TreePlan::for_backend(series, &series.select(None)?, &app.base(base)?, backend.map(Into::into));
    if json {
        print_json(&json!({
            "failures": plan.failures, "warnings": plan.warnings, "left_out": plan.left_out,
            "not_needed": plan.not_needed, "patches": plan.outcomes,
        }));
    } else {
        let kinds = [("does not fit", &plan.failures), ("warning", &plan.warnings), ("not needed", &plan.not_needed)];
        for (kind, findings) in kinds {
            findings.iter().for_each(|finding| println!("{kind}: {finding}"));
        }
        plan.outcomes.iter().for_each(|outcome| println!("{outcome}"));
        println!("{}", summary(&plan));
    }
    if plan.failures.is_empty() {
        return Ok(());
    }
    Err(Error::failed(format!("hooks that do not fit: {}", plan.failures.len())).then(plan.advice()))
}

fn summary(plan: &TreePlan<'_>) -> String {
    let hooks: usize = plan.fitted.iter().map(|fitted| fitted.hooks).sum();
    let ids = |fit: Fit| plan.outcomes.iter().filter(|it| it.fit == fit).map(|it| it.id).collect::<Vec<_>>();
    let (lost, partly, all) = (ids(Fit::Lost), ids(Fit::Partly), plan.outcomes.len());
    if lost.is_empty() && partly.is_empty() {
        return format!("all {hooks} hooks fit, and all {all} patches are whole");
    }
    let counted =
        |ids: &[&str]| if ids.is_empty() { "0".to_owned() } else { format!("{} ({})", ids.len(), ids.join(", ")) };
    format!(
        "of {all} patches, this base loses {} and takes {} only in part; they need a base as new as {}",
        counted(&lost),
        counted(&partly),
        BaseSpec::Pinned.label()
    )
}

//! Chooses the form of the matmul kernels for each weight type and class of batch, by a check that runs once for each
//! CPU and build. All forms give the same bits, so only a choice of stock's kernel changes a result.

mod contest;

use std::collections::BTreeMap;

pub(super) use contest::is_timing_stock;
use lf_kernels::Isa;
use lf_kernels::matmul::{Matmul, WeightType};
use lf_switches::CPU_ISA;
use once_cell::sync::{Lazy, OnceCell};
use serde::{Deserialize, Serialize};

use super::host::{Cpu, distrust, is_trusted};
use super::rules::PREFILL_ROWS;
use crate::saved::{self, Saved};
use crate::{Decline, log, settings};

const STOCK_WINS: Decline = Decline::because(
    "stock_faster",
    "stock won the first-use check for some weights; set GGML_LF_CPU_ISA to a form, to keep the same answer in any batch",
);

struct Class {
    name: &'static str,
    fewest_tokens: usize,
    /// The tokens and the rows that it is timed with.
    timed: [usize; 2],
    /// How many times as fast stock must be to keep the work. A real run of few tokens mostly waits for memory, which
    /// hides much of a lead that one thread has in the cache.
    clear_lead: f64,
}

const CLASSES: [Class; 3] = [
    Class { name: "decode", fewest_tokens: 1, timed: [1, 4096], clear_lead: 2.0 },
    Class { name: "verify", fewest_tokens: 3, timed: [8, 1024], clear_lead: 1.5 },
    Class { name: "prefill", fewest_tokens: PREFILL_ROWS, timed: [128, 256], clear_lead: 1.3 },
];

/// The least such lead for F32 weights. In a quantized model they are routers and gates, too small for stock's speed to
/// repay the loss of the same answer.
const F32_LEAD: f64 = 2.0;

/// How many times as fast an older form must be than the newest. A smaller lead is mostly noise.
const OLDER_FORMS_LEAD: f64 = 1.1;

/// One class of one type.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Verdict {
    /// The least time of each form that gave the right product, in microseconds.
    correct: BTreeMap<String, f64>,
    /// What is wrong with each of the others.
    wrong: BTreeMap<String, String>,
    stock: f64,
}

impl Verdict {
    fn winner(&self, kind: WeightType, class: &Class) -> Option<Isa> {
        let lead = if kind == WeightType::F32 { class.clear_lead.max(F32_LEAD) } else { class.clear_lead };
        let times = || Isa::present().filter_map(|isa| Some((isa, *self.correct.get(isa.name())?)));
        let least = times().map(|(_, time)| time).reduce(f64::min).filter(|it| *it <= lead * self.stock)?;
        times().filter(|(_, time)| *time <= OLDER_FORMS_LEAD * least).last().map(|(isa, _)| isa)
    }
}

pub(super) fn form(cpu: Cpu, kind: WeightType, tokens: usize) -> Result<Matmul, Decline> {
    static IS_SET: Lazy<bool> = Lazy::new(|| settings().value(&CPU_ISA) != CPU_ISA.default);
    static WINNERS: [OnceCell<[Option<Isa>; CLASSES.len()]>; WeightType::ALL.len()] =
        [const { OnceCell::new() }; WeightType::ALL.len()];
    let class = CLASSES.iter().rposition(|class| tokens >= class.fewest_tokens).unwrap_or(0);
    let isa = if *IS_SET { Some(cpu.isa) } else { WINNERS[kind as usize].get_or_init(|| winners(cpu, kind))[class] };
    isa.and_then(|isa| Matmul::new(if is_trusted(isa) { isa } else { cpu.isa })).ok_or(STOCK_WINS)
}

fn winners(cpu: Cpu, kind: WeightType) -> [Option<Isa>; CLASSES.len()] {
    static FILE: OnceCell<Saved> = OnceCell::new();
    let file = FILE.get_or_init(|| Saved::new(&saved::folder("cpu"), "verdicts", subject(cpu)));
    let known = file.read::<Verdict>().unwrap_or_default();
    CLASSES.each_ref().map(|class| {
        let name = format!("{kind:?} {}", class.name);
        let verdict = known.get(&name).cloned().unwrap_or_else(|| {
            let verdict = check(cpu, kind, class);
            if let Err(problem) = file.update(&name, |_| verdict.clone()) {
                static SAID: std::sync::Once = std::sync::Once::new();
                SAID.call_once(|| log(format_args!("warning: {problem}; the CPU is checked again at each start")));
            }
            verdict
        });
        for (form, fault) in &verdict.wrong {
            log(format_args!("error: the {form} kernel for {name} is wrong on this CPU, and stays off: {fault}"));
            // Where every form is wrong, the base has changed this one type.
            Isa::choose(form).filter(|_| !verdict.correct.is_empty()).into_iter().for_each(distrust);
        }
        verdict.winner(kind, class)
    })
}

fn check(cpu: Cpu, kind: WeightType, class: &Class) -> Verdict {
    let [tokens, rows] = class.timed;
    let judge = |contest: &mut contest::Contest<'_>| {
        let mut verdict = Verdict { stock: f64::INFINITY, ..Verdict::default() };
        let mut forms = Vec::new();
        for isa in Isa::present() {
            match contest.fault_of(isa) {
                Some(fault) => _ = verdict.wrong.insert(isa.name().to_owned(), fault),
                None => forms.push(isa),
            }
        }
        // A disturbance only ever adds time, so the least counts. Stock or an older form must stay ahead for long.
        for round in 0..40 {
            for isa in &forms {
                let least = verdict.correct.entry(isa.name().to_owned()).or_insert(f64::INFINITY);
                *least = least.min(contest.time_ours(*isa));
            }
            verdict.stock = verdict.stock.min(contest.time_stock());
            if round >= 3 && verdict.winner(kind, class) == forms.last().copied() {
                break;
            }
        }
        verdict
    };
    contest::hold(cpu, kind, rows, tokens, judge).unwrap_or_default()
}

/// What the verdicts hold for.
fn subject(cpu: Cpu) -> String {
    let mut words = crate::os::processor_model();
    words.extend(Isa::present().map(|isa| isa.name().to_owned()));
    format!("{}, build {}", words.join(" "), saved::build_of(cpu.host.barrier as *const _))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stock_keeps_only_work_at_which_it_is_clearly_faster_or_ours_is_wrong() {
        let form = Isa::choose("auto").unwrap();
        let timed =
            |ours: f64| Verdict { correct: [(form.name().into(), ours)].into(), wrong: [].into(), stock: 100.0 };
        assert_eq!(
            [timed(50.0), timed(125.0), timed(140.0)].map(|verdict| verdict.winner(WeightType::Q4_K, &CLASSES[2])),
            [Some(form), Some(form), None]
        );
        assert_eq!([140.0, 210.0].map(|ours| timed(ours).winner(WeightType::F32, &CLASSES[2])), [Some(form), None]);
        assert_eq!(Verdict { stock: 100.0, ..Verdict::default() }.winner(WeightType::Q4_K, &CLASSES[2]), None);
    }
}

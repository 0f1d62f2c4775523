//! Checks the matmul kernels of a weight type against plain arithmetic, once for each CPU and build.
//!
//! Nothing is timed. Stock's kernels round in another way, so only a wrong result may hand them work.

use std::collections::BTreeMap;

use lf_kernels::matmul::{Input, Layout, Matmul, Member, WeightType};
use lf_kernels::{Isa, Queue, Team};
use once_cell::sync::OnceCell;
use serde::{Deserialize, Serialize};

use super::host::{Cpu, distrust, trusted};
use crate::compare::{Finding, Output, Tolerance, compare};
use crate::saved::{self, Saved};
use crate::{Decline, log};

const WRONG: Decline = Decline::because("wrong", "the first-use check found its result wrong for some weights");

/// The classes of batch, and token counts that reach each of their microkernels.
const CLASSES: [(&str, &[usize]); 3] = [("decode", &[1, 2]), ("verify", &[3, 4, 15]), ("prefill", &[64, 200])];

const COLUMNS: usize = 512;
/// The last group of rows is ragged.
const ROWS: usize = 136;
/// The rows and the tokens repeat after these many, which keeps the reference quick. No tile has such a size.
const DISTINCT_ROWS: usize = 17;
const DISTINCT_TOKENS: usize = 11;

/// For one class of batch and one type.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Verdict {
    /// What is wrong, by the name of the instruction set. The other sets gave the right product.
    wrong: BTreeMap<String, String>,
}

/// The kernel of the newest instruction set that is right for this type.
pub(super) fn kernel(cpu: Cpu, kind: WeightType) -> Result<Matmul, Decline> {
    static IS_RIGHT: [OnceCell<bool>; WeightType::ALL.len()] = [const { OnceCell::new() }; WeightType::ALL.len()];
    let is_right = *IS_RIGHT[kind as usize].get_or_init(|| apply_verdicts(cpu, kind));
    trusted().next_back().filter(|_| is_right).and_then(Matmul::new).ok_or(WRONG)
}

/// Turns off the instruction sets that are wrong, and says whether one is left.
fn apply_verdicts(cpu: Cpu, kind: WeightType) -> bool {
    static FILE: OnceCell<Saved> = OnceCell::new();
    let file = FILE.get_or_init(|| Saved::cache(&saved::folder("cpu"), "verdicts", subject(cpu)));
    let (known, mut wrong) = (file.read::<Verdict>().unwrap_or_default(), Vec::new());
    for (class, token_counts) in CLASSES {
        let name = format!("{kind:?} {class}");
        let verdict = known.get(&name).cloned().unwrap_or_else(|| {
            let verdict = check(cpu, kind, token_counts);
            if let Err(problem) = file.update(&name, |_| verdict.clone()) {
                static SAID: std::sync::Once = std::sync::Once::new();
                SAID.call_once(|| log(format_args!("warning: {problem}; the CPU is checked again at each start")));
            }
            verdict
        });
        for (isa, fault) in &verdict.wrong {
            log(format_args!("error: the {isa} kernel for {name} is wrong on this CPU, and stays off: {fault}"));
            wrong.extend(Isa::choose(isa));
        }
    }
    // Where every set is wrong, the base has changed this one type, and the other types can go on.
    let has_right_set = trusted().any(|isa| !wrong.contains(&isa));
    wrong.into_iter().filter(|_| has_right_set).for_each(distrust);
    has_right_set
}

/// What the verdicts hold for.
fn subject(cpu: Cpu) -> String {
    let mut words = crate::os::processor_model();
    words.extend(Isa::present().map(|isa| isa.name().to_owned()));
    format!("{}, build {}", words.join(" "), saved::build_of(cpu.host.barrier as *const _))
}

fn check(cpu: Cpu, kind: WeightType, token_counts: &[usize]) -> Verdict {
    let sample = Sample::new(cpu, kind);
    let fault = |isa: Isa| {
        let fault = token_counts.iter().find_map(|tokens| sample.fault(Matmul::new(isa)?, *tokens))?;
        Some((isa.name().to_owned(), fault))
    };
    Verdict { wrong: Isa::present().filter_map(fault).collect() }
}

/// Made-up weights and tokens.
struct Sample {
    kind: WeightType,
    weights: Vec<u8>,
    tokens: Vec<f32>,
    /// For each distinct token and row, from the base's dequantizer and in f64.
    products: Vec<Vec<f32>>,
}

impl Sample {
    fn new(cpu: Cpu, kind: WeightType) -> Self {
        let (mut bytes, mut scales) = (fastrand::Rng::with_seed(1), fastrand::Rng::with_seed(2));
        let weights = kind.sample(DISTINCT_ROWS * COLUMNS, || bytes.u8(..), || (scales.f32() - 0.3) * 0.01);
        // Whole numbers, with 127 in a pair of its own in each block. Rounding them to int8 then loses nothing.
        let value = |at: usize| [127.0, 0.0].get(at % 32).copied().unwrap_or_else(|| bytes.i8(-63..=63).into());
        let tokens: Vec<f32> = (0..DISTINCT_TOKENS * COLUMNS).map(value).collect();

        let mut floats = vec![0.0; DISTINCT_ROWS * COLUMNS];
        for (block, floats) in weights.chunks(kind.block().1).zip(floats.chunks_mut(kind.block().0)) {
            // SAFETY: there is space for a block of this type.
            unsafe { (cpu.host.dequantize)(kind.id(), block.as_ptr(), block.len(), floats.as_mut_ptr()) };
        }
        let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| f64::from(*a) * f64::from(*b)).sum::<f64>();
        let products = |token| floats.chunks(COLUMNS).map(|row| dot(row, token) as f32).collect();
        let products = tokens.chunks(COLUMNS).map(products).collect();
        Self { kind, weights: weights.repeat(ROWS / DISTINCT_ROWS), tokens, products }
    }

    /// What is wrong with the kernel's product for this many tokens.
    fn fault(&self, kernel: Matmul, tokens: usize) -> Option<String> {
        let values = self.tokens.repeat(tokens.div_ceil(DISTINCT_TOKENS));
        let input = Input::dense(values.as_ptr(), COLUMNS, tokens);
        let (mut found, mut work) = (vec![f32::NAN; ROWS * tokens], vec![0; kernel.work_size(self.kind, &input, 1)]);
        let (weights, out) = (self.weights.as_ptr(), found.as_mut_ptr());
        let member = Member { weights, kind: self.kind, layout: Layout::Rows, rows: ROWS, out };
        // SAFETY: the buffers were made for these shapes, which every type takes.
        unsafe { kernel.run(&[member], &input, None, &Team::alone(&mut work, &Queue::new(1))) };

        let rows = self.products.iter().cycle().take(tokens).flat_map(|token| token.iter().cycle().take(ROWS));
        match compare(&Output { values: rows.copied().collect(), token: ROWS, block: 16 }, &found, Tolerance::FLOAT) {
            Finding::Close { .. } => None,
            Finding::Wrong(fault) => Some(fault),
            Finding::Inconclusive => Some("the base's dequantizer gives no reference for it".to_owned()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file_with(text: &str) -> (tempfile::TempDir, Saved) {
        let folder = tempfile::tempdir().unwrap();
        let file = Saved::cache(folder.path(), "verdicts", "a CPU".to_owned());
        std::fs::write(&file.path, text).unwrap();
        (folder, file)
    }

    #[test]
    fn verdicts_with_times_open() {
        let (_folder, file) = file_with(include_str!("../../../tests/samples/cpu-verdicts-1.json"));
        let verdicts = file.read::<Verdict>().unwrap();
        assert!(verdicts["IQ3_XXS decode"].wrong.is_empty());
        assert_eq!(verdicts["Q4_K prefill"].wrong["amx"], "the result has a squared error of 1.0e0");
    }

    #[test]
    fn a_damaged_file_is_made_again_and_a_newer_one_is_left_alone() {
        let save = |file: &Saved| file.update("Q4_K decode", |_| Verdict { wrong: BTreeMap::new() });
        for damaged in ["", "{", r#"{"format": 1, "for": "a CPU", "entries": {"Q4_K decode": 5}}"#] {
            let (_folder, file) = file_with(damaged);
            save(&file).unwrap();
            assert_eq!(file.read::<Verdict>().unwrap().len(), 1);
        }
        let (_folder, file) = file_with("");
        std::fs::write(&file.path, [0xff, 0xfe]).unwrap();
        save(&file).unwrap();

        let (_folder, file) = file_with(r#"{"format": 2}"#);
        assert!(save(&file).unwrap_err().contains("newer release"));
        assert_eq!(std::fs::read_to_string(&file.path).unwrap(), r#"{"format": 2}"#);
    }
}

//! The zip's speed beside the Linux build's, each against its own stock.

use lf_kernels::Isa;
use serde_json::Value;

use crate::support::*;
use crate::wine::wine;
use crate::zip::{OURS, STOCK};

#[test]
#[ignore = "prints speeds under Wine and on Linux; scripts/check-windows runs it"]
fn speed() {
    let model = model("smollm2-135m");
    // The zip uses no AMX, so neither does Linux here. For these weights, stock repacks only for AMX.
    let newest = Isa::present().filter(|isa| *isa != Isa::Amx).last().unwrap().name();
    let bench = |side: usize| {
        let mut bench = match side {
            0 => command(stock().join("llama-bench")),
            1 => command(patched().join("llama-bench")),
            2 => wine(OURS.join("bin/llama-bench.exe")),
            _ => wine(STOCK.join("bin/llama-bench.exe")),
        };
        bench.args(["--repack", if side == 0 { "0" } else { "1" }]).env("GGML_LF_CPU_ISA", newest);
        bench.args(["-m", &model, "-fa", "on", "-p", "512", "-n", "64", "-r", "3", "-o", "json"]).json()
    };
    // No build may run beside a timing.
    _ = (stock(), &*STOCK);
    let mut speeds: [[Vec<f64>; 2]; 4] = Default::default();
    for side in [0, 1, 2, 3, 3, 2, 1, 0].repeat(2) {
        let tests = bench(side);
        for (test, speeds) in speeds[side].iter_mut().enumerate() {
            speeds.extend(tests[test]["samples_ts"].as_array().unwrap().iter().filter_map(Value::as_f64));
        }
    }
    for (test, work) in ["prefill 512", "decode"].into_iter().enumerate() {
        let [stock, ours, ours_in_wine, stock_in_wine] = [0, 1, 2, 3].map(|side| {
            speeds[side][test].sort_by(f64::total_cmp);
            speeds[side][test][speeds[side][test].len() / 2]
        });
        println!("{work}, in tokens/s: Wine has {:.2} of Linux's speed", ours_in_wine / ours);
        for (system, stock, ours) in [("Linux", stock, ours), ("Wine", stock_in_wine, ours_in_wine)] {
            println!("  {system}: stock {stock:.0}, ours {ours:.0}, {:.2}x", ours / stock);
        }
    }
}

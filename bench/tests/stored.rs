use std::fs;
use std::path::Path;

use lf_bench::report::Report;
use lf_bench::tune::Tuned;
use lf_overlay::store::Stored;
use serde_json::Value;

#[test]
fn stored_samples_of_each_format_open_whole() {
    fn reopened<T: Stored>(name: &str) -> [Value; 2] {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/samples").join(name);
        [fs::read_to_string(&path).unwrap(), T::load(&path).unwrap().to_json()]
            .map(|text| serde_json::from_str(&text).unwrap())
    }
    for [stored, read] in [reopened::<Report>("report-1.json"), reopened::<Tuned>("tuned-1.json")] {
        assert_eq!(stored, read);
    }
}

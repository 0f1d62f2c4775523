//! What an entry belongs to: the weights, adapters and arithmetic that made it.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::time::UNIX_EPOCH;

use crate::serving::{Key, Origin};
use crate::{REGISTRY, settings};

/// A model is too large to read whole at each start, so this many samples of its bytes, and its date, identify it.
const SAMPLES: u64 = 64;
const SAMPLE_BYTES: u64 = 4096;

fn describe(path: &Path) -> io::Result<String> {
    let mut file = File::open(path)?;
    let (about, mut samples) = (file.metadata()?, Vec::new());
    for sample in 0..SAMPLES {
        file.seek(SeekFrom::Start(about.len() / SAMPLES * sample))?;
        (&file).take(SAMPLE_BYTES).read_to_end(&mut samples)?;
    }
    let modified = about.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
    Ok(format!("{} {modified} {:08x}", about.len(), crc32fast::hash(&samples)))
}

/// The switches of the patches that change a state's bits. Setting one to its default can turn a GPU kernel on, so that counts too.
fn arithmetic() -> String {
    let switches = REGISTRY.patches.iter().filter(|patch| patch.changes_bits).flat_map(|patch| patch.switches);
    let mark = |switch| if settings().is_set(switch) { "!" } else { "" };
    switches.map(|switch| format!("{}{}", settings().value(switch), mark(switch))).collect::<Vec<_>>().join(",")
}

/// Call this when the files have just been loaded, since they may be replaced later.
pub fn of(origin: &Origin) -> io::Result<Key> {
    let files = origin.files.iter().map(|path| describe(path)).collect::<io::Result<Vec<_>>>()?.join(", ");
    Ok(Key::of(&[&files, &origin.options, &origin.build, &arithmetic()].map(|text| text.as_bytes())))
}

//! Writes a model.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use lf_overlay::{Context, Result};

use super::{DEFAULT_ALIGNMENT, MAGIC, Value, number_bytes};

pub struct Tensor<'a> {
    pub name: String,
    /// The contiguous dimension first.
    pub shape: Vec<u64>,
    pub type_id: u32,
    pub data: Cow<'a, [u8]>,
}

pub fn write(path: &Path, metadata: &[(String, Value)], tensors: &[Tensor<'_>]) -> Result<()> {
    let padded = |bytes: usize| bytes.next_multiple_of(DEFAULT_ALIGNMENT as usize);
    let mut header = [&MAGIC[..], &3u32.to_le_bytes(), &length(tensors.len()), &length(metadata.len())].concat();
    for (key, value) in metadata {
        put_text(&mut header, key);
        header.extend(value.type_id().to_le_bytes());
        put(&mut header, value);
    }
    let mut offset = 0;
    for tensor in tensors {
        put_text(&mut header, &tensor.name);
        header.extend((tensor.shape.len() as u32).to_le_bytes());
        header.extend(tensor.shape.iter().flat_map(|size| size.to_le_bytes()));
        header.extend(tensor.type_id.to_le_bytes());
        header.extend(length(offset));
        offset += padded(tensor.data.len());
    }
    let write_all = || -> io::Result<()> {
        let mut file = BufWriter::new(File::create(path)?);
        for part in [&header[..]].into_iter().chain(tensors.iter().map(|tensor| &tensor.data[..])) {
            file.write_all(part)?;
            file.write_all(&vec![0; padded(part.len()) - part.len()])?;
        }
        file.flush()
    };
    write_all().at("write", path)
}

fn length(count: usize) -> [u8; 8] {
    (count as u64).to_le_bytes()
}

fn put_text(bytes: &mut Vec<u8>, text: &str) {
    bytes.extend(length(text.len()));
    bytes.extend(text.as_bytes());
}

fn put(bytes: &mut Vec<u8>, value: &Value) {
    match value {
        Value::U32(number) => bytes.extend(number.to_le_bytes()),
        Value::I32(number) => bytes.extend(number.to_le_bytes()),
        Value::F32(number) => bytes.extend(number.to_le_bytes()),
        Value::Bool(flag) => bytes.push(u8::from(*flag)),
        Value::Text(text) => put_text(bytes, text),
        Value::Other(type_id, bits) => bytes.extend(&bits.to_le_bytes()[..number_bytes(*type_id).unwrap_or(8)]),
        Value::Array(values) => {
            bytes.extend(values.first().map_or(4, Value::type_id).to_le_bytes());
            bytes.extend(length(values.len()));
            values.iter().for_each(|value| put(bytes, value));
        }
    }
}

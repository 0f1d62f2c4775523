//! Reads a model's header, and checks that the file holds all that the header promises.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::path::Path;

use lf_overlay::{Error, Result};

use super::{DEFAULT_ALIGNMENT, MAGIC, Value, block, number_bytes};

/// The largest vocabularies have under a million entries, and their headers a few tens of MiB.
const MAX_ENTRIES: u64 = 1 << 23;
const MAX_HEADER_BYTES: u64 = 256 << 20;

#[derive(Debug, Clone, PartialEq)]
pub struct TensorInfo {
    pub name: String,
    pub shape: Vec<u64>,
    pub type_id: u32,
    /// From the start of the file.
    pub offset: u64,
}

impl TensorInfo {
    /// 0 for a type of some fork's own, whose size is unknown here.
    pub fn bytes(&self) -> u64 {
        let elements = self.shape.iter().fold(1u64, |product, size| product.saturating_mul(*size));
        block(self.type_id).map_or(0, |(count, bytes)| (elements / count).saturating_mul(bytes))
    }
}

#[derive(Debug, Clone)]
pub struct Header {
    pub metadata: BTreeMap<String, Value>,
    pub tensors: Vec<TensorInfo>,
}

impl Header {
    pub fn read(path: &Path) -> Result<Self> {
        let shown = path.display();
        let cut = || Error::input(format!("the model {shown} is cut short")).then("download or copy it again");
        let opened = File::open(path).and_then(|file| Ok((file.metadata()?.len(), file)));
        let parsed = opened
            .and_then(|(length, file)| Ok((length, Parser(BufReader::new(file).take(MAX_HEADER_BYTES)).header()?)));
        let (length, header) = parsed.map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => cut(),
            io::ErrorKind::InvalidData => {
                Error::input(format!("{shown} is no GGUF model: {error}")).then("give a .gguf file")
            }
            _ => Error::input(format!("cannot read the model {shown}: {error}"))
                .then("check the path, or name a model that `llama-overlay model --help` lists"),
        })?;
        if header.tensors.iter().any(|tensor| tensor.offset.saturating_add(tensor.bytes()) > length) {
            return Err(cut());
        }
        Ok(header)
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        match self.metadata.get(key)? {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn architecture(&self) -> &str {
        self.text("general.architecture").unwrap_or_default()
    }

    /// A number of the architecture's, or the largest where each layer has its own.
    pub fn size(&self, key: &str) -> Option<u32> {
        fn largest(value: &Value) -> Option<u32> {
            match value {
                Value::U32(size) => Some(*size),
                Value::I32(size) => u32::try_from(*size).ok(),
                Value::Array(sizes) => sizes.iter().filter_map(largest).max(),
                _ => None,
            }
        }
        largest(self.metadata.get(&format!("{}.{key}", self.architecture()))?)
    }

    /// Every head size of K and V that the model states or implies.
    pub fn head_sizes(&self) -> Vec<u32> {
        let implied = || self.size("embedding_length")?.checked_div(self.size("attention.head_count")?);
        let main = ["attention.key_length", "attention.value_length"].map(|key| self.size(key).or_else(implied));
        let windowed = ["attention.key_length_swa", "attention.value_length_swa"].map(|key| self.size(key));
        main.into_iter().chain(windowed).flatten().collect()
    }
}

struct Parser(io::Take<BufReader<File>>);

fn invalid(problem: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem)
}

impl Parser {
    fn header(mut self) -> io::Result<Header> {
        if self.number(4).ok() != Some(u32::from_le_bytes(*MAGIC).into()) {
            self.0.get_mut().rewind()?;
            // A folder opens, and fails only when it is read.
            self.0.read(&mut [0]).map(drop)?;
            return Err(invalid("it does not start with GGUF"));
        }
        if !(2..=3).contains(&self.number(4)?) {
            return Err(invalid("its version is neither 2 nor 3"));
        }
        let (tensor_count, key_count) = (self.count()?, self.count()?);
        let mut metadata = BTreeMap::new();
        for _ in 0..key_count {
            let (key, type_id) = (self.text()?, self.number(4)? as u32);
            metadata.insert(key, self.value(type_id)?);
        }
        let mut tensors = (0..tensor_count).map(|_| self.tensor()).collect::<io::Result<Vec<_>>>()?;
        let alignment = match metadata.get("general.alignment") {
            Some(Value::U32(alignment @ 1..)) => u64::from(*alignment),
            _ => DEFAULT_ALIGNMENT,
        };
        let data_start = (MAX_HEADER_BYTES - self.0.limit()).next_multiple_of(alignment);
        tensors.iter_mut().for_each(|tensor| tensor.offset = tensor.offset.saturating_add(data_start));
        Ok(Header { metadata, tensors })
    }

    fn tensor(&mut self) -> io::Result<TensorInfo> {
        let name = self.text()?;
        let dimensions =
            Some(self.number(4)?).filter(|count| *count <= 4).ok_or(invalid("a tensor has over 4 dimensions"))?;
        let shape = (0..dimensions).map(|_| self.number(8)).collect::<io::Result<_>>()?;
        Ok(TensorInfo { name, shape, type_id: self.number(4)? as u32, offset: self.number(8)? })
    }

    fn value(&mut self, type_id: u32) -> io::Result<Value> {
        if type_id == 8 {
            return self.text().map(Value::Text);
        }
        if type_id == 9 {
            let (element, count) = (self.number(4)? as u32, self.count()?);
            if element == 9 {
                return Err(invalid("it has an array of arrays"));
            }
            return (0..count).map(|_| self.value(element)).collect::<io::Result<_>>().map(Value::Array);
        }
        let bits = self.number(number_bytes(type_id).ok_or_else(|| invalid("a value has an unknown type"))?)?;
        Ok(match type_id {
            4 => Value::U32(bits as u32),
            5 => Value::I32(bits as i32),
            6 => Value::F32(f32::from_bits(bits as u32)),
            7 => Value::Bool(bits != 0),
            _ => Value::Other(type_id, bits),
        })
    }

    fn number(&mut self, bytes: usize) -> io::Result<u64> {
        let mut number = [0; 8];
        self.0.read_exact(&mut number[..bytes]).map(|()| u64::from_le_bytes(number))
    }

    fn count(&mut self) -> io::Result<u64> {
        Some(self.number(8)?)
            .filter(|count| *count <= MAX_ENTRIES)
            .ok_or_else(|| invalid("its header lists over 8 million entries"))
    }

    fn text(&mut self) -> io::Result<String> {
        let length = self.number(8)?;
        if length > self.0.limit() {
            return Err(invalid("its header is larger than 256 MiB"));
        }
        let mut bytes = vec![0; length as usize];
        self.0.read_exact(&mut bytes).map(|()| String::from_utf8_lossy(&bytes).into_owned())
    }
}

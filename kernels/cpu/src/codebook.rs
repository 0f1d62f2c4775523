//! The tables that the IQ types index. They are read off the loading ggml's own dequantizer, so none is copied here.

use std::sync::OnceLock;

use crate::matmul::WeightType;

/// Turns one block of the type with this ggml id into floats.
pub type Dequantize<'a> = &'a dyn Fn(u32, &[u8], &mut [f32]);

pub struct Codebook {
    entries: usize,
    /// The weights in an entry, one byte each.
    width: usize,
    /// Fills a zeroed block so that its first weights are the given entry, as whole numbers.
    write_probe: fn(usize, &mut [u8]),
    /// Added to each weight.
    offset: i32,
    /// u64 keeps the entries aligned.
    table: OnceLock<Box<[u64]>>,
}

impl Codebook {
    pub const fn new(entries: usize, width: usize, offset: i32, write_probe: fn(usize, &mut [u8])) -> Self {
        Self { entries, width, write_probe, offset, table: OnceLock::new() }
    }

    /// # Panics
    /// Before [`learn_codebooks`].
    pub fn table(&self) -> *const u8 {
        self.table.get().expect("the codebooks are learned before a kernel runs").as_ptr().cast()
    }

    fn learn(&self, kind: WeightType, dequantize: Dequantize<'_>) -> Box<[u64]> {
        let (mut values, mut bytes) = (vec![0.0; kind.block().0], Vec::new());
        for entry in 0..self.entries {
            let mut block = vec![0; kind.block().1];
            (self.write_probe)(entry, &mut block);
            dequantize(kind.id(), &block, &mut values);
            bytes.extend(values[..self.width].iter().map(|value| (*value as i32 + self.offset) as u8));
        }
        bytes.as_chunks().0.iter().map(|eight| u64::from_le_bytes(*eight)).collect()
    }
}

/// The bytes of the f16 that is 2 to the power of `exponent`, for a probe's scale.
pub const fn f16_power_of_two(exponent: u16) -> [u8; 2] {
    ((15 + exponent) << 10).to_le_bytes()
}

/// Call this before any kernel runs. Only the first call does anything.
pub fn learn_codebooks(dequantize: Dequantize<'_>) {
    for kind in WeightType::ALL {
        if let Some(codebook) = kind.codebook() {
            codebook.table.get_or_init(|| codebook.learn(kind, dequantize));
        }
    }
}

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
    #[cfg(target_arch = "x86_64")]
    packed: OnceLock<Option<Box<Packed>>>,
}

/// An IQ2 or IQ3 codebook as tables of bytes. Its weights have so few magnitudes that half an entry fits a byte.
#[cfg(target_arch = "x86_64")]
#[repr(C, align(64))]
pub struct Packed {
    /// Each weight is the rank of its magnitude: in 3 bits for entries of four, and in 2 for entries of eight.
    pub halves: [[u8; 1024]; 2],
    /// For the first three weights of a half, the magnitude plus [`Self::ZERO_CODE`], by the half's low six bits.
    pub codes: [[u8; 64]; 3],
}

#[cfg(target_arch = "x86_64")]
impl Packed {
    /// Magnitudes reach 62, so with either sign their codes are unsigned.
    pub const ZERO_CODE: u8 = 64;

    fn new(weights: &[u8], width: usize) -> Option<Self> {
        let ranked = Vec::from_iter(weights.iter().copied().collect::<std::collections::BTreeSet<_>>());
        let bits = if width == 4 { 3 } else { 2 };
        if ranked.len() > 1 << bits || *ranked.last()? > Self::ZERO_CODE {
            return None;
        }
        let mut halves = [[0; 1024]; 2];
        for (at, weight) in weights.iter().enumerate() {
            let (half, field) = (at / (width / 2), at % (width / 2));
            halves[half % 2][half / 2] |= (ranked.partition_point(|it| it < weight) as u8) << (bits * field);
        }
        let code = |rank: usize| ranked.get(rank % (1 << bits)).map_or(0, |it| it + Self::ZERO_CODE);
        Some(Self { halves, codes: [0, 1, 2].map(|field| std::array::from_fn(|half| code(half >> (bits * field)))) })
    }
}

impl Codebook {
    pub const fn new(entries: usize, width: usize, offset: i32, write_probe: fn(usize, &mut [u8])) -> Self {
        Self {
            entries,
            width,
            write_probe,
            offset,
            table: OnceLock::new(),
            #[cfg(target_arch = "x86_64")]
            packed: OnceLock::new(),
        }
    }

    /// # Panics
    /// Before [`learn_codebooks`].
    pub fn table(&self) -> *const u8 {
        self.table.get().expect("the codebooks are learned before a kernel runs").as_ptr().cast()
    }

    /// `None` for a base whose magnitudes are too many or too large.
    ///
    /// # Panics
    /// Before [`learn_codebooks`], or for more than 1024 entries.
    #[cfg(target_arch = "x86_64")]
    pub fn packed(&self) -> Option<&Packed> {
        // SAFETY: the table has a byte for each weight.
        let weights = || unsafe { std::slice::from_raw_parts(self.table(), self.entries * self.width) };
        self.packed.get_or_init(|| Packed::new(weights(), self.width).map(Box::new)).as_deref()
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

#[test]
#[cfg(target_arch = "x86_64")]
fn a_codebook_that_does_not_fit_bytes_is_not_packed() {
    let is_packed = |weights: [u8; 8], width: usize| Packed::new(&weights, width).is_some();
    assert!(is_packed([1, 2, 3, 4, 1, 1, 1, 1], 8) && is_packed([1, 2, 3, 4, 5, 6, 7, 62], 4));
    assert!(!is_packed([1, 2, 3, 4, 5, 1, 1, 1], 8) && !is_packed([65; 8], 4));
}

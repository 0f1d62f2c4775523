//! One block of one row in registers, and the steps that the types share on the way there.

use std::arch::x86_64::*;

use crate::formats::codebook::ByteTables;
use crate::microkernels::unpacked::Token;
use crate::vector::each;

/// The register whose byte `$at` is `$byte`.
macro_rules! bytes {
    ($at:ident => $byte:expr) => {
        const {
            let (mut bytes, mut $at) = ([0u8; 64], 0usize);
            while $at < 64 {
                bytes[$at] = $byte as u8;
                $at += 1;
            }
            std::mem::transmute::<[u8; 64], __m512i>(bytes)
        }
    };
}
pub(super) use bytes;

const ZERO_CODE: i8 = ByteTables::ZERO_CODE as i8;

#[derive(Clone, Copy)]
pub struct Weights {
    planes: [__m512i; 4],
    scales: __m512i,
}

impl Weights {
    /// `signs` has the minus signs of each 8 columns twice over, and `scales` one in each lane.
    #[inline(always)]
    pub unsafe fn new(magnitudes: [__m512i; 4], signs: __m512i, scales: __m512i) -> Self {
        let planes = each!(plane in [0, 1, 2, 3] => {
            let minus = _mm512_test_epi8_mask(signs, _mm512_set1_epi16(0x1001 << plane));
            _mm512_mask_sub_epi8(magnitudes[plane], minus, _mm512_set1_epi8(ZERO_CODE.wrapping_mul(2)), magnitudes[plane])
        });
        Self { planes, scales }
    }

    /// Each lane's scaled sum of products.
    #[inline(always)]
    pub unsafe fn times(&self, inputs: &Inputs) -> __m512i {
        let mut sums = inputs.less_zero_code;
        for plane in 0..4 {
            sums = _mm512_dpbusd_epi32(sums, self.planes[plane], inputs.planes[plane]);
        }
        _mm512_mullo_epi32(sums, self.scales)
    }
}

#[derive(Clone, Copy)]
pub struct Inputs {
    planes: [__m512i; 4],
    /// What takes the weights' [`ZERO_CODE`] back out of each lane's sum.
    less_zero_code: __m512i,
    pub scale: f32,
}

impl Inputs {
    #[inline(always)]
    pub unsafe fn of(token: &Token) -> Self {
        let by_plane = bytes!(at => at % 16 * 4 + at / 16);
        let [a, b, c, d] =
            each!(quarter in [0, 1, 2, 3] => _mm512_permutexvar_epi8(by_plane, Token::word(token, 64 * quarter)));
        let (first, second) = (_mm512_shuffle_i32x4::<0x44>(a, b), _mm512_shuffle_i32x4::<0x44>(c, d));
        let (third, fourth) = (_mm512_shuffle_i32x4::<0xee>(a, b), _mm512_shuffle_i32x4::<0xee>(c, d));
        let planes = [
            _mm512_shuffle_i32x4::<0x88>(first, second),
            _mm512_shuffle_i32x4::<0xdd>(first, second),
            _mm512_shuffle_i32x4::<0x88>(third, fourth),
            _mm512_shuffle_i32x4::<0xdd>(third, fourth),
        ];
        let sums = _mm512_cvtepi16_epi32(Token::word(token, Token::SUMS_OF_16));
        let less_zero_code = _mm512_mullo_epi32(sums, _mm512_set1_epi32(-i32::from(ZERO_CODE)));
        Self { planes, less_zero_code, scale: token.scales[0] }
    }
}

#[inline(always)]
pub unsafe fn load(from: *const u8) -> __m512i {
    _mm512_loadu_si512(from.cast())
}

/// The numbers of 64 entries of a codebook.
#[derive(Clone, Copy)]
pub struct Indices<const TOP_BITS: usize> {
    pub low_bytes: __m512i,
    pub top_bits: [__mmask64; TOP_BITS],
}

impl<const TOP_BITS: usize> Indices<TOP_BITS> {
    /// Each entry's byte of `table`.
    #[inline(always)]
    unsafe fn look_up(self, table: *const u8) -> __m512i {
        let eighth_bit = _mm512_movepi8_mask(self.low_bytes);
        let mut found = [self.low_bytes; 4];
        for page in 0..1 << TOP_BITS {
            let [a, b, c, d] = each!(part in [0, 1, 2, 3] => load(table.add(256 * page + 64 * part)));
            let halves =
                (_mm512_permutex2var_epi8(a, self.low_bytes, b), _mm512_permutex2var_epi8(c, self.low_bytes, d));
            found[page] = _mm512_mask_blend_epi8(eighth_bit, halves.0, halves.1);
        }
        for bit in 0..TOP_BITS {
            for page in 0..1 << (TOP_BITS - 1 - bit) {
                found[page] = _mm512_mask_blend_epi8(self.top_bits[bit], found[2 * page], found[2 * page + 1]);
            }
        }
        found[0]
    }

    /// For entries of four weights: a block's magnitudes.
    #[inline(always)]
    pub unsafe fn fours(self, codebook: &ByteTables) -> [__m512i; 4] {
        let halves = each!(half in [0, 1] => self.look_up(codebook.halves[half].as_ptr()));
        each!(plane in [0, 1, 2, 3] => magnitudes(halves[plane / 2], codebook, plane % 2))
    }

    /// For entries of eight weights: the magnitudes of two blocks, whose indices take turns by eight.
    #[inline(always)]
    pub unsafe fn eights(self, codebook: &ByteTables) -> [[__m512i; 4]; 2] {
        let [first, second] = each!(half in [0, 1] => self.look_up(codebook.halves[half].as_ptr()));
        let blocks = [_mm512_unpacklo_epi8(first, second), _mm512_unpackhi_epi8(first, second)];
        each!(block in [0, 1] => each!(plane in [0, 1, 2, 3] => match plane {
            // A permute sees only the low six bits.
            3 => magnitudes(_mm512_srli_epi16::<2>(blocks[block]), codebook, 2),
            _ => magnitudes(blocks[block], codebook, plane),
        }))
    }
}

/// As codes, with [`ZERO_CODE`] added.
#[inline(always)]
unsafe fn magnitudes(halves: __m512i, codebook: &ByteTables, field: usize) -> __m512i {
    _mm512_permutexvar_epi8(halves, load(codebook.codes[field].as_ptr()))
}

/// Signs from the seven bits at which each byte of `first_bits` points in its 64 bits of `source`. The eighth sign
/// makes the count of minus signs even.
#[inline(always)]
pub unsafe fn signs_with_parity(first_bits: __m512i, source: __m512i) -> __m512i {
    let (low, high) = (
        bytes!(at => at + 128 * (at.count_ones() as usize % 2)),
        bytes!(at => at + 64 + 128 * (1 - at.count_ones() as usize % 2)),
    );
    _mm512_permutex2var_epi8(low, _mm512_multishift_epi64_epi8(first_bits, source), high)
}

/// Signs that are stored whole, in 32 bytes.
#[inline(always)]
pub unsafe fn stored_signs(from: *const u8) -> __m512i {
    _mm512_permutexvar_epi8(bytes!(at => at / 2), _mm512_castsi256_si512(_mm256_loadu_si256(from.cast())))
}

/// `2 * scale + 1`, where each lane of `bits_before` starts with the place of the bit before its 4-bit scale, in its
/// 64 bits of `source`.
#[inline(always)]
pub unsafe fn odd_scales(bits_before: __m512i, source: __m512i) -> __m512i {
    let doubled = _mm512_and_si512(_mm512_multishift_epi64_epi8(bits_before, source), _mm512_set1_epi32(0x1e));
    _mm512_or_si512(doubled, _mm512_set1_epi32(1))
}

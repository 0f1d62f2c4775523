//! One token times K-quant or Q8_0 rows as they lie, on AVX2. A single use does not repay writing their codes to a tile.
//!
//! The integer sums and the order of the float steps are the tiles', so the bits are too.

use std::arch::x86_64::*;
use std::ops::Range;

use super::tile::{COLUMNS, Tile, Token};
use super::unpack::{Half, Source, interleaved_k_header, k_header};
use super::upcoming::Upcoming;
use super::{Layout, Member, WeightType};

/// Each lane of a result is one row.
type Rows = [*const u8; 8];

pub fn takes(kind: WeightType) -> bool {
    matches!(kind, WeightType::Q4_K | WeightType::Q5_K | WeightType::Q6_K | WeightType::Q8_0)
}

/// `token` holds one [`Token`] for each tile of columns. `scratch` gets only scales.
#[target_feature(enable = "avx2,fma,f16c")]
pub unsafe fn multiply(member: &Member, rows: Range<usize>, columns: usize, token: *const Token, scratch: *mut Tile) {
    let row_bytes = member.kind.row_bytes(columns);
    let steps = rows.len().div_ceil(8) * columns / 16;
    let mut upcoming = Upcoming::new(member.weights.wrapping_add(rows.end * row_bytes), rows.len() * row_bytes, steps);
    for first in rows.clone().step_by(8) {
        // Rows past the end repeat the last one, and their results are dropped.
        let eight: Rows = std::array::from_fn(|row| member.weights.add((first + row).min(rows.end - 1) * row_bytes));
        let totals = match (member.kind, member.layout) {
            (WeightType::Q4_K, Layout::Interleaved) => {
                q4_k_interleaved(eight[0], columns, token, scratch, &mut upcoming)
            }
            (WeightType::Q4_K, Layout::Rows) => with_mins::<false>(&eight, columns, token, scratch, &mut upcoming),
            (WeightType::Q5_K, _) => with_mins::<true>(&eight, columns, token, scratch, &mut upcoming),
            (WeightType::Q6_K, _) => q6_k(&eight, columns, token, &mut upcoming),
            _ => q8_0(&eight, columns, token, &mut upcoming),
        };
        member.out.add(first).copy_from_nonoverlapping((&raw const totals).cast(), 8.min(rows.end - first));
    }
}

#[inline(always)]
unsafe fn load(from: *const u8) -> __m256i {
    _mm256_loadu_si256(from.cast())
}

/// The f16 at `offset` of each row.
#[inline(always)]
unsafe fn factors(rows: &Rows, offset: usize) -> __m256 {
    let at = |row: usize| rows[row].add(offset).cast::<i16>().read_unaligned();
    _mm256_cvtph_ps(_mm_setr_epi16(at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7)))
}

/// In each half: the sums of a's even and odd lanes, and of b's, as `[a, b, a, b]`.
#[inline(always)]
unsafe fn fold_two(a: __m256i, b: __m256i) -> __m256i {
    _mm256_add_epi32(_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b))
}

/// Lane `r` gets the sum of the lanes of `each[r]`.
#[inline(always)]
unsafe fn sum_each(each: &[__m256i; 8]) -> __m256 {
    let mut fours = [_mm256_setzero_si256(); 2];
    for (four, each) in fours.iter_mut().zip(each.as_chunks::<4>().0) {
        let (a, b) = (fold_two(each[0], each[1]), fold_two(each[2], each[3]));
        *four = _mm256_add_epi32(_mm256_unpacklo_epi64(a, b), _mm256_unpackhi_epi64(a, b));
    }
    let [low, high] = fours;
    _mm256_cvtepi32_ps(_mm256_add_epi32(
        _mm256_blend_epi32::<0xf0>(low, high),
        _mm256_permute2x128_si256::<0x21>(low, high),
    ))
}

#[inline(always)]
unsafe fn q8_0(rows: &Rows, columns: usize, token: *const Token, upcoming: &mut Upcoming) -> __m256 {
    let mut totals = _mm256_setzero_ps();
    for block in 0..columns / 32 {
        upcoming.step();
        upcoming.step();
        let (tile, place) = (&*token.add(block / 8), block % 8);
        let inputs = load(tile.codes.as_ptr().add(32 * place).cast());
        let mut sums = [_mm256_setzero_si256(); 8];
        for (sum, row) in sums.iter_mut().zip(rows) {
            let codes = _mm256_xor_si256(load(row.add(34 * block + 2)), _mm256_set1_epi8(-128));
            *sum = _mm256_madd_epi16(_mm256_maddubs_epi16(codes, inputs), _mm256_set1_epi16(1));
        }
        // This takes back what the zero code adds. Both terms and their sum are under 2^24, so adding them as floats is exact.
        let sums = _mm256_add_ps(sum_each(&sums), _mm256_set1_ps(tile.sums[place] as f32));
        totals =
            _mm256_fmadd_ps(sums, _mm256_mul_ps(factors(rows, 34 * block), _mm256_set1_ps(tile.scales[place])), totals);
    }
    totals
}

/// A block's codes times the inputs and its scales, and its scales times the sums of the inputs.
#[inline(always)]
unsafe fn q6_k_block(block: *const u8, tile: &Token) -> [__m256i; 2] {
    let (nibbles, top_bits) = (_mm256_set1_epi8(0x0f), _mm256_set1_epi8(0x30));
    let scales = _mm256_cvtepi8_epi16(_mm_loadu_si128(block.add(192).cast()));
    // Each half gets the scales of the groups that it will meet: the even ones, and the odd ones.
    let by_parity = _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15));
    let by_half = _mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_shuffle_epi8(scales, by_parity));
    let mut sum = _mm256_setzero_si256();
    for upper in 0..2 {
        let (a, b, top) =
            (load(block.add(64 * upper)), load(block.add(64 * upper + 32)), load(block.add(128 + 32 * upper)));
        let parts = [
            (a, _mm256_slli_epi16::<4>(top)),
            (b, _mm256_slli_epi16::<2>(top)),
            (_mm256_srli_epi16::<4>(a), top),
            (_mm256_srli_epi16::<4>(b), _mm256_srli_epi16::<2>(top)),
        ];
        for (index, (low, high)) in (4 * upper..).zip(parts) {
            let codes = _mm256_or_si256(_mm256_and_si256(low, nibbles), _mm256_and_si256(high, top_bits));
            let products = _mm256_maddubs_epi16(codes, load(tile.codes.as_ptr().add(32 * index).cast()));
            let scale = _mm256_shuffle_epi8(by_half, _mm256_set1_epi16(0x0100 + 0x0202 * index as i16));
            sum = _mm256_add_epi32(sum, _mm256_madd_epi16(products, scale));
        }
    }
    [sum, _mm256_madd_epi16(scales, load(tile.sums.as_ptr().cast()))]
}

#[inline(always)]
unsafe fn q6_k(rows: &Rows, columns: usize, token: *const Token, upcoming: &mut Upcoming) -> __m256 {
    let mut totals = _mm256_setzero_ps();
    for block in 0..columns / COLUMNS {
        let tile = &*token.add(block);
        let [mut sums, mut mins] = [[_mm256_setzero_si256(); 8]; 2];
        for row in 0..8 {
            upcoming.step();
            upcoming.step();
            [sums[row], mins[row]] = q6_k_block(rows[row].add(210 * block), tile);
        }
        let (factors, scale) = (factors(rows, 210 * block + 208), tile.scales[0]);
        let min_factors = _mm256_mul_ps(factors, _mm256_set1_ps(32.0));
        totals = _mm256_fmadd_ps(sum_each(&sums), _mm256_mul_ps(factors, _mm256_set1_ps(scale)), totals);
        totals = _mm256_fmadd_ps(sum_each(&mins), _mm256_mul_ps(min_factors, _mm256_set1_ps(-scale)), totals);
    }
    totals
}

/// Adds a Q4_K or Q5_K block, whose header is in `header`, to the totals.
#[inline(always)]
unsafe fn add_with_mins(totals: __m256, sums: __m256, header: &Tile, tile: &Token) -> __m256 {
    let group_sums = std::ptr::from_ref(tile).byte_add(Token::SUMS_OF_32).cast::<i32>();
    let mut mins = _mm256_setzero_si256();
    for pair in 0..4 {
        let products =
            _mm256_madd_epi16(load(header.mins[pair].as_ptr().cast()), _mm256_set1_epi32(*group_sums.add(pair)));
        mins = _mm256_add_epi32(mins, products);
    }
    let (factors, min_factors) =
        (_mm256_loadu_ps(header.factors[0].as_ptr()), _mm256_loadu_ps(header.factors[1].as_ptr()));
    let totals = _mm256_fmadd_ps(sums, _mm256_mul_ps(factors, _mm256_set1_ps(tile.scales[0])), totals);
    _mm256_fmadd_ps(_mm256_cvtepi32_ps(mins), _mm256_mul_ps(min_factors, _mm256_set1_ps(-tile.scales[0])), totals)
}

/// Q4_K, and Q5_K with its fifth bits.
#[inline(always)]
unsafe fn with_mins<const FIFTH: bool>(
    rows: &Rows,
    columns: usize,
    token: *const Token,
    header: *mut Tile,
    upcoming: &mut Upcoming,
) -> __m256 {
    let (block_bytes, first_code) = if FIFTH { (176, 48) } else { (144, 16) };
    let mut totals = _mm256_setzero_ps();
    for block in 0..columns / COLUMNS {
        let (tile, source) =
            (&*token.add(block), Source { rows: rows.map(|row| row.add(block_bytes * block)), blocks: 8 });
        k_header(&source, Half { tile: header, first_row: 0 });
        let mut sums = [_mm256_setzero_si256(); 8];
        for (row, (sum, from)) in sums.iter_mut().zip(source.rows).enumerate() {
            upcoming.step();
            upcoming.step();
            let mut fifth_bits = load(from.add(16));
            for pair in 0..4 {
                let packed = load(from.add(first_code + 32 * pair));
                let parts = [
                    (packed, _mm256_slli_epi16::<4>(fifth_bits)),
                    (_mm256_srli_epi16::<4>(packed), _mm256_slli_epi16::<3>(fifth_bits)),
                ];
                fifth_bits = _mm256_srli_epi16::<2>(fifth_bits);
                for (group, (low, fifth)) in (2 * pair..).zip(parts) {
                    let fifth = _mm256_and_si256(fifth, _mm256_set1_epi8(if FIFTH { 0x10 } else { 0 }));
                    let codes = _mm256_or_si256(_mm256_and_si256(low, _mm256_set1_epi8(0x0f)), fifth);
                    let products = _mm256_maddubs_epi16(codes, load(tile.codes.as_ptr().add(32 * group).cast()));
                    let scale = _mm256_set1_epi32((*header).scales[group][row] as i32);
                    *sum = _mm256_add_epi32(*sum, _mm256_madd_epi16(products, scale));
                }
            }
        }
        totals = add_with_mins(totals, sum_each(&sums), &*header, tile);
    }
    totals
}

#[inline(always)]
unsafe fn q4_k_interleaved(
    blocks: *const u8,
    columns: usize,
    token: *const Token,
    header: *mut Tile,
    upcoming: &mut Upcoming,
) -> __m256 {
    let mut totals = _mm256_setzero_ps();
    for block in 0..columns / COLUMNS {
        let (tile, merged) = (&*token.add(block), blocks.add(8 * 144 * block));
        interleaved_k_header(merged, Half { tile: header, first_row: 0 });
        let mut sums = _mm256_setzero_si256();
        for pair in 0..4 {
            // By group of the pair, and then rows 0 to 3 and 4 to 7, each of which has four 16-bit lanes.
            let mut runs = [[_mm256_setzero_si256(); 2]; 2];
            for step in 0..4 {
                upcoming.step();
                for four in 0..2 {
                    let packed = load(merged.add(128 + 256 * pair + 64 * step + 32 * four));
                    for (side, nibbles) in [packed, _mm256_srli_epi16::<4>(packed)].into_iter().enumerate() {
                        let inputs = tile.codes.as_ptr().add(64 * pair + 32 * side + 8 * step).cast::<i64>().read();
                        let products = _mm256_maddubs_epi16(
                            _mm256_and_si256(nibbles, _mm256_set1_epi8(0x0f)),
                            _mm256_set1_epi64x(inputs),
                        );
                        runs[side][four] = _mm256_add_epi16(runs[side][four], products);
                    }
                }
            }
            for (group, [low, high]) in (2 * pair..).zip(runs) {
                // 16 products of at most 15 and 127 fit 16 bits.
                let by_row = _mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_hadd_epi16(low, high));
                sums = _mm256_add_epi32(sums, _mm256_madd_epi16(by_row, load((*header).scales[group].as_ptr().cast())));
            }
        }
        totals = add_with_mins(totals, _mm256_cvtepi32_ps(sums), &*header, tile);
    }
    totals
}

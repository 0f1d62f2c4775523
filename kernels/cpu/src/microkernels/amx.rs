//! A group of rows times 16 tokens at once, on Intel's matrix unit. Unpacked codes already lie as that unit reads them.
//!
//! The unit makes the integer sums of `quantized`, and that module's code does the rest, so the bits are the same.
//!
//! - A type with float scales needs the sums of each span apart.
//! - With integer scales, the codes are first multiplied by them, and split into a low and a high byte. Each half then
//!   runs through the whole superblock in one sum.
//!
//! ```text
//! registers   tmm0, tmm1: sums   tmm2, tmm3: tokens   tmm4 to tmm7: codes
//! ```

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::MaybeUninit;

use super::panel::{PANEL_GROUPS, Slab};
use super::prefetcher::{LINE, Prefetcher};
use super::quantized::{add_superblock, add_with_factor, first_sums};
use super::unpacked::{SUPERBLOCK_STEPS, Token, Totals, Unpacked};
use crate::formats::block::GROUP_ROWS;
use crate::formats::format::{SPAN_COLUMNS, SPAN_STEPS, SUPERBLOCK_COLUMNS, SUPERBLOCK_SPANS, Scheme};
use crate::vector::{self, Ints, Ints16, outlined, prefetch};

type Avx512 = vector::Avx512<true>;

/// Fewer tokens do not repay the unit's fixed costs.
pub const FEWEST_TOKENS: usize = 48;
/// The tokens of one instruction.
const TOKENS: usize = 16;

/// The high bytes of a superblock's scaled codes.
type HighBytes = [__m512i; SUPERBLOCK_STEPS];
type Sums = [__m512i; TOKENS];

/// Whether there is a kernel for the scheme. There is none where a float scale covers less than a span.
pub const fn takes<C: Scheme>() -> bool {
    C::HAS_INTEGER_SCALES || C::STEPS == SPAN_STEPS
}

/// Adds the slab's products to the totals. After the last slab it writes them.
pub unsafe fn multiply<C: Scheme>(slab: &Slab<'_, Unpacked>, prefetcher: &mut Prefetcher) {
    let (panel, _unit) = (slab.panel, Unit::new(if C::HAS_INTEGER_SCALES { 16 } else { 8 }));
    let (count, superblock) = (panel.input_rows.len(), panel.tokens_of(slab.first_column / SUPERBLOCK_COLUMNS));
    let mut high = MaybeUninit::<[HighBytes; PANEL_GROUPS]>::uninit();
    let high = high.as_mut_ptr().cast::<HighBytes>();
    if C::HAS_INTEGER_SCALES {
        (0..panel.groups()).for_each(|at| fold_scales(&mut *slab.weights.add(at), C::STEPS, high.add(at).cast()));
    }
    if slab.first_column == 0 {
        slab.totals.write_bytes(0, panel.groups() * count);
    }
    outlined!(Avx512, {
        let (mut gathered, mut ahead) = (MaybeUninit::uninit(), *prefetcher);
        for (first, picks) in (0..).step_by(TOKENS).zip(panel.input_rows.chunks(TOKENS)) {
            let tokens = side_by_side(superblock, picks, &mut gathered);
            for group in 0..panel.groups() {
                for row in panel.input_rows.iter().skip(first + TOKENS).take(TOKENS).skip(group).step_by(panel.groups())
                {
                    let next = superblock.add(*row as usize).cast::<u8>();
                    (0..size_of::<Token>()).step_by(LINE).for_each(|line| prefetch(next.add(line)));
                }
                let (weights, spans) = (slab.weights.add(group), slab.columns / SPAN_COLUMNS);
                let totals = std::slice::from_raw_parts_mut(slab.totals.add(group * count + first), picks.len());
                if const { C::HAS_INTEGER_SCALES } {
                    multiply_scaled::<C>(weights, high.add(group), tokens, totals, &mut ahead);
                } else if spans == SUPERBLOCK_SPANS {
                    // A constant count lets the compiler unroll a whole superblock.
                    multiply_spans::<C>(weights, SUPERBLOCK_SPANS, tokens, totals, &mut ahead);
                } else {
                    multiply_spans::<C>(weights, spans, tokens, totals, &mut ahead);
                }
                if slab.is_last() {
                    for (product, totals) in (first..).zip(totals) {
                        panel.write(product, panel.rows.start + group * GROUP_ROWS, &totals.0);
                    }
                }
            }
        }
        *prefetcher = ahead;
    })
}

/// This thread's matrix unit, set up for our kernels.
struct Unit {
    /// They go back at the end, since the base sets its own only once for each thread.
    earlier: Shapes,
}

impl Unit {
    /// An instruction multiplies that many `steps`.
    #[inline(always)]
    unsafe fn new(steps: u8) -> Self {
        let (mut earlier, mut shapes) = (Shapes::default(), Shapes { palette: 1, ..Shapes::default() });
        shapes.rows[..8].copy_from_slice(&[16, 16, 16, 16, steps, steps, steps, steps]);
        shapes.row_bytes[..8].fill(64);
        shapes.row_bytes[2..4].fill(4 * u16::from(steps));
        asm!("sttilecfg [{}]", "ldtilecfg [{}]", in(reg) &raw mut earlier, in(reg) &raw const shapes, options(nostack));
        Self { earlier }
    }
}

impl Drop for Unit {
    fn drop(&mut self) {
        // SAFETY: the CPU wrote these shapes.
        unsafe { asm!("ldtilecfg [{}]", in(reg) &raw const self.earlier, options(nostack)) };
    }
}

/// Leaves the low bytes in place of the codes.
unsafe fn fold_scales(weights: &mut Unpacked, scaled_steps: usize, high: *mut __m512i) {
    outlined!(Avx512, {
        const ODD_BYTES: u64 = 0xaaaa_aaaa_aaaa_aaaa;
        for (index, step) in weights.codes.iter_mut().enumerate() {
            let Ints16(codes) = Ints::load(step.as_ptr().cast());
            let Ints16(scales) = weights.scales.scales[index >> scaled_steps.trailing_zeros()].get();
            let even = _mm512_mullo_epi16(_mm512_and_si512(codes, _mm512_set1_epi16(0xff)), scales);
            let odd = _mm512_mullo_epi16(_mm512_srli_epi16::<8>(codes), scales);
            _mm512_storeu_si512(
                step.as_mut_ptr().cast(),
                _mm512_mask_blend_epi8(ODD_BYTES, even, _mm512_slli_epi16::<8>(odd)),
            );
            high.add(index).write(_mm512_mask_blend_epi8(ODD_BYTES, _mm512_srli_epi16::<8>(even), odd));
        }
    })
}

/// The operand of `ldtilecfg`. All zeros release the unit.
#[repr(C, align(64))]
#[derive(Default)]
struct Shapes {
    palette: u8,
    reserved: [u8; 15],
    row_bytes: [u16; 16],
    rows: [u8; 16],
}

#[inline(always)]
unsafe fn multiply_spans<C: Scheme>(
    weights: *const Unpacked,
    spans: usize,
    tokens: *const Token,
    totals: &mut [Totals],
    ahead: &mut Prefetcher,
) {
    let mut sums = MaybeUninit::<[Sums; SUPERBLOCK_SPANS]>::uninit();
    let sums = sums.as_mut_ptr().cast::<Sums>();
    for span in 0..spans.min(SUPERBLOCK_SPANS) {
        sum_span(weights, span, tokens, sums.add(span));
    }
    for (at, totals) in totals.iter_mut().enumerate() {
        ahead.advance(SUPERBLOCK_SPANS);
        let (token, mut own) = (tokens.add(at), *totals);
        for span in 0..spans.min(SUPERBLOCK_SPANS) {
            let sums = Ints16((*sums.add(span))[at]).plus(first_sums::<Avx512, C>(token, span));
            add_with_factor::<Avx512, C>(&(*weights).scales, span, token, sums, &raw mut own);
        }
        *totals = own;
    }
}

#[inline(always)]
unsafe fn multiply_scaled<C: Scheme>(
    weights: *const Unpacked,
    high: *const HighBytes,
    tokens: *const Token,
    totals: &mut [Totals],
    ahead: &mut Prefetcher,
) {
    let mut sums = MaybeUninit::<[Sums; 2]>::uninit();
    sum_halves(weights, high, tokens, sums.as_mut_ptr());
    let [low, high] = sums.assume_init_ref();
    for (at, totals) in totals.iter_mut().enumerate() {
        ahead.advance(SUPERBLOCK_SPANS);
        let sums = Ints16(low[at]).plus(Ints16(high[at]).shift_left(8));
        add_superblock::<Avx512, C>(&(*weights).scales, tokens.add(at), sums, totals);
    }
}

/// The unit reads 16 tokens at one distance. An expert's, or a ragged end's, are copied to `copies` for that.
#[inline(always)]
unsafe fn side_by_side(tokens: *const Token, picks: &[u32], copies: &mut MaybeUninit<[Token; TOKENS]>) -> *const Token {
    if picks.len() == TOKENS && picks.iter().zip(picks[0]..).fold(true, |all, (pick, next)| all & (*pick == next)) {
        return tokens.add(picks[0] as usize);
    }
    let copies = copies.as_mut_ptr().cast::<Token>();
    for (at, pick) in picks.iter().enumerate() {
        copies.add(at).copy_from_nonoverlapping(tokens.add(*pick as usize), 1);
    }
    copies
}

#[inline(always)]
unsafe fn sum_span(weights: *const Unpacked, span: usize, tokens: *const Token, sums: *mut Sums) {
    macro_rules! span {
        ($sums:literal, $tokens:literal, $codes:literal) => {
            asm!(
                concat!("tileloadd ", $tokens, ", [{tokens} + {token_bytes}]"),
                concat!("tileloadd ", $codes, ", [{codes} + {line}]"),
                concat!("tilezero ", $sums),
                concat!("tdpbsud ", $sums, ", ", $tokens, ", ", $codes),
                concat!("tilestored [{sums} + {line}], ", $sums),
                tokens = in(reg) tokens.byte_add(32 * span),
                codes = in(reg) (*weights).codes.as_ptr().add(8 * span),
                sums = in(reg) sums,
                token_bytes = in(reg) size_of::<Token>(),
                line = in(reg) 64usize,
                options(nostack, preserves_flags),
            )
        };
    }
    // The registers are not renamed, so neighbouring spans take turns with two sets.
    if span.is_multiple_of(2) { span!("tmm0", "tmm2", "tmm4") } else { span!("tmm1", "tmm3", "tmm5") }
}

/// Writes the sums of the low bytes, which are unsigned, and then those of the high bytes.
#[inline(always)]
unsafe fn sum_halves(weights: *const Unpacked, high: *const HighBytes, tokens: *const Token, sums: *mut [Sums; 2]) {
    asm!(
        "tilezero tmm0",
        "tilezero tmm1",
        ".irp half, 0, 1",
        "tileloadd tmm2, [{tokens} + {token_bytes} + 128 * \\half]",
        "tileloadd tmm4, [{low} + {line} + 2048 * \\half]",
        "tdpbsud tmm0, tmm2, tmm4",
        "tileloadd tmm5, [{high} + {line} + 2048 * \\half]",
        "tdpbssd tmm1, tmm2, tmm5",
        "tileloadd tmm3, [{tokens} + {token_bytes} + 128 * \\half + 64]",
        "tileloadd tmm6, [{low} + {line} + 2048 * \\half + 1024]",
        "tdpbsud tmm0, tmm3, tmm6",
        "tileloadd tmm7, [{high} + {line} + 2048 * \\half + 1024]",
        "tdpbssd tmm1, tmm3, tmm7",
        ".endr",
        "tilestored [{sums} + {line}], tmm0",
        "tilestored [{sums} + {line} + 1024], tmm1",
        tokens = in(reg) tokens,
        low = in(reg) &raw const (*weights).codes,
        high = in(reg) high,
        sums = in(reg) sums,
        token_bytes = in(reg) size_of::<Token>(),
        line = in(reg) 64usize,
        options(nostack, preserves_flags),
    );
}

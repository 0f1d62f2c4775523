//! A tile times 16 tokens at once, on Intel's matrix unit. A tile's codes already lie as that unit reads them.
//!
//! The unit makes the integer sums of the `schemes`, and their own code does the rest, so the bits are the same.
//!
//! - A blocked type needs the sums of each 32 columns apart.
//! - A grouped type's codes are first multiplied by their scales, and split into a low and a high byte. Each half then
//!   runs through the whole tile in one sum.
//!
//! ```text
//! registers   tmm0, tmm1: sums   tmm2, tmm3: tokens   tmm4 to tmm7: codes
//! ```

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::MaybeUninit;

use super::driver::Multiplier;
use super::schedule::PANEL_TILES;
use super::schemes::{PREFETCHES, Scaling, Scheme, Task, add_block, add_groups};
use super::tile::{BLOCKS, STEPS, Tile, Token, Totals};
use super::upcoming::Upcoming;
use crate::simd::{Avx512, Simd, outlined};

/// Fewer tokens do not repay the unit's fixed costs.
pub const FEWEST_TOKENS: usize = 48;
/// The tokens of one instruction.
const TOKENS: usize = 16;

/// The high bytes of a grouped tile's scaled codes.
type HighBytes = [__m512i; STEPS];
type Sums = [__m512i; TOKENS];

#[derive(Clone, Copy)]
pub struct Kernel {
    scaling: Scaling,
    multiply: unsafe fn(&Task<'_>, *const HighBytes, &mut Upcoming),
}

impl Kernel {
    pub const fn of<C: Scheme>() -> Self {
        Self { scaling: C::SCALING, multiply: multiply::<C> }
    }
}

/// This thread's matrix unit, set up for one kernel.
pub struct Unit {
    kernel: Kernel,
    /// They go back at the end, since the base sets its own only once for each thread.
    earlier: Shapes,
    high: MaybeUninit<[HighBytes; PANEL_TILES]>,
}

impl Unit {
    #[inline(always)]
    pub unsafe fn new(kernel: Kernel) -> Self {
        let steps = if kernel.scaling == Scaling::Blocks { 8 } else { 16 };
        let (mut earlier, mut shapes) = (Shapes::default(), Shapes { palette: 1, ..Shapes::default() });
        shapes.rows[..8].copy_from_slice(&[16, 16, 16, 16, steps, steps, steps, steps]);
        shapes.row_bytes[..8].fill(64);
        shapes.row_bytes[2..4].fill(4 * u16::from(steps));
        asm!("sttilecfg [{}]", "ldtilecfg [{}]", in(reg) &raw mut earlier, in(reg) &raw const shapes, options(nostack));
        Self { kernel, earlier, high: MaybeUninit::uninit() }
    }
}

impl Drop for Unit {
    fn drop(&mut self) {
        // SAFETY: the CPU wrote these shapes.
        unsafe { asm!("ldtilecfg [{}]", in(reg) &raw const self.earlier, options(nostack)) };
    }
}

impl Multiplier for &mut Unit {
    const STRIDE_TOKENS: usize = 2 * TOKENS;

    unsafe fn prepare(&mut self, index: usize, tile: *mut Tile) {
        if let Scaling::Groups(group) = self.kernel.scaling {
            fold_scales(&mut *tile, group, self.high.as_mut_ptr().cast::<HighBytes>().add(index).cast());
        }
    }

    unsafe fn multiply(&self, index: usize, task: &Task<'_>, upcoming: &mut Upcoming) {
        (self.kernel.multiply)(task, self.high.as_ptr().cast::<HighBytes>().add(index), upcoming);
    }
}

/// Leaves the low bytes in the tile.
#[target_feature(enable = "avx512f,avx512bw")]
unsafe fn fold_scales(tile: &mut Tile, group: usize, high: *mut __m512i) {
    const ODD_BYTES: u64 = 0xaaaa_aaaa_aaaa_aaaa;
    for (index, step) in tile.codes.iter_mut().enumerate() {
        let (codes, scales) =
            (Avx512::load_ints(step), Avx512::load_ints(tile.scales.as_ptr().add(index >> group.trailing_zeros())));
        let even = _mm512_mullo_epi16(_mm512_and_si512(codes, _mm512_set1_epi16(0xff)), scales);
        let odd = _mm512_mullo_epi16(_mm512_srli_epi16::<8>(codes), scales);
        _mm512_storeu_si512(
            step.as_mut_ptr().cast(),
            _mm512_mask_blend_epi8(ODD_BYTES, even, _mm512_slli_epi16::<8>(odd)),
        );
        high.add(index).write(_mm512_mask_blend_epi8(ODD_BYTES, _mm512_srli_epi16::<8>(even), odd));
    }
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

unsafe fn multiply<C: Scheme>(task: &Task<'_>, high: *const HighBytes, upcoming: &mut Upcoming) {
    outlined!(Avx512, {
        let (mut gathered, mut ahead) = (MaybeUninit::uninit(), *upcoming);
        for (index, picks) in task.picks.chunks(TOKENS).enumerate() {
            let (tokens, totals) = (side_by_side(task.tokens, picks, &mut gathered), task.totals.add(index * TOKENS));
            let totals = std::slice::from_raw_parts_mut(totals, picks.len());
            match C::SCALING {
                // A constant count lets the compiler unroll a whole tile.
                Scaling::Blocks if task.blocks == BLOCKS => {
                    multiply_blocks::<C>(task.tile, BLOCKS, tokens, totals, &mut ahead)
                }
                Scaling::Blocks => multiply_blocks::<C>(task.tile, task.blocks, tokens, totals, &mut ahead),
                Scaling::Groups(_) => multiply_groups::<C>(task.tile, high, tokens, totals, &mut ahead),
            }
        }
        *upcoming = ahead;
    })
}

#[inline(always)]
unsafe fn multiply_blocks<C: Scheme>(
    tile: *const Tile,
    blocks: usize,
    tokens: *const Token,
    totals: &mut [Totals],
    ahead: &mut Upcoming,
) {
    let mut sums = MaybeUninit::<[Sums; BLOCKS]>::uninit();
    let sums = sums.as_mut_ptr().cast::<Sums>();
    for block in 0..blocks.min(BLOCKS) {
        sum_block(tile, block, tokens, sums.add(block));
    }
    for (at, totals) in totals.iter_mut().enumerate() {
        ahead.advance(PREFETCHES * BLOCKS / 4);
        let (token, mut own) = (tokens.add(at), *totals);
        for block in 0..blocks.min(BLOCKS) {
            let start = Avx512::splat_int(if C::HAS_MINS { 0 } else { (*token).sums[block] });
            add_block::<Avx512, C>(tile, block, token, _mm512_add_epi32((*sums.add(block))[at], start), &raw mut own);
        }
        *totals = own;
    }
}

#[inline(always)]
unsafe fn multiply_groups<C: Scheme>(
    tile: *const Tile,
    high: *const HighBytes,
    tokens: *const Token,
    totals: &mut [Totals],
    ahead: &mut Upcoming,
) {
    let mut sums = MaybeUninit::<[Sums; 2]>::uninit();
    sum_halves(tile, high, tokens, sums.as_mut_ptr());
    let [low, high] = sums.assume_init_ref();
    for (at, totals) in totals.iter_mut().enumerate() {
        ahead.advance(PREFETCHES * BLOCKS / 4);
        add_groups::<Avx512, C>(
            tile,
            tokens.add(at),
            _mm512_add_epi32(low[at], _mm512_slli_epi32::<8>(high[at])),
            totals,
        );
    }
}

/// The unit reads 16 tokens at one distance. An expert's, or a ragged end's, are copied to `room` for that.
#[inline(always)]
unsafe fn side_by_side(tokens: *const Token, picks: &[u32], room: &mut MaybeUninit<[Token; TOKENS]>) -> *const Token {
    if picks.len() == TOKENS && picks.iter().zip(picks[0]..).fold(true, |all, (pick, next)| all & (*pick == next)) {
        return tokens.add(picks[0] as usize);
    }
    let room = room.as_mut_ptr().cast::<Token>();
    for (at, pick) in picks.iter().enumerate() {
        room.add(at).copy_from_nonoverlapping(tokens.add(*pick as usize), 1);
    }
    room
}

#[inline(always)]
unsafe fn sum_block(tile: *const Tile, block: usize, tokens: *const Token, sums: *mut Sums) {
    macro_rules! block {
        ($sums:literal, $tokens:literal, $codes:literal) => {
            asm!(
                concat!("tileloadd ", $tokens, ", [{tokens} + {token_bytes}]"),
                concat!("tileloadd ", $codes, ", [{codes} + {line}]"),
                concat!("tilezero ", $sums),
                concat!("tdpbsud ", $sums, ", ", $tokens, ", ", $codes),
                concat!("tilestored [{sums} + {line}], ", $sums),
                tokens = in(reg) tokens.byte_add(32 * block),
                codes = in(reg) (*tile).codes.as_ptr().add(8 * block),
                sums = in(reg) sums,
                token_bytes = in(reg) size_of::<Token>(),
                line = in(reg) 64usize,
                options(nostack, preserves_flags),
            )
        };
    }
    // The registers are not renamed, so neighbouring blocks take turns with two sets.
    if block.is_multiple_of(2) { block!("tmm0", "tmm2", "tmm4") } else { block!("tmm1", "tmm3", "tmm5") }
}

/// Writes the sums of the low bytes, which are unsigned, and then those of the high bytes.
#[inline(always)]
unsafe fn sum_halves(tile: *const Tile, high: *const HighBytes, tokens: *const Token, sums: *mut [Sums; 2]) {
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
        low = in(reg) &raw const (*tile).codes,
        high = in(reg) high,
        sums = in(reg) sums,
        token_bytes = in(reg) size_of::<Token>(),
        line = in(reg) 64usize,
        options(nostack, preserves_flags),
    );
}

//! The 16 bytes that Q4_K and Q5_K blocks start with: two f16 factors, then eight 6-bit scales and mins in 12 bytes.

use super::prelude::*;

/// Decodes the 12 bytes into two words of four scales, and two of four mins.
#[inline(always)]
pub unsafe fn decode([a, b, c]: [Words; 3]) -> ([Words; 2], [Words; 2]) {
    let scales = [a.and(0x3f3f_3f3f), c.and(NIBBLES).or(a.field(2, 0x3030_3030))];
    let mins = [b.and(0x3f3f_3f3f), c.field(4, NIBBLES).or(b.field(2, 0x3030_3030))];
    (scales, mins)
}

#[inline(always)]
pub unsafe fn unpack(source: &Source, sink: &mut impl Sink) {
    let (header, [factors, a, b, c]) = (sink.header(), source.words(0));
    let ([scale, min], (scales, mins)) = (factors.halves(), decode([a, b, c]));
    header.factors(0, scale);
    header.factors(1, min);
    unrolled!(group in 0..8 => {
        let byte = group as u8 % 4;
        header.scales(group, scales[group / 4].select([byte, ZERO, byte, ZERO]));
        if group.is_multiple_of(2) {
            header.mins(group / 2, mins[group / 4].select([byte, ZERO, byte + 1, ZERO]));
        }
    });
}

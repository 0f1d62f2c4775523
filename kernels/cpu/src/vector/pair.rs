//! A vector of twice the lanes, in two of a narrower one.

use super::lanes::{Floats, Index, Ints};

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Pair<V>(pub [V; 2]);

/// The pair whose half `$half` is `$each`.
macro_rules! both {
    ($half:ident => $each:expr) => {
        Pair(each!($half in [0, 1] => $each))
    };
}
pub(super) use both;

/// Methods that each half does by itself. Parameters before the semicolon are vectors.
macro_rules! by_halves {
    ($(fn $name:ident($($vector:ident),* ; $($scalar:ident: $kind:ty),*) -> $result:ty;)*) => {$(
        #[inline(always)]
        fn $name(self, $($vector: Self,)* $($scalar: $kind),*) -> $result {
            both!(half => self.0[half].$name($($vector.0[half],)* $($scalar),*))
        }
    )*};
}

impl<V: Ints> Ints for Pair<V> {
    type Floats = Pair<V::Floats>;
    const LANES: usize = 2 * V::LANES;

    unsafe_methods! {
        fn splat(word: u32) -> Self { Self([V::splat(word); 2]) }
        fn load(from: *const u8) -> Self { both!(half => V::load(from.add(4 * V::LANES * half))) }
        fn load_table(from: *const u8) -> Self { Self([V::load_table(from); 2]) }
        fn load_bytes(from: *const u8) -> Self { both!(half => V::load_bytes(from.add(V::LANES * half))) }
        fn load_shorts(from: *const u8) -> Self { both!(half => V::load_shorts(from.add(2 * V::LANES * half))) }
        fn gather(table: *const u32, indices: *const impl Index) -> Self {
            both!(half => V::gather(table, indices.byte_add(4 * V::LANES * half)))
        }
        fn gather_pairs(table: *const u64, indices: *const impl Index) -> [Self; 2] {
            let halves = each!(half in [0, 1] => V::gather_pairs(table, indices.byte_add(4 * V::LANES * half)));
            each!(word in [0, 1] => both!(half => halves[half][word]))
        }
        fn store(self, to: *mut u32) {
            self.0[0].store(to);
            self.0[1].store(to.add(V::LANES));
        }
    }

    by_halves! {
        fn and_lanes(other;) -> Self;
        fn xor_lanes(other;) -> Self;
        fn or(other;) -> Self;
        fn plus(other;) -> Self;
        fn minus(other;) -> Self;
        fn larger_bytes(other;) -> Self;
        fn larger_shorts(other;) -> Self;
        fn larger(other;) -> Self;
        fn shift_left(; bits: usize) -> Self;
        fn shift_right(; bits: usize) -> Self;
        fn plus_bytes(other;) -> Self;
        fn plus_each_short(other;) -> Self;
        fn times_shorts(; factor: i16) -> Self;
        fn high_products(; factor: u16) -> Self;
        fn signed_high_bytes(;) -> Self;
        fn pick(indices;) -> Self;
        fn has_each_bit(bits;) -> Self;
        fn negated_where(signs; bits: u32) -> Self;
        fn to_floats(;) -> Self::Floats;
        fn bits_as_floats(;) -> Self::Floats;
    }

    #[inline(always)]
    fn f16_pairs(self) -> [Self::Floats; 2] {
        let halves = each!(half in [0, 1] => self.0[half].f16_pairs());
        each!(side in [0, 1] => both!(half => halves[half][side]))
    }
}

impl<V: Floats> Floats for Pair<V> {
    type Ints = Pair<V::Ints>;
    const LANES: usize = 2 * V::LANES;

    unsafe_methods! {
        fn splat(value: f32) -> Self { Self([V::splat(value); 2]) }
        fn load(from: *const f32) -> Self { both!(half => V::load(from.add(V::LANES * half))) }
        fn load_f16(from: *const u8) -> Self { both!(half => V::load_f16(from.add(2 * V::LANES * half))) }
        fn load_e4m3(from: *const u8) -> Self { both!(half => V::load_e4m3(from.add(V::LANES * half))) }
        fn store(self, to: *mut f32) {
            self.0[0].store(to);
            self.0[1].store(to.add(V::LANES));
        }
    }

    by_halves! {
        fn plus(other;) -> Self;
        fn minus(other;) -> Self;
        fn times(other;) -> Self;
        fn divided_by(other;) -> Self;
        fn square_root(;) -> Self;
        fn max(other;) -> Self;
        fn mul_add(factor, addend;) -> Self;
        fn if_less(bound, then, otherwise;) -> Self;
        fn round(;) -> Self::Ints;
        fn bits(;) -> Self::Ints;
    }
}

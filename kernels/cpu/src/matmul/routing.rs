//! Which matrix each product uses, and the products sorted by it.
//!
//! A product is one row of the input times one matrix, and gives one row of the output.

use super::Input;
use crate::team::Carver;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Routing {
    /// The input's second dimension is shared evenly among the matrices, as attention heads are.
    Stacked { matrices: usize },
    /// Each token, in the input's second dimension, names `used` experts. They read one row of it, or one each.
    /// An id of -1 gives a row of zeros.
    Experts {
        ids: *const i32,
        /// The bytes from one token's ids to the next's.
        stride: usize,
        used: usize,
        experts: usize,
    },
}

impl Routing {
    pub const DENSE: Self = Self::Stacked { matrices: 1 };

    /// This is also the matrix of a product that uses none.
    pub fn matrices(self) -> usize {
        match self {
            Self::Stacked { matrices: count } | Self::Experts { experts: count, .. } => count,
        }
    }
}

impl Input {
    pub fn products(&self) -> usize {
        match self.routing {
            Routing::Stacked { .. } => self.rows(),
            Routing::Experts { used, .. } => used * self.counts[1],
        }
    }

    /// Calls `visit` with each product's matrix and row of the input, in the order of the output.
    unsafe fn for_each_product(&self, mut visit: impl FnMut(usize, usize)) {
        let [inner, outer, _] = self.counts;
        match self.routing {
            Routing::Stacked { matrices } => {
                for plane in 0..self.rows() / inner {
                    let matrix = plane % outer / (outer / matrices);
                    (plane * inner..(plane + 1) * inner).for_each(|row| visit(matrix, row));
                }
            }
            Routing::Experts { ids, stride, used, experts } => {
                for token in 0..outer {
                    let ids = std::slice::from_raw_parts(ids.byte_add(token * stride), used);
                    for (id, row) in ids.iter().zip((0..inner).cycle()) {
                        visit(if *id == -1 { experts } else { *id as usize }, token * inner + row);
                    }
                }
            }
        }
    }
}

/// The most products that pass over a panel. Their totals stay in the second-level cache.
pub const MOST_IN_PASS: usize = 512;
pub const FEWEST_IN_PASS: usize = 16;

/// Products of one matrix that lie side by side in the sorted lists.
#[derive(Clone, Copy)]
pub struct Pass {
    pub matrix: usize,
    first: usize,
    pub count: usize,
}

pub struct Sorted {
    input_rows: *mut u32,
    output_rows: *mut u32,
    /// For each matrix, its count of products and then its next place in the lists.
    cursors: *mut usize,
    passes: *mut Pass,
    pass_count: *mut usize,
}

impl Sorted {
    pub fn carve(carver: &mut Carver, input: &Input) -> Self {
        let (products, matrices) = (input.products(), input.routing.matrices() + 1);
        Self {
            input_rows: carver.take(products),
            output_rows: carver.take(products),
            cursors: carver.take(matrices),
            passes: carver.take(matrices.min(products) + products / FEWEST_IN_PASS),
            pass_count: carver.take(1),
        }
    }

    /// `longest_pass` is a multiple of [`FEWEST_IN_PASS`].
    ///
    /// # Panics
    /// If an id names no expert.
    pub unsafe fn fill(&self, input: &Input, longest_pass: usize) {
        self.cursors.write_bytes(0, input.routing.matrices() + 1);
        let cursors = std::slice::from_raw_parts_mut(self.cursors, input.routing.matrices() + 1);
        input.for_each_product(|matrix, _| cursors[matrix] += 1);
        let (mut start, mut passes) = (0, 0);
        for (matrix, cursor) in cursors.iter_mut().enumerate().filter(|(_, count)| **count > 0) {
            let count = std::mem::replace(cursor, start);
            let length = count.div_ceil(count.div_ceil(longest_pass)).next_multiple_of(8);
            for first in (0..count).step_by(length) {
                self.passes.add(passes).write(Pass { matrix, first: start + first, count: length.min(count - first) });
                passes += 1;
            }
            start += count;
        }
        self.pass_count.write(passes);
        let mut output_row = 0;
        input.for_each_product(|matrix, input_row| {
            self.input_rows.add(cursors[matrix]).write(input_row as u32);
            self.output_rows.add(cursors[matrix]).write(output_row);
            (cursors[matrix], output_row) = (cursors[matrix] + 1, output_row + 1);
        });
    }

    pub unsafe fn passes(&self) -> &[Pass] {
        std::slice::from_raw_parts(self.passes, *self.pass_count)
    }

    /// The rows of the input and of the output.
    pub unsafe fn rows(&self, pass: &Pass) -> [&[u32]; 2] {
        [self.input_rows, self.output_rows].map(|rows| std::slice::from_raw_parts(rows.add(pass.first), pass.count))
    }
}

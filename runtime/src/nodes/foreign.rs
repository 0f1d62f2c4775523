//! What a fork may have changed in a node. Our kernels would misread or ignore it, so such a node stays with stock.

use std::ffi::CStr;
use std::sync::atomic::{AtomicU64, Ordering};

use ggml_sys::{ggml_tensor, ggml_type};

use crate::Decline;
use crate::graph::Tensor;

const FOREIGN_TYPE: Decline = Decline::because("foreign_type", "this base has given the type's number to another type");
const FOREIGN_OP: Decline = Decline::because("foreign_op", "this base has added a source or a parameter to the op");

/// The pinned base's name for each type number; `-` for a number that it has retired.
const PINNED_NAMES: &str = "f32 f16 q4_0 q4_1 - - q5_0 q5_1 q8_0 q8_1 q2_K q3_K q4_K q5_K q6_K q8_K iq2_xxs iq2_xs \
    iq3_xxs iq1_s iq4_nl iq3_s iq2_s iq4_xs i8 i16 i32 i64 f64 iq1_m bf16 - - - tq1_0 tq2_0 - - - mxfp4 nvfp4 q1_0 q2_0 f8_e4m3";

/// A bit for each type number that means something else in this base.
static RENUMBERED: AtomicU64 = AtomicU64::new(0);

/// Takes the base's name for each type number, from 0 on.
pub(crate) fn note_types<'a>(names: impl Iterator<Item = Option<&'a CStr>>) {
    let pairs = PINNED_NAMES.split(' ').zip(names).enumerate();
    let differs = |pinned: &str, name: Option<&CStr>| {
        pinned != "-" && name.is_none_or(|name| !name.to_bytes().eq_ignore_ascii_case(pinned.as_bytes()))
    };
    let bits = pairs.filter(|(_, (pinned, name))| differs(pinned, *name)).fold(0, |bits, (id, _)| bits | 1 << id);
    RENUMBERED.store(bits, Ordering::Relaxed);
}

pub(crate) fn is_renumbered(kind: ggml_type) -> bool {
    RENUMBERED.load(Ordering::Relaxed).checked_shr(kind).is_some_and(|bits| bits & 1 != 0)
}

/// Declines a node with a renumbered type, or with more than the `sources` and `params` that the pinned base's op has.
pub fn require_known(node: &ggml_tensor, sources: usize, params: usize) -> Result<(), Decline> {
    if (0..sources).filter_map(|index| node.source(index)).any(|source| is_renumbered(source.type_)) {
        Err(FOREIGN_TYPE)
    } else if node.src[sources..].iter().any(|source| !source.is_null())
        || node.op_params[params..].iter().any(|param| *param != 0)
    {
        Err(FOREIGN_OP)
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::CString;

    use ggml_sys::*;

    use super::*;

    #[test]
    fn the_names_follow_the_bindings() {
        let bindings = include_str!("../../../ggml-sys/src/generated/types.rs");
        for (id, name) in PINNED_NAMES.split(' ').enumerate().filter(|(_, name)| *name != "-") {
            assert!(bindings.contains(&format!("GGML_TYPE_{}: ggml_type = {id};", name.to_uppercase())), "{name}");
        }
        assert_eq!(PINNED_NAMES.split(' ').count(), GGML_TYPE_COUNT as usize);
    }

    #[test]
    fn a_renumbered_type_and_an_added_source_or_parameter_are_declined() {
        let names: Vec<_> =
            PINNED_NAMES.replace("q2_0 f8", "turbo3 f8").split(' ').map(|name| CString::new(name).unwrap()).collect();
        note_types(names.iter().map(|name| Some(name.as_c_str())));
        let judge = |type_, change: fn(&mut ggml_tensor)| {
            // SAFETY: a tensor holds only numbers and pointers.
            let mut node: ggml_tensor = unsafe { std::mem::zeroed() };
            let mut weights = ggml_tensor { type_, ..node };
            node.src[0] = &raw mut weights;
            change(&mut node);
            require_known(&node, 2, 4)
        };
        assert_eq!(judge(GGML_TYPE_Q4_K, |node| node.op_params[3] = 1), Ok(()));
        assert_eq!(judge(200, |_| ()), Ok(()));
        assert_eq!(judge(GGML_TYPE_Q2_0, |_| ()), Err(FOREIGN_TYPE));
        assert_eq!(judge(GGML_TYPE_Q4_K, |node| node.op_params[4] = 1), Err(FOREIGN_OP));
        assert_eq!(judge(GGML_TYPE_Q4_K, |node| node.src[2] = node.src[0]), Err(FOREIGN_OP));
    }
}

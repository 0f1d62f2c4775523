//! Compiles a kernel with the instructions that it needs. No code outside this layer names a target feature.

/// The instructions that a function is compiled with.
#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy)]
pub enum Features {
    Avx2,
    AvxVnni,
    Avx512,
    Avx512Vnni,
    Avx512Bf16,
    Avx512Vbmi,
}

/// The instructions that a function is compiled with.
#[cfg(target_arch = "aarch64")]
#[derive(Clone, Copy)]
pub enum Features {
    Dotprod,
    I8mm,
}

/// Makes a closure `FnOnce` only. Any other would be called through a shim that is not inlined.
#[inline(always)]
pub fn called_once<T, F: FnOnce() -> T>(body: F) -> F {
    body
}

/// Runs `$body` as a function of its own, with the instructions of `$simd`, or `with` those [`Features`].
///
/// That function is declared inside the kernel, so a profiler names the kernel and then the instructions.
macro_rules! outlined {
    (with $features:expr, $body:expr) => {{
        let body = $crate::vector::called_once(
            #[inline(always)]
            || $body,
        );
        #[cfg(target_arch = "x86_64")]
        let result = $crate::vector::outlined!(@one_of $features, body,
            Avx2 avx2 "avx2,fma,f16c"
            AvxVnni avx_vnni "avx2,fma,f16c,avxvnni"
            Avx512 avx512 "avx2,fma,f16c,avx512f,avx512bw,avx512vl"
            Avx512Vnni avx512_vnni "avx2,fma,f16c,avx512f,avx512bw,avx512vl,avx512vnni"
            Avx512Bf16 avx512_bf16 "avx2,fma,f16c,avx512f,avx512bw,avx512vl,avx512bf16"
            Avx512Vbmi avx512_vbmi "avx2,fma,f16c,avx512f,avx512bw,avx512vl,avx512vnni,avx512vbmi"
        );
        #[cfg(target_arch = "aarch64")]
        let result = $crate::vector::outlined!(@one_of $features, body, Dotprod dotprod "dotprod" I8mm i8mm "dotprod,i8mm");
        result
    }};
    // A constant condition spares the compiler the copies that are not used.
    (@one_of $features:expr, $body:ident, $($variant:ident $name:ident $enabled:literal)*) => {
        $(if const { matches!($features, $crate::vector::Features::$variant) } {
            #[inline(never)]
            #[target_feature(enable = $enabled)]
            unsafe fn $name<T>(body: impl FnOnce() -> T) -> T {
                body()
            }
            $name($body)
        } else)* {
            unreachable!()
        }
    };
    ($simd:ty, $body:expr) => {
        $crate::vector::outlined!(with <$simd as $crate::vector::Simd>::FEATURES, $body)
    };
}

pub(crate) use outlined;

//! The instruction sets that have kernels.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Isa {
    Avx2,
    AvxVnni,
    Avx512,
    Neon,
}

impl Isa {
    pub const ALL: [Self; 4] = [Self::Avx2, Self::AvxVnni, Self::Avx512, Self::Neon];

    pub fn name(self) -> &'static str {
        match self {
            Self::Avx2 => "avx2",
            Self::AvxVnni => "avxvnni",
            Self::Avx512 => "avx512",
            Self::Neon => "neon",
        }
    }

    /// The set that `name` asks for, if this CPU has it. `auto` takes only AVX2, the one form that has been timed.
    pub fn choose(name: &str) -> Option<Self> {
        let wanted = if name == "auto" { Self::Avx2.name() } else { name };
        Self::ALL.into_iter().find(|isa| isa.name() == wanted && isa.is_present())
    }

    #[cfg(target_arch = "x86_64")]
    pub fn is_present(self) -> bool {
        use std::arch::is_x86_feature_detected as has;
        let avx2 = has!("avx2") && has!("fma") && has!("f16c");
        match self {
            Self::Avx2 => avx2,
            Self::AvxVnni => avx2 && has!("avxvnni"),
            Self::Avx512 => avx2 && has!("avx512f") && has!("avx512bw") && has!("avx512vl") && has!("avx512vnni"),
            Self::Neon => false,
        }
    }

    #[cfg(target_arch = "aarch64")]
    pub fn is_present(self) -> bool {
        self == Self::Neon && std::arch::is_aarch64_feature_detected!("dotprod")
    }
}

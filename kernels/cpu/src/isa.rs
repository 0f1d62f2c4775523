//! The instruction sets that have kernels.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Isa {
    Avx2,
    AvxVnni,
    Avx512,
    Neon,
    I8mm,
}

impl Isa {
    /// For each architecture, the newest comes last.
    pub const ALL: [Self; 5] = [Self::Avx2, Self::AvxVnni, Self::Avx512, Self::Neon, Self::I8mm];

    pub fn name(self) -> &'static str {
        match self {
            Self::Avx2 => "avx2",
            Self::AvxVnni => "avxvnni",
            Self::Avx512 => "avx512",
            Self::Neon => "neon",
            Self::I8mm => "i8mm",
        }
    }

    pub fn present() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|isa| isa.is_present())
    }

    /// The set that `name` asks for, if this CPU has it. `auto` asks for the newest.
    pub fn choose(name: &str) -> Option<Self> {
        Self::present().filter(|isa| name == "auto" || isa.name() == name).last()
    }

    #[cfg(target_arch = "x86_64")]
    pub fn is_present(self) -> bool {
        use std::arch::is_x86_feature_detected as has;
        let avx2 = has!("avx2") && has!("fma") && has!("f16c");
        match self {
            Self::Avx2 => avx2,
            Self::AvxVnni => avx2 && has!("avxvnni"),
            Self::Avx512 => avx2 && has!("avx512f") && has!("avx512bw") && has!("avx512vl") && has!("avx512vnni"),
            Self::Neon | Self::I8mm => false,
        }
    }

    #[cfg(target_arch = "aarch64")]
    pub fn is_present(self) -> bool {
        use std::arch::is_aarch64_feature_detected as has;
        match self {
            Self::Neon => has!("dotprod"),
            Self::I8mm => has!("dotprod") && has!("i8mm"),
            Self::Avx2 | Self::AvxVnni | Self::Avx512 => false,
        }
    }
}

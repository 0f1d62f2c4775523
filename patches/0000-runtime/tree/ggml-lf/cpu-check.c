// A CPU backend that was compiled for another processor says so, where it would die of an illegal instruction.

#include <stdio.h>
#include <unistd.h>

#define REQUIRE(feature) missing = missing ? missing : __builtin_cpu_supports(feature) ? NULL : feature

// It runs ahead of the library's other initializers, and itself uses only what every x86-64 processor has.
__attribute__((constructor(101), target("general-regs-only,no-bmi,no-bmi2"))) static void require_this_cpu(void) {
    const char * missing = NULL;
    __builtin_cpu_init();
#ifdef __AVX2__
    REQUIRE("avx2");
#endif
#ifdef __AVX__
    REQUIRE("avx");
#endif
#ifdef __FMA__
    REQUIRE("fma");
#endif
#ifdef __AVX512F__
    REQUIRE("avx512f");
#endif
#ifdef __AVX512VBMI__
    REQUIRE("avx512vbmi");
#endif
#ifdef __AVX512VNNI__
    REQUIRE("avx512vnni");
#endif
#ifdef __AVX512BF16__
    REQUIRE("avx512bf16");
#endif
// Older versions of clang do not know these names.
#if !defined(__clang__) || __clang_major__ >= 19
#ifdef __AVXVNNI__
    REQUIRE("avxvnni");
#endif
#ifdef __AVX512FP16__
    REQUIRE("avx512fp16");
#endif
#endif
    if (missing) {
        fprintf(stderr,
                "ggml-lf: error: this build needs a CPU with %s. Build on this machine, or use `llama-overlay package` "
                "without --native, which runs on any\n",
                missing);
        _exit(1);
    }
}

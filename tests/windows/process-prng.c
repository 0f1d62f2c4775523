// Wine 8 lacks bcryptprimitives.dll, from which Rust's standard library takes its random seeds.
#include <windows.h>
// After windows.h, whose types it needs.
#include <ntsecapi.h>

__declspec(dllexport) BOOL WINAPI ProcessPrng(PBYTE data, SIZE_T size) { return RtlGenRandom(data, size); }

// Patch 0007. Its code.rs defines these.
#pragma once

extern "C" {
// 0 for a value that is no lenience.
float ggml_lf_lenience_parse(double value);
// Call this before each draft is verified, on the same thread. `requested` is 0 for the switch's value.
void  ggml_lf_lenience_begin(float requested, bool has_temperature, bool has_probabilities);
float ggml_lf_lenient(float q);
}

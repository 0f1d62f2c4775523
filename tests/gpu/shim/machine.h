// The pretend machine's state, with the faults that tests plant in it.
#pragma once

#include "ggml.h"

#include <algorithm>
#include <map>
#include <string>

#define SHIM_EXPORT extern "C" __attribute__((visibility("default")))

namespace shim {

// Settings that tests write, and counters that they read, by name. All start at 0.
inline long & value(const char * name) {
    static std::map<std::string, long> values;
    return values[name];
}

// The starts and ends of the gaps that follow scratch arrays. They hold only 0xff.
inline std::map<const char *, const char *> gaps;

inline void check_gaps() {
    for (const auto & [start, end] : gaps) {
        GGML_ASSERT(std::all_of(start, end, [](char byte) { return byte == -1; }) &&
                    "a kernel wrote outside a scratch array");
    }
}

inline void forget_gaps(const char * start, const char * end) {
    check_gaps();
    gaps.erase(gaps.lower_bound(start), gaps.lower_bound(end));
}

// Work only moves a clock between two events, and is not done: the times are the tests' to choose.
inline bool  is_timing;
inline float clock_ms;

// Whether to do a piece of work that the clock counts as `cost`.
inline bool does_work(float cost) {
    clock_ms += is_timing ? cost : 0;
    return !is_timing;
}

} // namespace shim

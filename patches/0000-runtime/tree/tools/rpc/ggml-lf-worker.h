// The base's RPC server runs until a signal kills it, and a killed process writes no counters.
#pragma once

#include <csignal>
#include <cstdlib>
#include <thread>

namespace ggml_lf {

#if defined(_WIN32)

// There Ctrl-C unloads the libraries, which writes the counters.
inline void exit_normally_on_signal() {}

#else

// Call this before any other thread starts. A thread waits for the signal, since a handler may not call exit.
inline void exit_normally_on_signal() {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    std::thread([signals] {
        int received = 0;
        sigwait(&signals, &received);
        std::exit(0);
    }).detach();
}

#endif

} // namespace ggml_lf

// The C++ runtime keeps the exceptions in flight, and those being handled, in thread-locals.
#include <exception>

namespace {
struct PauseWhileUnwinding {
    void (*pause)();
    int &in_flight;
    ~PauseWhileUnwinding() {
        pause();
        in_flight = std::uncaught_exceptions();
    }
};
}

// Returns what it threw and threw again, or -1 if it saw another task's exception in flight.
extern "C" int throw_and_rethrow(int value, void (*pause)()) {
    int in_flight = 0;
    try {
        try {
            PauseWhileUnwinding guard{pause, in_flight};
            throw value;
        } catch (...) {
            pause();
            throw;
        }
    } catch (int caught) {
        return in_flight == 1 ? caught : -1;
    }
}

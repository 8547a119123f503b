// How a call starts and fails.

#include <cstdarg>
#include <unistd.h>

#include "driver.h"

Result enter(const std::function<void()> &body) {
    // Before the mutex, which a forked child may have inherited locked.
    if (__atomic_load_n(&driver.process, __ATOMIC_ACQUIRE) != getpid()) return NOT_INITIALIZED;
    std::lock_guard lock(driver.mutex);
    driver.progressed.wait(driver.mutex, [] { return !driver.locked_out; });
    try {
        body();
        return SUCCESS;
    } catch (Result error) {
        return error;
    }
}

void require(bool condition, Result otherwise) {
    if (!condition) throw otherwise;
}

// For what a real driver leaves undefined, or reports late.
void misuse(const char *format, ...) {
    char message[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    fprintf(stderr, "CUDA double: %s\n", message);
    abort();
}

long setting(const char *name, long otherwise) {
    const char *text = getenv(name);
    if (!text) return otherwise;
    char *end;
    const long value = strtol(text, &end, 10);
    if (end == text || *end) misuse("%s must be a number, not '%s'", name, text);
    return value;
}

API cuGetErrorName(Result error, const char **name) {
#define NAME(name, code) error == name ? "CUDA_ERROR_" #name:
    *name = error == SUCCESS ? "CUDA_SUCCESS" : RESULTS(NAME) nullptr;
    return *name ? SUCCESS : INVALID_VALUE;
}

API cuGetErrorString(Result error, const char **text) {
    if (error != OUT_OF_MEMORY) return cuGetErrorName(error, text);
    *text = "out of memory";
    return SUCCESS;
}

API cuDriverGetVersion(int *version) {
    *version = setting("CUDA_DOUBLE_VERSION", 12080);
    return SUCCESS;
}

from libc.stdint cimport int64_t, uint64_t

cdef extern from *:
    """
    #include <time.h>
    #if defined(__x86_64__)
    #define everycall_cycles() __builtin_ia32_rdtsc()
    #elif defined(__aarch64__)
    static inline uint64_t everycall_cycles(void) {
        uint64_t count;
        __asm__ __volatile__("mrs %0, cntvct_el0" : "=r"(count));
        return count;
    }
    #else
    #define everycall_cycles() 0
    #endif
    /* On macOS, CLOCK_MONOTONIC ticks in microseconds and runs on during sleep. */
    #ifdef __APPLE__
    #define EVERYCALL_SYSTEM_CLOCK CLOCK_UPTIME_RAW
    #else
    #define EVERYCALL_SYSTEM_CLOCK CLOCK_MONOTONIC
    #endif
    """
    const int SYSTEM_CLOCK "EVERYCALL_SYSTEM_CLOCK"
    uint64_t cycles "everycall_cycles" ()

cdef struct Scale:
    double ns_per_cycle  # 0 where the cycle counter is not used
    uint64_t cycles
    int64_t ns

cdef Scale scale

cdef int64_t system_now() noexcept
cpdef int64_t wall(int64_t instant) noexcept

cdef inline int64_t now() noexcept:
    if scale.ns_per_cycle:
        return scale.ns + <int64_t>(<int64_t>(cycles() - scale.cycles) * scale.ns_per_cycle)
    return system_now()

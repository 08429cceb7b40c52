from libc.stdint cimport int64_t, uint64_t

cdef extern from *:
    """
    #if defined(__x86_64__)
    #define everycall_cycles() __builtin_ia32_rdtsc()
    #else
    #define everycall_cycles() 0
    #endif
    """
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

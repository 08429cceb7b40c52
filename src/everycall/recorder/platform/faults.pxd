cdef set own_threads

cpdef void report(BaseException error) noexcept

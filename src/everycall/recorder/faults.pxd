cpdef void report(BaseException error) noexcept

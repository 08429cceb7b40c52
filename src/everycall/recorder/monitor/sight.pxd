cdef enum:  # the note on a code object: 0 if unseen, else a Function's address, or a Watch's with this bit
    LIBRARY = 1

cdef size_t first_sight(code, namespace) noexcept

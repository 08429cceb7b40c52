from everycall.recorder.runs cimport Run, Value

cdef bint has_room(bint of_failure) noexcept
cpdef Value capture_value(Run run, value)
cpdef Value capture_arguments(Run run, tuple names, list values, bint of_failure)
cpdef Value capture_error(Run run, BaseException error)

# How a call's clock runs. `total` is its time so far; `inner` and `waited` are parts of that, and the rest is self time.

from libc.stdint cimport int64_t

from everycall.recorder.monitor.structs cimport AWAITING, ENDING, RUNNING, Call

cdef inline void pause(Call *call, int64_t at) noexcept:
    """End a stretch of running, and charge it to whoever ran the call."""
    cdef int64_t stretch = at - call.resumed
    if stretch < 0:  # the cycle counter restarts when some machines wake
        stretch = 0
    call.total += stretch
    call.resumed = at
    if call.below and call.below.state == RUNNING:
        call.below.inner += stretch

cdef inline int64_t end_await(Call *call, int64_t at) noexcept:
    """End a suspension. It was the call's own wait unless a child that it awaits was suspended too."""
    cdef int64_t gap = max(at - call.resumed, 0)
    call.total += gap
    if call.child_suspended:
        call.inner += gap
    else:
        call.waited += gap
    return gap

cdef inline void stop_clock(Call *call, int64_t at) noexcept:
    if call.state == RUNNING:
        pause(call, at)
    elif call.state == AWAITING:
        end_await(call, at)
    call.state = ENDING

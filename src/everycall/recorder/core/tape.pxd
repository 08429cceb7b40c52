from libc.stdint cimport int64_t, uint64_t

from everycall.recorder.core.state cimport Run
from everycall.recorder.core.structs cimport Call, TapeRecord

cdef struct Ring:
    TapeRecord *next
    TapeRecord *stop  # the end of the stretch that `next` is in
    TapeRecord *first
    int64_t size, laps

cdef Ring ring

cdef class TapeReader:
    cdef int64_t position, end
    cdef list rescued
    cdef readonly int64_t lost
    cdef rescue(self, int64_t until)
    cdef object cut(self, int64_t until)

cdef void next_stretch() noexcept
cdef void rename_run(uint64_t number, int64_t born, uint64_t change) noexcept

cdef inline void fill(TapeRecord *record, Call *call, int event, int status, int64_t at) noexcept:
    record.at, record.born, record.call, record.thread = at, call.born, call.id, call.thread
    record.node, record.tag = call.node.id, call.node.run_number << 16 | status << 8 | event

cdef inline void tape(Call *call, int event, int status, int64_t at) noexcept:
    fill(ring.next, call, event, status, at)
    ring.next += 1
    if ring.next == ring.stop:
        next_stretch()

cdef trigger_dump(Run run, str trigger, Call *call)

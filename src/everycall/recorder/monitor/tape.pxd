from libc.stdint cimport int64_t, uint64_t

from everycall.recorder.monitor.structs cimport Call, TapeRecord

cdef struct Ring:
    TapeRecord *next
    TapeRecord *end
    TapeRecord *first
    TapeRecord *undrained  # the first record that the raw stream has yet to take
    bint wrapped, raw

cdef Ring ring

cdef void wrap() noexcept
cdef void rename_run(uint64_t number, int64_t born, uint64_t change) noexcept

cdef inline void fill(TapeRecord *record, Call *call, int event, int status, int64_t at) noexcept:
    record.at, record.born, record.call, record.thread = at, call.born, call.id, call.thread
    record.node, record.tag = call.node.id, call.node.run_number << 16 | status << 8 | event

cdef inline void tape(Call *call, int event, int status, int64_t at) noexcept:
    fill(ring.next, call, event, status, at)
    ring.next += 1
    if ring.next == ring.end:
        wrap()

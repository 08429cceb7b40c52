from everycall.recorder.monitor.links cimport Link
from everycall.recorder.monitor.structs cimport Call

cdef dict naming_at(Call *caller, Link link)

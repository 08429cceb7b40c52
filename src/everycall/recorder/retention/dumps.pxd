from everycall.recorder.runs cimport Run
from everycall.recorder.monitor.structs cimport Call

cdef trigger_dump(Run run, str trigger, Call *call)

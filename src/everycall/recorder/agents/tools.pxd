from everycall.recorder.monitor.structs cimport Call
from everycall.recorder.runs cimport Run

cdef expect_tools(Run run, names)
cdef notice_tool(Call *call)

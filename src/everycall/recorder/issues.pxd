from libc.stdint cimport int64_t

from everycall.recorder.runs cimport Run

cpdef count_issue(Run run, str source, str kind, str reason, int64_t count=*)

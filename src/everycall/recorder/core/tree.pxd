from everycall.recorder.core.functions cimport Function, Site
from everycall.recorder.core.state cimport Run
from everycall.recorder.core.structs cimport Node

cdef Node *add_root(Run run) except NULL
cdef Node *child_of(Node *parent, Function function, Site site, int edge) except NULL
cdef void touch(Node *node) noexcept
cdef void count_in_new_bucket(Node *node, unsigned int bucket) noexcept
cdef list histogram_of(Node *node)
cdef void set_function(Node *node, Function function) noexcept
cdef void rename_root(Run run, Function function) noexcept
cdef free_run(Run run)

from everycall.recorder.agents.attempts cimport Attempt
from everycall.recorder.monitor.interpreter cimport Frame

cpdef Attempt begin(frame, endpoint, body, user_agent)
cdef bint is_inside_a_send(Frame *frame) except -1
cpdef Attempt sent(frame)
cpdef follow(carrier, Attempt attempt, owner)
cpdef Attempt followed(carrier)
cpdef Attempt unfollow(carrier)
cpdef dict reply_headers(headers, bint decoded)

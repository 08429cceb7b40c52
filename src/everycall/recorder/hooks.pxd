# What compiled integrations call for each piece of a stream, without going through Python.

from everycall.recorder.core.links cimport current_run
from everycall.recorder.models.attempts cimport Attempt, followed, read_by, unfollow
from everycall.recorder.platform.interpreter cimport argument, first_argument, yielded_item

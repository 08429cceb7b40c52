"""The agent record: model requests, LLM calls, tool calls, tags, retrievals, outcomes and feedback.

On the program's threads, `origins` finds the LLM call, `attempts` collects a request's bytes and `tools` notices
calls of tools. They post to the run's `ledger`. The writer's thread hands that to `books`, which parses, counts and
makes the rows.

For an integration:

    naming.enter_agent(frame, name)     # from a watch's hook: name the requests made under this library frame,
    naming.leave_agent(frame)           # in its tasks and threads too. A generator leaves at each yield it makes
                                        # to its consumer, and enters again when it resumes.
    origin = origins.origin_here()      # the LLM call above this code; compiled code may use origin_of(call).
                                        # It keeps its run in memory, so drop it when done.
    integrations.http.observing.record_finished(origin, url, request, status, reply, started_at, duration_ns)
                                        # an attempt that no Python client saw. Record attempts oldest first and
                                        # before their call ends, so that retries and a parse error are counted.
    origins.PARSE_ERRORS                # the names of the exception classes that mean a parse error
    ledger.used_model(run)              # whether the run has made a model request
"""

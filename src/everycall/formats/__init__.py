"""The model providers' wire formats, as functions of bytes with no tie to the recorder.

On the program's thread:

    endpoint = endpoints.recognise(method, url)     # None for other traffic; imports nothing
    endpoint.confirmed_by(request_body)             # False for, say, a chat app's own POST /api/chat
    scan = tool_names.ToolNameScan(reply_headers)   # only for a status below 300
    scan.feed(piece)                                # the names of the tools that this piece completes a call to

On the writer's thread, both returning the types of `exchange`:

    reading.read_request(endpoint, body)
    reading.read_reply(endpoint, status, reply_headers, body, ended_cleanly)

Header names are lower case. A reply's bytes are as they came, before any content-encoding is undone; leave that header
out if the client has already undone it. None of these raises for any bytes.

Each format is a module with `read_request(body)`, `assemble(events)`, which gives the unstreamed shape and whether the
closing event came, and `summarise(document)`. They may raise on a shape that they do not expect.
"""

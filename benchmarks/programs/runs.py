"""Call a traced function many times, flushing after each batch. Print how long the tool took to import and start."""

import sys
import time

import tools

tool, url, batches, calls = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
began = time.perf_counter()
started = tools.start(tool, url)
print(time.perf_counter() - began)


@started.trace
def checkout(order, quantity):
    return {"total": quantity * 3, "paid": True}


for batch in range(batches):
    for number in range(batch * calls, (batch + 1) * calls):
        checkout(f"order-{number}.", number)
    started.flush()

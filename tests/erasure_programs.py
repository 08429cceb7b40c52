"""Programs that leave PRIVATE in a run of the subject ada and in runs related to it, and ORDINARY beside it."""

START = """
import asyncio, concurrent.futures, everycall, sys

@everycall.entrypoint
def job(text, fail=True, subject="ada"):
    everycall.tag(subject=subject)
    if fail:
        raise ValueError(f"no such customer: {text}")
    return {"letter": f"Dear {text}"}

def secret():
    return "PRIV" + "ATE\\nname"

def main():
    everycall.capture(lambda note: note)("ORDINARY")
    job("ORDINARY too", False, "bo")
"""
END = """
if __name__ == "__main__":
    main()
"""
BODIES = {
    "passing up": "job(secret())",
    "through a run": """
    with everycall.run("outer"):
        with everycall.run("inner"):
            job(secret())""",
    "cause": """
    try:
        job(secret())
    except ValueError as error:
        raise RuntimeError("batch failed") from error""",
    "while handling": """
    try:
        job(secret())
    except ValueError:
        job("ORDINARY failure", True, "bo")""",
    "shared future": """
    with concurrent.futures.ThreadPoolExecutor(1) as pool, everycall.run("first"):
        everycall.tag(subject="ada")
        future = pool.submit(job, secret())
        future.exception()
    with everycall.run("second"):
        future.result()""",
    "quoted": """
    try:
        job(secret())
    except ValueError as error:
        raise RuntimeError(f"batch failed: {error!r}") from None""",
    "group": """
    async def one():
        job(secret())
    async def both():
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(one())
    asyncio.run(both())""",
    "argument": "everycall.capture(lambda text: job(text))(secret())",
    "result": "everycall.capture(lambda: [job(secret(), False), 1])()",
    "key": "everycall.capture(lambda sent: job(secret(), False) and 1)({secret(): True})",
    "child process": """
    with concurrent.futures.ProcessPoolExecutor(1) as pool:
        pool.submit(job, secret()).result()""",
    "inherited": """
    @everycall.entrypoint
    def forward(text):
        everycall.tag(subject="ada", conversation_id="PRIVATE-1", email="PRIVATE-2")
        with everycall.run("below"):
            everycall.tag(subject="cy")
            everycall.capture(lambda text: None)(text)
    forward(secret())""",
}
PROGRAMS = {name: f"{START}    {body.strip()}\n{END}" for name, body in BODIES.items()}
EVERYTHING = (
    'SELECT args, "return", error FROM retained_calls',
    "SELECT input, output, conversation_id, labels FROM runs",
    "SELECT value FROM errors",
)

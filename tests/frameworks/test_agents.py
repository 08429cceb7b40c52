"""One story in each framework: a plain tool, a renamed tool, a tool that raises, and a handoff."""

import pytest
from provider import Answer

SHARED = """
        import dataclasses, datetime, openai

        @dataclasses.dataclass
        class Customers:
            everyone: list

        CUSTOMERS = Customers(["another customer's secret"])
"""
LANGGRAPH = """
        from langchain.agents import create_agent
        from langchain.agents.middleware import ToolRetryMiddleware
        from langchain.tools import ToolRuntime, tool
        from langchain_core.runnables import RunnableConfig
        from langchain_openai import ChatOpenAI

        @tool
        def weather(city: str, runtime: ToolRuntime[Customers], config: RunnableConfig) -> str:
            "Look."
            return "sunny"

        @everycall.tool
        @tool("book")
        async def reserve(day: datetime.date) -> str:
            "Reserve."
            return "booked"

        @tool
        def refund(order: int) -> str:
            "Refund."
            raise KeyError(order)

        model = ChatOpenAI(model="m", stream_usage=True)
        billing = create_agent(model, name="billing")

        @tool
        async def transfer_to_billing() -> str:
            "Hand over."
            return (await billing.ainvoke({"messages": ["over to you"]}))["messages"][-1].content

        tools = [weather, reserve, refund, transfer_to_billing]
        forgiving = [ToolRetryMiddleware(max_retries=0)]
        triage = create_agent(model, tools, name="triage", middleware=forgiving, context_schema=Customers)

        async def whole(text):
            await triage.ainvoke({"messages": [text]}, {"configurable": {"all": CUSTOMERS}}, context=CUSTOMERS)

        async def streamed(text):
            async for _ in triage.astream({"messages": [text]}, context=CUSTOMERS, stream_mode="messages"):
                pass
"""
PYDANTIC_AI = """
        from pydantic_ai import Agent, ModelRetry, RunContext, Tool

        async def reserve(day: datetime.date) -> str:
            return "booked"

        billing = Agent("openai-chat:m", name="billing")
        triage = Agent("openai-chat:m", deps_type=Customers, tools=[everycall.tool(Tool(reserve, name="book"))])

        @triage.tool
        def weather(context: RunContext[Customers], city: str) -> str:
            return "sunny"

        @triage.tool_plain
        def refund(order: int) -> str:
            raise ModelRetry("no such order")

        @triage.tool_plain
        async def transfer_to_billing() -> str:
            return (await billing.run("over to you")).output

        async def whole(text):
            return await triage.run(text, deps=CUSTOMERS)

        async def streamed(text):
            async with triage.run_stream(text, deps=CUSTOMERS) as result:
                await result.get_output()
"""
OPENAI_AGENTS = """
        from agents import Agent, RunContextWrapper, Runner, function_tool

        @function_tool
        def weather(context: RunContextWrapper[Customers], city: str) -> str:
            return "sunny"

        @everycall.tool
        @function_tool(name_override="book")
        async def reserve(day: datetime.date) -> str:
            return "booked"

        @function_tool
        def refund(order: int) -> str:
            raise KeyError(order)

        billing = Agent("billing", model="m")
        triage = Agent("triage", model="m", tools=[weather, reserve, refund], handoffs=[billing])

        async def whole(text):
            return await Runner.run(triage, text, context=CUSTOMERS)

        async def streamed(text):
            async for _ in Runner.run_streamed(triage, text, context=CUSTOMERS).stream_events():
                pass
"""
STORY = (
    Answer("", tools=[("weather", {"city": "Oslo"}), ("book", {"day": "2030-01-02"}), ("refund", {"order": 7})]),
    Answer("", tools=[("transfer_to_billing", {})]),
    Answer("Done"),
)
# The first two delegate from a tool and take the answer back. The last hands the conversation over.
FRAMEWORKS = {
    "langgraph": (LANGGRAPH, "KeyError", ["triage", "triage", "billing", "triage"]),
    "pydantic_ai": (PYDANTIC_AI, "ModelRetry", ["triage", "triage", "billing", "triage"]),
    "openai_agents": (OPENAI_AGENTS, "KeyError", ["triage", "triage", "billing"]),
}


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_calls_tools_tokens_and_names(converse, framework):
    source, error, agents = FRAMEWORKS[framework]
    story = STORY + STORY[-1:] * (len(agents) - 2)
    app = converse(
        f"""{SHARED}{source}
        async def serve():
            for way in (whole, streamed):
                with everycall.run(way.__name__):
                    await way("help")
                    await openai.AsyncOpenAI().chat.completions.create(**ASK)
            everycall.flush()
            print(everycall.query("SELECT DISTINCT evidence_state FROM runs WHERE kind <> 'main'").rows)

        asyncio.run(serve())
        """,
        *story,
        *story,
    )
    assert app.last.stdout == "[{'evidence_state': 'ready'}]\n"
    for way in ("whole", "streamed"):
        [(run, *totals)] = app.sql(
            "SELECT run_id, llm_calls, tool_calls, input_tokens, output_tokens FROM runs WHERE entrypoint = :way",
            way=way,
        )
        assert totals == [len(story), 4, 100 * len(story), 12 * len(story)]
        named = app.sql("SELECT agent FROM model_requests WHERE run_id = :run ORDER BY started_at", run=run)
        assert named == [(agent,) for agent in (*agents, None)]
        delegated = ("succeeded", None, "app.transfer_to_billing")
        assert app.sql(
            """
            SELECT name, tool.status, tool.error_type, fqn
            FROM tool_calls tool LEFT JOIN retained_calls USING (run_id, call_id)
            WHERE run_id = :run ORDER BY name
            """,
            run=run,
        ) == [
            ("book", "succeeded", None, "app.reserve"),
            ("refund", "failed", error, "app.refund"),
            ("transfer_to_billing", *(delegated if agents[-1] == "triage" else ("answered", None, None))),
            ("weather", "succeeded", None, "app.weather"),
        ]
    assert (
        app.sql("SELECT args['city'], \"return\" FROM retained_calls WHERE fqn = 'app.weather'")
        == [("Oslo", "sunny")] * 2
    )
    for table in ("retained_calls", "errors"):
        assert "another customer" not in str(app.query(f"SELECT * FROM {table}").rows)
    assert app.sql("SELECT kind FROM evidence_issues") == []


def test_tool_objects_can_be_marked_while_nothing_records(project, provider):
    project.write("import everycall\n" + "\n".join(line[8:] for line in (SHARED + LANGGRAPH).splitlines()))
    assert project.call("python", "app.py").returncode == 0, project.last.stderr

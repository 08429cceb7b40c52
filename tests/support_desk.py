"""A small agent program that the tests of exports and of the agent interface record."""

from provider import Answer, Provider

SOURCE = """
    import json, os
    import httpx
    import everycall

    def ask(messages):
        body = {"model": "gpt-4o-mini", "temperature": 0, "messages": messages}
        for _ in range(2):
            reply = httpx.post(os.environ["PROVIDER"] + "/v1/chat/completions", json=body)
            if reply.status_code == 200:
                return reply.json()["choices"][0]["message"]

    def find_order(number):
        return {"number": number, "place": "Tromsø"}

    def search(question):
        everycall.retrieved(["faq-1", "faq-2"], corpus_version="faq-v3")

    def quantity(text):
        return int(text)

    @everycall.llm
    def converse(question):
        messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": question}]
        while (message := ask(messages)).get("tool_calls"):
            [call] = message["tool_calls"]
            found = find_order(**json.loads(call["function"]["arguments"]))
            messages += [message, {"role": "tool", "tool_call_id": call["id"], "content": json.dumps(found)}]
        return message["content"]

    @everycall.entrypoint
    def answer(tenant, question, password=None):
        everycall.tag(tenant=tenant, subject="person-" + tenant, feature="orders", conversation_id="c-" + tenant)
        everycall.tag(prompt_version="p7")
        runs.append(everycall.current_run_id())
        search(question)
        reply = converse(question)
        everycall.outcome("resolved")
        return reply

    @everycall.entrypoint
    def refund(amount):
        everycall.tag(tenant="initech")
        for text in ["1", "two", "three"] * 10:
            try:
                quantity(text)
            except ValueError:
                pass
        return quantity(amount)

    runs = []
    answer("acme", "Where is order 41?")
    answer("globex", "Hello there", password="hunter2")
    everycall.feedback(runs[0], -1, comment="Too slow, said Ingrid")
    everycall.feedback(runs[0], 0.5, name="judge")
    try:
        refund("lots")
    except ValueError:
        pass
"""


def record(project):
    """Runs: `main`; acme's, with a retry and a tool call; globex's, whose answer has no usage; a failed refund."""
    script = Answer(status=429), Answer("", [("find_order", {"number": 41})]), Answer("In Tromsø.")
    with Provider(*script, Answer("Hello.", usage=False)) as provider:
        project.env["PROVIDER"] = provider.url
        project.set(service="desk")
        project.record(SOURCE)
    return project

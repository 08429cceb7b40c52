import textwrap

import pytest
from provider import Provider

PRELUDE = """
import asyncio, json, os
import everycall

URL = os.environ["PROVIDER_URL"]
CHAT = URL + "/v1/chat/completions"
ASK = {"model": "m", "messages": [{"role": "user", "content": "hello"}]}
STREAM = ASK | {"stream": True, "stream_options": {"include_usage": True}}
"""
# No SDK may look for credentials, prices or a collector anywhere but here.
OFFLINE = {
    "OPENAI_API_KEY": "none",
    "ANTHROPIC_API_KEY": "none",
    "AWS_ACCESS_KEY_ID": "none",
    "AWS_SECRET_ACCESS_KEY": "none",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": "/dev/null",
    "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_MODE": "PRODUCTION",
    "LANGSMITH_TRACING": "false",
}


@pytest.fixture
def provider(project):
    with Provider() as provider:
        project.env |= OFFLINE | {
            "PROVIDER_URL": provider.url,
            "OPENAI_BASE_URL": f"{provider.url}/v1",
            "ANTHROPIC_BASE_URL": provider.url,
        }
        yield provider


@pytest.fixture
def converse(record, provider):
    """Record a program against the stand-in, which plays the answers."""

    def converse(source, *answers, exit_code=0, **settings):
        provider.play(*answers)
        return record(PRELUDE + textwrap.dedent(source), exit_code, **settings)

    return converse

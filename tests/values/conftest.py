import pytest

from everycall import settings
from everycall.content.capture.capturer import Capturer
from everycall.content.encode.encoder import Encoder
from everycall.evidence import values


class Pipeline:
    """Capture, encoder and reader joined by a dict. The classes of these tests are the project's."""

    def __init__(self, **options):
        loaded = settings.load(**options)
        self.capturer = Capturer(loaded, lambda module: "test_" in module)
        self.encoder = Encoder(loaded)
        self.nodes = {}
        self.state = self.cid = None

    def text(self, encoded):
        self.state, self.cid = encoded
        self.nodes.update(self.encoder.drain())
        return values.assemble([self.cid], lambda cids: self.nodes)[self.cid]

    def __call__(self, obj):
        return values.parse(self.text(self.encoder.encode(self.capturer.value(obj))))

    def wire(self, body):
        return values.parse(self.text(self.encoder.encode_json(body)))

    def stored_bytes(self):
        return sum(len(cid) + len(node) for cid, node in self.nodes.items())


@pytest.fixture
def pipeline():
    return Pipeline


@pytest.fixture
def through():
    return Pipeline()

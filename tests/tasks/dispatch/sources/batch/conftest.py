import pytest

from tests.batch_provider import BatchProvider


@pytest.fixture
def provider():
    simulated = BatchProvider()
    simulated.answer = lambda call: "no" if "HINT" in call.text else "yes"
    yield simulated
    simulated.close()

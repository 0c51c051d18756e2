import pytest

from runner import BadInput


def require_hub_model(name):
    """Returns its revision. Without a network, the test is skipped."""
    hub = pytest.importorskip("workloads.model.hub")
    try:
        hub.fetch_weights(location := hub.locate(name))
    except BadInput as error:
        pytest.skip(str(error))
    return location.revision

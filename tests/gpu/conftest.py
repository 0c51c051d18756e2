import pytest
import torch


@pytest.fixture(scope="session", autouse=True)
def needs_gpu():
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")


@pytest.fixture
def device():
    return "cuda"

from contextlib import nullcontext

import pytest
import torch
from gpu import pretend


@pytest.fixture
def card():
    """The real one if there is one."""
    with nullcontext() if torch.cuda.is_available() else pretend.card():
        yield "cuda"

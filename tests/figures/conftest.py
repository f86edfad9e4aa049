import pytest
from matplotlib.figure import Figure


@pytest.fixture(scope="module")
def undrawn():
    """Drawing takes most of a figure's time, so tests of its numbers leave that out."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            Figure, "savefig", lambda figure, path, **options: path.write_bytes(b"undrawn")
        )
        yield

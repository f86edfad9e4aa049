"""The hub's status 429, from a pretend hub on the loopback interface."""

import time
from functools import partial

import huggingface_hub
import pytest
from fake_hub import FakeHub
from huggingface_hub import constants

from aligned_probing.base.errors import UserError
from aligned_probing.cli.preflight import hub
from aligned_probing.cli.preflight.inventory import Repository
from aligned_probing.models import loading
from aligned_probing.models.spec import ModelSpec

SOURCE = Repository("lab/tiny")


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The hub, with the seconds that are waited for it."""
    with FakeHub({"lab/tiny": {"config.json": b"{}"}}, tmp_path) as fake:
        url, fake.waits = fake.env["HF_ENDPOINT"], []
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        for name, value in {"ENDPOINT": url, "HUGGINGFACE_CO_URL_TEMPLATE": template}.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(huggingface_hub, "model_info", huggingface_hub.HfApi(url).model_info)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(time, "sleep", fake.waits.append)
        yield fake


def test_it_is_waited_out_for_as_long_as_the_hub_says(served):
    served.refusals = 2
    assert hub.listing(SOURCE) == {"config.json": 2}
    served.refusals = 1
    assert hub.size(SOURCE, "config.json") == 2
    assert served.waits == [42] * 3


@pytest.mark.parametrize(
    "ask",
    [
        partial(hub.listing, SOURCE),
        partial(hub.fetch, SOURCE, "config.json"),
        partial(loading.load, ModelSpec("tiny", "lab/tiny")),
    ],
)
def test_if_it_lasts_it_is_named(served, ask):
    served.refusals = 1000
    with pytest.raises(UserError, match=r"too many requests.*HF_TOKEN"):
        ask()
    assert served.waits

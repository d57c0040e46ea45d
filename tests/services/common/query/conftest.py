import random
from types import SimpleNamespace

import pytest

from wakeline.services.common.query.export import pseudonyms


@pytest.fixture(autouse=True)
def seeded_pseudonyms(monkeypatch):
    """A random pseudonym can spell a word that a test looks for."""
    seeded = SimpleNamespace(token_bytes=random.Random(1).randbytes)
    monkeypatch.setattr(pseudonyms, "secrets", seeded)

import logging

import pytest


@pytest.fixture(autouse=True)
def quiet_services():
    """Services warn of every staged fault, and capturing that would take most of the time."""
    logging.disable(logging.WARNING)
    yield
    logging.disable(logging.NOTSET)

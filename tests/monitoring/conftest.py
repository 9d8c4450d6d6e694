import pytest

from tests.commands.conftest import bcache as bcache
from tests.monitoring.shop import Shop
from tests.store.conftest import redis as redis


@pytest.fixture
def shop(site):
    return Shop(site, 12)

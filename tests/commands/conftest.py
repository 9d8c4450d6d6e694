import json
from dataclasses import dataclass

import pytest
from scrapy.cmdline import execute
from scrapy.settings import Settings


@dataclass
class Ran:
    code: int
    raw: bytes
    err: str

    @property
    def out(self):
        return self.raw.decode()

    @property
    def json(self):
        return json.loads(self.raw)

    def failed_with(self, words):
        """Whether it printed nothing but one line of error that has these words."""
        return self.code != 0 and not self.raw and self.err.count("\n") == 1 and words in self.err


@pytest.fixture
def bcache(policy, capsysbinary):
    """Run `scrapy bcache ...` in this process. The policy of `crawl` is called "test"."""

    def bcache(*arguments):
        capsysbinary.readouterr()
        with pytest.raises(SystemExit) as ended:
            execute(["scrapy", "bcache", *map(str, arguments)], Settings({"BCACHE_DIR": str(policy.parent)}))
        out, err = capsysbinary.readouterr()
        return Ran(ended.value.code, out, err.decode())

    return bcache

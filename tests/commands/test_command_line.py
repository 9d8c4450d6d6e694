"""Parsing, and finding the actions."""

import sys

from scrapy_bcache.commands import actions
from tests.support.pages import Names, shop

GREET = '''"""Say hello."""

def add_arguments(parser):
    parser.add_argument("--times", type=int, default=1)

def run(options, args):
    print(f"hello {args.policy} " * args.times)
    return 3
'''


def test_options_may_stand_anywhere(site, crawl, bcache, policy):
    urls = shop(site, 2)
    crawl(Names, start_urls=urls)
    setting = ("-s", f"BCACHE_DIR={policy.parent}")
    for words in [
        ("--json", *setting, "list", "test", "*/1"),
        ("list", "--json", "test", *setting, "*/1"),
        ("list", "test", "--json", "*/1", *setting),
    ]:
        assert [page["url"] for page in bcache(*words).json] == urls[1:]


def test_a_new_module_is_a_new_action(bcache, tmp_path, monkeypatch):
    (tmp_path / "greet.py").write_text(GREET)
    monkeypatch.setattr(actions, "__path__", [*actions.__path__, str(tmp_path)])
    ran = bcache("greet", "you", "--times", 2)
    del sys.modules[f"{actions.__name__}.greet"]
    assert (ran.code, ran.out) == (3, "hello you hello you \n")
    assert bcache("greet", "you", "--times", "two").failed_with("--times")
    assert "Say hello." in bcache("--help").out
    assert "--times" in bcache("greet", "-h").out
    assert "--times" not in bcache("stats", "-h").out

"""What the manual's running text points to exists: pages, anchors, files, commands and flags."""

import contextlib
import re

import pytest

from relay_frontend import cli
from tests.docs import pages
from tests.docs.shell import check_instead

each_page = pytest.mark.parametrize("page", pages.PAGES, ids=pages.name)
FOLDERS = ("topi_ext/", "schedules/", "relay_frontend/", "tests/", "benchmarks/", "examples/")


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in pages.anchors(target))


@each_page
def test_links_and_paths(page):
    links = [link for link in pages.links(page) if "://" not in link]
    paths = [code for code in pages.inline_code(page) if code.startswith(FOLDERS)]
    assert not [link for link in links if not resolves(page, link)]
    assert not [path for path in paths if not any(pages.ROOT.glob(path.rstrip("/")))]


@each_page
def test_inline_commands(page, capsys):
    """They may be fragments, so of `topi-ext` only the subcommand and its flags are checked."""
    for code in pages.inline_code(page):
        if code.startswith("topi-ext ") and "crc32=" not in code:  # that is a file's last words
            with contextlib.suppress(SystemExit):
                cli.main([code.split()[1], "--help"])
            words = set(re.findall(r"[\w-]+", capsys.readouterr().out))
            assert words and set(re.findall(r" (--?[\w-]+)", code)) <= words, code
        elif code.startswith(("python -m ", "pip ", "make ")):
            assert check_instead(code), code


def test_the_readme_links_to_every_page():
    linked = {pages.ROOT / link for link in pages.links(pages.PAGES[0])}
    assert set(pages.ROOT.glob("docs/*.md")) <= linked

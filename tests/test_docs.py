"""Runs the manual's ``sh`` and ``python`` blocks, and follows its links."""

import contextlib
import os
import random
import re
import shutil
import signal
import socket
import subprocess
from collections import defaultdict
from pathlib import Path
from urllib.parse import unquote

import pytest
from markdown_it import MarkdownIt

from tests.agent.profiler.counters.support import needs_perf
from tests.waiting import eventually

ROOT = Path(__file__).parents[1]
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
PAGES = sorted({*MANUAL, *ROOT.glob("*.md"), *ROOT.glob("examples/**/*.md")})


def name(page):
    return page.relative_to(ROOT).as_posix()


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def script(page):
    """Return the page's blocks as one shell script, in which each Python block is a program of its own."""
    forms = {"sh": "{}", "python": "python - <<'PYTHON'\n{}PYTHON\n"}
    blocks = (token for token in tokens(page) if token.type == "fence" and token.info in forms)
    return "".join(forms[block.info].format(block.content) for block in blocks)


def anchors(page):
    """Return the headings as GitHub turns them into fragments."""
    parsed = tokens(page)
    titles = (parsed[index + 1].content for index, token in enumerate(parsed) if token.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def runnable():
    for page in MANUAL:
        if commands := script(page):
            marks = [needs_perf] if "ranwatt-agent profile" in commands else []
            yield pytest.param(commands, id=name(page), marks=marks)


def descendants(folder):
    """Yield the living processes that a page started. Some have a session of their own."""
    for environment in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            if f"DOCS_PAGE={folder}".encode() in environment.read_bytes().split(b"\0"):
                yield int(environment.parent.name)


def unused_ports():
    """Yield free ports below the ephemeral range, from which other tests' sockets may take any port."""
    for port in random.sample(range(20_000, 32_000), 100):
        with contextlib.suppress(OSError):
            socket.create_server(("127.0.0.1", port)).close()
            yield port


def on_unused_ports(commands, examples):
    """Move each loopback port to a free one, so that a page meets no other page and no real xApp or gNB."""
    ports = unused_ports()
    moved = defaultdict(lambda: f"127.0.0.1:{next(ports)}")

    def move(text):
        return re.sub(r"127\.0\.0\.1:[1-9]\d*", lambda address: moved[address[0]], text)

    for config in examples.glob("**/*.toml"):
        config.write_text(move(config.read_text()))
    return move(commands)


@pytest.fixture
def scratch(tmp_path):
    for folder in ("examples", "deploy"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    yield tmp_path
    for pid in descendants(tmp_path):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize("commands", list(runnable()))
def test_the_commands_run_and_leave_nothing_running(commands, scratch):
    assert not re.search(r"git clone|pip install|sudo |make (demo|test)", commands), "use a console block"
    shell = subprocess.run(
        ["bash", "-euxo", "pipefail", "-c", on_unused_ports(commands, scratch / "examples")],
        cwd=scratch,
        env=os.environ | {"DOCS_PAGE": str(scratch), "RANWATT_JOURNAL_DIR": str(scratch / "journal")},
        stdin=subprocess.DEVNULL,
    )
    assert shell.returncode == 0
    eventually(lambda: not list(descendants(scratch)))


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_relative_links_lead_somewhere(page):
    children = (child for token in tokens(page) for child in token.children or ())
    broken = []
    for link in filter(None, (child.attrGet("href") or child.attrGet("src") for child in children)):
        if re.match(r"\w+:", link):
            continue
        path, _, fragment = unquote(link).partition("#")
        target = (page.parent / path).resolve() if path else page.resolve()
        found = target.exists() and target.is_relative_to(ROOT.resolve())
        if not found or (fragment and target.suffix == ".md" and fragment not in anchors(target)):
            broken.append(link)
    assert not broken, " ".join(broken)


def test_the_pages_that_code_and_examples_name_exist():
    sources = [
        *ROOT.glob("*/ranwatt_*/**/*.py"),
        *ROOT.glob("examples/**/*.toml"),
        *ROOT.glob("benchmarks/*.py"),
    ]
    named = {
        (name(file), page) for file in sources for page in re.findall(r"docs/[\w/-]+\.md", file.read_text())
    }
    assert [(file, page) for file, page in sorted(named) if not (ROOT / page).exists()] == []

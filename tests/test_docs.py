"""Every example in the README and the docs runs, in order within its page, and prints what is shown."""

import re
import shlex
import shutil
from textwrap import dedent

import pytest

import pltree
from pltree import cli
from tests.support.datasets import DATA, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
# These install, test or time pltree, or belong to other programs.
NOT_RUN = {"pip", "python", "python3", "git", "cd", ".", ".ci/run", "pytest", "ruff", "mypy", "dot", "dask"}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def run_commands(script):
    for line in script.replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)
        if words and words[0] not in NOT_RUN:
            assert words[0] == "pltree", line
            assert cli.main(words[1:]) == 0, line


@each_page
def test_the_examples_run(page, tmp_path, monkeypatch, capsys):
    shutil.copytree(DATA, tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        _, language, code = block.groups()
        if language == "python":
            lines_above = "\n" * text.count("\n", 0, block.start(3))  # A traceback then shows the page.
            exec(compile(lines_above + dedent(code), page, "exec"), names)
        elif language == "sh":
            run_commands(code)
        elif language == "text" and text.endswith("```\n\n", 0, block.start()):  # An example's output.
            assert capsys.readouterr().out.endswith(code)
        else:
            assert language in ("text", "json", "sql", "toml"), f"mark this block's language:\n{code}"


@each_page
def test_links_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / (path or page.name)
        assert linked.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_reference_lists_exactly_the_public_names():
    reference = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert set(re.findall(r"`pltree\.(\w+)", reference)) == {*pltree.__all__, "sklearn"}
    for word, kind in ("tree", pltree.Tree), ("rule_set", pltree.RuleSet), ("ensemble", pltree.Ensemble):
        listed = set(re.findall(rf"`(?:model|{word})\.(\w+)", reference))
        assert listed == {name for name in dir(kind) if not name.startswith("_")}

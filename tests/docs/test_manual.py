"""The manual's examples run, and its links lead somewhere.

A page's `python` blocks make one script. A block fenced as `py` is a fragment, or needs a GPU.
"""

import re
import runpy
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def named(path):
    return str(path.relative_to(ROOT))


def script_of(page):
    return "\n".join(
        code for language, code in BLOCK.findall(page.read_text("utf-8")) if language == "python"
    )


def prose_of(page):
    return BLOCK.sub("", page.read_text("utf-8"))


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.filterwarnings("ignore::polyacc.PerformanceWarning")
@pytest.mark.parametrize("page", [page for page in PAGES if script_of(page)], ids=named)
def test_the_examples_of_a_page_run(page, folder):
    script = folder / "page.py"
    script.write_text(script_of(page), "utf-8")
    assert "polyacc" in runpy.run_path(str(script), run_name="__main__")


@pytest.mark.filterwarnings("error::polyacc.PerformanceWarning")
@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=named)
def test_an_example_runs_in_parallel_and_checks_itself(example, folder, capsys):
    runpy.run_path(str(example), run_name="__main__")
    assert " agrees with " in capsys.readouterr().out


def test_links_lead_somewhere():
    broken = []
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose_of(page))):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{named(page)}: {link}")
    assert broken == []


def test_the_readme_leads_to_every_page():
    index = prose_of(ROOT / "README.md") + prose_of(ROOT / "docs/architecture.md").replace("](", "](docs/")
    assert [named(page) for page in PAGES[1:] if f"]({named(page)}" not in index] == []

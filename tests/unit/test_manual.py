"""The manual names all that the tool accepts, its links lead somewhere, and its tutorial works."""

import re
import shutil
from pathlib import Path

import pytest
import typer
from markdown_it import MarkdownIt

from opbake.cli import app
from opbake.matrix import load_matrix
from opbake.matrix.keys import CheckEntry, Entry, ExtensionEntry
from opbake.model.extensions import KNOWN_EXTENSIONS

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]


def tokens(page):
    return MarkdownIt().enable("table").parse((ROOT / page).read_text(encoding="utf-8"))


def inline(page, kind):
    return [child for token in tokens(page) for child in token.children or () if child.type == kind]


def code_words(page):
    return {word for span in inline(page, "code_inline") for word in span.content.split()}


def anchors(page):
    parsed = tokens(page)
    titles = (parsed[number + 1].content for number, token in enumerate(parsed) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    def is_broken(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return not target.exists() or (anchor and anchor not in anchors(target))

    links = [link.attrs["href"] for link in inline(page, "link_open")]
    assert [link for link in links if "://" not in link and is_broken(link)] == []


def test_every_command_and_option_is_documented():
    commands, written = typer.main.get_command(app).commands, code_words("docs/commands.md")
    options = [each.opts for one in commands.values() for each in one.params if each.param_type_name == "option"]
    assert commands.keys() - written == set()
    assert [spellings for spellings in options if written.isdisjoint(spellings)] == []


def test_every_key_and_known_extension_is_documented():
    assert Entry.model_fields.keys() - code_words("docs/matrix.md") == set()
    written = {word.replace("_", "-") for word in code_words("docs/packages.md") | code_words("docs/extensions.md")}
    names = (*ExtensionEntry.model_fields, *CheckEntry.model_fields, *KNOWN_EXTENSIONS)
    assert {name.replace("_", "-") for name in names} - written == set()


def test_the_tutorial_ends_with_the_example(tmp_path):
    def blocks(language):
        return [token.content for token in tokens("docs/tutorial.md") if token.info == language]

    example = shutil.copytree(ROOT / "examples/finetune", tmp_path / "finetune", ignore=shutil.ignore_patterns("dist"))
    expected = load_matrix(example / "matrix.yaml").targets
    (example / "matrix.yaml").write_text("".join(blocks("yaml")), encoding="utf-8")
    (example / "Containerfile").write_text("".join(blocks("dockerfile")), encoding="utf-8")
    assert load_matrix(example / "matrix.yaml").targets == expected

"""The manual's links, paths and generated pages are true to the checkout."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

import reference_pages
from goldgate.api import doc_tables
from goldgate.gate.decision import Decision, SideSummary

CHECKOUT = Path(__file__).parents[2]
DOCS = CHECKOUT / "docs"
PAGES = sorted([*CHECKOUT.glob("*.md"), *DOCS.glob("*.md"), *CHECKOUT.glob("examples/*/*.md")])
PAGES.append(CHECKOUT / "benchmarks/README.md")


def blocks(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def spans(page):
    return [span for block in blocks(page) for span in block.children or []]


def code_in(page):
    return {span.content for span in spans(page) if span.type == "code_inline"}


def links(page):
    """Those within the checkout, as a path and an anchor."""
    for span in spans(page):
        url = urlsplit(span.attrs.get("href") or span.attrs.get("src") or "")
        if not url.scheme and (url.path or url.fragment):
            path = page.parent / unquote(url.path) if url.path else page
            yield path.resolve(), unquote(url.fragment)


def anchors(page):
    """As GitHub makes them."""
    found = blocks(page)
    titles = (found[n + 1].content for n, block in enumerate(found) if block.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(CHECKOUT)))
def test_every_link_leads_somewhere(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in sorted(set(links(page)))
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_the_readme_leads_to_every_page():
    linked = {path for path, _ in links(CHECKOUT / "README.md")}
    assert [page.name for page in DOCS.glob("*.md") if page.resolve() not in linked] == []


@pytest.mark.parametrize("page", ["docs/architecture.md", "docs/tested.md", "CONTRIBUTING.md"])
def test_every_path_that_a_contributor_is_sent_to_exists(page):
    paths = [code for code in code_in(CHECKOUT / page) if re.fullmatch(r"\w+/[\w./-]*", code)]
    roots = (CHECKOUT, CHECKOUT / "operator/goldgate")
    assert paths
    assert [path for path in paths if not any((root / path).exists() for root in roots)] == []


def test_the_map_has_every_package():
    packages = (CHECKOUT / "operator/goldgate").glob("*/__init__.py")
    assert {f"{each.parent.name}/" for each in packages} <= code_in(DOCS / "architecture.md")


@pytest.mark.parametrize(
    ("name", "generate"),
    [
        ("fields.md", doc_tables.fields_page),
        ("cli.md", reference_pages.cli_page),
        ("graders.md", reference_pages.graders_page),
    ],
)
def test_a_reference_page_is_what_the_code_generates(name, generate):
    written = (DOCS / name).read_text(encoding="utf-8")
    assert written == generate(), f"docs/{name} is stale: run scripts/generate"


def test_every_page_that_the_code_names_exists():
    folders = ("operator", "scorers", "charts", "examples", "scripts", "benchmarks")
    files = [file for folder in folders for file in (CHECKOUT / folder).rglob("*")]
    texts = (file.read_bytes() for file in files if file.is_file() and file.suffix != ".pyc")
    named = {name.decode() for text in texts for name in re.findall(rb"docs/([\w-]+\.md)", text)}
    assert named
    assert named - {page.name for page in DOCS.glob("*.md")} == set()


def test_the_librarys_example_runs():
    [example] = [each for each in blocks(DOCS / "grading.md") if each.info == "python"]
    exec(example.content, {})


def test_every_json_key_of_a_decision_is_listed():
    keys = {*Decision.model_json_schema()["properties"], *SideSummary().model_dump()}
    assert keys - code_in(DOCS / "results.md") == set()

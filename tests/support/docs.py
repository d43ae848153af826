"""The examples in the Markdown pages, so that tests run exactly what a reader sees."""

from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]


def examples(page, heading=None, language=None):
    """The fenced blocks of `page`, such as "docs/api.md", under `heading` and its subheadings."""
    tokens = MarkdownIt().parse((ROOT / page).read_text())
    trail, found = {}, []
    for at, token in enumerate(tokens):
        if token.type == "heading_open":
            trail = {tag: title for tag, title in trail.items() if tag < token.tag}
            trail[token.tag] = tokens[at + 1].content
        elif token.type == "fence" and heading in (None, *trail.values()):
            found += [token.content] if language in (None, token.info) else []
    assert found, f"{page} has no {language or 'fenced'} block under {heading!r}"
    return found


def example(page, heading=None, language=None):
    """The one block that fits."""
    (block,) = examples(page, heading, language)
    return block


def aimed_at(server, text):
    """`text` with a test server's addresses in place of the default ones."""
    for host in ("localhost", "127.0.0.1"):
        text = text.replace(f"{host}:8000", server.rest.partition("://")[2])
        text = text.replace(f"{host}:8001", server.grpc)
    return text

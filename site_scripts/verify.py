"""Fail if a built site has a broken link, an unrendered formula, a figure without words, or needs another host."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

from bs4 import BeautifulSoup


def faults(site: Path) -> Iterator[str]:
    """A line for each thing that is wrong."""
    files = [file.resolve() for file in site.rglob("*.html") if "site_libs" not in file.parts]
    pages = {file: BeautifulSoup(file.read_text(encoding="utf-8"), "html.parser") for file in files}
    anchors = {file: {tag["id"] for tag in page.select("[id]")} for file, page in pages.items()}
    if not pages:
        yield f"{site} has no pages"
    for file, page in pages.items():
        name = file.relative_to(site.resolve()).as_posix()
        for tag in page.select("[href], [src], [data-src]"):
            address = str(tag.get("href") or tag.get("src") or tag.get("data-src") or "")
            parts = urlsplit(address)
            target = (file.parent / unquote(parts.path)).resolve() if parts.path else file
            target = target / "index.html" if target.is_dir() else target
            if parts.netloc and tag.name != "a":
                yield f"{name} loads {address}"
            elif parts.scheme or parts.netloc:
                continue
            elif not target.exists() or unquote(parts.fragment) not in anchors.get(target, set()) | {""}:
                yield f"{name} has a broken link: {address}"
        yield from (f"{name} has a figure without alt text" for image in page.select("img") if not image.get("alt"))
        yield from (f"{name} has an unrendered formula: {tag.text}" for tag in page.select(".math") if not tag.math)
        for tag in page.select("pre, code, math, script, style, .math"):
            tag.extract()
        yield from (f"{name} shows raw markup: {raw}" for raw in re.findall(r"\$\S.{0,30}|\\[a-z]{3,}|:::", page.text))


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(sys.argv[1]))) or None)

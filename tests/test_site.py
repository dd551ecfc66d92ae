"""`make docs` builds and verifies the real site. Here: the verifier can fail."""

import pytest
from verify import faults


@pytest.mark.parametrize(
    ("html", "fault"),
    [
        ('<a href="gone.html">x</a>', "broken link"),
        ('<a href="other.html#gone">x</a>', "broken link"),
        ('<span class="math">x^2</span>', "unrendered formula"),
        ("<p>$x^2$</p>", "raw markup"),
        ('<script src="https://example.invalid/a.js"></script>', "loads"),
        ('<img src="other.html">', "without alt text"),
    ],
)
def test_a_fault_is_found(tmp_path, html, fault):
    (tmp_path / "other.html").write_text(
        '<h1 id="top"><a href="#top">a</a></h1><span class="math"><math>x</math></span>'
    )
    (tmp_path / "index.html").write_text(html)
    (found,) = faults(tmp_path)
    assert found.startswith("index.html") and fault in found

from pathlib import Path

import pytest

from timm_refined.tools.shell import shell_line


@pytest.mark.parametrize(
    ("platform", "line"),
    [
        ("linux", r"""run 'a\b.yaml' 'my photos' 'R&D' 'it'"'"'s' '$5' ./-a"""),
        ("win32", r"""run a\b.yaml "my photos" "R&D" "it's" '$5' ./-a"""),
    ],
)
def test_each_word_stays_one_word_of_text(platform, line, monkeypatch):
    words = ["run", r"a\b.yaml", "my photos", "R&D", "it's", "$5", Path("-a")]
    with monkeypatch.context() as patch:
        patch.setattr("sys.platform", platform)
        printed = shell_line(words)
    assert printed == line

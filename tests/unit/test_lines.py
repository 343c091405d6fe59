import re

from hypothesis import given
from hypothesis import strategies as st

from provision.execution.lines import LONGEST, Lines


@given(st.lists(st.text("ab\r\n", min_size=1).map(str.encode)))
def test_where_chunks_break_changes_nothing(chunks):
    lines = Lines()
    expected = re.split(rb"\r\n|\r|\n", b"".join(chunks))
    got = [line for chunk in chunks for line in lines.feed(chunk)] + lines.finish()
    assert got == (expected if expected[-1] else expected[:-1])


def test_an_endless_line_is_cut():
    assert Lines().feed(b"x" * LONGEST) == [b"x" * LONGEST]

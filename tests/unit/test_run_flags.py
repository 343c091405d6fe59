"""Flags of `run` that do not go together are refused before any slice is looked for."""

import pytest
from click.testing import CliRunner

from provision.cli.run import command
from provision.errors import BadInput


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--stdin", "-t"], "--stdin and -t exclude each other"),
        (["--stdin", "--detach"], "--stdin and --detach exclude each other"),
        (["-t", "--hang-timeout", "1m"], "-t and --hang-timeout exclude each other"),
        (["--then-wait", "1m"], "--then-wait is for --then"),
        (["--max-crashes", "0"], "are for --recover"),
    ],
)
def test_flags_that_do_not_go_together(flags, message):
    result = CliRunner().invoke(command, ["lab", *flags, "--", "true"])
    assert isinstance(result.exception, BadInput) and message in result.exception.message

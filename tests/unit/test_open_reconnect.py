"""What `open` waits out once its tunnel has dropped, and what ends it."""

from unittest import mock

import pytest

from provision.cli import open as open_command
from provision.cloud.failures import CloudError, Kind
from provision.errors import SliceLost, TpuvmError
from provision.ssh.failures import Unreachable


def after_ssh_said(complaint):
    error = TpuvmError(complaint)
    error.__cause__ = Unreachable({0: complaint})
    return error


def worker(*, listens):
    return mock.Mock(call=mock.Mock(return_value=listens)), 0, {}


@pytest.mark.parametrize(
    ("service", "attempts", "tunnels", "ending"),
    [
        ("jupyter", [CloudError(Kind.UNCERTAIN, "offline"), worker(listens=True)], 1, "is gone"),
        ("jupyter", [after_ssh_said("Network is unreachable"), worker(listens=True)], 1, "is gone"),
        ("jupyter", [after_ssh_said("Host key verification failed")], 0, "Host key"),
        ("jupyter", [worker(listens=False)], 0, "jupyter no longer runs on worker 0"),
        (None, [worker(listens=False)], 1, "is gone"),
    ],
)
def test_a_lost_network_is_waited_out_and_a_lost_service_is_not(monkeypatch, service, attempts, tunnels, ending):
    forward = mock.MagicMock()
    monkeypatch.setattr(open_command, "port_forward", forward)
    monkeypatch.setattr(open_command, "one_worker", mock.Mock(side_effect=[*attempts, SliceLost("lab is gone")]))
    with pytest.raises(TpuvmError, match=ending):
        open_command._keep_open(mock.Mock(), service, "0", 8888, 40000)
    assert forward.forwarded.call_count == tunnels

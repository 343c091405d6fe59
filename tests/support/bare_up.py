"""The command line, without the part of `up` that installs things. That part makes no change in the cloud."""

from unittest import mock

from provision.cli import main

with mock.patch("provision.lifecycle.furnishing.Furnisher.furnish", return_value=None):
    main()

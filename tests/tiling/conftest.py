import signal

import pytest

from testops import cli


@pytest.fixture
def testops(capsys):
    """Runs a command in this process. Gives its status, its output and its error output."""

    def run(*arguments):
        return cli.main(list(map(str, arguments))), *capsys.readouterr()

    handler = signal.getsignal(signal.SIGTERM)
    yield run
    signal.signal(signal.SIGTERM, handler)

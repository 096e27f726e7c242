"""One pytest test for each case, for a backend's own repository."""

import inspect
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import pytest

from testops.check import Status
from testops.errors import UsageError
from testops.report.model import Change
from testops.running.backends import Spec
from testops.running.baseline import Baseline
from testops.running.runner import Runner
from testops.running.selection import select
from testops.running.tasks import Task
from testops.spec.entry import Entry, Malformed


def backend_tests(
    backend: str | type,
    ops: str | None = None,
    params: str | None = None,
    *,
    test_file: str | Path | None = None,
    baseline: str | Path | None = None,
    seed: int = 0,
    timeout: float = 60,
    **options: Any,
) -> Callable[..., None]:
    """A parametrized test: assign it to a name that starts with `test`.

    `backend` is a class, or a name as -b takes it; `ops` and `params` are as -o and -p, and
    `options` go to the backend. Cases run in another process, so a crash fails one test.
    What fails in `baseline`, a report of `--output json`, is an expected failure.
    """
    if isinstance(backend, str):
        spec = Spec(backend, tuple(options.items()))
    else:
        name = f"{inspect.getfile(backend)}:{backend.__name__}"
        spec = Spec(name, tuple(options.items()), backend)
    reading = select([ops] if ops else None, params, [Path(test_file)] if test_file else [])
    cases = {entry.spelling: entry for entry in reading.entries}
    named = cases | {line.place: line for line in reading.malformed}
    if not named:
        raise UsageError("no case matches the selection")
    earlier = Baseline(Path(baseline), "test") if baseline else None

    @cache
    def start(config: pytest.Config) -> Runner:
        # Other tests may have opened a device in this process, so the worker is not forked.
        runner = Runner(spec, 1, timeout, baseline=earlier, start_method="spawn")
        config.add_cleanup(runner.close)
        if earlier:
            runner.describe()  # the baseline knows a backend by its own name
        return runner

    @pytest.mark.parametrize("case", named.values(), ids=named)
    def test(case: Entry | Malformed, pytestconfig: pytest.Config) -> None:
        if isinstance(case, Malformed):
            pytest.fail(str(case), pytrace=False)
        [row] = start(pytestconfig).test([Task(case, seed)])
        if row.change is Change.KNOWN:
            pytest.xfail(f"as in the baseline: {row.message}")
        if row.change is Change.LOST:
            pytest.fail(
                f"supported in the baseline, now {row.status}: {row.message}", pytrace=False
            )
        if row.status is Status.FAIL:
            pytest.fail("\n".join([row.message, *row.details]), pytrace=False)
        if not row.ran:
            pytest.skip(f"{row.status}: {row.message}")

    return test

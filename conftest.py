import signal

import pytest

from e2e.harness import processes

LOG_LINES_SHOWN = 40


def pytest_sessionstart():
    # A shell's background job ignores SIGINT, and so would each child that a test sends Ctrl-C.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Show the end of each child process's output beside a failure."""
    report = yield
    if report.failed:
        for process in processes.started:
            if process.log.exists() and (lines := process.output().splitlines()):
                report.sections.append((str(process.log), "\n".join(lines[-LOG_LINES_SHOWN:])))
    if call.when == "teardown":
        processes.started[:] = [process for process in processes.started if process.running]
    return report


def pytest_sessionfinish():
    for process in processes.started:
        process.kill()

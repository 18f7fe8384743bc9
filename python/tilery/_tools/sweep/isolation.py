"""Calls a function in another process, so that a crash or an endless loop is only a result."""

import faulthandler
import multiprocessing
import os
import resource
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any


class Died(Exception):
    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class Isolated:
    """One process serves call after call, and another is forked when it dies."""

    def __init__(self, function: Callable[..., Any], seconds: int) -> None:
        self._function = function
        self._seconds = seconds
        self._worker: Any = None

    def __call__(self, *arguments: Any) -> Any:
        if self._worker is None:
            self._start()
        try:
            self._pipe.send(arguments)
            return self._pipe.recv()
        except (EOFError, ConnectionError):
            self._worker.join()
            code = self._worker.exitcode
            self.close()
        if code == -signal.SIGALRM:
            raise Died("hang", f"the function did not return within {self._seconds} s")
        if code >= 0:
            raise Died("crash", f"the function ended its process, with exit code {code}")
        name = next((s.name for s in signal.Signals if s == -code), f"signal {-code}")
        raise Died("crash", f"the function died of {name} ({signal.strsignal(-code)})")

    def close(self) -> None:
        if self._worker is not None:
            self._worker.kill()
            self._worker.join()
            self._pipe.close()
            self._worker = None

    def _start(self) -> None:
        context = multiprocessing.get_context("fork")  # The function need not be picklable.
        self._pipe, theirs = context.Pipe()
        with theirs:
            worker = context.Process(target=self._serve, args=(theirs,))
            worker.start()
        self._worker = worker

    def _serve(self, pipe: "Connection[Any, Any]") -> None:
        self._pipe.close()
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends this process.
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        # There may be thousands of crashes.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        faulthandler.disable()
        # What the function prints must not mix with the report.
        sys.stdout = sys.stderr
        with suppress(OSError):
            os.dup2(2, 1)
        with suppress(EOFError, ConnectionError):
            while True:
                arguments = pipe.recv()
                signal.alarm(self._seconds)
                result = self._function(*arguments)
                signal.alarm(0)
                pipe.send(result)

"""Ctrl-C and SIGTERM, held back until the work in hand is saved."""

import signal
import threading
from typing import Self

from wsod.engine import ranks


class StopRequest:
    """Within `with`, a signal is only noted. It takes its usual effect when the block ends."""

    def __enter__(self) -> Self:
        self.noted = self.agreed = 0
        can_listen = threading.current_thread() is threading.main_thread()
        signals = (signal.SIGINT, signal.SIGTERM) if can_listen else ()
        self.handlers = {
            number: signal.signal(number, self._note)
            for number in signals
            if signal.getsignal(number) is not signal.SIG_IGN
        }
        return self

    def is_made(self) -> bool:
        """Whether any process had a signal. All must ask at the same points."""
        self.agreed = ranks.largest(self.noted)
        return bool(self.agreed)

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        for number, handler in self.handlers.items():
            signal.signal(number, handler)
        if error is None and (held := self.agreed or self.noted):
            signal.raise_signal(held)
            raise SystemExit(128 + held)  # a container's first process outlives SIGTERM

    def _note(self, number: int, _frame: object) -> None:
        if number == self.noted == signal.SIGINT:  # a second Ctrl-C does not wait
            raise KeyboardInterrupt
        self.noted = number

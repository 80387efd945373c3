import _thread
import signal
import threading
from contextlib import contextmanager

import pytest


def press_ctrl_c_soon():
    timer = threading.Timer(0.1, _thread.interrupt_main)
    timer.start()
    return timer


@contextmanager
def interrupted(handler=signal.default_int_handler):
    """The block must end in the KeyboardInterrupt of a Ctrl-C, which comes soon after its start."""
    before, timer = signal.signal(signal.SIGINT, handler), None
    try:
        with pytest.raises(KeyboardInterrupt):  # noqa: PT012
            timer = press_ctrl_c_soon()
            yield
    finally:
        if timer:
            timer.cancel()
        signal.signal(signal.SIGINT, before)

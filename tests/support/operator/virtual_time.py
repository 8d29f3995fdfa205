"""An event loop on virtual time: when every task waits, the clock jumps to the next timer."""

import asyncio
import selectors


class _JumpingSelector(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        self.now += timeout
        return []


def run(coroutine):
    selector = _JumpingSelector()
    loop = asyncio.SelectorEventLoop(selector)
    loop.time = lambda: selector.now
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        task = runner.get_loop().create_task(coroutine)
        return loop.run_until_complete(task)


def now():
    return asyncio.get_running_loop().time()

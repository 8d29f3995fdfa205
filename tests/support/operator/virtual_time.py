"""An event loop on virtual time: when every task waits, the clock jumps to the next timer."""

import asyncio
import selectors


class _JumpingSelector(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        self.now += timeout
        return []


class _VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        super().__init__(_JumpingSelector())

    def time(self):
        return self._selector.now

    def run_in_executor(self, executor, function, *arguments):
        """Run the function as a task, because the clock would not wait for a thread."""

        async def call():
            return function(*arguments)

        return self.create_task(call())


def run(coroutine):
    with asyncio.Runner(loop_factory=_VirtualLoop) as runner:
        loop = runner.get_loop()
        return loop.run_until_complete(coroutine)


def now():
    return asyncio.get_running_loop().time()

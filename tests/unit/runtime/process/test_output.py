"""How the cause of a failure is found in a process's output."""

from omnistage_runtime.process.output import OutputLog


def test_the_cause_is_the_first_error_of_the_last_burst():
    now = 0
    log = OutputLog(len, clock=lambda: now)
    while now < 22:
        log.write(f"(APIServer pid=1) ERROR 01-01 [a.py:1] ValueError: request {now} was bad\n".encode())
        now += 3
    assert log.root_error == "ValueError: request 21 was bad"
    now = 30
    prefix = b"\x1b[0;36m(Engine pid=2)\x1b[0m ERROR 01-01 [b.py:2] "
    for line in (
        b"WARNING 01-01 [c.py:3] ImportError: an optional kernel is missing",
        prefix + b'    raise RuntimeError(f"KeyError: {key}")',
        prefix + b"    except ValueError: pass",
        prefix + b"torch.OutOfMemoryError: CUDA out of memory.",
        b"RuntimeError: Engine core initialization failed. See root cause above.",
        b"Loading:  1%\rLoading: 50%",
    ):
        log.write(line[:20])
        log.write(line[20:] + b"\n")
    assert log.root_error == "OutOfMemoryError: CUDA out of memory."
    assert log.lines[-1] == "Loading: 50%"
    now = 200
    assert log.root_error == ""

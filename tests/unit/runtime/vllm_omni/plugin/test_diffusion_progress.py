"""What counts as progress inside a diffusion job."""

import io
import threading

import tqdm

from omnistage_runtime.vllm_omni.plugin import diffusion_progress


def test_a_model_moves_by_its_code_or_its_progress_bar_and_other_threads_do_not_count():
    arrived, go = threading.Semaphore(0), threading.Semaphore(0)
    source = "arrived.release(); go.acquire()\n" * 2

    def places(file):
        thread = threading.Thread(
            target=exec, args=[compile(source, file, "exec"), {"arrived": arrived, "go": go}]
        )
        thread.start()
        for _ in range(2):
            arrived.acquire()
            while not go._cond._waiters:
                pass
            yield diffusion_progress.snapshot()
            go.release()
        thread.join()

    idle = diffusion_progress.snapshot()
    assert list(places("executor.py")) == [idle, idle]
    first, second = places("diffusion_model_runner.py")
    assert idle != first != second
    with tqdm.tqdm(total=2, file=io.StringIO()) as bar:
        before = diffusion_progress.snapshot()
        bar.update()
        assert before != diffusion_progress.snapshot() == diffusion_progress.snapshot()

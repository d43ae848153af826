import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil


@contextlib.contextmanager
def flat_memory(server, megabytes=40):
    process = psutil.Process(server.process.pid)
    before, peak, done = process.memory_info().rss, [0], threading.Event()

    def sample():
        while not done.wait(0.005):
            peak.append(process.memory_info().rss)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(sample)
        try:
            yield
        finally:
            done.set()
    assert max(peak) - before < megabytes * 2**20

"""A Dask scheduler and workers on loopback."""

import os
import subprocess
import sys

from distributed import Client
from support import ROOT, free_port


class Cluster:
    def __init__(self, folder):
        self.address, self.folder, self.processes = f"tcp://127.0.0.1:{free_port()}", folder, []
        self._start(
            "scheduler",
            "--host",
            self.address,
            "--dashboard-address",
            "127.0.0.1:0",
            "--no-dashboard",
        )
        self.add_worker(), self.add_worker()
        self.client = Client(self.address, timeout=60, set_as_default=False)
        self.client.wait_for_workers(2)

    def _start(self, *arguments):
        options = {
            "env": os.environ | {"PYTHONPATH": f"{ROOT}:{ROOT / 'tests'}"},
            "cwd": self.folder,
            "stderr": subprocess.DEVNULL,
        }
        self.processes.append(
            subprocess.Popen([sys.executable, "-m", "dask", *arguments], **options)
        )

    def add_worker(self):
        loopback = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
        self._start("worker", self.address, "--nthreads", "1", "--no-nanny", *loopback)

    def kill(self):
        self.client.close()
        for process in self.processes:
            process.kill()
            process.wait()

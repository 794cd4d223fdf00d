"""A scheduler preload that unplugs a worker just as it is given work in the third pass of a fit.

It waits until the file `cut.json` in its folder names the worker and the cable.
"""

import json
import subprocess
from pathlib import Path

from distributed import SchedulerPlugin

ORDER = Path("cut.json")


class CutCable(SchedulerPlugin):
    def __init__(self, scheduler):
        self.tasks = scheduler.tasks
        self.passes = set()

    def transition(self, key, start, finish, *args, **kwargs):
        if finish != "processing" or self.tasks[key].prefix.name != "pass" or not ORDER.exists():
            return
        self.passes.add(self.tasks[key].group_key)
        order = json.loads(ORDER.read_text())
        if len(self.passes) >= 3 and self.tasks[key].processing_on.host == order["worker"]:
            subprocess.run(["ip", "link", "set", order["cable"], "down"], check=True)
            ORDER.unlink()


def dask_setup(scheduler):
    scheduler.add_plugin(CutCable(scheduler))

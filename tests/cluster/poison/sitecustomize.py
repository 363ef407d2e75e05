"""On a worker's path, this makes its writer die, or hang, on any Session that has a file named after it."""

import os
import time
from pathlib import Path

from agentruntime.kernel import ids
from agentruntime.kernel.writer import Writer

prepare = Writer.prepare


def deadly(self, now, worker):
    mark = Path(os.environ["POISON_FOLDER"], ids.encode("sess", self.key))
    if mark.exists():
        os._exit(1)
    while mark.with_suffix(".hang").exists():
        time.sleep(0.05)
    return prepare(self, now, worker)


Writer.prepare = deadly

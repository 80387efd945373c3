"""The command, as one rank of several or alone; the rank named in KILL dies at its given step."""

import os
import signal

from twogate.cli.app import main
from twogate.training import job

if __name__ == "__main__":
    victim, last_step = os.environ["KILL"].split()
    steps, end_step = iter(range(1, 10**9)), job.Job.end_step

    def end_or_die(self, *arguments):
        if next(steps) == int(last_step) and self.group.rank == int(victim):
            os.kill(os.getpid(), signal.SIGKILL)
        end_step(self, *arguments)

    job.Job.end_step = end_or_die
    main()

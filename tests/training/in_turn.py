"""One rank of the caller's own process group, which runs a JSON list of commands in turn."""

import json
import sys

import torch.distributed as dist

from twogate.cli.app import main

if __name__ == "__main__":
    command, listed = sys.argv[1:]
    dist.init_process_group("gloo")
    for arguments in json.loads(listed):
        try:
            main([command, *arguments])
        except SystemExit as stop:
            if stop.code:
                raise
    dist.destroy_process_group()

"""`twogate info`."""

from twogate.api.info import info
from twogate.cli.output import JsonFlag, print_json, results


def command(json: JsonFlag = False) -> None:
    """Show the version, instruction set, threads and extras found."""
    found = info()
    if json:
        print_json(found)
        return
    results.print(f"twogate {found['version']}")
    results.print(
        f"instruction set: {found['instruction_set']} "
        f"(this processor runs {', '.join(found['instruction_sets'])})"
    )
    used = (f"{kind} on {name}" for kind, name in found["narrow_instructions"].items())
    results.print(f"quantized products: {', '.join(used)}")
    results.print(f"threads: {found['threads']}")
    for package, version in found["extras"].items():
        results.print(f"{package}: {version or 'not installed'}")

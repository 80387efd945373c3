"""Fails if the package's modules import each other in a cycle. `make lint` runs it.

Imports inside functions count, and those for type checking alone do not.
"""

import graphlib
import sys

import grimp


def find_cycle(package):
    graph = grimp.build_graph(package, exclude_type_checking_imports=True, cache_dir=None)

    def is_real(importer, imported):  # grimp takes the compiled module for the package's root
        lines = graph.get_import_details(importer=importer, imported=imported)
        return imported != package or not all("_native" in line["line_contents"] for line in lines)

    imports = {
        module: [m for m in graph.find_modules_directly_imported_by(module) if is_real(module, m)]
        for module in graph.modules
    }
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        return error.args[1][::-1]
    return None


if __name__ == "__main__":
    if cycle := find_cycle("twogate"):
        sys.exit(f"Import cycle: {' -> '.join(cycle)}")

"""No file imports itself by way of others. Imports inside functions and for type checkers count too."""

from graphlib import TopologicalSorter

import grimp


def test_no_file_is_part_of_an_import_cycle():
    graph = grimp.build_graph("provision", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(graph.modules) > 200

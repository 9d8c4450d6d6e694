"""The layers are in `.importlinter`. This covers the modules inside each of them."""

from graphlib import TopologicalSorter

import grimp


def test_no_module_is_part_of_an_import_cycle():
    graph = grimp.build_graph("scrapy_bcache", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())  # raises CycleError, which names the cycle
    assert order.index("scrapy_bcache.store.cache") < order.index("scrapy_bcache.crawl.driver")

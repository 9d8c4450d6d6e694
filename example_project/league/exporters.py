"""CSV that is safe to open in a spreadsheet."""

from collections.abc import Mapping
from typing import Any

from scrapy.exporters import CsvItemExporter

FORMULA_STARTS = ("=", "+", "-", "@")


class TextCsvExporter(CsvItemExporter):
    """Puts an apostrophe before text that a spreadsheet would run as a formula."""

    def serialize_field(self, field: Mapping[str, Any], name: str, value: Any) -> Any:
        cell = super().serialize_field(field, name, value)
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(FORMULA_STARTS) else cell

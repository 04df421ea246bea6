"""Converts the reference rows with fastavro or lxml: format_peers.py INPUT OUTPUT."""

import csv
import sys
from collections.abc import Iterator
from pathlib import Path

import fastavro
from lxml import etree


def csv_to_avro(source: Path, target: Path) -> None:
    with source.open(newline="", encoding="utf-8") as text, target.open("wb") as output:
        rows = csv.reader(text)
        names = next(rows)
        fields = [{"name": name, "type": ["null", "string"]} for name in names]
        records = ({n: cell or None for n, cell in zip(names, row, strict=True)} for row in rows)
        fastavro.writer(
            output, {"type": "record", "name": "r", "fields": fields}, records, "deflate"
        )


def csv_to_xml(source: Path, target: Path) -> None:
    with (
        source.open(newline="", encoding="utf-8") as text,
        etree.xmlfile(str(target), encoding="utf-8") as output,
        output.element("records"),
    ):
        rows = csv.reader(text)
        names = next(rows)
        for row in rows:
            record = etree.Element("record")
            for name, cell in zip(names, row, strict=True):
                etree.SubElement(record, name).text = cell
            output.write(record, "\n")


def avro_rows(source: Path) -> Iterator[list[str]]:
    with source.open("rb") as file:
        reader = fastavro.reader(file)
        yield [field["name"] for field in reader.writer_schema["fields"]]
        yield from (list(record.values()) for record in reader)


def xml_rows(source: Path) -> Iterator[list[str]]:
    for number, (_, record) in enumerate(etree.iterparse(str(source), tag="record")):
        if number == 0:
            yield [child.tag for child in record]
        yield [child.text for child in record]
        record.clear()
        while record.getprevious() is not None:
            del record.getparent()[0]


def main() -> None:
    source, target = map(Path, sys.argv[1:])
    if source.suffix == ".csv":
        {".avro": csv_to_avro, ".xml": csv_to_xml}[target.suffix](source, target)
    else:
        with target.open("w", newline="", encoding="utf-8") as output:
            rows = {".avro": avro_rows, ".xml": xml_rows}[source.suffix](source)
            csv.writer(output, lineterminator="\n").writerows(rows)


if __name__ == "__main__":
    main()

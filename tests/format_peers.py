"""Writes files for the binary to read, and checks those that it has written."""

import json
import sys
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path

import fastavro
import openpyxl
from lxml import etree

TEXT = ' =1+1 <&>"é\t\r\n'


def logical(stored, name, **more):
    return {"type": stored, "logicalType": name, **more}


CHAIN = {"type": "record", "name": "chain", "fields": [{"name": "next", "type": ["null", "chain"]}]}
COLUMNS = {
    "id": ("long", -(2**63), 7),
    "text": (["null", "string"], "=1+1", None),
    "flag": ("boolean", True, False),
    "ratio": ("float", 0.5, -2.0),
    "blob": ("bytes", b"\x00\xff", b"a"),
    "suit": ({"type": "enum", "name": "suit", "symbols": ["a", "b"]}, "a", "b"),
    "price": (
        logical("bytes", "decimal", precision=9, scale=2),
        Decimal("-12.30"),
        Decimal("1.28"),
    ),
    "day": (logical("int", "date"), date(1969, 12, 31), date(1, 1, 1)),
    "clock": (logical("int", "time-millis"), time(23, 59, 59, 999000), time(0)),
    "local": (
        logical("long", "local-timestamp-micros"),
        datetime(2024, 2, 29, 1, 2, 3, 4),
        datetime(2024, 2, 29, 1, 2, 3),
    ),
    "instant": (
        logical("long", "timestamp-millis"),
        datetime(1900, 1, 1, tzinfo=UTC),
        datetime(2024, 1, 1, tzinfo=UTC),
    ),
    "list": ({"type": "array", "items": "int"}, [1, -1], []),
    "map": ({"type": "map", "values": "double"}, {"k": 1.5}, {"k": 2.0}),
    "chain": (CHAIN, {"next": {"next": None}}, {"next": None}),
}
RECORDS = [{name: column[row] for name, column in COLUMNS.items()} for row in (1, 2)]


def write_avro(codec):
    fields = [{"name": name, "type": column[0]} for name, column in COLUMNS.items()]
    schema = {"type": "record", "name": "row", "namespace": "a.b", "fields": fields}
    Path("in.avsc").write_text(json.dumps(schema))
    with Path("in.avro").open("wb") as file:
        fastavro.writer(file, schema, RECORDS, codec=codec, sync_interval=1)


def read_avro():
    with Path("out.avro").open("rb") as file:
        found = list(fastavro.reader(file))
    assert found == RECORDS, found


def write_xml():
    root = etree.Element("{urn:b}all")
    etree.SubElement(etree.SubElement(root, "{urn:b}one", key=TEXT), "{urn:b}text").text = TEXT
    etree.ElementTree(root).write("in.xml", encoding="utf-16", pretty_print=True)


def read_xml():
    [record] = etree.parse("out.xml").getroot()
    assert [record.get("key"), record.findtext("{urn:a}text")] == [TEXT, TEXT]


def write_workbook():
    workbook = openpyxl.Workbook()
    workbook.active.append(["zip", "ssn", "price"])
    workbook.active.append([42, 12345678, 1.5])
    for cell, code in zip(workbook.active[2], ["00000", r"000\-00\-0000", "0.00"], strict=True):
        cell.number_format = code
    workbook.save("in.xlsx")


def read_workbook():
    workbook = openpyxl.load_workbook("out.xlsx")
    assert workbook.sheetnames == ["a", "b"]
    first, second = (dict(zip(*sheet.values, strict=True)) for sheet in workbook)
    assert list(first) == list(COLUMNS)
    assert all(cell.data_type != "f" for cell in workbook["a"][2])
    expected = {
        "id": (str(-(2**63)), 7),
        "text": ("=1+1", None),
        "flag": (True, False),
        "price": (-12.3, 1.28),
        "day": (datetime(1969, 12, 31), "0001-01-01"),
        "clock": (time(23, 59, 59, 999000), time(0)),
        "local": ("2024-02-29 01:02:03.000004", datetime(2024, 2, 29, 1, 2, 3)),
    }
    found = {name: (first[name], second[name]) for name in expected}
    assert found == expected, found


globals()[sys.argv[1]](*sys.argv[2:])

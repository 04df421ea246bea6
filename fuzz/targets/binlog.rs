//! Any part of MySQL's binary log is decoded or refused.

#![no_main]

use libfuzzer_sys::{
    arbitrary::{self, Arbitrary},
    fuzz_target,
};
use pipeline_connectors::fuzzing;

#[derive(Arbitrary, Debug)]
enum Event<'a> {
    /// The bytes of a table map, and those of its rows.
    Rows(bool, [bool; 2], &'a [u8], &'a [u8]),
    /// A sound table map for one column of this type, with its size, and then a value of that column.
    Value(u8, [u8; 2], &'a [u8]),
    Json(&'a [u8]),
    Statement(&'a str),
}

/// A column's sign, collation, name and labels.
const METADATA: &[u8] = b"\x01\x01\0\x02\x01\x2d\x04\x02\x01c\x05\x03\x01\x01a\x06\x03\x01\x01a\x0a\x01\x2d";
const JSON: u8 = 245;

fn value(kind: u8, [first, second]: [u8; 2], bytes: &[u8]) {
    let map = [&[1, kind, 2, first, second, 0], METADATA].concat();
    fuzzing::binlog::rows(false, [false, true], &map, &[&[1, 1, 0], bytes].concat());
}

fuzz_target!(|event: Event<'_>| match event {
    Event::Rows(is_mariadb, images, map, rows) => fuzzing::binlog::rows(is_mariadb, images, map, rows),
    Event::Value(kind, size, bytes) => value(kind, size, bytes),
    Event::Json(bytes) => value(JSON, [4, 0], &[&(bytes.len() as u32).to_le_bytes(), bytes].concat()),
    Event::Statement(sql) => fuzzing::binlog::statement(sql),
});

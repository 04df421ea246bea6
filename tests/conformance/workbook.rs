//! Writes records as an Excel workbook, which the product can only read.

use std::io::{Cursor, Write};

use quick_xml::escape::escape;
use zip::{ZipWriter, write::SimpleFileOptions};

use super::subject::Record;

const RELATIONSHIPS: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";

fn row<'a>(cells: impl Iterator<Item = &'a String>) -> String {
    let cell = |text: &String| format!(r#"<c t="inlineStr"><is><t>{}</t></is></c>"#, escape(text));
    format!("<row>{}</row>", cells.map(cell).collect::<String>())
}

pub fn of(records: &[Record]) -> Vec<u8> {
    let (header, rows) = (row(records[0].keys()), records.iter().map(|record| row(record.values())));
    let link = |kind: &str, target: &str| {
        format!(
            r#"<Relationships><Relationship Id="r" Type="{RELATIONSHIPS}/{kind}" Target="{target}"/></Relationships>"#
        )
    };
    let sheets = r#"<sheets><sheet name="s" sheetId="1" r:id="r"/></sheets>"#;
    let parts = [
        ("_rels/.rels", link("officeDocument", "xl/workbook.xml")),
        ("xl/workbook.xml", format!(r#"<workbook xmlns:r="{RELATIONSHIPS}">{sheets}</workbook>"#)),
        ("xl/_rels/workbook.xml.rels", link("worksheet", "worksheets/s.xml")),
        (
            "xl/worksheets/s.xml",
            format!("<worksheet><sheetData>{header}{}</sheetData></worksheet>", rows.collect::<String>()),
        ),
    ];
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in parts {
        archive.start_file(name, SimpleFileOptions::default()).unwrap();
        archive.write_all(content.as_bytes()).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

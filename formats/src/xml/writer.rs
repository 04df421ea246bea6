//! Writes XML. The draft holds the records, and gets its root when it is finished.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use pipeline_api::{
    Batch, Reason, Rejects, Result, RunError,
    format::{Compression, Draft, Encoder, Header},
};
use pipeline_data::{Fault, Value};
use regex::regex;

use super::{ATTRIBUTE_PREFIX, TEXT};

/// Whether it is a name of XML 1.0 whose prefix, if it has one, is declared.
pub(super) fn is_name(name: &str, namespaces: &BTreeMap<String, String>) -> bool {
    let local = match name.split_once(':') {
        Some((prefix, local)) if !prefix.is_empty() && namespaces.contains_key(prefix) => local,
        _ => name,
    };
    regex!(r"^[\p{L}_--[ªµº]][\p{L}\p{Nd}\p{Mn}\p{Mc}_.\-·--[ªµº]]*$").is_match(local) && name != "xmlns"
}

/// A reader would turn a line end, and in an attribute any white space, into another character.
fn escape(text: &str, is_attribute: bool, out: &mut Vec<u8>) {
    for byte in text.bytes() {
        out.extend_from_slice(match byte {
            b'&' => b"&amp;",
            b'<' => b"&lt;",
            b'>' => b"&gt;",
            b'\r' => b"&#13;",
            b'"' if is_attribute => b"&quot;",
            b'\n' if is_attribute => b"&#10;",
            b'\t' if is_attribute => b"&#9;",
            _ => std::slice::from_ref(&byte),
        });
    }
}

fn write_attribute(name: &str, value: &str, out: &mut Vec<u8>) {
    out.extend([b" ", name.as_bytes(), b"=\""].into_iter().flatten());
    escape(value, true, out);
    out.push(b'"');
}

fn write_element<'a>(
    name: &str,
    members: impl Iterator<Item = (&'a str, Value<'a>)> + Clone,
    out: &mut Vec<u8>,
) {
    out.push(b'<');
    out.extend_from_slice(name.as_bytes());
    for (name, value) in members.clone() {
        if let Some(name) = name.strip_prefix(ATTRIBUTE_PREFIX).filter(|_| !value.is_null()) {
            write_attribute(name, &value.into_text(), out);
        }
    }
    out.push(b'>');
    members
        .filter(|(name, _)| !name.starts_with(ATTRIBUTE_PREFIX))
        .for_each(|(name, value)| write_member(name, &value, out));
    out.extend([b"</", name.as_bytes(), b">"].into_iter().flatten());
}

fn write_member(name: &str, value: &Value<'_>, out: &mut Vec<u8>) {
    match value {
        Value::List(items) => items.iter().for_each(|item| write_member(name, item, out)),
        Value::Map(entries) => {
            write_element(name, entries.iter().map(|(name, value)| (name.as_str(), value.borrowed())), out)
        }
        _ if name != TEXT => write_element(name, [(TEXT, value.borrowed())].into_iter(), out),
        Value::Null => {}
        // An element with nothing in it is read as null.
        Value::String(text) if text.is_empty() => out.extend_from_slice(b"<![CDATA[]]>"),
        _ => escape(&value.borrowed().into_text(), false, out),
    }
}

pub(super) struct XmlEncoder {
    pub root: String,
    pub record: String,
    pub namespaces: BTreeMap<String, String>,
}

impl XmlEncoder {
    fn can_name(&self, name: &str) -> bool {
        name == TEXT || is_name(name.strip_prefix(ATTRIBUTE_PREFIX).unwrap_or(name), &self.namespaces)
    }

    fn flaw(&self, name: &str, value: &Value<'_>) -> Option<&'static str> {
        let is_forbidden = |character| matches!(character, '\0'..='\x08' | '\x0b' | '\x0c' | '\x0e'..='\x1f' | '\u{fffe}' | '\u{ffff}');
        match value {
            Value::String(text) => {
                text.contains(is_forbidden).then_some("XML cannot hold one of the text's control characters")
            }
            Value::List(_) | Value::Map(_) if name == TEXT || name.starts_with(ATTRIBUTE_PREFIX) => {
                Some("an attribute or an element's text cannot be a list or a map")
            }
            Value::List(items) if items.iter().any(|item| matches!(item, Value::List(_))) => {
                Some("XML has no list of lists")
            }
            Value::List(items) => items.iter().find_map(|item| self.flaw(name, item)),
            Value::Map(entries) => entries.iter().find_map(|(name, value)| {
                if self.can_name(name) {
                    self.flaw(name, value)
                } else {
                    Some("a key of the map is no name of XML")
                }
            }),
            _ => None,
        }
    }
}

impl Encoder for XmlEncoder {
    fn reject_unwritable(&self, batch: &Batch, rejects: &mut Rejects) {
        for (column, cells) in batch.columns.iter().map(|column| (column, column.cells())) {
            for row in 0..batch.len() {
                if let Some(cause) = self.flaw(&column.name, &cells.get(row)) {
                    rejects.add(row, Reason::new(Fault::new("xml", cause), Some(&column.name)));
                }
            }
        }
    }

    fn append(&self, batch: &Batch, _: &mut Header, out: &mut Vec<u8>) -> Result<()> {
        if let Some(name) = batch.field_names().find(|name| !self.can_name(name)) {
            return Err(RunError::new(format!("the field `{name}` has no name that XML allows"))
                .advise("rename it: a name starts with a letter or `_`, has no spaces, and has only a prefix from `namespaces`"));
        }
        let columns: Vec<_> = batch.columns.iter().map(|column| (column, column.cells())).collect();
        for row in 0..batch.len() {
            let present = columns.iter().filter(|(column, _)| !column.is_absent(row));
            write_element(&self.record, present.map(|(column, cells)| (&*column.name, cells.get(row))), out);
            out.push(b'\n');
        }
        Ok(())
    }

    fn finish(
        &self,
        draft: Draft<'_>,
        _: Option<Compression>,
        out: &mut (dyn Write + Send),
    ) -> io::Result<()> {
        let mut top = format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<{}", self.root).into_bytes();
        for (prefix, uri) in &self.namespaces {
            write_attribute(format!("xmlns:{prefix}").trim_end_matches(':'), uri, &mut top);
        }
        out.write_all(&top)?;
        out.write_all(b">\n")?;
        io::copy(draft.bytes, out)?;
        writeln!(out, "</{}>", self.root)
    }
}

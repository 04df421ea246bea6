//! Finds the records in a document, and checks the markup around them.

use std::collections::BTreeSet;

use encoding_rs::Encoding;
use pipeline_api::{
    Output, Result, RunError,
    format::{BatchReader, Decoder, Input},
};
use pipeline_data::{Fault, Value, nearest_typo};
use quick_xml::{
    Reader,
    events::{BytesStart, Event},
};
use regex::{bytes, regex};

use super::element::{ElementReader, MAX_DEPTH, Malformed, Naming, describe};
use crate::text::{Fields, RecordReader, RecordSyntax, TextBuffer};

/// So many names are remembered, for the message that no element is a record.
const MAX_OTHER_NAMES: usize = 20;

pub(super) struct XmlDecoder {
    /// The end of a record's path. Empty for the root's children.
    pub path: Vec<String>,
    pub naming: Naming,
}

/// A declaration that can be read as ASCII is not in UTF-16, although .NET often writes that.
fn declared_encoding(start: &[u8]) -> Option<&'static Encoding> {
    let found = bytes::regex!(r#"^\s*<\?xml[^>]*\sencoding\s*=\s*["']([\w.-]+)"#).captures(start)?;
    Encoding::for_label_no_replacement(&found[1]).map(Encoding::output_encoding)
}

impl Decoder for XmlDecoder {
    fn open(&self, input: Input) -> Result<Box<dyn BatchReader>> {
        let document = Document {
            path: self.path.clone(),
            elements: ElementReader::new(self.naming.clone()),
            ancestors: Vec::new(),
            has_root: false,
            has_ended: false,
            record_name: None,
            other_names: BTreeSet::new(),
            has_repeats: false,
            found: None,
        };
        Ok(RecordReader::boxed(TextBuffer::open_declared(input, Some(declared_encoding))?, document))
    }
}

struct Ancestor {
    tag: String,
    name: String,
    entered: usize,
}

struct Document {
    path: Vec<String>,
    elements: ElementReader,
    /// The elements that are open, the root first.
    ancestors: Vec<Ancestor>,
    has_root: bool,
    has_ended: bool,
    /// The name of the first record.
    record_name: Option<String>,
    other_names: BTreeSet<String>,
    /// Some element that is no record has come twice.
    has_repeats: bool,
    /// The record that was found last, until it is parsed.
    found: Option<Result<Fields, Fault>>,
}

/// What the markup at the start of the text has been.
enum Markup {
    Record { name: String },
    Other,
}

impl Document {
    fn is_record(&self, name: &str) -> bool {
        let Some((last, before)) = self.path.split_last() else { return self.ancestors.len() == 1 };
        let ancestors = self.ancestors.iter().rev().map(|ancestor| &ancestor.name);
        last == name && ancestors.take(before.len()).eq(before.iter().rev())
    }

    fn begin(
        &mut self,
        reader: &mut Reader<&[u8]>,
        start: &BytesStart<'_>,
        is_empty: bool,
    ) -> Result<Markup, Malformed> {
        let entered = self.elements.enter(start)?;
        let (name, _) = self.elements.name(start.name(), false);
        if self.is_record(&name) {
            self.elements.fault = None;
            let value = self.elements.read(reader, start, is_empty, self.ancestors.len());
            self.elements.leave(entered);
            let fields = match value? {
                Value::Map(fields) => fields,
                Value::Null => Vec::new(),
                text => vec![(name.clone(), text)],
            };
            self.found = Some(self.elements.fault.take().map_or(Ok(fields), Err));
            return Ok(Markup::Record { name });
        }
        if self.has_root && self.ancestors.is_empty() {
            return Err("more follows the end of the root element".into());
        } else if self.ancestors.len() == MAX_DEPTH {
            return Err(format!("elements are nested more than {MAX_DEPTH} deep"));
        }
        self.has_root = true;
        if self.other_names.len() < MAX_OTHER_NAMES || self.other_names.contains(&name) {
            self.has_repeats |= !self.other_names.insert(name.clone());
        }
        if is_empty {
            self.elements.leave(entered);
        } else {
            self.ancestors.push(Ancestor { tag: start.name().0.into(), name, entered });
        }
        Ok(Markup::Other)
    }

    /// Reads one tag, or a whole record, and returns its length. After an error it can be tried again on more text.
    fn step(&mut self, text: &[u8]) -> Result<(Markup, usize), Malformed> {
        let mut reader = Reader::from_reader(text);
        let config = reader.config_mut();
        (config.check_end_names, config.allow_unmatched_ends, config.allow_dangling_amp) =
            (false, true, true);
        let markup = match reader.read_event().map_err(|error| describe(&error))? {
            Event::Start(start) => self.begin(&mut reader, &start, false)?,
            Event::Empty(start) => self.begin(&mut reader, &start, true)?,
            Event::End(end) => {
                let closed = self.ancestors.pop_if(|open| open.tag == end.name().0);
                self.elements.leave(closed.ok_or("an end tag does not match the open element")?.entered);
                Markup::Other
            }
            Event::DocType(text) if regex!(r#"<!ATTLIST[^>]*["']"#).is_match(&text) => {
                return Err("its DOCTYPE gives attributes default values, which are not applied".into());
            }
            _ => Markup::Other,
        };
        Ok((markup, text.len() - reader.get_ref().len()))
    }

    fn note_record(&mut self, name: String, buffer: &TextBuffer) -> Result<()> {
        match &self.record_name {
            Some(first) if self.path.is_empty() && *first != name => {
                let error = buffer
                    .error(format!("line {}: the root has both `{first}` and `{name}` in it", buffer.line));
                Err(error.advise("set `record` to the name of the elements that are records"))
            }
            Some(_) => Ok(()),
            None => {
                self.record_name = Some(name);
                Ok(())
            }
        }
    }

    /// A document without records is taken for an empty one only if nothing in it looks like a record.
    fn check_end(&mut self, buffer: &TextBuffer) -> Result<()> {
        if !self.ancestors.is_empty() {
            return Err(malformed(buffer, "the document ends before its root element does"));
        }
        self.has_ended = true;
        let names = || self.other_names.iter().map(String::as_str);
        let Some(wanted) = self.path.last().filter(|_| self.record_name.is_none()) else { return Ok(()) };
        if !self.has_repeats && !self.other_names.contains(wanted) && nearest_typo(wanted, names()).is_none()
        {
            return Ok(());
        }
        let error = buffer.error(format!("no element is a `{}`", self.path.join("/")));
        Err(error
            .advise(format!("check `record`; the document has {}", names().collect::<Vec<_>>().join(", "))))
    }
}

fn malformed(buffer: &TextBuffer, cause: &str) -> RunError {
    buffer
        .error(format!("line {}: {cause}", buffer.line))
        .advise("check that the file is whole, and well-formed XML")
}

impl RecordSyntax for Document {
    const HAS_CONTEXT: bool = true;
    const SHARES_LINES: bool = true;

    fn parse(&mut self, _: &str) -> Result<Fields, Fault> {
        self.found.take().unwrap_or_else(|| Err(Fault::new("xml", "the record was not found")))
    }

    fn find_record(&mut self, buffer: &mut TextBuffer, _: &mut Output) -> Result<Option<usize>> {
        loop {
            let is_inside = !self.ancestors.is_empty();
            match buffer.skip_while(|byte| byte != b'<' && (is_inside || byte.is_ascii_whitespace()))? {
                None => return self.check_end(buffer).map(|()| None),
                Some(b'<') => {}
                Some(_) => return Err(malformed(buffer, "there is text outside the root element")),
            }
            match self.step(buffer.text()) {
                Ok((Markup::Other, length)) => buffer.consume(length),
                Ok((Markup::Record { name }, length)) => {
                    return self.note_record(name, buffer).map(|()| Some(length));
                }
                Err(cause) if buffer.is_last => return Err(malformed(buffer, &cause)),
                Err(_) if buffer.grow(1 << 20)? => {}
                Err(cause) => {
                    let advice = "check that it is well-formed XML; for so large an element, set `record` to a smaller one, or raise `max_record_bytes`";
                    return Err(malformed(buffer, &format!("{cause}, within {} bytes", buffer.max_held()))
                        .advise(advice));
                }
            }
        }
    }

    fn expects_more(&self) -> bool {
        !self.has_ended
    }
}

//! Turns one element, with all that is inside it, into a value.

use std::collections::BTreeMap;

use pipeline_api::MAX_FIELDS;
use pipeline_data::{Fault, Value};
use quick_xml::{
    Reader, XmlVersion,
    escape::resolve_xml_entity,
    events::{BytesRef, BytesStart, Event},
    name::{PrefixDeclaration, QName},
};
use twox_hash::XxHash3_64;

use super::TEXT;
use crate::text::Fields;

pub(super) const MAX_DEPTH: usize = 127;
const MAX_BINDINGS: usize = 1000;
const USUAL_MEMBERS: usize = 16;
const SCHEMA_INSTANCE: &str = "http://www.w3.org/2001/XMLSchema-instance";

/// Each field has the meaning of the setting with its name.
#[derive(Clone)]
pub(super) struct Naming {
    pub attribute_prefix: String,
    pub lists: Vec<String>,
    pub namespaces: BTreeMap<String, String>,
}

/// Why the document cannot be followed any further. It quotes no value.
pub(super) type Malformed = String;

pub(super) fn describe(error: &quick_xml::Error) -> Malformed {
    match error {
        quick_xml::Error::Encoding(_) => {
            "it has bytes that its encoding lacks; set `encoding`, such as windows-1252".into()
        }
        quick_xml::Error::Syntax(error) => error.to_string(),
        _ => "the markup is malformed".into(),
    }
}

struct Binding {
    prefix: String,
    /// A hash of the URI.
    namespace: u64,
    /// The prefix that the pipeline gives the namespace.
    alias: Option<String>,
}

/// The children and the attributes of one element.
#[derive(Default)]
struct Members {
    fields: Fields,
    /// For each field its namespace, or `None` for an attribute.
    namespaces: Vec<Option<u64>>,
}

pub(super) struct ElementReader {
    naming: Naming,
    /// The namespaces that are declared at this point, the innermost last.
    bindings: Vec<Binding>,
    /// The first flaw of the record that leaves its end in no doubt.
    pub fault: Option<Fault>,
}

impl ElementReader {
    pub(super) fn new(naming: Naming) -> Self {
        Self { naming, bindings: Vec::new(), fault: None }
    }

    fn flaw(&mut self, cause: impl Into<String>) {
        self.fault.get_or_insert_with(|| Fault::new("xml", cause));
    }

    /// Takes in the namespaces that a tag declares. Returns what to pass to [`Self::leave`] at the element's end.
    pub(super) fn enter(&mut self, start: &BytesStart<'_>) -> Result<usize, Malformed> {
        let before = self.bindings.len();
        if start.attributes_raw().is_empty() || !start.attributes_raw().contains("xmlns") {
            return Ok(before);
        }
        for attribute in start.attributes().flatten() {
            let prefix = match attribute.key.as_namespace_binding() {
                Some(PrefixDeclaration::Default) => "",
                Some(PrefixDeclaration::Named(prefix)) => prefix,
                None => continue,
            };
            let uri = attribute.normalized_value(XmlVersion::Implicit1_0).unwrap_or(attribute.value.clone());
            let alias = self.naming.namespaces.iter().find(|(own, known)| **known == uri && !own.is_empty());
            self.bindings.push(Binding {
                prefix: prefix.into(),
                namespace: namespace_id(&uri),
                alias: alias.map(|(own, _)| own.clone()),
            });
        }
        if self.bindings.len() > MAX_BINDINGS {
            Err(format!("more than {MAX_BINDINGS} namespaces are declared"))
        } else {
            Ok(before)
        }
    }

    pub(super) fn leave(&mut self, entered: usize) {
        self.bindings.truncate(entered);
    }

    /// The name as the pipeline knows it, and its namespace. The default namespace does not apply to an attribute.
    pub(super) fn name(&self, QName(name): QName<'_>, is_attribute: bool) -> (String, u64) {
        // Names are too short for a searcher to pay.
        let colon = name.bytes().position(|byte| byte == b':');
        let (prefix, local) = colon.map_or(("", name), |colon| (&name[..colon], &name[colon + 1..]));
        let binding = self.bindings.iter().rev().find(|binding| binding.prefix == prefix);
        match binding.filter(|_| !(is_attribute && prefix.is_empty())) {
            Some(Binding { alias: Some(alias), namespace, .. }) => (format!("{alias}:{local}"), *namespace),
            Some(binding) => (local.into(), binding.namespace),
            None => (local.into(), namespace_id(prefix)),
        }
    }

    fn add(&mut self, members: &mut Members, name: String, namespace: Option<u64>, value: Value<'static>) {
        let Some(place) = members.fields.iter().rposition(|(known, _)| *known == name) else {
            if members.fields.len() == MAX_FIELDS {
                return self.flaw(format!("an element has more than {MAX_FIELDS} different names in it"));
            }
            if members.fields.is_empty() {
                members.fields.reserve(USUAL_MEMBERS);
                members.namespaces.reserve(USUAL_MEMBERS);
            }
            let is_listed = namespace.is_some() && self.naming.lists.contains(&name);
            members.fields.push((name, if is_listed { Value::List(vec![value]) } else { value }));
            return members.namespaces.push(namespace);
        };
        if namespace.is_none() || members.namespaces[place] != namespace {
            return self.flaw(format!(
                "two things are named `{name}`; tell them apart with `namespaces` or `attribute_prefix`"
            ));
        }
        match &mut members.fields[place].1 {
            Value::List(items) => items.push(value),
            first => *first = Value::List(vec![std::mem::take(first), value]),
        }
    }

    /// Returns whether the element is marked as null.
    fn add_attributes(&mut self, start: &BytesStart<'_>, members: &mut Members) -> bool {
        let mut is_nil = false;
        for attribute in start.attributes() {
            let Some((attribute, Ok(value))) =
                attribute.as_ref().ok().map(|own| (own, own.normalized_value(XmlVersion::Implicit1_0)))
            else {
                self.flaw("an attribute is malformed or repeated, or has an entity other than XML's own");
                break;
            };
            let (name, namespace) = self.name(attribute.key, true);
            if attribute.key.0.ends_with(":nil") && namespace == namespace_id(SCHEMA_INSTANCE) {
                is_nil = matches!(value.trim(), "true" | "1");
            } else if attribute.key.as_namespace_binding().is_none() {
                let name = format!("{}{name}", self.naming.attribute_prefix);
                self.add(members, name, None, value.into_owned().into());
            }
        }
        is_nil
    }

    fn add_reference(&mut self, reference: &BytesRef<'_>, text: &mut String) {
        match (reference.resolve_char_ref(), resolve_xml_entity(reference)) {
            (Ok(Some(character)), _) => text.push(character),
            (_, Some(known)) => text.push_str(known),
            _ => self.flaw("it refers to an entity other than XML's own five, and none is expanded"),
        }
    }

    /// Reads up to the end of the element that `start` begins, whose namespaces have been entered. `is_empty` says that
    /// the tag has ended it too.
    pub(super) fn read(
        &mut self,
        reader: &mut Reader<&[u8]>,
        start: &BytesStart<'_>,
        is_empty: bool,
        depth: usize,
    ) -> Result<Value<'static>, Malformed> {
        if depth > MAX_DEPTH {
            return Err(format!("elements are nested more than {MAX_DEPTH} deep"));
        }
        let (mut members, mut text) = (Members::default(), String::new());
        let is_nil = !start.attributes_raw().is_empty() && self.add_attributes(start, &mut members);
        let (mut has_children, mut has_section) = (false, false);
        let mut has_ended = is_empty;
        while !has_ended {
            let event = reader.read_event().map_err(|error| describe(&error))?;
            match &event {
                Event::Start(child) | Event::Empty(child) => {
                    let entered = self.enter(child)?;
                    let (name, namespace) = self.name(child.name(), false);
                    let value = self.read(reader, child, matches!(event, Event::Empty(_)), depth + 1)?;
                    self.leave(entered);
                    self.add(&mut members, name, Some(namespace), value);
                    has_children = true;
                }
                Event::Text(part) => {
                    if part.starts_with('&') {
                        self.flaw("it has an `&` that is not written as `&amp;`");
                    }
                    match part.bytes().any(|byte| byte == b'\r') {
                        true => text.push_str(&part.xml10_content()),
                        false if text.is_empty() => text = (**part).to_owned(),
                        false => text.push_str(part),
                    }
                }
                Event::CData(part) => {
                    has_section = true;
                    text.push_str(&part.xml10_content());
                }
                Event::GeneralRef(reference) => self.add_reference(reference, &mut text),
                Event::End(end) if end.name() == start.name() => has_ended = true,
                Event::End(_) | Event::Eof => return Err("an element is not closed".into()),
                Event::Comment(_) | Event::PI(_) | Event::Decl(_) | Event::DocType(_) => {}
            }
        }
        let is_blank = if has_children {
            text.trim_ascii().is_empty()
        } else {
            text.is_empty() && (is_nil || !has_section)
        };
        if members.fields.is_empty() {
            return Ok(if is_blank { Value::Null } else { text.into() });
        }
        if !is_blank {
            members.fields.push((TEXT.into(), text.into()));
        }
        Ok(Value::Map(members.fields))
    }
}

fn namespace_id(uri: &str) -> u64 {
    if uri.is_empty() { 0 } else { XxHash3_64::oneshot(uri.as_bytes()) }
}

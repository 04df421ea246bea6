//! Makes a record of a line of the error output.

use std::{collections::BTreeMap, sync::Arc};

use pipeline_api::{Batch, Limits, ProcessorProperties, Result, RowsBuilder, RunError, Source};
use pipeline_data::{Classification, Column, Conversion, Masking, Notation, Value, same_name};
use serde::Deserialize;
use serde_json::{Map, Value as Json};

use crate::state::records::{
    reject::Route,
    reject_line::{Edit, RejectHeader},
};

#[derive(Clone)]
pub(super) struct ErrorRecord {
    pub header: RejectHeader,
    pub record: Option<Map<String, Json>>,
    /// The input that never became a record.
    pub text: Option<String>,
    /// `None` if the line has no id by which to tell.
    pub edit: Option<Edit>,
    /// Such as `line 2 of fixed.jsonl`.
    pub place: String,
}

type NamedValues = Vec<(String, Value<'static>)>;

impl ErrorRecord {
    /// `None` if the text is no error record. The parser's own message may quote a value.
    pub(super) fn parse(text: &str, place: String) -> Option<Self> {
        #[derive(Default, Deserialize)]
        struct Content {
            text: Option<String>,
            record: Option<Map<String, Json>>,
        }
        let header = RejectHeader::parse(text).ok()?;
        let edit = header.edit_of(text);
        // A record as it was published may be nested too deeply to be read back, and its source may still have it.
        let content = serde_json::from_str::<Content>(text).ok();
        let Content { record, text } =
            content.or_else(|| (edit == Some(Edit::None)).then(Content::default))?;
        Some(Self { edit, header, record, text, place })
    }

    pub(super) fn is_edited(&self) -> bool {
        self.edit == Some(Edit::Record)
    }

    /// The text, if the user has edited that.
    pub(super) fn corrected_text(&self) -> Option<&str> {
        self.text.as_deref().filter(|_| self.is_edited() && self.record.is_none())
    }

    /// The withheld fields and attributes that no correction has supplied.
    pub(super) fn lacking(&self) -> Vec<&str> {
        let is_supplied = |name: &str| self.record.iter().flat_map(Map::keys).any(|own| same_name(own, name));
        self.header.withheld.iter().map(String::as_str).filter(|name| !is_supplied(name)).collect()
    }

    /// An error says why no record can be made of the values that the line has.
    pub(super) fn check_values(&self) -> Result<(), String> {
        if self.record.is_none() {
            return Err("they never became records, so they can be corrected only in their source".into());
        }
        self.fields().and(self.typed(&self.header.hints.attributes, "@")).map(drop)
    }

    /// Gives the values their types back. A hint is either the name of a type, or the value itself, encoded in hex.
    fn typed<'a>(
        &self,
        values: impl IntoIterator<Item = (&'a String, &'a Json)>,
        prefix: &str,
    ) -> Result<NamedValues, String> {
        let typed = |(name, json): (&String, &Json)| {
            let value = Value::from_json(json.clone());
            let value = match self.header.hints.types.get(&format!("{prefix}{name}")) {
                None => Some(value),
                Some(kind) if let Ok(kind) = kind.parse() => Conversion::to(kind).value(value).ok(),
                Some(encoded) => Some(decoded(encoded, json).unwrap_or(value)),
            };
            let mistyped = || format!("`{name}` in {} does not have the type that it had", self.place);
            Ok((name.clone(), value.ok_or_else(mistyped)?))
        };
        values.into_iter().map(typed).collect()
    }

    fn fields(&self) -> Result<NamedValues, String> {
        self.typed(self.record.iter().flatten(), "")
    }

    /// They include the record's numbers in the deduplicators that must see it again.
    fn attributes(&self, route: &Route) -> Result<NamedValues, String> {
        let mut attributes = self.typed(&self.header.hints.attributes, "@")?;
        attributes.extend(route.forgotten_by.iter().map(|stage| {
            let number = self.header.hints.numbers.get(stage).map_or(-1, |number| *number as i64);
            (format!("{}{stage}", ProcessorProperties::NUMBER_ATTRIBUTE), Value::Long(number))
        }));
        Ok(attributes)
    }

    /// The fields by which the record's row can be found in its table, and their values as text.
    pub(super) fn key(&self) -> Option<(Vec<String>, Vec<Option<String>>)> {
        let (fields, key) = (self.fields().ok()?, &self.header.hints.key);
        let value = |name: &String| Some(key_text(fields.iter().find(|(own, _)| own == name)?.1.borrowed()));
        let values = key.iter().map(value).collect::<Option<Vec<_>>>()?;
        (!values.is_empty()).then(|| (key.clone(), values))
    }

    /// The line's record, with what it lacks taken from `original`: the record as its source gives it to the same
    /// stage. That also has the attributes, and the tags of the withheld fields.
    pub(super) fn completed(&self, original: &Batch, source: &Arc<Source>, route: &Route) -> Result<Batch> {
        let mut batch = rebuild_records(&[self], source, route)?.pop().unwrap_or_default();
        let is_withheld = |name: &str| self.header.withheld.iter().any(|withheld| same_name(withheld, name));
        for theirs in
            original.columns.iter().filter(|column| column.tag.is_some() || is_withheld(&column.name))
        {
            match batch.columns.iter_mut().find(|own| same_name(&own.name, &theirs.name)) {
                Some(own) if theirs.tag.is_some() => {
                    (own.tag, own.declared) = (theirs.tag.clone(), theirs.declared.clone());
                }
                None if is_withheld(&theirs.name) => batch.columns.push(theirs.clone()),
                _ => {}
            }
        }
        let place =
            |own: &Column| original.columns.iter().position(|theirs| same_name(&own.name, &theirs.name));
        batch.columns.sort_by_key(|own| place(own).unwrap_or(usize::MAX));
        let is_hidden = |column: &Column| column.name.starts_with('\0');
        batch.attributes.retain(is_hidden);
        batch.attributes.extend(original.attributes.iter().filter(|column| !is_hidden(column)).cloned());
        Ok(batch)
    }
}

/// The nested value that a hint encodes, unless the record has been given another.
fn decoded(encoded: &str, json: &Json) -> Option<Value<'static>> {
    let value = Value::decode(&hex::decode(encoded).ok()?)?.into_owned();
    let mut written = Vec::new();
    value.write_json(&mut written);
    (serde_json::from_slice::<Json>(&written).ok()? == *json).then_some(value)
}

pub(super) fn key_text(value: Value<'_>) -> Option<String> {
    (!value.is_null()).then(|| value.into_text().into_owned())
}

/// Makes batches of the lines' records, with the tags, notations and masks that they had.
pub(super) fn rebuild_records(
    mut lines: &[&ErrorRecord],
    source: &Arc<Source>,
    route: &Route,
) -> Result<Vec<Batch>> {
    let mut batches = Vec::new();
    while let Some(ErrorRecord { header: first, .. }) = lines.first() {
        let mut fields = RowsBuilder::default();
        let mut attributes = RowsBuilder::default();
        let mut positions = Vec::new();
        for line in lines.iter().take(Limits::default().batch_rows) {
            let line_fields = line.fields().map_err(RunError::new)?;
            let line_attributes = line.attributes(route).map_err(RunError::new)?;
            let RejectHeader { hints, withheld, position, .. } = &line.header;
            let has_same_labels = hints.sensitive == first.hints.sensitive
                && hints.masks == first.hints.masks
                && hints.notations == first.hints.notations
                && *withheld == first.withheld;
            if !(positions.is_empty() || has_same_labels && fields.suits(&line_fields)) {
                break;
            }
            fields
                .push(&line_fields)
                .and(attributes.push(&line_attributes))
                .map_err(|fault| RunError::new(fault.to_string()))?;
            positions.push(*position);
        }
        let labelled = |columns: Vec<Column>, prefix: &str| {
            columns.into_iter().map(|column| with_labels(column, prefix, first)).collect()
        };
        lines = &lines[positions.len()..];
        let mut batch = Batch::new(labelled(fields.finish(), ""), source.clone(), positions);
        batch.attributes = labelled(attributes.finish(), "@");
        batch.is_sparse = first.hints.sparse;
        batches.push(batch);
    }
    Ok(batches)
}

fn label_of<'a, T>(labels: &'a BTreeMap<String, T>, name: &str) -> Option<&'a T> {
    labels.get(name).or_else(|| Some(labels.iter().find(|(own, _)| same_name(own, name))?.1))
}

/// Restores a column's tag, notation and masks. The hints have the column's name with `prefix` before it.
fn with_labels(mut column: Column, prefix: &str, header: &RejectHeader) -> Column {
    let (name, hints) = (format!("{prefix}{}", column.name), &header.hints);
    // A correction may supply a value that was withheld.
    if header.withheld.iter().any(|withheld| same_name(withheld, &name)) {
        column.tag = Some(column.name.as_ref().into());
    }
    if let Some(declared) = label_of(&hints.sensitive, &name) {
        column.tag = Some(column.name.as_ref().into());
        column.declared = declared.as_deref().map(Classification::from_label);
    }
    if let Some(label) = hints.notations.get(&name) {
        column = column.with_notation(Notation::from_label(label));
    }
    column.masking = hints.masks.get(&name).map(|rules| Masking {
        may_collide: false,
        fits_source_type: false,
        original_tag: None,
        fingerprints: rules.split(' ').map(str::to_owned).collect(),
    });
    column
}

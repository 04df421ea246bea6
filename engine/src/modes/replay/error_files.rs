//! Reads the error output's lines back as records.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    io::{BufRead, BufReader},
    sync::Arc,
};

use pipeline_api::{Batch, Limits, Output, Result, RowsBuilder, RunError, Source};
use pipeline_data::{Classification, Column, Conversion, Masking, Notation, Value};
use serde::Deserialize;
use serde_json::{Map, Value as Json};

use crate::{
    plan::definition::Definition,
    state::records::{
        reject::{RejectCause, RejectGroup},
        reject_line::{RejectHeader, ReplayHints},
    },
};

#[derive(Deserialize)]
struct LineContent {
    record: Option<Map<String, Json>>,
    #[serde(default)]
    withheld: Vec<String>,
}

pub(super) struct RejectLine {
    position: u64,
    content: LineContent,
    hints: ReplayHints,
}

type NamedValues = Vec<(String, Value<'static>)>;

impl RejectLine {
    /// An error says why the line is not enough to rebuild its record.
    pub(super) fn check_is_complete(&self) -> Result<(), String> {
        let LineContent { record, withheld } = &self.content;
        if record.is_none() {
            return Err("they never became records".into());
        }
        if !withheld.is_empty() {
            return Err(format!("`{}` was withheld from the error output", withheld.join("`, `")));
        }
        self.fields().and(self.attributes()).map(drop)
    }

    /// Gives the values their types back. A hint is either the name of a type, or the value itself, encoded in hex.
    fn typed(&self, values: &Map<String, Json>, prefix: &str) -> Result<NamedValues, String> {
        let typed = |(name, json): (&String, &Json)| {
            let value = Value::from_json(json.clone());
            let value = match self.hints.types.get(&format!("{prefix}{name}")) {
                None => Some(value),
                Some(kind) if let Ok(kind) = kind.parse() => Conversion::to(kind).value(value).ok(),
                Some(encoded) => {
                    hex::decode(encoded).ok().and_then(|bytes| Some(Value::decode(&bytes)?.into_owned()))
                }
            };
            Ok((
                name.clone(),
                value.ok_or_else(|| format!("`{name}` in the error output no longer has its type"))?,
            ))
        };
        values.iter().map(typed).collect()
    }

    fn fields(&self) -> Result<NamedValues, String> {
        self.content.record.as_ref().map_or(Ok(Vec::new()), |record| self.typed(record, ""))
    }

    fn attributes(&self) -> Result<NamedValues, String> {
        self.typed(&self.hints.attributes, "@")
    }

    /// The fields by which the record's row can be found in its table, and their values as text.
    pub(super) fn key(&self) -> Option<(Vec<String>, Vec<Option<String>>)> {
        let fields = self.fields().ok()?;
        let value = |name: &String| Some(key_text(fields.iter().find(|(own, _)| own == name)?.1.borrowed()));
        let values = self.hints.key.iter().map(value).collect::<Option<Vec<_>>>()?;
        (!values.is_empty()).then(|| (self.hints.key.clone(), values))
    }
}

pub(super) fn key_text(value: Value<'_>) -> Option<String> {
    (!value.is_null()).then(|| value.into_text().into_owned())
}

/// Makes batches of the lines' records, with the tags, notations and masks that they had.
pub(super) fn rebuild_records(mut lines: &[&RejectLine], group: &RejectGroup) -> Result<Vec<Output>> {
    let source = Arc::new(Source { is_error_output: true, ..group.source.clone() });
    let mut outputs = Vec::new();
    while let Some(first) = lines.first() {
        let hints = &first.hints;
        let mut fields = RowsBuilder::default();
        let mut attributes = RowsBuilder::default();
        let mut positions = Vec::new();
        for line in lines.iter().take(Limits::default().batch_rows) {
            let line_fields = line.fields().map_err(RunError::new)?;
            let line_attributes = line.attributes().map_err(RunError::new)?;
            let has_same_labels = line.hints.sensitive == hints.sensitive
                && line.hints.masks == hints.masks
                && line.hints.notations == hints.notations;
            if !(positions.is_empty() || has_same_labels && fields.suits(&line_fields)) {
                break;
            }
            fields
                .push(&line_fields)
                .and(attributes.push(&line_attributes))
                .map_err(|fault| RunError::new(fault.to_string()))?;
            positions.push(line.position);
        }
        let labelled = |columns: Vec<Column>, prefix: &str| {
            columns.into_iter().map(|column| with_labels(column, prefix, hints)).collect()
        };
        lines = &lines[positions.len()..];
        let mut batch = Batch::new(labelled(fields.finish(), ""), source.clone(), positions);
        batch.attributes = labelled(attributes.finish(), "@");
        batch.is_sparse = hints.sparse;
        outputs.push_mut(Output::default()).emit(batch);
    }
    Ok(outputs)
}

/// Restores a column's tag, notation and masks. The hints have the column's name with `prefix` before it.
fn with_labels(mut column: Column, prefix: &str, hints: &ReplayHints) -> Column {
    let name = format!("{prefix}{}", column.name);
    if let Some(declared) = hints.sensitive.get(&name) {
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

type LinesByPosition = BTreeMap<u64, Vec<RejectLine>>;
/// By the name of the source, and the cause.
type LinesByGroup = HashMap<(String, RejectCause), LinesByPosition>;

/// The files of the error output, each read when it is first needed.
pub(super) struct ErrorFiles<'a> {
    definition: &'a Definition,
    wanted: HashSet<(&'a str, &'a RejectCause)>,
    read: HashMap<String, Result<LinesByGroup, String>>,
}

impl<'a> ErrorFiles<'a> {
    pub(super) fn new(definition: &'a Definition, groups: &'a [RejectGroup]) -> Self {
        let wanted = groups.iter().map(|group| (group.source.name.as_str(), &group.cause)).collect();
        Self { definition, wanted, read: HashMap::new() }
    }

    /// The group's lines. An error says why their file cannot be read.
    pub(super) fn lines(&mut self, group: &RejectGroup) -> Result<&LinesByPosition, &str> {
        if !self.read.contains_key(&group.location) {
            let by_group = self.read_file(&group.location).map_err(|error| error.message);
            self.read.insert(group.location.clone(), by_group);
        }
        const NONE: &LinesByPosition = &BTreeMap::new();
        let by_group = self.read[&group.location].as_ref().map_err(String::as_str)?;
        Ok(by_group.get(&(group.source.name.clone(), group.cause.clone())).unwrap_or(NONE))
    }

    fn read_file(&self, location: &str) -> Result<LinesByGroup> {
        let mut by_group = LinesByGroup::new();
        let file = BufReader::new(self.definition.storage_prefix(location)?.open("")?);
        for (number, text) in (1..).zip(file.lines()) {
            let text = text.map_err(RunError::io("read", location))?;
            let text = text.trim_start_matches('\u{feff}');
            if text.trim().is_empty() {
                continue;
            }
            // The parser's own message may quote a value.
            let damaged = |_| RunError::new(format!("line {number} of {location} is no error record"));
            let RejectHeader { source, position, cause, hints, .. } =
                RejectHeader::parse(text).map_err(damaged)?;
            if self.wanted.contains(&(source.as_str(), &cause)) {
                let line =
                    RejectLine { position, content: serde_json::from_str(text).map_err(damaged)?, hints };
                by_group.entry((source, cause)).or_default().entry(position).or_default().push(line);
            }
        }
        Ok(by_group)
    }
}

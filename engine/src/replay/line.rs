//! Reads the error output's lines back as records.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    io::{BufRead, BufReader},
    sync::Arc,
};

use indexmap::IndexMap;
use pipeline_api::{Batch, Limits, Output, Result, RowsBuilder, RunError};
use pipeline_data::{Column, Conversion, Declared, Masking, Notation, Value};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Map, Value as Json};

use super::{Group, register::Cause};
use crate::Definition;

/// A line's `replay`, as [`crate::rejection`] writes it.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Extras {
    pub lines: Option<u64>,
    key: Vec<String>,
    types: HashMap<String, String>,
    notations: HashMap<String, String>,
    masks: HashMap<String, String>,
    sensitive: IndexMap<String, Option<String>>,
    attributes: Map<String, Json>,
    sparse: bool,
}

pub(super) struct Heading {
    pub source: String,
    pub position: u64,
    pub cause: Cause,
    pub replay: Extras,
    /// The line has the record, with none of its values withheld.
    pub is_whole: bool,
}

impl Heading {
    pub(super) fn parse(line: &str) -> serde_json::Result<Self> {
        // Not flattened, so that the record is skipped instead of being built.
        #[derive(Deserialize)]
        struct Flat {
            #[serde(alias = "file")]
            source: String,
            #[serde(alias = "line")]
            row: u64,
            stage: String,
            field: Option<String>,
            code: String,
            cause: String,
            #[serde(default)]
            replay: Extras,
            record: Option<IgnoredAny>,
            #[serde(default)]
            withheld: Vec<IgnoredAny>,
        }
        let Flat { source, row, stage, field, code, cause, replay, record, withheld } =
            serde_json::from_str(line)?;
        let is_whole = record.is_some() && withheld.is_empty();
        Ok(Self { source, position: row, cause: Cause { stage, field, code, cause }, replay, is_whole })
    }
}

#[derive(Deserialize)]
struct Content {
    record: Option<Map<String, Json>>,
    #[serde(default)]
    withheld: Vec<String>,
}

pub(super) struct Line {
    position: u64,
    content: Content,
    extras: Extras,
}

type Entries = Vec<(String, Value<'static>)>;

impl Line {
    /// Why it is not enough to make the record again.
    pub(super) fn lack(&self) -> Option<String> {
        match &self.content {
            Content { record: None, .. } => Some("they never became records".into()),
            Content { withheld, .. } if !withheld.is_empty() => {
                Some(format!("`{}` was withheld from the error output", withheld.join("`, `")))
            }
            _ => self.fields().and(self.attributes()).err(),
        }
    }

    fn typed(&self, values: &Map<String, Json>, prefix: &str) -> Result<Entries, String> {
        let typed = |(name, json): (&String, &Json)| {
            let value = Value::from_json(json.clone());
            let value = match self.extras.types.get(&format!("{prefix}{name}")) {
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

    fn fields(&self) -> Result<Entries, String> {
        self.content.record.as_ref().map_or(Ok(Vec::new()), |record| self.typed(record, ""))
    }

    fn attributes(&self) -> Result<Entries, String> {
        self.typed(&self.extras.attributes, "@")
    }

    /// The fields by which its row can be found in its table, and their values as text.
    pub(super) fn key(&self) -> Option<(Vec<String>, Vec<Option<String>>)> {
        let fields = self.fields().ok()?;
        let value = |name: &String| Some(key_text(fields.iter().find(|(own, _)| own == name)?.1.borrowed()));
        let values = self.extras.key.iter().map(value).collect::<Option<Vec<_>>>()?;
        (!values.is_empty()).then(|| (self.extras.key.clone(), values))
    }
}

pub(super) fn key_text(value: Value<'_>) -> Option<String> {
    (!value.is_null()).then(|| value.into_text().into_owned())
}

/// The lines' records in batches, tagged as they were.
pub(super) fn outputs(mut lines: &[&Line], group: &Group) -> Result<Vec<Output>> {
    let (source, mut outputs) =
        (Arc::new(pipeline_api::Source { is_error_output: true, ..group.source.clone() }), Vec::new());
    while let Some(first) = lines.first() {
        let (mut fields, mut attributes, mut positions) =
            (RowsBuilder::default(), RowsBuilder::default(), Vec::new());
        for line in lines.iter().take(Limits::default().batch_rows) {
            let (own, header) =
                (line.fields().map_err(RunError::new)?, line.attributes().map_err(RunError::new)?);
            if !positions.is_empty()
                && (!fields.suits(&own)
                    || line.extras.sensitive != first.extras.sensitive
                    || line.extras.masks != first.extras.masks
                    || line.extras.notations != first.extras.notations)
            {
                break;
            }
            fields
                .push(&own)
                .and(attributes.push(&header))
                .map_err(|fault| RunError::new(fault.to_string()))?;
            positions.push(line.position);
        }
        let tagged = |columns: Vec<Column>, prefix: &str| {
            let tag = |column: Column| match first.extras.sensitive.get(&format!("{prefix}{}", column.name)) {
                Some(entry) => Column {
                    tag: Some(column.name.as_ref().into()),
                    declared: entry.as_deref().map(Declared::from_label),
                    ..column
                },
                None => column,
            };
            let noted = |column: Column| match first.extras.notations.get(&format!("{prefix}{}", column.name))
            {
                Some(label) => column.with_notation(Notation::from_label(label)),
                None => column,
            };
            let masked = |column: Column| {
                let masking =
                    first.extras.masks.get(&format!("{prefix}{}", column.name)).map(|rules| Masking {
                        can_merge: false,
                        keeps_shape: false,
                        former_tag: None,
                        fingerprints: rules.split(' ').map(str::to_owned).collect(),
                    });
                Column { masking, ..column }
            };
            columns.into_iter().map(tag).map(noted).map(masked).collect()
        };
        lines = &lines[positions.len()..];
        let mut batch = Batch::new(tagged(fields.finish(), ""), source.clone(), positions);
        (batch.attributes, batch.is_sparse) = (tagged(attributes.finish(), "@"), first.extras.sparse);
        outputs.push_mut(Output::default()).emit(batch);
    }
    Ok(outputs)
}

type ByPosition = BTreeMap<u64, Vec<Line>>;
type Sorted = HashMap<(String, Cause), ByPosition>;

/// The files of the error output, each read when it is first needed.
pub(super) struct ErrorFiles<'a> {
    definition: &'a Definition,
    wanted: HashSet<(&'a str, &'a Cause)>,
    read: HashMap<String, Result<Sorted, String>>,
}

impl<'a> ErrorFiles<'a> {
    pub(super) fn new(definition: &'a Definition, groups: &'a [Group]) -> Self {
        let wanted = groups.iter().map(|group| (group.source.name.as_str(), &group.cause)).collect();
        Self { definition, wanted, read: HashMap::new() }
    }

    /// An error says why the file cannot be read.
    pub(super) fn lines(&mut self, group: &Group) -> Result<&ByPosition, &str> {
        if !self.read.contains_key(&group.location) {
            let sorted = self.sort(&group.location).map_err(|error| error.message);
            self.read.insert(group.location.clone(), sorted);
        }
        const NONE: &ByPosition = &BTreeMap::new();
        let sorted = self.read[&group.location].as_ref().map_err(String::as_str)?;
        Ok(sorted.get(&(group.source.name.clone(), group.cause.clone())).unwrap_or(NONE))
    }

    fn sort(&self, location: &str) -> Result<Sorted> {
        let mut sorted = Sorted::new();
        let file = BufReader::new(self.definition.storage_prefix(location)?.open("")?);
        for (number, text) in (1..).zip(file.lines()) {
            let text = text.map_err(RunError::io("read", location))?;
            let text = text.trim_start_matches('\u{feff}');
            if text.trim().is_empty() {
                continue;
            }
            // The parser's own message may quote a value.
            let damaged = |_| RunError::new(format!("line {number} of {location} is no error record"));
            let Heading { source, position, cause, replay, .. } = Heading::parse(text).map_err(damaged)?;
            if self.wanted.contains(&(source.as_str(), &cause)) {
                let line =
                    Line { position, content: serde_json::from_str(text).map_err(damaged)?, extras: replay };
                sorted.entry((source, cause)).or_default().entry(position).or_default().push(line);
            }
        }
        Ok(sorted)
    }
}

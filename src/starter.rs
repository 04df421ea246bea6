//! Writes pipelines for people to edit.

use std::{io::Write, path::Path};

use pipeline_connectors::{Endpoint, endpoint};
use pipeline_engine::{Batch, Definition, Environment, RunError, Stop};
use pipeline_expression::{Conversion, Decimal, FieldPath, Type, Value};
use serde_json::{Map, Value as Json, json};

use crate::{arguments::invocation, catalog::CATALOG, commands::Failure};

const SAMPLE_ROWS: usize = 100_000;

/// A setting that stands for just this text.
pub fn literal(text: &str) -> String {
    text.replace("${", "${'$'}{")
}

/// Null, which makes the parameter required, for a connection that must not be saved.
pub fn connection_default(connection: &str, endpoint: &Endpoint) -> Json {
    if endpoint.may_hold_password { Json::Null } else { literal(connection).into() }
}

pub fn write_new(path: &Path, text: &str) -> Result<(), Failure> {
    if path.exists() {
        return Err(Failure::usage(format!("{} exists already; choose another place", path.display())));
    }
    let write = || {
        path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        std::fs::File::create_new(path)?.write_all(text.as_bytes())
    };
    Ok(write().map_err(RunError::io("write", path))?)
}

/// What a field's values have shown so far.
struct Evidence {
    /// Of the values that aren't text.
    own: Option<Type>,
    /// The types that every text converts to exactly, the narrowest first.
    candidates: Vec<Conversion>,
    has_text: bool,
    scale: u8,
    whole_digits: u8,
}

impl Evidence {
    fn new() -> Self {
        let kinds = [
            Type::Long,
            Type::Decimal(None),
            Type::Boolean,
            Type::Date,
            Type::Time,
            Type::Zoned,
            Type::DateTime,
        ];
        Self {
            own: None,
            candidates: kinds.map(Conversion::to).into(),
            has_text: false,
            scale: 0,
            whole_digits: 1,
        }
    }

    fn add(&mut self, value: Value<'_>) {
        let number = match &value {
            Value::String(text) if text.trim().is_empty() => None,
            Value::String(text) => {
                let (text, number) = (text.trim(), Decimal::parse(text.trim()));
                // A code such as `007` or `+353` would lose part of itself as a number.
                let is_number = number.is_some_and(|number| number.to_string() == text);
                let has_zone =
                    text.ends_with('Z') || text.get(16..).is_some_and(|rest| rest.contains(['+', '-']));
                self.has_text = true;
                self.candidates.retain(|candidate| {
                    let may_be = match candidate.to {
                        Type::Long => is_number && !text.contains('.'),
                        Type::Decimal(_) => is_number,
                        Type::Boolean => text.len() > 1,
                        Type::Zoned => has_zone,
                        Type::Date => number.is_none() && !text.contains(':'),
                        _ => number.is_none() && !has_zone,
                    };
                    may_be && candidate.value(text.into()).is_ok()
                });
                number
            }
            Value::Null => None,
            other => {
                let kind = other.scalar_type().unwrap_or(Type::String);
                self.own = Some(self.own.map_or(kind, |known| known.widen(kind)));
                if let Value::Decimal(number) = other { Some(*number) } else { None }
            }
        };
        if let Some(number) = number {
            let digits = number.units().unsigned_abs().checked_ilog10().map_or(1, |power| power as u8 + 1);
            (self.scale, self.whole_digits) = (
                self.scale.max(number.scale()),
                self.whole_digits.max(digits.saturating_sub(number.scale())),
            );
        }
    }

    /// `guesses` is false for a table, whose text is meant as text.
    fn proposal(&self, declared: Option<Type>, guesses: bool) -> Type {
        let seen = match (self.own, self.has_text) {
            (own, false) => own,
            (None, true) => self.candidates.first().filter(|_| guesses).map(|candidate| candidate.to),
            (Some(_), true) => None,
        };
        match declared.filter(|kind| *kind != Type::String && !guesses).or(seen) {
            Some(exact @ Type::Decimal(Some(_))) if !guesses && declared.is_some() => exact,
            // With room for larger values than the sample had.
            Some(Type::Decimal(_)) => Type::Decimal(Some((
                (self.whole_digits + self.scale + 4).clamp(18, Decimal::MAX_DIGITS),
                self.scale,
            ))),
            other => other.unwrap_or(Type::String),
        }
    }
}

fn proposed_fields(batches: &[Batch], guesses: bool) -> Map<String, Json> {
    let mut fields: Vec<(&str, Option<Type>, Evidence)> = Vec::new();
    for column in batches.iter().flat_map(|batch| &batch.columns) {
        let known = fields.iter().position(|(name, ..)| pipeline_expression::same_name(name, &column.name));
        let (_, _, evidence) = match known {
            Some(index) => &mut fields[index],
            None => fields.push_mut((
                &column.name,
                pipeline_expression::column_type(&column.values),
                Evidence::new(),
            )),
        };
        (0..column.values.len()).for_each(|row| evidence.add(column.cells().get(row)));
    }
    let entry = |(name, declared, evidence): (&str, _, Evidence)| {
        let is_plain = FieldPath::parse(name).is_ok_and(|path| !path.is_nested() && path.name() == name);
        let path = if is_plain {
            name.to_owned()
        } else {
            format!("/'{}'", name.replace('\\', "\\\\").replace('\'', "\\'"))
        };
        (path, json!({"to": evidence.proposal(declared, guesses).to_string()}))
    };
    fields.into_iter().map(entry).collect()
}

/// About so many of the first records of an origin that reads `${SOURCE}`.
pub fn sample(origin: &Json, source: &str, rows: usize) -> Result<Vec<Batch>, Failure> {
    let probe = json!({"parameters": {"SOURCE": null}, "stages": [origin, {"name": "end", "type": "trash"}]})
        .to_string();
    let context = invocation(Environment::default(), vec![("SOURCE".into(), source.into())], Stop::default());
    let definition =
        Definition::parse(Path::new("the input"), &probe, context, &CATALOG).map_err(Failure::Diagnostics)?;
    Ok(pipeline_engine::sample(&definition, rows)?)
}

/// A pipeline that loads a file, or a table of a connection, into SQLite. Also returns how many records it saw.
pub fn discover(from: &str, table: Option<&str>) -> Result<(Json, usize), Failure> {
    let (mut origin, default, name) = match (endpoint(from), table) {
        (Ok(found), Some(table)) => (
            json!({"type": "sql_origin", "connection": "${SOURCE}", "table": literal(table)}),
            connection_default(from, &found),
            table,
        ),
        (Ok(_), None) => return Err(Failure::usage("--from is a connection, so name a table with --table")),
        (Err(cause), Some(_)) => return Err(Failure::usage(format!("--from: {cause}"))),
        (Err(cause), None) if from.contains('@') && from.contains("://") => {
            return Err(Failure::usage(format!("--from: {cause}")));
        }
        (Err(_), None) => {
            let file = from
                .rsplit('/')
                .find_map(|part| part.split('.').next().filter(|stem| stem.contains(char::is_alphanumeric)));
            (
                json!({"type": "file_origin", "path": "${SOURCE}"}),
                literal(from).into(),
                file.unwrap_or("records"),
            )
        }
    };
    let words = name.rsplit('.').next().unwrap_or(name).split(|character: char| !character.is_alphanumeric());
    let name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_");
    origin
        .as_object_mut()
        .into_iter()
        .for_each(|origin| _ = origin.shift_insert(0, "name".into(), "read".into()));
    origin["sensitive"] = json!([]);
    let batches = sample(&origin, from, SAMPLE_ROWS)?;
    let fields = proposed_fields(&batches, table.is_none());
    if fields.is_empty() {
        return Err(RunError::new("the input has no fields").into());
    }
    let pipeline = json!({
        "version": 1,
        "name": name,
        "parameters": {"SOURCE": default, "TARGET": "sqlite:out/${str:toLower(ENV)}.db"},
        "errors": {"path": "out/rejected/"},
        "stages": [
            origin,
            {"name": "map", "type": "field_mapper", "fields": fields},
            {"name": "load", "type": "sql_destination", "connection": "${TARGET}", "table": name, "create": true, "strategy": "replace"},
        ],
    });
    Ok((pipeline, batches.iter().map(Batch::len).sum()))
}

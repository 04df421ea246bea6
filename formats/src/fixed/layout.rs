//! Where each field lies in a record, and how it is stored.

use pipeline_data::{Decimal, Type, Value};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{charset::Charset, numbers::Number, occurrences::Occurrence};

/// The field that names a record's type, where there are several.
pub(super) const TYPE_FIELD: &str = "record_type";
pub(super) const MAX_WIDTH: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Framing {
    /// A line break ends each record.
    Lines,
    /// Every record is as long as the longest type, as under `RECFM=FB`.
    Fixed,
    /// Each record starts with a descriptor word of four bytes, as under `RECFM=V`.
    Rdw,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Align {
    Left,
    Right,
}

#[derive(Clone, Copy)]
pub(super) enum Storage {
    /// Without an alignment, spaces on either side are padding.
    Text(Option<Align>),
    Number(Number),
}

#[derive(Clone)]
pub(super) struct Field {
    pub name: String,
    pub start: usize,
    pub width: usize,
    pub storage: Storage,
}

impl Field {
    pub(super) fn kind(&self) -> Type {
        match self.storage {
            Storage::Text(_) => Type::String,
            Storage::Number(number) => number.kind(),
        }
    }

    pub(super) fn is_binary(&self) -> bool {
        matches!(self.storage, Storage::Number(number) if number.is_binary())
    }
}

#[derive(Default)]
pub(super) struct RecordType {
    /// `None` for the one type of a layout without `record_types`.
    pub name: Option<String>,
    pub fields: Vec<Field>,
    pub width: usize,
    /// In order of their starts, a table before those inside it.
    pub occurrences: Vec<Occurrence>,
    /// The places of some fields, with the text that each has in records of this type.
    pub when: Vec<(usize, String)>,
}

impl RecordType {
    /// Whether a record with these values is of this type. Numbers are compared as numbers.
    pub(super) fn fits<'a>(&self, value_of: impl Fn(&Field) -> Option<Value<'a>>) -> bool {
        self.when.iter().all(|(place, wanted)| {
            let field = &self.fields[*place];
            let Some(text) = value_of(field).map(Value::into_text) else { return false };
            let numbers =
                || Decimal::parse(&text).zip(Decimal::parse(wanted)).filter(|_| field.kind() != Type::String);
            text == *wanted || numbers().is_some_and(|(own, wanted)| own.compare(wanted).is_eq())
        })
    }
}

pub(super) struct Layout {
    /// The first that fits a record is its type.
    pub types: Vec<RecordType>,
    pub framing: Option<Framing>,
}

impl Layout {
    pub(super) fn widest(&self) -> usize {
        self.types.iter().map(|own| own.width).max().unwrap_or(0)
    }

    pub(super) fn framing(&self, charset: Charset) -> Result<Framing, String> {
        let is_binary = matches!(charset, Charset::Ebcdic(_))
            || self.types.iter().flat_map(|own| &own.fields).any(Field::is_binary);
        match self.framing {
            Some(Framing::Lines) if is_binary => Err(
                "EBCDIC, packed and binary fields do not come in lines; set `framing` to `fixed` or `rdw`"
                    .into(),
            ),
            Some(framing) => Ok(framing),
            None => Ok(if is_binary { Framing::Fixed } else { Framing::Lines }),
        }
    }
}

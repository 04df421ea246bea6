//! What each record asks of its table. The operation is chosen when the record is spooled, and travels in its
//! attributes, as does the time of a change that comes from a log.

mod chooser;
mod rules;

use std::borrow::Cow;

pub use self::rules::{RuleAction, RuleSettings};
pub(crate) use self::{chooser::OperationChooser, rules::Rule};
use jiff::civil::DateTime;
use pipeline_api::{Batch, Reason, Result};
use pipeline_data::{Conversion, Fault, Type, Value};
use pipeline_expression::Records;

/// The attribute in which a change log gives the time at which a change was committed.
pub const COMMIT_TIME: &str = "commit_time";
/// The attributes that hold the chosen operation and, for an error, its code and cause.
const CHOICE: &str = "sql.operation";
const FAULT: [&str; 2] = ["sql.error_code", "sql.error_cause"];
/// The attribute that holds [`COMMIT_TIME`] in a chunk. A record without it counts as changed at the run's start.
const CHANGED_AT: &str = "sql.changed_at";
/// The attribute that says whether a record's file is one that the table's last load had. A record without it may or may
/// not have been loaded before.
pub const RELOADED: &str = "sql.reloaded";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Insert,
    Update,
    Upsert,
    InsertMissing,
    /// An update from a change log. Mapping makes it a [`Self::WholeChange`] unless the record lacks some fields.
    Change,
    /// An upsert whose row is expected to be there.
    WholeChange,
    Delete,
    Skip,
    Error,
    /// The first half of a change of key: a delete of the old key, where the next record has the row's new key.
    Rekey,
    Truncate,
}

impl Operation {
    /// The operations that can be chosen for a record, and so be spooled.
    const SPOOLED: [Self; 10] = [
        Self::Insert,
        Self::Update,
        Self::Upsert,
        Self::InsertMissing,
        Self::Change,
        Self::Delete,
        Self::Skip,
        Self::Error,
        Self::Rekey,
        Self::Truncate,
    ];

    /// The operation's name in a chunk.
    fn name(self) -> &'static str {
        match self {
            Self::Insert => "insert",
            Self::Update => "update",
            Self::Upsert => "upsert",
            Self::InsertMissing => "insert_missing",
            Self::Change | Self::WholeChange => "change",
            Self::Delete => "delete",
            Self::Skip => "skip",
            Self::Error => "error",
            Self::Rekey => "rekey",
            Self::Truncate => "truncate",
        }
    }

    /// The operation that a record's word stands for. An insert is taken as an upsert, because a change log may be read
    /// again and meet its own rows. The numbers are StreamSets' codes.
    fn parse(text: &str) -> Option<Self> {
        let is_plain = text.bytes().all(|byte| byte.is_ascii_lowercase());
        let word = if is_plain { Cow::from(text) } else { Cow::from(text.trim().to_ascii_lowercase()) };
        match &*word {
            "insert" | "i" | "c" | "r" | "1" | "upsert" | "4" => Some(Self::Upsert),
            "update" | "u" | "3" => Some(Self::Change),
            "delete" | "d" | "2" => Some(Self::Delete),
            "truncate" => Some(Self::Truncate),
            _ => None,
        }
    }

    /// The operation that [`OperationChooser::choose`] left with each record, or else `usual`.
    pub fn chosen(batch: &Batch, usual: Self) -> Vec<Self> {
        let named =
            |name: Value<'_>| Self::SPOOLED.into_iter().find(|known| name.as_str() == Some(known.name()));
        (0..batch.len()).map(|row| named(batch.attribute(CHOICE, row).0).unwrap_or(usual)).collect()
    }

    /// Why [`Self::Error`] was chosen for a record.
    pub fn reason(batch: &Batch, row: usize) -> Reason {
        let [code, cause] = FAULT.map(|name| batch.attribute(name, row).0.into_text());
        Reason::new(Fault::new(&code, cause), None)
    }
}

/// When the source committed the change that a record or a row stands for, in UTC.
pub(crate) fn changed_at(batch: &Batch, row: usize) -> Option<DateTime> {
    let times = batch.attributes.iter().find(|column| &*column.name == CHANGED_AT)?;
    match Conversion::to(Type::DateTime).value(times.cells().get(row)) {
        Ok(Value::DateTime(time)) => Some(time),
        _ => None,
    }
}

/// A record's or a row's attribute [`RELOADED`].
pub(crate) fn is_reloaded(batch: &Batch, row: usize) -> Option<bool> {
    match batch.attributes.iter().find(|column| &*column.name == RELOADED)?.cells().get(row) {
        Value::Boolean(is_reloaded) => Some(is_reloaded),
        _ => None,
    }
}

/// Copies the attributes that a strategy reads from records to the rows that were made from them, matching the two by
/// position.
pub(crate) fn copy_attributes(records: &Batch, rows: &mut Batch) -> Result<()> {
    let needed = records.attributes.iter().filter(|column| matches!(&*column.name, CHANGED_AT | RELOADED));
    let needed = Batch::new(needed.cloned().collect(), records.source.clone(), records.positions().clone());
    if !needed.columns.is_empty() {
        let places =
            rows.positions().iter().filter_map(|position| records.positions().binary_search(position).ok());
        let mut copied = needed.take(places)?;
        rows.attributes.append(&mut copied.columns);
    }
    Ok(())
}

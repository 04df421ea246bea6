//! SQLite. A column's declared type says what we put in it and how we read it back.

mod dialect;

use std::path::Path;

use pipeline_api::Batch;
use pipeline_data::{Cells, Conversion, Notation, Type, Value};
use pipeline_table::{
    schema::{ColumnSchema, split_type},
    special_values::{self, IsOutlier},
};
use rusqlite::{Connection, ErrorCode, OpenFlags, Statement, ffi, types::ValueRef};

use self::dialect::SqliteDialect;
use super::{
    database::{Database, Interrupt, RowSink, SqlError, SqlResult, Violation, list},
    dialect::Dialect,
    link::{Purpose, Timeouts},
};

pub(super) struct Sqlite(Connection);

impl From<rusqlite::Error> for SqlError {
    fn from(error: rusqlite::Error) -> Self {
        let (code, message) = match error {
            rusqlite::Error::SqliteFailure(code, message) => {
                (code, message.unwrap_or_else(|| code.to_string()))
            }
            rusqlite::Error::SqlInputError { error, msg, .. } => (error, msg),
            other => return Self::Failed(other.to_string()),
        };
        // These messages name columns and constraints; only a trigger's can hold a value.
        let subject = message.split_once(": ").map_or("SQLite", |(_, subject)| subject);
        match (code.code, code.extended_code.get()) {
            (
                _,
                ffi::SQLITE_CONSTRAINT_PRIMARYKEY
                | ffi::SQLITE_CONSTRAINT_UNIQUE
                | ffi::SQLITE_CONSTRAINT_ROWID,
            ) => Self::refused(Violation::Duplicate, subject, None),
            (_, ffi::SQLITE_CONSTRAINT_NOTNULL) => {
                Self::refused(Violation::NotNull, subject, subject.split_once('.').map(|(_, column)| column))
            }
            (_, ffi::SQLITE_CONSTRAINT_FOREIGNKEY) => Self::refused(Violation::ForeignKey, "SQLite", None),
            (_, ffi::SQLITE_CONSTRAINT_CHECK) => {
                // An unnamed check is quoted whole, with any values in it.
                let is_name =
                    subject.chars().all(|character| character.is_alphanumeric() || character == '_');
                Self::refused(Violation::Check, if is_name { subject } else { "SQLite" }, None)
            }
            (_, ffi::SQLITE_CONSTRAINT_TRIGGER) => Self::refused(Violation::Trigger, "SQLite", None),
            (ErrorCode::ConstraintViolation | ErrorCode::TypeMismatch | ErrorCode::TooBig, number) => {
                Self::refused(Violation::Value, &format!("SQLite error {number}"), None)
            }
            (ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked, _) => Self::Transient(message),
            _ if message.starts_with("no such table") => Self::MissingTable(message),
            _ => Self::Failed(message),
        }
    }
}

impl Sqlite {
    pub(super) fn open(path: &Path, purpose: Purpose, timeouts: Timeouts) -> SqlResult<Self> {
        let connection = match (path.exists(), purpose) {
            (false, Purpose::Read) => return Err(SqlError::Failed("there is no such file".into())),
            (false, Purpose::Inspect) => Connection::open_in_memory()?,
            _ => {
                let folder = path.parent().unwrap_or(path);
                std::fs::create_dir_all(folder).map_err(pipeline_api::RunError::io("create", folder))?;
                Connection::open_with_flags(path, OpenFlags::default() - OpenFlags::SQLITE_OPEN_URI)?
            }
        };
        connection.busy_timeout(timeouts.answer.min(std::time::Duration::from_secs(86_400)))?;
        // Without `EXTRA`, a power cut just after a commit could bring its journal back, and so undo it.
        connection.execute_batch(
            "PRAGMA foreign_keys = ON; PRAGMA cache_size = -32768; PRAGMA synchronous = EXTRA",
        )?;
        Ok(Self(connection))
    }

    fn prepare(&self, sql: &str, parameters: &[Value<'_>]) -> SqlResult<rusqlite::CachedStatement<'_>> {
        let mut statement = self.0.prepare_cached(sql)?;
        (1..).zip(parameters).try_for_each(|(position, value)| bind(&mut statement, position, value))?;
        Ok(statement)
    }
}

/// Follows SQLite's rules of affinity, and reads the names of dates, booleans and decimals as well.
fn column(name: &str, declared: &str) -> ColumnSchema {
    let (base, numbers) = split_type(declared);
    let has = |parts: &[&str]| parts.iter().any(|part| base.contains(part));
    let is_text = has(&["char", "clob", "text"]);
    let mut info =
        ColumnSchema { name: name.to_owned(), native: declared.to_owned(), ..ColumnSchema::default() };
    info.bounds.no_nan = true;
    info.kind = match () {
        () if has(&["int"]) => Some(Type::Long),
        () if has(&["decimal", "numeric", "number"]) => {
            info.set_decimal(
                numbers.first().map(|precision| (*precision, numbers.get(1).copied().unwrap_or(0))),
            );
            info.bounds.through_double = !is_text;
            // A word such as `NaN` stays text in either kind of column.
            let is_word: IsOutlier =
                |text, kind| special_values::of_any(text, kind) && text.ends_with(char::is_alphabetic);
            info.special_values = Some(if is_text { special_values::of_any } else { is_word });
            return info;
        }
        () if is_text => Some(Type::String),
        () if has(&["blob"]) => Some(Type::Bytes),
        () if has(&["real", "floa", "doub"]) => Some(Type::Double),
        () if has(&["bool"]) => Some(Type::Boolean),
        () if has(&["timestamptz", "with time zone"]) => Some(Type::Zoned),
        () if has(&["datetime", "timestamp"]) => Some(Type::DateTime),
        () if has(&["date"]) => Some(Type::Date),
        () if has(&["time"]) => Some(Type::Time),
        () => None,
    };
    info.special_values = Some(special_values::of_any);
    info.respells = info.kind.is_none();
    info.notation = if base == "json" { Notation::JsonText } else { Notation::Unknown };
    info.bounds.is_flag = base == "tinyint" && numbers == [1];
    info.bounds.compares_as_text = info.kind.is_some_and(Type::is_temporal);
    // Any other declared type has numeric affinity, which would turn the text `007` into 7.
    info.bounds.numbers_replace_text = info.kind.is_none() && !matches!(base.as_str(), "" | "any");
    info
}

fn bind(statement: &mut Statement<'_>, position: usize, value: &Value<'_>) -> rusqlite::Result<()> {
    let bound = match value {
        Value::Null => ValueRef::Null,
        Value::Boolean(flag) => ValueRef::Integer((*flag).into()),
        Value::Integer(number) => ValueRef::Integer((*number).into()),
        Value::Long(number) => ValueRef::Integer(*number),
        Value::Double(number) => ValueRef::Real(*number),
        Value::String(text) => ValueRef::Text(text.as_bytes()),
        Value::Bytes(bytes) => ValueRef::Blob(bytes),
        other => return statement.raw_bind_parameter(position, other.borrowed().into_text()),
    };
    statement.raw_bind_parameter(position, bound)
}

/// A stored value has its column's declared type if it plainly is of that type, and is left as it is if not.
fn read<'a>(stored: ValueRef<'a>, conversion: Option<&Conversion>) -> Value<'a> {
    let value = match stored {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => number.into(),
        ValueRef::Real(number) => number.into(),
        ValueRef::Text(text) if let Ok(text) = std::str::from_utf8(text) => text.into(),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Value::Bytes(bytes.into()),
    };
    let is_plain = |conversion: &&Conversion| match (&value, conversion.to) {
        (Value::String(text), Type::Decimal(_)) => pipeline_data::Decimal::parse(text).is_some(),
        (Value::String(text), to) => {
            to.is_temporal() && matches!(text.as_bytes(), [_, _, b':', ..] | [_, _, _, _, b'-', ..])
        }
        (Value::Long(_) | Value::Double(_), to) => matches!(to, Type::Decimal(_) | Type::Boolean),
        _ => false,
    };
    conversion.filter(is_plain).and_then(|conversion| conversion.value(value.clone()).ok()).unwrap_or(value)
}

fn result_columns(statement: &Statement<'_>) -> Vec<ColumnSchema> {
    statement.columns().map(|found| column(found.name(), found.decl_type().unwrap_or_default())).collect()
}

impl Database for Sqlite {
    fn dialect(&self) -> &'static dyn Dialect {
        &SqliteDialect
    }

    fn execute(&mut self, sql: &str, parameters: &[Value<'_>]) -> SqlResult<u64> {
        Ok(self.prepare(sql, parameters)?.raw_execute()? as u64)
    }

    fn query(&mut self, sql: &str, parameters: &[Value<'_>], sink: &mut RowSink<'_>) -> SqlResult<()> {
        let mut statement = self.prepare(sql, parameters)?;
        let conversions: Vec<_> =
            result_columns(&statement).iter().map(|column| column.kind.map(Conversion::to)).collect();
        let mut rows = statement.raw_query();
        while let Some(row) = rows.next()? {
            let values = conversions
                .iter()
                .enumerate()
                .map(|(index, conversion)| Ok(read(row.get_ref(index)?, conversion.as_ref())));
            if !sink(&values.collect::<SqlResult<Vec<_>>>()?) {
                break;
            }
        }
        Ok(())
    }

    fn describe_query(&mut self, sql: &str) -> SqlResult<Vec<ColumnSchema>> {
        Ok(result_columns(&self.0.prepare(sql)?))
    }

    fn load(&mut self, table: &str, columns: &[&ColumnSchema], batch: &Batch) -> SqlResult<()> {
        let insert =
            SqliteDialect.insert_into(table, &list(columns, |column| SqliteDialect.quote(&column.name)));
        let mut statement =
            self.0.prepare_cached(&format!("{insert} VALUES ({})", list(columns, |_| "?".into())))?;
        let cells: Vec<Cells<'_>> = batch.columns.iter().map(|column| column.cells()).collect();
        for row in 0..batch.len() {
            for (index, cells) in cells.iter().enumerate() {
                bind(&mut statement, index + 1, &columns[index].to_bind(cells.get(row)))?;
            }
            statement.raw_execute()?;
        }
        Ok(())
    }

    fn execute_any(&mut self, sql: &str, parameters: &[Value<'_>], _is_change: bool) -> SqlResult<u64> {
        self.query(sql, parameters, &mut |_| true).map(|()| self.0.changes())
    }

    fn interrupt(&mut self) -> SqlResult<Option<Interrupt>> {
        let handle = self.0.get_interrupt_handle();
        Ok(Some(Interrupt::Call(Box::new(move || handle.interrupt()))))
    }

    fn begin(&mut self) -> SqlResult<()> {
        Ok(self.0.execute_batch("BEGIN IMMEDIATE")?)
    }
}

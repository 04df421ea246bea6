//! Databases of which little can be assumed: no catalogue to query, no temporary tables, no savepoints.

use pipeline_data::Type;
use pipeline_table::schema::{TableName, TableSchema};

use crate::sql::core::{
    Database, Ddl, Dialect, DialectProperties, Dml, Introspect, Savepoint, Session, SqlError, SqlResult,
    Syntax, Watermarks,
};

pub(in crate::sql) struct Generic {
    /// Denodo's tables are views of other systems, and it cannot create any for us.
    is_denodo: bool,
}

pub(super) const GENERIC: Generic = Generic { is_denodo: false };
pub(in crate::sql) const DENODO: Generic = Generic { is_denodo: true };

impl Dialect for Generic {
    fn properties(&self) -> DialectProperties {
        DialectProperties {
            has_staging: false,
            can_create: !self.is_denodo,
            can_number_rows: !self.is_denodo,
            ..DialectProperties::CAUTIOUS
        }
    }
}

impl Syntax for Generic {
    /// There is no standard way, so text compares as its column does.
    fn exact_text(&self, expression: &str) -> String {
        expression.to_owned()
    }
}

impl Introspect for Generic {
    /// Tries the name as it is given, and then as an unquoted one may have been folded.
    fn describe_table(
        &self,
        database: &mut dyn Database,
        name: &TableName,
    ) -> SqlResult<Option<TableSchema>> {
        let respelt = |spell: fn(&str) -> String| TableName {
            schema: name.schema.as_deref().map(spell),
            table: spell(&name.table),
        };
        let mut spellings = vec![name.clone(), respelt(str::to_lowercase), respelt(str::to_uppercase)];
        spellings.dedup();
        for name in spellings {
            match database.describe_query(&format!("SELECT * FROM {} WHERE 1 = 0", database.table_sql(&name)))
            {
                Ok(columns) => {
                    let key = match database.as_driver_catalog() {
                        Some(catalog) => catalog.primary_key(&name)?,
                        None => Vec::new(),
                    };
                    let key = key.into_iter().map(|column| [String::new(), "primary".into(), column]);
                    return Ok(Some(TableSchema {
                        lists_keys: false,
                        // Denodo rolls back only the sources that have two-phase commit.
                        transactional: !self.is_denodo,
                        ..TableSchema::new(name, columns, &key.collect::<Vec<_>>())
                    }));
                }
                Err(SqlError::MissingTable(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }
}

impl Ddl for Generic {
    fn column_sql(&self, kind: Type, is_key: bool) -> String {
        match kind {
            Type::String if is_key => "VARCHAR(255)",
            Type::String => "VARCHAR(4000)",
            Type::Decimal(Some((precision, scale))) => return format!("DECIMAL({precision},{scale})"),
            Type::Decimal(None) => "DECIMAL(38,18)",
            Type::Boolean => "SMALLINT",
            Type::Integer => "INTEGER",
            Type::Long => "BIGINT",
            Type::Double => "DOUBLE PRECISION",
            Type::Date => "DATE",
            Type::Time => "TIME(6)",
            // An instant is stored in UTC.
            Type::DateTime | Type::Zoned => "TIMESTAMP(6)",
            Type::Bytes => "BLOB",
        }
        .into()
    }
}

impl Dml for Generic {}

impl Session for Generic {
    fn savepoint(&self, _database: &mut dyn Database, step: Savepoint) -> SqlResult<bool> {
        Ok(step != Savepoint::RollBack)
    }
}

impl Watermarks for Generic {
    fn clock(&self) -> Option<&'static str> {
        self.is_denodo.then_some("SELECT NOW() FROM DUAL()")
    }
}

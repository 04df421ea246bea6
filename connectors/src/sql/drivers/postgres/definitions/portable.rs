//! PostgreSQL's spelling of a table from another family.

use pipeline_data::Type;
use pipeline_table::schema::TableName;
use twox_hash::XxHash3_64;

use super::super::address::PostgresAddress;
use crate::sql::core::{
    Database, DefaultValue, ObjectKind, PortableColumn, PortableDdl, PortableType, SchemaObject, list,
};

impl PortableDdl for PostgresAddress {
    fn key(&self, kind: ObjectKind, TableName { schema, table }: &TableName, name: &str) -> String {
        let schema = schema.as_deref().unwrap_or_default();
        match kind {
            ObjectKind::Index => format!("index {schema}.{name}"),
            ObjectKind::ForeignKey => format!("table constraint {schema}.{table}.{name}"),
            _ => format!("table {schema}.{table}"),
        }
    }

    fn type_sql(
        &self,
        database: &dyn Database,
        table: &TableName,
        column: &PortableColumn,
        object: &mut SchemaObject,
    ) -> String {
        let dialect = database.dialect();
        match &column.kind {
            PortableType::Plain(kind) => dialect.column_sql(*kind, column.is_key),
            PortableType::Text { characters: Some(characters) } => {
                dialect.bounded_text_sql(*characters, column.is_key)
            }
            PortableType::Text { characters: None } => dialect.column_sql(Type::String, column.is_key),
            PortableType::Uuid | PortableType::BinaryUuid => "uuid".into(),
            PortableType::Json | PortableType::Array => "jsonb".into(),
            PortableType::Given(sql) => sql.clone(),
            // Each column has a type of its own, which comes and goes with its table.
            PortableType::Enum(labels) => {
                let mut name = format!("{}_{}_enum", table.table, column.name);
                if !(database.properties().name_fits)(&name) {
                    name = format!("enum_{:016x}", XxHash3_64::oneshot(name.as_bytes()));
                }
                let name = database.table_sql(&TableName { schema: table.schema.clone(), table: name });
                let (drop, labels) =
                    (format!("DROP TYPE IF EXISTS {name}"), list(labels, |label| self.literal(label)));
                object.create.extend([drop.clone(), format!("CREATE TYPE {name} AS ENUM ({labels})")]);
                object.drop.push(drop);
                name
            }
        }
    }

    fn default_sql(&self, _column: &PortableColumn, value: &DefaultValue) -> Option<String> {
        Some(match value {
            // In quotes, a number suits whichever type the user gives the column, even a boolean.
            DefaultValue::Number(text) | DefaultValue::Text(text) => self.literal(text),
            DefaultValue::Boolean(flag) => flag.to_string(),
            DefaultValue::Now => "CURRENT_TIMESTAMP".into(),
            DefaultValue::Today => "CURRENT_DATE".into(),
            DefaultValue::NewUuid => "gen_random_uuid()".into(),
        })
    }

    fn foreign_key_noun(&self) -> Option<&'static str> {
        Some("CONSTRAINT")
    }

    fn adds_primary_key_last(&self) -> bool {
        true
    }
}

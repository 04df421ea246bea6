//! SQLite's part in the copy of a whole schema. Its catalogue keeps each object's own statement.

use std::collections::HashSet;

use pipeline_data::{Type, same_name};
use pipeline_table::schema::{TableName, TableSchema};
use regex::regex;

use super::{SqliteAddress, details::details};
use crate::sql::core::{
    Database, DefaultValue, Definitions, NativeSchema, ObjectKind, PortableColumn, PortableDdl, PortableType,
    SchemaObject, SqlResult, Suspension, TableDetails, if_answered, list, mentions, plain_literal,
};

/// The kind, the name, the table and the statement of each object. A virtual table makes its shadow tables itself.
const OBJECTS: &str = "
    SELECT s.type, s.name, s.tbl_name, s.sql FROM sqlite_schema s
    WHERE s.sql IS NOT NULL AND s.name NOT GLOB 'sqlite_*'
        AND s.tbl_name NOT IN (SELECT name FROM pragma_table_list WHERE type = 'shadow')
    ORDER BY s.type <> 'table', s.type = 'trigger', s.rowid";

fn is_virtual(statement: &str) -> bool {
    regex!(r"(?i)^CREATE\s+VIRTUAL").is_match(statement)
}

impl Definitions for SqliteAddress {
    fn default_schema(&self, _database: &mut dyn Database) -> SqlResult<Option<String>> {
        Ok(None)
    }

    fn objects(&self, database: &mut dyn Database, _target_schema: Option<&str>) -> SqlResult<NativeSchema> {
        let listed = database.texts::<4>(OBJECTS, &[])?;
        let NativeSchema { mut objects, mut left_out } = NativeSchema::default();
        for [noun, name, owner, create] in &listed {
            let kind = match noun.as_str() {
                "table" if is_virtual(create) => ObjectKind::Other,
                "table" => ObjectKind::Table,
                "index" => ObjectKind::Index,
                "view" => ObjectKind::View,
                _ => ObjectKind::Trigger,
            };
            let is_part = matches!(kind, ObjectKind::Index | ObjectKind::Trigger);
            let owner =
                listed[..objects.len()].iter().position(|[_, other, ..]| is_part && same_name(other, owner));
            let own = (kind == ObjectKind::Table).then(|| TableName { schema: None, table: name.clone() });
            let drop = format!("DROP {noun} IF EXISTS {}", database.quote(name));
            // SQLite takes a view of a missing table, and then refuses to alter any table.
            let selects_from = |index: &usize| {
                let [noun, other, ..] = &listed[*index];
                kind == ObjectKind::View && noun != "index" && mentions(create, other)
            };
            let needs = (0..objects.len()).filter(selects_from).chain(owner).collect();
            objects.push(SchemaObject {
                table: own.or_else(|| objects[owner?].table.clone()),
                is_after_rows: noun != "table",
                // The module of a virtual table may be an extension that we lack.
                is_optional: kind == ObjectKind::Other,
                needs,
                replace: if kind == ObjectKind::View {
                    vec![drop.clone(), create.clone()]
                } else {
                    Vec::new()
                },
                ..SchemaObject::new(format!("{noun} {name}"), kind, create.clone(), drop)
            });
        }
        for (index, [_, name, _, create]) in listed.iter().enumerate() {
            let (quoted, literal) = (database.quote(name), plain_literal(name));
            let statements = if regex!(r#"(?is)\busing\s+fts\d.*\bcontent\s*=\s*['"`\[]?\w"#).is_match(create)
            {
                vec![format!("INSERT INTO {quoted} ({quoted}) VALUES ('rebuild')")]
            } else if is_virtual(create) {
                left_out.push((format!("the rows of {name}"), "it is a virtual table"));
                continue;
            } else if objects[index].kind == ObjectKind::Table
                && regex!(r"(?i)\bautoincrement\b").is_match(create)
            {
                let last = "SELECT max(seq) FROM sqlite_sequence WHERE name = ?";
                let last = if_answered(database.number(last, &[name.as_str().into()]))?;
                if last == 0 {
                    continue;
                }
                vec![
                    format!("DELETE FROM sqlite_sequence WHERE name = {literal}"),
                    format!("INSERT INTO sqlite_sequence VALUES ({literal}, {last})"),
                ]
            } else {
                continue;
            };
            objects.push(SchemaObject::completing(&objects, index, ObjectKind::Content, statements));
        }
        // Applications keep the number of their last migration here.
        for pragma in ["user_version", "application_id"] {
            let value = database.number(&format!("PRAGMA {pragma}"), &[])?;
            objects.extend((value != 0).then(|| SchemaObject {
                label: pragma.into(),
                kind: ObjectKind::Content,
                is_after_rows: true,
                create: vec![format!("PRAGMA {pragma} = {value}")],
                ..SchemaObject::default()
            }));
        }
        Ok(NativeSchema { objects, left_out })
    }

    fn details(&self, database: &mut dyn Database, table: &TableSchema) -> SqlResult<TableDetails> {
        details(database, table)
    }

    fn untranslatable(&self, database: &mut dyn Database) -> SqlResult<Vec<[String; 2]>> {
        let other = |[noun, name, _, create]: [String; 4]| match noun.as_str() {
            "view" | "trigger" => Some([noun, name]),
            _ => is_virtual(&create).then(|| ["virtual table".into(), name]),
        };
        Ok(database.texts(OBJECTS, &[])?.into_iter().filter_map(other).collect())
    }

    fn inventory(&self, database: &mut dyn Database) -> SqlResult<HashSet<String>> {
        Ok(database.texts(OBJECTS, &[])?.into_iter().map(|[noun, name]| format!("{noun} {name}")).collect())
    }

    fn suspensions(&self, database: &mut dyn Database, tables: &[TableName]) -> SqlResult<Vec<Suspension>> {
        let mut all = database.texts(OBJECTS, &[])?;
        all.retain(|[noun, _, owner, _]| {
            noun != "table" && tables.iter().any(|name| same_name(&name.table, owner))
        });
        let suspension = |[noun, name, _, create]: [String; 4]| Suspension {
            key: format!("{noun} {name}"),
            suspend: vec![format!("DROP {noun} {}", database.quote(&name))],
            restore: vec![create],
        };
        Ok(all.into_iter().map(suspension).collect())
    }

    /// A copy is one transaction, which has the file's only lock for writing.
    fn lock(&self, _database: &mut dyn Database) -> SqlResult<bool> {
        Ok(true)
    }

    fn begin_copy(&self, database: &mut dyn Database) -> SqlResult<()> {
        database.execute("PRAGMA foreign_keys = OFF", &[])?;
        // The rows that are replaced may be real ones, which would stay in the file's free pages.
        database.number("PRAGMA secure_delete = ON", &[])?;
        database.begin()
    }
}

impl PortableDdl for SqliteAddress {
    fn key(&self, kind: ObjectKind, table: &TableName, name: &str) -> String {
        if kind == ObjectKind::Index { format!("index {name}") } else { format!("table {}", table.table) }
    }

    fn type_sql(
        &self,
        database: &dyn Database,
        _table: &TableName,
        column: &PortableColumn,
        _object: &mut SchemaObject,
    ) -> String {
        match &column.kind {
            PortableType::Plain(kind) => database.dialect().column_sql(*kind, column.is_key),
            PortableType::Text { .. } | PortableType::Uuid | PortableType::Json => "TEXT".into(),
            PortableType::BinaryUuid => database.dialect().column_sql(Type::Bytes, column.is_key),
            PortableType::Array => "JSON".into(),
            PortableType::Enum(labels) => {
                format!(
                    "TEXT CHECK ({} IN ({}))",
                    database.quote(&column.name),
                    list(labels, |label| self.literal(label))
                )
            }
            PortableType::Given(sql) => sql.clone(),
        }
    }

    fn default_sql(&self, _column: &PortableColumn, value: &DefaultValue) -> Option<String> {
        Some(match value {
            DefaultValue::Number(text) => text.clone(),
            DefaultValue::Text(text) => self.literal(text),
            DefaultValue::Boolean(flag) => u8::from(*flag).to_string(),
            DefaultValue::Now => "CURRENT_TIMESTAMP".into(),
            DefaultValue::Today => "CURRENT_DATE".into(),
            DefaultValue::NewUuid => {
                "(lower(printf('%s-%s-4%.3s-8%.3s-%s', hex(randomblob(4)), hex(randomblob(2)), \
                hex(randomblob(2)), hex(randomblob(2)), hex(randomblob(6)))))"
                    .into()
            }
        })
    }

    fn foreign_key_noun(&self) -> Option<&'static str> {
        None
    }
}

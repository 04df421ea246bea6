//! Translates tables into another family's SQL, with their keys, indexes, foreign keys, plain defaults, numbering and enums.

mod columns;
mod defaults;
mod types;

use std::collections::{HashMap, HashSet};

use pipeline_data::{folded, same_name};
use pipeline_table::schema::TableName;
use twox_hash::XxHash3_64;

use self::columns::PortableTable;
use super::{
    CopyOptions,
    blueprint::{CopiedTable, Ends, Naming},
};
use crate::sql::{
    core::{
        ForeignKey, ForeignKeys, NativeSchema, ObjectKind, PortableColumn, PortableType, SchemaObject,
        SqlResult, list,
    },
    write::ddl::check_names,
};

pub(super) use self::types::TypeRules;

pub(super) struct Translator<'a, 'b> {
    ends: &'a mut Ends<'b>,
    naming: &'a Naming,
    options: &'a CopyOptions,
    /// The objects are added to this.
    schema: &'a mut NativeSchema,
    used_rules: HashSet<usize>,
    /// The names of the tables, the indexes and the foreign keys so far, in lower case.
    used_names: HashSet<String>,
}

/// A foreign key that the target can have.
struct Reference<'a> {
    key: &'a ForeignKey,
    name: String,
    /// All that follows `ADD` in `ALTER TABLE`.
    clause: String,
}

impl<'a, 'b> Translator<'a, 'b> {
    pub(super) const UNTRANSLATABLE: &'static str = "it does not translate";

    pub(super) fn new(
        ends: &'a mut Ends<'b>,
        naming: &'a Naming,
        options: &'a CopyOptions,
        schema: &'a mut NativeSchema,
    ) -> Self {
        Self { ends, naming, options, schema, used_rules: HashSet::new(), used_names: HashSet::new() }
    }

    fn leave_out(&mut self, what: impl IntoIterator<Item = String>) {
        self.schema.left_out.extend(what.into_iter().map(|what| (what, Self::UNTRANSLATABLE)));
    }

    /// A name for an index or a foreign key that nothing else in the target has. In the source it may have been unique only
    /// within its table.
    fn fresh_name(&mut self, table: &TableName, name: &str) -> String {
        let table = &table.table;
        let mut name =
            if folded(name).contains(&folded(table)) { name.to_owned() } else { format!("{table}_{name}") };
        while !(self.ends.target.properties().name_fits)(&name) || !self.used_names.insert(folded(&name)) {
            name = format!(
                "{}_{:08x}",
                &name[..name.floor_char_boundary(50)],
                XxHash3_64::oneshot(name.as_bytes()) as u32
            );
        }
        name
    }

    fn quoted<'n>(&self, names: impl IntoIterator<Item = &'n String>) -> String {
        list(names, |name| self.ends.target.quote(name))
    }

    /// A part of the table whose object has the index `table`, to be made after the rows.
    fn add_part(&mut self, table: usize, part: SchemaObject) {
        let SchemaObject { table: owner, schema, .. } = self.schema.objects[table].clone();
        let needs = [table].into_iter().chain(part.needs).collect();
        self.schema.objects.push(SchemaObject { table: owner, schema, is_after_rows: true, needs, ..part });
    }

    fn references<'k>(
        &mut self,
        table: &PortableTable<'_>,
        all: &[PortableTable<'_>],
        keys: &'k ForeignKeys,
    ) -> SqlResult<Vec<Reference<'k>>> {
        let (CopiedTable { source, target, .. }, mut references) = (table.copied, Vec::new());
        for key in keys.0.iter().filter(|key| key.child == source.name) {
            let [own, others] = [0, 1].map(|side| key.columns.iter().map(move |pair| &pair[side]));
            let parent_name = self.naming.target_of(&key.parent);
            let parent = match all.iter().find(|other| other.copied.source.name == key.parent) {
                Some(parent) => Some(parent.copied.source.clone()),
                None => self.ends.target.describe_table(&parent_name)?,
            };
            let is_its_key = |unique: &Vec<String>| {
                unique.len() == key.columns.len()
                    && others.clone().all(|name| unique.iter().any(|part| same_name(part, name)))
            };
            let wanted = format!("{}_fkey", own.clone().cloned().collect::<Vec<_>>().join("_"));
            let name = self.fresh_name(
                target,
                if key.name.starts_with(char::is_alphabetic) { &key.name } else { &wanted },
            );
            let label = format!("foreign key {name}");
            match parent {
                None => self.schema.left_out.push((label, "the table that it refers to is not copied")),
                Some(parent) if !parent.unique_keys.iter().any(is_its_key) => self.leave_out([label]),
                Some(_) => {
                    let actions =
                        table.details.actions.get(&key.name).into_iter().flatten().zip(["DELETE", "UPDATE"]);
                    let actions: String =
                        actions.map(|(action, event)| format!(" ON {event} {action}")).collect();
                    let (quoted, parent) =
                        (self.ends.target.quote(&name), self.ends.target.table_sql(&parent_name));
                    let (own, others) = (self.quoted(own), self.quoted(others));
                    let clause = format!(
                        "CONSTRAINT {quoted} FOREIGN KEY ({own}) REFERENCES {parent} ({others}){actions}"
                    );
                    references.push(Reference { key, name, clause });
                }
            }
        }
        Ok(references)
    }

    fn column_sql(&self, table: &TableName, column: &PortableColumn, object: &mut SchemaObject) -> String {
        let (database, to) = (&*self.ends.target, self.ends.to);
        let dialect = database.dialect();
        let default = column.default.as_ref().and_then(|value| to.default_sql(column, value));
        format!(
            "{} {}{}{}{}",
            dialect.quote(&column.name),
            to.type_sql(database, table, column, object),
            if column.is_required { " NOT NULL" } else { dialect.nullable_sql() },
            if column.is_numbered { dialect.numbered_sql() } else { "" },
            default.map(|sql| format!(" DEFAULT {sql}")).unwrap_or_default(),
        )
    }

    /// The index of the object that makes a schema, which is added if there is none.
    fn schema_object(&mut self, name: &str) -> usize {
        let (key, objects) = (format!("schema {name}"), &mut self.schema.objects);
        objects.iter().position(|object| object.key == key).unwrap_or_else(|| {
            let create = vec![format!("CREATE SCHEMA {}", self.ends.target.quote(name))];
            objects.push(SchemaObject {
                label: key.clone(),
                key,
                schema: Some(name.into()),
                create,
                ..SchemaObject::default()
            });
            objects.len() - 1
        })
    }

    /// Adds the table's object and those of its keys, and returns the index of the first.
    fn add_table(&mut self, table: &PortableTable<'_>, references: &[Reference<'_>]) -> SqlResult<usize> {
        let (CopiedTable { source, target, .. }, to) = (table.copied, self.ends.to);
        check_names(self.ends.target, target, table.columns.iter().map(|column| column.name.as_str()))?;
        let (name, key) = (self.ends.target.table_sql(target), to.key(ObjectKind::Table, target, ""));
        let mut object = SchemaObject {
            table: Some(source.name.clone()),
            schema: source.name.schema.clone(),
            create: Vec::new(),
            ..SchemaObject::new(key, ObjectKind::Table, String::new(), format!("DROP TABLE {name}"))
        };
        if let Some(schema) = target.schema.as_ref().filter(|_| target.schema != self.naming.target_default) {
            object.needs.push(self.schema_object(schema));
        }
        let mut items: Vec<String> =
            table.columns.iter().map(|column| self.column_sql(target, column, &mut object)).collect();
        let mut primary_key = (!source.primary_key.is_empty())
            .then(|| format!("PRIMARY KEY ({})", self.quoted(&source.primary_key)));
        items.extend(primary_key.take_if(|_| !to.adds_primary_key_last()));
        items.extend(
            references
                .iter()
                .filter(|_| to.foreign_key_noun().is_none())
                .map(|reference| reference.clause.clone()),
        );
        object.create.push(format!("CREATE TABLE {name} ({})", items.join(", ")));
        let index = self.schema.objects.len();
        self.schema.objects.push(object);
        if let Some(primary_key) = primary_key {
            let (label, create) =
                (format!("primary key of {target}"), vec![format!("ALTER TABLE {name} ADD {primary_key}")]);
            self.add_part(
                index,
                SchemaObject { label, kind: ObjectKind::Index, create, ..SchemaObject::default() },
            );
        }
        self.add_indexes(table, index);
        let checks = (!table.details.checks.is_empty()).then(|| "the checks".to_owned());
        self.leave_out(
            checks
                .iter()
                .chain(&table.details.features)
                .map(|what| format!("{what} of {}", source.name.table)),
        );
        Ok(index)
    }

    fn add_indexes(&mut self, table: &PortableTable<'_>, object: usize) {
        let (target, to) = (&table.copied.target, self.ends.to);
        for index in &table.details.indexes {
            let can_be_indexed =
                |column: &&PortableColumn| !matches!(column.kind, PortableType::Json | PortableType::Array);
            let columns: Option<Vec<_>> =
                index.columns.iter().map(|name| table.column(name).filter(can_be_indexed)).collect();
            let Some(columns) = columns.filter(|_| index.special.is_none()) else {
                self.leave_out([format!("index {}", index.name)]);
                continue;
            };
            let name = self.fresh_name(target, &index.name);
            let database = &*self.ends.target;
            let create = format!(
                "CREATE {}INDEX {} ON {} ({})",
                if index.is_unique { "UNIQUE " } else { "" },
                database.quote(&name),
                database.table_sql(target),
                to.index_columns(database.dialect(), &columns, index.is_unique)
            );
            let drop = to.drop_index(database, target, &name);
            let part = SchemaObject {
                key: drop.as_ref().map(|_| to.key(ObjectKind::Index, target, &name)).unwrap_or_default(),
                label: format!("index {name}"),
                kind: ObjectKind::Index,
                // A value may be too long for the target's kind of index.
                is_optional: !index.is_unique,
                create: vec![create],
                drop: Vec::from_iter(drop),
                ..SchemaObject::default()
            };
            self.add_part(object, part);
        }
    }

    pub(super) fn translate(mut self, tables: &[&CopiedTable]) -> SqlResult<()> {
        let keys = ForeignKeys::around(self.ends.source, tables.iter().map(|table| &table.source.name))?;
        let mut portable =
            tables.iter().map(|table| self.table(table, &keys)).collect::<SqlResult<Vec<_>>>()?;
        self.harmonize(&mut portable, &keys)?;
        self.used_names.extend(tables.iter().map(|table| folded(&table.target.table)));
        let (mut objects, mut all_references) = (HashMap::new(), Vec::new());
        for table in &portable {
            let references = self.references(table, &portable, &keys)?;
            objects.insert(&table.copied.source.name, self.add_table(table, &references)?);
            all_references.extend(references.into_iter().map(|reference| (&table.copied.target, reference)));
        }
        let Some(noun) = self.ends.to.foreign_key_noun() else { return Ok(()) };
        for (target, Reference { key, name, clause }) in all_references {
            let alter = format!("ALTER TABLE {}", self.ends.target.table_sql(target));
            let (create, drop) = (
                format!("{alter} ADD {clause}"),
                format!("{alter} DROP {noun} {}", self.ends.target.quote(&name)),
            );
            let part = SchemaObject {
                label: format!("foreign key {name}"),
                // The source may not have enforced it, or may have compared its text more loosely.
                is_optional: true,
                needs: Vec::from_iter(objects.get(&key.parent).copied()),
                ..SchemaObject::new(
                    self.ends.to.key(ObjectKind::ForeignKey, target, &name),
                    ObjectKind::ForeignKey,
                    create,
                    drop,
                )
            };
            self.add_part(objects[&key.child], part);
        }
        Ok(())
    }
}

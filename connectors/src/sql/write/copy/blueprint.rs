//! What a copy is to make: the source's tables and other objects, in the target's names and SQL.

use std::collections::{HashMap, HashSet};

use pipeline_api::{Result, RunError};
use pipeline_data::{nearest, same_name, wildcard_match};
use pipeline_table::schema::{Filling, TableName, TableSchema};

use super::{CopyOptions, portable::Translator};
use crate::sql::{
    connection::LazyConnection,
    core::{Database, Definitions, NativeSchema, ObjectKind, Purpose, SchemaObject, SqlResult, mentions},
    read::TableSelection,
};

pub(super) struct CopiedTable {
    pub source: TableSchema,
    pub target: TableName,
    /// Each column that the target computes itself, with the columns that it is computed from.
    pub computed: Vec<(String, Vec<String>)>,
}

/// The target's name for each of the source's tables.
pub(super) struct Naming {
    source_default: Option<String>,
    pub target_default: Option<String>,
    keeps_schemas: bool,
    /// The names that several of the copied tables have.
    shared: HashSet<String>,
    /// Whether the source's own definitions will do.
    is_native: bool,
}

impl Naming {
    pub(super) fn target_of(&self, TableName { schema, table }: &TableName) -> TableName {
        let is_default = *schema == self.source_default;
        match schema {
            Some(_) if self.keeps_schemas && (self.is_native || !is_default) => {
                TableName { schema: schema.clone(), table: table.clone() }
            }
            Some(schema) if !is_default && self.shared.contains(table) => {
                TableName { schema: self.target_default.clone(), table: format!("{schema}_{table}") }
            }
            _ => TableName { schema: self.target_default.clone(), table: table.clone() },
        }
    }
}

/// The two ends of a copy, each with its definitions.
pub(super) struct Ends<'a> {
    pub source: &'a mut dyn Database,
    pub from: &'a dyn Definitions,
    pub target: &'a mut dyn Database,
    pub to: &'a dyn Definitions,
}

/// Runs `work`, which changes nothing, with both connections open.
pub(super) fn with_ends<T>(
    source: &mut LazyConnection,
    target: &mut LazyConnection,
    mut work: impl FnMut(Ends<'_>) -> SqlResult<T>,
) -> Result<T> {
    let (from, to) = (source.address.clone(), target.address.clone());
    let Some((from, to)) = from.definitions().zip(to.definitions()) else {
        return Err(RunError::new("the schema of this kind of source cannot be read")
            .advise("copy its rows with a sql_destination"));
    };
    source.with(Purpose::Read, |source| {
        let mut result = None;
        target.once(Purpose::Inspect, |target| {
            result = Some(work(Ends { source: &mut *source, from, target, to }));
            Ok(())
        })?;
        result.unwrap_or_else(|| Err(RunError::internal("the target was not reached").into()))
    })
}

impl Ends<'_> {
    /// `has_schemas` says whether the databases of both ends are divided into schemas.
    pub(super) fn naming(
        &mut self,
        tables: &[TableName],
        has_schemas: bool,
        options: &CopyOptions,
    ) -> SqlResult<Naming> {
        let source_default = self.from.default_schema(self.source)?;
        let target_default = self.to.default_schema(self.target)?;
        // A definition names its schema, so it cannot be made in another that the target's URL or role has chosen.
        let is_redirected =
            has_schemas && target_default != source_default && target_default.as_deref() != Some("public");
        let is_one_family = self.source.dialect().family() == self.target.dialect().family();
        let mut seen = HashSet::new();
        Ok(Naming {
            shared: tables
                .iter()
                .map(|name| name.table.clone())
                .filter(|name| !seen.insert(name.clone()))
                .collect(),
            is_native: is_one_family && !options.is_portable && !is_redirected,
            keeps_schemas: has_schemas,
            source_default,
            target_default,
        })
    }
}

pub(super) struct Blueprint {
    pub tables: Vec<CopiedTable>,
    pub objects: Vec<SchemaObject>,
    /// What is left out whatever the target has, each with the reason.
    pub left_out: Vec<(String, &'static str)>,
    /// The source's tables that are not copied.
    pub other_tables: HashSet<TableName>,
    /// The patterns of the schemas that are copied as a whole, with their objects that belong to no table.
    pub whole_schemas: Vec<Option<String>>,
    pub is_native: bool,
}

impl Blueprint {
    pub(super) fn read(
        mut ends: Ends<'_>,
        selection: &TableSelection,
        naming: &Naming,
        options: &CopyOptions,
    ) -> SqlResult<Self> {
        let mut tables: Vec<CopiedTable> = Vec::new();
        let mut index_of = HashMap::new();
        for name in selection.names(ends.source)? {
            let source = ends.source.existing_table(&name)?;
            // This says better than a definition's failure does which right is lacking.
            if let Some(guard) = ends.source.as_guarded().map(|guarded| guarded.guard()) {
                guard.check_table(ends.source, &source)?;
            }
            if index_of.insert(source.name.clone(), tables.len()).is_none() {
                tables.push(CopiedTable {
                    target: naming.target_of(&source.name),
                    computed: Vec::new(),
                    source,
                });
            }
        }
        let mut schema = NativeSchema::default();
        if naming.is_native {
            if !options.types.0.is_empty() {
                return Err(RunError::new("types can be changed only in a translated schema")
                    .advise("add --portable-schema")
                    .into());
            }
            schema = ends.from.objects(ends.source, naming.target_default.as_deref())?;
        }
        let defined = schema.objects.iter().filter(|object| object.kind == ObjectKind::Table);
        let defined: HashSet<TableName> = defined.filter_map(|object| object.table.clone()).collect();
        for table in tables.iter_mut().filter(|table| defined.contains(&table.source.name)) {
            table.computed = computed_columns(&mut ends, &table.source)?;
        }
        // A view or a partition that is named among the tables has no definition as a table, and gets a translated one.
        let undefined: Vec<&CopiedTable> =
            tables.iter().filter(|table| !defined.contains(&table.source.name)).collect();
        let whole = selection.wanted.iter().filter(|pattern| pattern.table == "*");
        let whole_schemas: Vec<_> =
            whole.map(|pattern| pattern.schema.clone().or(naming.source_default.clone())).collect();
        if !naming.is_native && !whole_schemas.is_empty() {
            let others = ends.from.untranslatable(ends.source)?.into_iter();
            schema
                .left_out
                .extend(others.map(|[kind, name]| (format!("{kind} {name}"), Translator::UNTRANSLATABLE)));
        }
        let mut other_tables: HashSet<TableName> =
            TableSelection::all_names(ends.source)?.into_iter().collect();
        check_exclusions(selection, &other_tables)?;
        other_tables.retain(|name| !index_of.contains_key(name));
        Translator::new(&mut ends, naming, options, &mut schema).translate(&undefined)?;
        let NativeSchema { objects, left_out } = schema;
        Ok(Self { tables, objects, left_out, other_tables, whole_schemas, is_native: naming.is_native })
    }

    /// Whether the objects that belong to no table are copied from this schema, or from the database as a whole.
    pub(super) fn covers(&self, schema: Option<&str>) -> bool {
        let matches = |pattern: &Option<String>| {
            pattern.as_deref().zip(schema).is_none_or(|(pattern, schema)| wildcard_match(pattern, schema))
        };
        self.whole_schemas.iter().any(matches)
    }
}

/// Refuses an excluded name that is nearly a table's, since that table would be copied by mistake.
fn check_exclusions(selection: &TableSelection, all: &HashSet<TableName>) -> Result<()> {
    for name in selection.excluded.iter().map(|name| &name.table).filter(|name| !name.contains('*')) {
        if let Some(near) =
            nearest(name, all.iter().map(|name| name.table.as_str())).filter(|near| !same_name(near, name))
        {
            let error =
                RunError::new(format!("there is no table `{name}` to exclude; did you mean `{near}`?"));
            return Err(
                error.advise(format!("if it is a table that comes and goes, exclude the pattern '{name}*'"))
            );
        }
    }
    Ok(())
}

fn computed_columns(ends: &mut Ends<'_>, table: &TableSchema) -> SqlResult<Vec<(String, Vec<String>)>> {
    if table.columns.iter().all(|column| column.filling != Filling::Generated) {
        return Ok(Vec::new());
    }
    let inputs = |expression: &str| {
        table
            .columns
            .iter()
            .map(|column| column.name.clone())
            .filter(|name| mentions(expression, name))
            .collect()
    };
    let columns = ends.from.details(ends.source, table)?.columns.into_iter();
    Ok(columns.filter_map(|(name, column)| Some((name, inputs(&column.expression?)))).collect())
}

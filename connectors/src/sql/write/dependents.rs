//! Keeps a delete from reaching, through `ON DELETE CASCADE`, `SET NULL` or inheritance, a table that the run
//! doesn't load.

use std::{
    cell::RefCell,
    collections::{HashMap, HashSet, hash_map::Entry},
};

use pipeline_api::{Batch, RunError};
use pipeline_data::{Column, ColumnBuilder, Value, same_name};
use pipeline_table::schema::{TableName, TableSchema};

use super::{
    admit::has_rows,
    conform::fit,
    keys::{Groups, encoded_key},
    slices::take,
    statements::Statements,
};
use crate::sql::database::{Database, SqlResult, owned};

/// The tables that a delivery's deletes may reach.
pub(super) struct Reach {
    /// Those that the run writes, as the pipeline spells them.
    loaded: Vec<TableName>,
    /// Those whose old rows this transaction deletes anyway, as the catalogue spells them.
    pub emptied: Vec<TableName>,
    /// By the schema of their parents. Each schema is asked about once, since MySQL searches the whole server for it.
    dependencies: RefCell<HashMap<Option<String>, Vec<Dependency>>>,
    /// The tables of the run into which a delete may have cascaded.
    pub reached: RefCell<HashSet<TableName>>,
}

#[derive(Clone, Copy, PartialEq)]
enum OnDelete {
    Cascade,
    /// `SET NULL` or `SET DEFAULT`.
    Set,
    Refuse,
    /// The child's rows count as the parent's own.
    Inherit,
}

/// A foreign key, or an inheritance.
#[derive(Clone)]
struct Dependency {
    parent: TableName,
    child: TableName,
    on_delete: OnDelete,
    /// Each of the child's columns, and the parent's that it refers to.
    columns: Vec<[String; 2]>,
}

/// The dependencies on the tables of one schema.
fn read_dependencies(database: &mut dyn Database, schema: Option<&str>) -> SqlResult<Vec<Dependency>> {
    let Some(query) = database.dialect().dependents_query() else { return Ok(Vec::new()) };
    let dependency = |columns: &[[String; 7]]| {
        let [parent, child_schema, child, _, action, ..] = columns[0].clone();
        let on_delete = match action.as_str() {
            "refuse" => OnDelete::Refuse,
            "set" => OnDelete::Set,
            "inherit" => OnDelete::Inherit,
            _ => OnDelete::Cascade,
        };
        let pairs = columns.iter().filter(|_| on_delete != OnDelete::Inherit);
        Dependency {
            parent: TableName { schema: schema.map(str::to_owned), table: parent },
            child: TableName::listed(child_schema, child),
            columns: pairs.map(|[.., own, other]| [own.clone(), other.clone()]).collect(),
            on_delete,
        }
    };
    let rows = database.catalog::<7>(query, &[schema.into()])?;
    Ok(rows.chunk_by(|left, right| left[..4] == right[..4]).map(dependency).collect())
}

impl Reach {
    pub(super) fn new(loaded: Vec<TableName>) -> Self {
        Self { loaded, emptied: Vec::new(), dependencies: RefCell::default(), reached: RefCell::default() }
    }

    fn dependencies_on(&self, database: &mut dyn Database, parent: &TableName) -> SqlResult<Vec<Dependency>> {
        let mut known = self.dependencies.borrow_mut();
        let in_schema = match known.entry(parent.schema.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(read_dependencies(database, parent.schema.as_deref())?),
        };
        Ok(in_schema.iter().filter(|dependency| dependency.parent == *parent).cloned().collect())
    }

    /// The dependencies that a delete from `table` meets, each with whether its child is one that `may_change`.
    /// A cascade into such a child is followed further.
    fn follow_cascades(
        &self,
        database: &mut dyn Database,
        table: &TableName,
        may_change: &dyn Fn(&mut dyn Database, &TableName) -> SqlResult<bool>,
    ) -> SqlResult<Vec<(Dependency, bool)>> {
        let (mut found, mut parents, mut done) = (Vec::new(), vec![table.clone()], 0);
        while let Some(parent) = parents.get(done) {
            for dependency in self.dependencies_on(database, parent)? {
                let is_ours = dependency.child == *table || may_change(database, &dependency.child)?;
                if is_ours
                    && dependency.on_delete == OnDelete::Cascade
                    && !parents.contains(&dependency.child)
                {
                    parents.push(dependency.child.clone());
                    self.reached.borrow_mut().insert(dependency.child.clone());
                }
                found.push((dependency, is_ours));
            }
            done += 1;
        }
        Ok(found)
    }

    /// Refuses to delete all of a table's rows while rows that are to stay depend on them.
    pub(super) fn check_emptying(
        &self,
        database: &mut dyn Database,
        table: &TableSchema,
        other_remedy: &str,
    ) -> SqlResult<()> {
        if !has_rows(database, table)? {
            return Ok(());
        }
        let found =
            self.follow_cascades(database, &table.name, &|_, child| Ok(self.emptied.contains(child)))?;
        for (Dependency { parent, child, on_delete, columns }, _) in
            found.iter().filter(|(_, is_ours)| !is_ours)
        {
            let filled = columns.iter().map(|[own, _]| format!(" AND {} IS NOT NULL", database.quote(own)));
            let rows = format!("{} WHERE 1 = 1{}", database.table_sql(child), filled.collect::<String>());
            if database.has_rows(&rows)? {
                let verb = if *on_delete == OnDelete::Inherit { "inherit from" } else { "refer to" };
                let object = if *parent == table.name {
                    "it".into()
                } else {
                    format!("{parent}, to which its deletes cascade")
                };
                return Err(RunError::new(format!(
                    "{} cannot be replaced while rows of {child} {verb} {object}",
                    table.name
                ))
                .advise(format!(
                    "nothing was written; replace {child} in the same run, or empty it first{other_remedy}"
                ))
                .into());
            }
        }
        Ok(())
    }

    fn is_loaded(&self, database: &mut dyn Database, table: &TableName) -> SqlResult<bool> {
        for name in self.loaded.iter().filter(|name| same_name(&name.table, &table.table)) {
            if name == table || database.describe_table(name)?.is_some_and(|found| found.name == *table) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// The foreign keys by which deleting some of a table's rows could change a table that the run doesn't load.
pub(super) struct Cascades {
    /// Each with its child, and whether the run loads that. Empty if no key leads out of the run.
    steps: Vec<(Dependency, TableSchema, bool)>,
}

/// Rows of one table that a delete would remove.
struct RowsToDelete<'a> {
    table: &'a TableSchema,
    /// Values of some of its columns, which the rows have.
    keys: Batch,
    /// For each of those, the delete that it comes from.
    causes: Vec<usize>,
}

impl Cascades {
    pub(super) fn find(
        database: &mut dyn Database,
        table: &TableSchema,
        key: &[String],
        reach: &Reach,
    ) -> SqlResult<Self> {
        let mut found = reach
            .follow_cascades(database, &table.name, &|database, child| reach.is_loaded(database, child))?;
        // A delete from the table itself also takes the row with that key from an heir.
        for (heir, _) in found.iter_mut().filter(|(heir, is_ours)| {
            heir.on_delete == OnDelete::Inherit && heir.parent == table.name && !is_ours
        }) {
            (heir.on_delete, heir.columns) =
                (OnDelete::Cascade, key.iter().map(|name| [name.clone(), name.clone()]).collect());
        }
        found.retain(|(dependency, is_ours)| {
            dependency.on_delete == OnDelete::Cascade || (dependency.on_delete == OnDelete::Set && !is_ours)
        });
        if found.iter().all(|(_, is_ours)| *is_ours) {
            return Ok(Self { steps: Vec::new() });
        }
        let described = found.into_iter().map(|(dependency, is_ours)| {
            let child = database.existing_table(&dependency.child)?;
            Ok((dependency, child, is_ours))
        });
        Ok(Self { steps: described.collect::<SqlResult<_>>()? })
    }

    pub(super) fn are_harmless(&self) -> bool {
        self.steps.is_empty()
    }

    /// For each key, a table outside the run that deleting its row would change, if there is one.
    pub(super) fn affected_tables(
        &self,
        sql: &mut Statements<'_>,
        table: &TableSchema,
        keys: &Batch,
    ) -> SqlResult<Vec<Option<&TableName>>> {
        let (mut affected_tables, mut followed) = (vec![None; keys.len()], HashSet::new());
        let mut waiting = vec![RowsToDelete { table, keys: keys.clone(), causes: (0..keys.len()).collect() }];
        while let Some(deleted) = waiting.pop() {
            for (number, (dependency, child, is_ours)) in self.steps.iter().enumerate() {
                if dependency.parent != deleted.table.name || deleted.causes.is_empty() {
                    continue;
                }
                let referred: Vec<&str> =
                    dependency.columns.iter().map(|[_, other]| other.as_str()).collect();
                let mut rows = Vec::new();
                deleted.read(sql, &referred, &mut |cause, values| {
                    // Rows may refer to each other in a cycle.
                    let visit = (number, cause, encoded_key(values.iter().map(Value::borrowed), false));
                    if followed.insert(visit) {
                        rows.push((cause, owned(values)));
                    }
                })?;
                let next = deleted.children(dependency, child, &rows)?;
                if *is_ours {
                    waiting.push(next);
                } else {
                    next.read(sql, &[], &mut |cause, _| affected_tables[cause] = Some(&child.name))?;
                }
            }
        }
        Ok(affected_tables)
    }
}

impl RowsToDelete<'_> {
    /// Passes these columns of each row, with the delete that it comes from.
    fn read(
        &self,
        sql: &mut Statements<'_>,
        columns: &[&str],
        sink: &mut dyn FnMut(usize, &[Value<'_>]),
    ) -> SqlResult<()> {
        if self.causes.is_empty() {
            return Ok(());
        }
        let groups = Groups::new(&self.keys, false);
        let (members, width) = (groups.members(), self.keys.columns.len());
        // A foreign key matches under its columns' collation, whatever `key_case` says.
        let sql = &mut Statements { database: sql.database, is_exact: false };
        sql.find(self.table, &take(&self.keys, &groups.first_rows)?, columns, &mut |group, row| {
            members[group].iter().for_each(|member| sink(self.causes[*member], &row[width..]));
        })
    }

    /// The rows of `child` that refer to these values of the parent. No row refers to a null, or to a value that its
    /// own column cannot hold.
    fn children<'a>(
        &self,
        dependency: &Dependency,
        child: &'a TableSchema,
        rows: &[(usize, Vec<Value<'static>>)],
    ) -> SqlResult<RowsToDelete<'a>> {
        let (mut columns, mut possible) = (Vec::new(), vec![true; rows.len()]);
        for (place, [own, _]) in dependency.columns.iter().enumerate() {
            let column = child.column("a foreign key", own)?;
            let fitted = fit(
                &ColumnBuilder::collect(None, rows.iter().map(|(_, values)| values[place].borrowed())),
                column,
            );
            fitted.failures.iter().for_each(|failure| possible[failure.row] = false);
            let field = columns.push_mut(Column::new(column.name.as_str(), fitted.values));
            (!&field.filled()).set_indices().for_each(|row| possible[row] = false);
        }
        let kept: Vec<usize> = (0..rows.len()).filter(|row| possible[*row]).collect();
        let keys = Batch::new(columns, self.keys.source.clone(), (0..rows.len() as u64).collect::<Vec<_>>());
        Ok(RowsToDelete {
            table: child,
            keys: take(&keys, &kept)?,
            causes: kept.iter().map(|row| rows[*row].0).collect(),
        })
    }
}

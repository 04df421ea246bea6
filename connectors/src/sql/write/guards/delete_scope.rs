//! Keeps a delete from reaching, through `ON DELETE CASCADE`, `SET NULL` or inheritance, a table that the run
//! doesn't load.

use std::{
    cell::RefCell,
    collections::{HashMap, HashSet, hash_map},
};

use pipeline_api::RunError;
use pipeline_data::same_name;
use pipeline_table::{
    schema::{TableName, TableSchema},
    store::TableProbe,
};

use crate::sql::{
    core::{Checklist, Database, Need, SqlResult, rights::READ},
    write::statements::{SlicePiece, Statements},
};

/// The tables that a delivery's deletes are allowed to change.
pub(crate) struct DeleteScope {
    /// The tables that the run writes, as the pipeline spells them.
    loaded: Vec<TableName>,
    /// The tables whose old rows this transaction deletes anyway, as the catalogue spells them.
    pub emptied: Vec<TableName>,
    /// A cache, by the schema of the parent tables. Each schema is queried once, since MySQL searches the whole server
    /// to answer.
    dependencies: RefCell<HashMap<Option<String>, Vec<Dependency>>>,
    /// The tables of the run into which a delete may have cascaded.
    pub reached: RefCell<HashSet<TableName>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum OnDelete {
    Cascade,
    /// `SET NULL` or `SET DEFAULT`.
    Set,
    Refuse,
    /// The child's rows count as the parent's own.
    Inherit,
}

/// A foreign key, or an inheritance.
#[derive(Clone)]
pub(super) struct Dependency {
    pub parent: TableName,
    pub child: TableName,
    pub on_delete: OnDelete,
    /// Pairs of a child's column and the parent's column that it refers to.
    pub columns: Vec<[String; 2]>,
}

/// Refuses a table in which a cascade could change rows that the role cannot see.
pub(super) fn check_child_is_visible(child: &TableSchema) -> SqlResult<()> {
    if !child.may_hide_rows {
        return Ok(());
    }
    let message = format!("a delete could cascade into rows of {} that row-level security hides", child.name);
    Err(RunError::new(message)
        .advise("use a role with BYPASSRLS, or give it a policy USING (true) there")
        .into())
}

pub(super) fn check_not_a_view(database: &dyn Database, table: &TableSchema) -> SqlResult<()> {
    if !table.is_view || database.is_visible_only() {
        return Ok(());
    }
    Err(RunError::new(format!(
        "{} is a view, so what a delete from it would cascade into cannot be seen",
        table.name
    ))
    .advise("load its table instead; or accept any cascade, with visible_only=true on the connection")
    .into())
}

impl Dependency {
    fn check_visible(&self, database: &mut dyn Database) -> SqlResult<()> {
        if self.on_delete == OnDelete::Refuse {
            Ok(())
        } else {
            check_child_is_visible(&database.existing_table(&self.child)?)
        }
    }
}

fn need_foreign_keys(list: &mut Checklist<'_>, schema: Option<&str>) -> SqlResult<()> {
    if list.database.is_visible_only() {
        return Ok(());
    }
    let reason = "a delete could cascade into a table that is hidden from this user, which visible_only=true on the connection accepts";
    list.need(Need::ForeignKeys(schema), reason)
}

/// The dependencies on the tables of one schema.
fn read_dependencies(database: &mut dyn Database, schema: Option<&str>) -> SqlResult<Vec<Dependency>> {
    let Some(query) = database.dialect().dependents_query() else { return Ok(Vec::new()) };
    let mut list = Checklist { database, unmet: Vec::new() };
    need_foreign_keys(&mut list, schema)?;
    list.into_result()?;
    let dependency = |columns: &[[String; 7]]| {
        let [parent, child_schema, child, _, action, ..] = columns[0].clone();
        let on_delete = match action.as_str() {
            "refuse" => OnDelete::Refuse,
            "set" => OnDelete::Set,
            "inherit" => OnDelete::Inherit,
            _ => OnDelete::Cascade,
        };
        let pairs = if on_delete == OnDelete::Inherit { &[] } else { columns };
        Dependency {
            parent: TableName { schema: schema.map(str::to_owned), table: parent },
            child: TableName::listed(child_schema, child),
            columns: pairs.iter().map(|[.., own, other]| [own.clone(), other.clone()]).collect(),
            on_delete,
        }
    };
    let rows = database.catalog::<7>(query, &[schema.into()])?;
    Ok(rows.chunk_by(|left, right| left[..4] == right[..4]).map(dependency).collect())
}

impl DeleteScope {
    pub(crate) fn new(loaded: Vec<TableName>) -> Self {
        Self { loaded, emptied: Vec::new(), dependencies: RefCell::default(), reached: RefCell::default() }
    }

    fn dependencies_on(&self, database: &mut dyn Database, parent: &TableName) -> SqlResult<Vec<Dependency>> {
        let mut known = self.dependencies.borrow_mut();
        let in_schema = match known.entry(parent.schema.clone()) {
            hash_map::Entry::Occupied(entry) => entry.into_mut(),
            hash_map::Entry::Vacant(entry) => {
                entry.insert(read_dependencies(database, parent.schema.as_deref())?)
            }
        };
        Ok(in_schema.iter().filter(|dependency| dependency.parent == *parent).cloned().collect())
    }

    /// The dependencies that a delete from `table` meets, each with whether its child is in scope, as `may_change`
    /// decides. A cascade into a child that is in scope is followed further.
    pub(super) fn follow_cascades(
        &self,
        database: &mut dyn Database,
        table: &TableName,
        may_change: &dyn Fn(&mut dyn Database, &TableName) -> SqlResult<bool>,
    ) -> SqlResult<Vec<(Dependency, bool)>> {
        let (mut found, mut parents, mut done) = (Vec::new(), vec![table.clone()], 0);
        while let Some(parent) = parents.get(done) {
            for dependency in self.dependencies_on(database, parent)? {
                let is_in_scope = dependency.child == *table || may_change(database, &dependency.child)?;
                if is_in_scope
                    && dependency.on_delete == OnDelete::Cascade
                    && !parents.contains(&dependency.child)
                {
                    parents.push(dependency.child.clone());
                    self.reached.borrow_mut().insert(dependency.child.clone());
                }
                found.push((dependency, is_in_scope));
            }
            done += 1;
        }
        Ok(found)
    }

    /// Refuses to delete all of a table's rows while rows that are to stay depend on them.
    pub(crate) fn check_emptying(
        &self,
        database: &mut dyn Database,
        table: &TableSchema,
        other_remedy: &str,
    ) -> SqlResult<()> {
        if !database.is_filled(table)? {
            return Ok(());
        }
        check_not_a_view(database, table)?;
        let found =
            self.follow_cascades(database, &table.name, &|_, child| Ok(self.emptied.contains(child)))?;
        for (dependency, _) in found.iter().filter(|(_, is_in_scope)| !is_in_scope) {
            dependency.check_visible(database)?;
            let Dependency { parent, child, on_delete, columns } = dependency;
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

    /// Refuses to delete a slice's rows while rows that are to stay depend on them, in any table or in the same one.
    pub(crate) fn check_slice(
        &self,
        sql: &mut Statements<'_>,
        table: &TableSchema,
        piece: SlicePiece<'_>,
    ) -> SqlResult<()> {
        check_not_a_view(sql.database, table)?;
        for dependency in self.dependencies_on(sql.database, &table.name)? {
            if self.emptied.contains(&dependency.child) {
                continue;
            }
            dependency.check_visible(sql.database)?;
            let Dependency { child, on_delete, columns, .. } = dependency;
            let mut parameters = Vec::new();
            let mut condition = sql.is_in(piece, &mut parameters);
            if on_delete != OnDelete::Inherit {
                let quote = |name: &String| sql.database.quote(name);
                let joins =
                    columns.iter().map(|[own, other]| format!(" AND p.{} = c.{}", quote(other), quote(own)));
                let parent = sql.database.table_sql(&table.name);
                condition = format!(
                    "EXISTS (SELECT 1 FROM {parent} p WHERE {condition}{})",
                    joins.collect::<String>()
                );
            }
            if child == table.name {
                condition +=
                    &format!(" AND CASE WHEN {} THEN 0 ELSE 1 END = 1", sql.is_in(piece, &mut parameters));
            }
            let from = format!("{} c WHERE {condition}", sql.database.table_sql(&child));
            if sql.finds_any(&from, &parameters)? {
                let verb = if on_delete == OnDelete::Inherit { "inherit from" } else { "refer to" };
                let message = format!(
                    "the `scope` of {} cannot be replaced while rows of {child} {verb} its rows",
                    table.name
                );
                return Err(RunError::new(message)
                    .advise("nothing was written; replace those rows in a later stage of the same run, or delete them first")
                    .into());
            }
        }
        Ok(())
    }

    /// Lists the rights that these checks need. A replace also looks at the children whose keys would refuse it.
    pub(crate) fn list_needs(
        &self,
        list: &mut Checklist<'_>,
        table: &TableName,
        replaces: bool,
    ) -> SqlResult<()> {
        let listed = list.unmet.len();
        need_foreign_keys(list, table.schema.as_deref())?;
        if list.unmet.len() > listed {
            return Ok(());
        }
        let found =
            self.follow_cascades(list.database, table, &|database, child| self.is_loaded(database, child))?;
        for (Dependency { child, on_delete, .. }, _) in found.iter().filter(|(_, is_in_scope)| !is_in_scope) {
            let reason = format!("it looks in {child} for rows that a delete would reach");
            if *on_delete != OnDelete::Refuse {
                list.need_all_rows(child, &reason)?;
            } else if !replaces {
                continue;
            }
            list.need(Need::Table(child, READ), &reason)?;
        }
        Ok(())
    }

    pub(super) fn is_loaded(&self, database: &mut dyn Database, table: &TableName) -> SqlResult<bool> {
        for name in self.loaded.iter().filter(|name| same_name(&name.table, &table.table)) {
            if name == table || database.describe_table(name)?.is_some_and(|found| found.name == *table) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

//! Looks for rows whose parent is missing, in a target whose foreign keys are not checked as they are made.

use std::sync::Arc;

use pipeline_api::RunError;
use pipeline_table::schema::TableName;

use super::{blueprint::Blueprint, plan::Standing, rows::TableWriter, tables::TargetTables};
use crate::sql::{
    connection::LazyConnection,
    core::{Database, ForeignKey, ForeignKeys, Purpose, SqlResult, if_answered},
};

fn has_orphans(
    database: &mut dyn Database,
    [child, parent]: [&TableName; 2],
    columns: &[[String; 2]],
) -> SqlResult<bool> {
    let each = |term: &dyn Fn(String, String) -> String| {
        let terms = columns.iter().map(|[own, other]| term(database.quote(own), database.quote(other)));
        terms.collect::<Vec<_>>().join(" AND ")
    };
    let from = format!(
        "{} c WHERE {} AND NOT EXISTS (SELECT 1 FROM {} p WHERE {})",
        database.table_sql(child),
        each(&|own, _| format!("c.{own} IS NOT NULL")),
        database.table_sql(parent),
        each(&|own, other| format!("p.{other} = c.{own}")),
    );
    database.has_rows(&from)
}

pub(super) struct ReferenceCheck<'a> {
    pub blueprint: &'a Blueprint,
    pub tables: &'a TargetTables,
    pub standings: &'a [Standing],
    pub writers: &'a [Arc<TableWriter>],
    pub source: &'a mut LazyConnection,
    /// The keys that an earlier call has checked.
    pub checked: &'a mut Vec<ForeignKey>,
}

impl ReferenceCheck<'_> {
    /// Refuses orphans that the source does not have too.
    pub(super) fn run(self, database: &mut dyn Database) -> SqlResult<()> {
        let names = || self.writers.iter().map(|writer| &writer.resolved.table.name);
        for key in ForeignKeys::around(database, names())?.0 {
            let ends = [&key.child, &key.parent].map(|end| names().position(|name| name == end));
            // The source's own key holds for rows that were read at one moment, unless a mask has changed them.
            let is_sure = match ends {
                [None, None] => true,
                [Some(child), Some(_)] => {
                    self.standings[child] != Standing::Foreign
                        && key.columns.iter().all(|[own, _]| !self.tables.is_masked(child, own))
                }
                _ => false,
            };
            if is_sure || self.checked.contains(&key) {
                continue;
            }
            // A key may refer to a table that does not exist.
            if if_answered(has_orphans(database, [&key.child, &key.parent], &key.columns))?
                && !self.blueprint.source_has_orphans(self.source, ends, &key)?
            {
                let error = RunError::new(format!(
                    "rows of {} would refer to rows that {} lacks",
                    key.child, key.parent
                ));
                return Err(error.advise("copy both tables in one run, with their keys masked alike; or if one is the target's own, delete those rows").into());
            }
            self.checked.push(key);
        }
        Ok(())
    }
}

impl Blueprint {
    /// `ends` are the indexes of the key's child and parent among the tables.
    fn source_has_orphans(
        &self,
        source: &mut LazyConnection,
        ends: [Option<usize>; 2],
        key: &ForeignKey,
    ) -> SqlResult<bool> {
        let [Some(child), Some(parent)] = ends else { return Ok(false) };
        let names = [child, parent].map(|index| &self.tables[index].source.name);
        Ok(source.with(Purpose::Read, |database| has_orphans(database, names, &key.columns))?)
    }
}

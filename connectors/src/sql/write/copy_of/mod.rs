//! The setting `copy_of`. Before a copy reads a row, it checks all the tables that it is going to write, so that a
//! copy with the wrong source, target, policy or key changes nothing.

mod survey;

use std::sync::{Arc, OnceLock};

use pipeline_api::{Builder, Claim, Result, RunContext, RunError, Source};
use pipeline_table::schema::TableName;

use self::survey::{Neighbour, Survey};
use super::{
    load::Load,
    provenance::{Provenance, SourceDatabase, SourceTable},
};
use crate::sql::{
    foreign_key::ForeignKeys,
    identity::{identify, overlap},
    link::{Link, Purpose},
    source_tables::SourceTables,
};

pub(super) struct CopyOf {
    /// The origin's name.
    stage: String,
    origin: Arc<SourceTables>,
    database: OnceLock<SourceDatabase>,
    /// The replication slot that the origin reads, if it has one.
    slot: OnceLock<Option<String>>,
    /// Known once the copy has been checked, unless the run has `--overwrite`.
    neighbours: OnceLock<Neighbours>,
}

/// The masked tables that earlier copies from the same database have left in the target.
struct Neighbours {
    tables: Vec<Neighbour>,
    /// Each is a column of a source table of this copy, and a neighbour that a foreign key joins it to, and which
    /// this copy leaves out.
    joins: Vec<(TableName, String, TableName)>,
}

impl CopyOf {
    pub(super) fn new(stage: String, builder: &mut Builder<'_>) -> Self {
        let origin = SourceTables::of_stage(&stage, builder);
        Self { stage, origin, database: OnceLock::new(), slot: OnceLock::new(), neighbours: OnceLock::new() }
    }

    /// Called as the destination opens, before any other method.
    pub(super) fn open(&self, run: &RunContext) {
        self.slot.get_or_init(|| self.origin.slot(run));
    }

    fn link(&self) -> Result<Link> {
        self.origin.link().ok_or_else(|| {
            RunError::new(format!(
                "`copy_of` names `{}`, which is not an origin that reads tables",
                self.stage
            ))
            .advise("name a cdc_origin, or a sql_origin with `table` or `tables`")
        })
    }

    fn database(&self) -> Result<SourceDatabase> {
        if let Some(known) = self.database.get() {
            return Ok(known.clone());
        }
        let mut link = self.link()?;
        let found = SourceDatabase { identity: identify(&mut link)?, address: link.address.identity() };
        Ok(self.database.get_or_init(|| found).clone())
    }

    fn source(&self, table: TableName, load: &Load) -> Result<SourceTable> {
        let (database, slot) = (self.database()?, self.slot.get().cloned().flatten());
        Ok(SourceTable { database, table, slot, keeps_deleted_rows: load.keeps_deleted_rows() })
    }

    /// The table that a batch was read from. `None` for records that no one table gave.
    pub(super) fn table_of(&self, source: &Source, load: &Load) -> Result<Option<SourceTable>> {
        let schema = source.attribute("schema").map(str::to_owned);
        let table = source.attribute("table").map(|table| TableName { schema, table: table.into() });
        table.map(|table| self.source(table, load)).transpose()
    }

    /// Refuses masks under which a table would not join its neighbours. `own` is the table's provenance so far.
    pub(super) fn check_joins(
        &self,
        table: &TableName,
        own: Option<&Provenance>,
        incoming: &Provenance,
    ) -> Result<()> {
        let Some(Neighbours { tables, joins }) = self.neighbours.get() else { return Ok(()) };
        let keys: Vec<&str> = tables.iter().flat_map(|neighbour| neighbour.provenance.keys()).collect();
        let is_first_key = own.is_none_or(|own| own.keys().is_empty());
        if is_first_key && !keys.is_empty() && incoming.keys().iter().any(|key| !keys.contains(key)) {
            return Err(RunError::new(format!("the tables beside {table} were masked with another key, so its values would not match theirs"))
                .advise("set PIPELINE_MASK_KEY or PIPELINE_MASK_KEY_FILE to that key. To change the key, copy every table with --overwrite"));
        }
        let is_ours = |from: &TableName| incoming.source.as_ref().is_some_and(|source| source.table == *from);
        let is_changed = |column: &str| own.is_some_and(|own| own.has_other_masks(incoming, column));
        match joins.iter().find(|(from, column, _)| is_ours(from) && is_changed(column)) {
            None => Ok(()),
            Some((_, column, other)) => Err(RunError::new(format!(
                "the mask of `{column}` in {table} has changed, so it would no longer join {other}, which this run leaves out"
            ))
            .advise(format!("copy {other} in the same run"))),
        }
    }

    /// `route` gives the target table for a source table, if its name alone decides that.
    pub(super) fn check(
        &self,
        load: &Load,
        target: &mut Link,
        claim: &Claim,
        route: &dyn Fn(&TableName) -> Option<TableName>,
    ) -> Result<()> {
        let mut origin = self.link()?;
        if let Some(overlap) = overlap(&mut origin, target)? {
            return Err(RunError::new(overlap).advise("name another database as the target"));
        }
        let (source, tables) = (self.database()?, self.origin.list(&mut origin)?);
        let routed = tables.iter().filter_map(|table| Some((route(table)?, table)));
        let pairs = routed
            .map(|(name, table)| Ok((name, self.source(table.clone(), load)?)))
            .collect::<Result<Vec<_>>>()?;
        let survey =
            target.with(Purpose::Inspect, |database| Survey::of(database, claim, &source, &pairs))?;
        let refuse = |cause: String, advice: &str| {
            Err(RunError::new(format!("nothing was changed, because {cause}")).advise(advice))
        };
        for (slot, address) in &survey.other_slots {
            let exists = "SELECT count(*) FROM pg_replication_slots WHERE slot_name = $1";
            if origin.with(Purpose::Read, |database| database.number(exists, &[slot.as_str().into()]))? > 0 {
                return refuse(
                    format!(
                        "an earlier copy of these tables, from {address}, still has the slot {slot}, which would keep the source's log for ever"
                    ),
                    &format!(
                        "give FROM, TO, --tables and --env as that copy had them; or drop its slot in the source: \
                         SELECT pg_drop_replication_slot('{slot}'); DROP PUBLICATION IF EXISTS {slot};"
                    ),
                );
            }
        }
        if claim.overwrite {
            return Ok(());
        } else if !survey.foreign.is_empty() {
            let (from, to, lines) =
                (&source.address, target.address.identity(), survey.foreign.join("\n    "));
            return refuse(
                format!("{to} has rows that were not copied from {from}:\n    {lines}"),
                "check that FROM and TO are not swapped. To delete those rows and copy all the same, add --overwrite",
            );
        } else if let Some(table) = survey.keeps_deleted_rows {
            return refuse(
                format!("{table} keeps the rows that its source deletes, and this copy would lose them"),
                "run the pipeline that loads it; or add --overwrite, which deletes them",
            );
        } else if let Some(table) = survey.masked.filter(|_| load.mask_setup.digest().is_empty()) {
            return refuse(
                format!("{table} is a masked copy of this source, and this run masks nothing"),
                "add --policy FILE again. If the target really is to hold real values, add --overwrite",
            );
        } else if !survey.emptied.is_empty() {
            return refuse(
                format!(
                    "something else has emptied or replaced {}, and this run would bring only what is new",
                    survey.emptied.join(", ")
                ),
                "load everything again with --restart --full",
            );
        }
        let joins = find_joins(&mut origin, &tables, &survey.neighbours)?;
        self.neighbours.get_or_init(|| Neighbours { tables: survey.neighbours, joins });
        Ok(())
    }
}

/// See [`Neighbours::joins`]. `copied` are the source tables of this copy.
fn find_joins(
    origin: &mut Link,
    copied: &[TableName],
    neighbours: &[Neighbour],
) -> Result<Vec<(TableName, String, TableName)>> {
    let left_out: Vec<&Neighbour> =
        neighbours.iter().filter(|neighbour| !copied.contains(&neighbour.source)).collect();
    if left_out.is_empty() {
        return Ok(Vec::new());
    }
    let all = || copied.iter().chain(left_out.iter().map(|neighbour| &neighbour.source));
    let mut joins = Vec::new();
    for key in origin.with(Purpose::Read, |database| ForeignKeys::around(database, all()))?.0 {
        for (side, own, other) in [(0, &key.child, &key.parent), (1, &key.parent, &key.child)] {
            if let Some(neighbour) = left_out.iter().find(|neighbour| neighbour.source == *other) {
                joins.extend(
                    key.columns.iter().map(|pair| (own.clone(), pair[side].clone(), neighbour.table.clone())),
                );
            }
        }
    }
    Ok(joins)
}

//! The setting `copy_of`. Before a copy reads a row, it checks all the tables that it is going to write, so that a
//! copy with the wrong source, target, policy or key changes nothing.

mod survey;

use std::sync::{Arc, OnceLock};

use pipeline_api::{Builder, Claim, Result, RunContext, RunError, Source};
use pipeline_table::{
    guards::{DatabaseIdentity, Provenance, SourceDatabase, SourceTable},
    load::Load,
    schema::TableName,
};

use self::survey::{Neighbour, TargetSurvey};
use crate::sql::{
    connection::{
        LazyConnection,
        overlap::{identify, overlap},
    },
    core::{ForeignKeys, Purpose},
    read::{SourceTables, TableSelection},
};

pub(crate) struct CopyOf {
    /// The origin's name.
    stage: String,
    origin: Arc<SourceTables>,
    database: OnceLock<SourceDatabase>,
    /// The replication slot that the origin reads, if any. Set by `open`.
    slot: OnceLock<Option<String>>,
    /// Set by `check`, unless the run has `--overwrite`.
    neighbours: OnceLock<Neighbours>,
}

/// The masked tables that earlier copies from the same database have left in the target.
struct Neighbours {
    tables: Vec<Neighbour>,
    /// The foreign keys between this copy's tables and the neighbours that it leaves out. Each is a source table of
    /// this copy, its column, and the neighbour.
    joins: Vec<(TableName, String, TableName)>,
}

impl CopyOf {
    pub(crate) fn new(stage: String, builder: &mut Builder<'_>) -> Self {
        let origin = SourceTables::of_stage(&stage, builder);
        Self { stage, origin, database: OnceLock::new(), slot: OnceLock::new(), neighbours: OnceLock::new() }
    }

    /// Called as the destination opens, before any other method.
    pub(crate) fn open(&self, run: &RunContext) {
        self.slot.get_or_init(|| self.origin.slot(run));
    }

    fn no_origin(&self) -> RunError {
        RunError::new(format!("`copy_of` names `{}`, which is not an origin that reads tables", self.stage))
            .advise("name a cdc_origin, or a sql_origin with `table` or `tables`")
    }

    /// A new connection to the source.
    pub(crate) fn connection(&self) -> Result<LazyConnection> {
        self.origin.connection().ok_or_else(|| self.no_origin())
    }

    pub(crate) fn selection(&self) -> Result<&TableSelection> {
        self.origin.selection().ok_or_else(|| self.no_origin())
    }

    /// The source's tables that are copied.
    pub(crate) fn tables(&self, connection: &mut LazyConnection) -> Result<Vec<TableName>> {
        self.origin.list(connection)
    }

    pub(crate) fn database(&self) -> Result<SourceDatabase> {
        if let Some(known) = self.database.get() {
            return Ok(known.clone());
        }
        let mut connection = self.connection()?;
        let identity = DatabaseIdentity { position: None, ..identify(&mut connection)? };
        let found = SourceDatabase { identity, address: connection.address.identity() };
        Ok(self.database.get_or_init(|| found).clone())
    }

    pub(crate) fn source(&self, table: TableName, load: &Load) -> Result<SourceTable> {
        let (database, slot) = (self.database()?, self.slot.get().cloned().flatten());
        Ok(SourceTable { database, table, slot, keeps_deleted_rows: load.strategy.keeps_deleted_rows() })
    }

    /// The table that a batch was read from. `None` if its records don't all come from one table.
    pub(crate) fn table_of(&self, source: &Source, load: &Load) -> Result<Option<SourceTable>> {
        let schema = source.attribute("schema").map(str::to_owned);
        let table = source.attribute("table").map(|table| TableName { schema, table: table.into() });
        table.map(|table| self.source(table, load)).transpose()
    }

    /// Refuses `incoming` masks under which the table would no longer join its neighbours. `own` is the table's stored
    /// provenance.
    pub(crate) fn check_joins(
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
        let is_own_source =
            |from: &TableName| incoming.source.as_ref().is_some_and(|source| source.table == *from);
        let is_changed = |column: &str| own.is_some_and(|own| own.has_other_masks(incoming, column));
        match joins.iter().find(|(from, column, _)| is_own_source(from) && is_changed(column)) {
            None => Ok(()),
            Some((_, column, other)) => Err(RunError::new(format!(
                "the mask of `{column}` in {table} has changed, so it would no longer join {other}, which this run leaves out"
            ))
            .advise(format!("copy {other} in the same run"))),
        }
    }

    /// Refuses a copy that would overwrite its source, or rows in the target that it did not put there. Called before
    /// any row is read. `route` gives the target table for a source table, if the source table's name alone decides
    /// that.
    pub(crate) fn check(
        &self,
        load: &Load,
        target: &mut LazyConnection,
        claim: &Claim,
        route: &dyn Fn(&TableName) -> Option<TableName>,
    ) -> Result<()> {
        let mut origin = self.connection()?;
        if let Some(overlap) = overlap(&mut origin, target)? {
            return Err(RunError::new(overlap).advise("name another database as the target"));
        }
        let (source, tables) = (self.database()?, self.origin.list(&mut origin)?);
        let routed = tables.iter().filter_map(|table| Some((route(table)?, table)));
        let pairs = routed
            .map(|(name, table)| Ok((name, self.source(table.clone(), load)?)))
            .collect::<Result<Vec<_>>>()?;
        let survey =
            target.with(Purpose::Inspect, |database| TargetSurvey::of(database, claim, &source, &pairs))?;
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
        if !survey.unmasked.is_empty() && !load.mask_setup.digest().is_empty() {
            return refuse(
                format!(
                    "an earlier copy left real rows in {}, which this masked one would not replace",
                    survey.unmasked.join(", ")
                ),
                "copy those tables too, or empty or drop them in the target",
            );
        } else if claim.overwrite {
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
        } else if let Some(table) = survey.masked
            && load.mask_setup.digest().is_empty()
        {
            return refuse(
                format!("{table} is a masked copy of this source, and this run masks nothing"),
                "add --policy FILE again. If the target really is to hold real values, add --overwrite",
            );
        } else if !survey.emptied.is_empty() {
            return Err(emptied(&survey.emptied.join(", ")));
        }
        let joins = find_joins(&mut origin, &tables, &survey.neighbours)?;
        self.neighbours.get_or_init(|| Neighbours { tables: survey.neighbours, joins });
        Ok(())
    }
}

/// See [`Neighbours::joins`]. `copied` are the source tables of this copy.
fn find_joins(
    origin: &mut LazyConnection,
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

/// The refusal to add to the copies of these tables, whose rows have gone.
pub(crate) fn emptied(tables: &str) -> RunError {
    RunError::new(format!(
        "something else has emptied or replaced {tables}, and this run brings only what is new"
    ))
    .advise("load everything again with --restart --full")
}

//! The steps of `conform`. They find a pipeline's faults before anything is checkpointed, and change nothing outside.

use pipeline_api::{Action, Batch, Keeps, Output, Rejects, Result, RunError};
use pipeline_data::{Column, same_name};
use pipeline_table::{
    conversion::count_emptied,
    load::{NewFields, ResolvedTable},
    mapping::reject_null_keys,
    strategy::Strategy,
};

use super::{TableDestination, TableState};
use crate::sql::{
    core::Purpose,
    write::{destination::timing::Timing, guards::adopt_conventions},
};

impl TableDestination {
    /// Refuses records that the strategy or the table cannot take at all. The first record also settles the timing.
    pub(super) fn check_table(&mut self, batch: &Batch, output: &mut Output) -> Result<()> {
        if (batch.source.is_changes || batch.retractions().is_some())
            && !self.load.strategy.accepts_change_log()
        {
            let message = format!(
                "the strategy `{}` would take a change log's deletes for rows",
                self.load.strategy.name()
            );
            return Err(RunError::new(message).advise("use `changes` or `scd`"));
        }
        if batch.is_empty() {
            return Ok(());
        }
        let needs_a_look = match self.table {
            TableState::Unknown => true,
            // Until a record has been spooled, no fields have been checked as the columns of the new table.
            TableState::ToCreate => !self.received.has_records(),
            TableState::Exists(_) => false,
        };
        if needs_a_look {
            self.look_for_table(Some(batch))?;
        }
        if let Some(resolved) = self.table.resolved().filter(|_| !self.replica.is_migrating) {
            self.load.check_key(resolved, &batch.source, self.replica.is_replica)?;
        }
        if let Timing::AtEndUnlessEmpty(_) = self.timing {
            let can_stream = match self.table.resolved() {
                Some(resolved) => self.target.lock().can_stream_into(&resolved.table)?,
                None => true,
            };
            self.timing.settle(can_stream);
        }
        self.check_masks(batch, output)
    }

    /// Asks the database for the table. If it is yet to be created, checks that it could be made for the records.
    pub(super) fn look_for_table(&mut self, records: Option<&Batch>) -> Result<()> {
        let load = &self.load;
        let fields =
            records.map(|batch| load.written_fields(Action::Insert, batch, &load.key)).transpose()?;
        let mut resolved = self.target.lock().resolve(load, fields.as_ref())?;
        if let Some(found) = resolved.as_mut().filter(|found| found.dimension.is_some()) {
            let target = &mut *self.target.lock();
            let claim = &target.claim;
            target
                .connection
                .with(Purpose::Inspect, |database| adopt_conventions(database, load, found, claim))?;
        }
        if let Some((scope, found)) = load.strategy.scope().zip(resolved.as_ref())
            && load.new_fields != NewFields::Add
        {
            scope.resolve(&found.table)?;
        }
        let needs_none = |records: &Batch| {
            let is_mirror = self.replica.is_replica && load.strategy.keeps() == Keeps::Rows;
            is_mirror && load.is_routed() && records.source.is_keyless()
        };
        let lacks_key =
            records.is_some_and(|records| load.key_to_create(records).is_empty() && !needs_none(records));
        if resolved.is_none() && load.strategy.is_keyed() && lacks_key {
            let message = format!(
                "the table {} is to be created, and this strategy needs it to have a key",
                load.table
            );
            return Err(RunError::new(message).advise(if load.is_routed() {
                "name it under `exclude`, or copy it with `replace`"
            } else {
                "set `key`"
            }));
        }
        self.table = resolved.map_or(TableState::ToCreate, |table| TableState::Exists(Box::new(table)));
        Ok(())
    }

    /// Refuses a key whose mask can merge two values, since their rows would overwrite one another. For another unique
    /// column it only warns.
    fn check_masks(&self, records: &Batch, output: &mut Output) -> Result<()> {
        let may_collide = |field: &&Column| field.masking.as_ref().is_some_and(|masking| masking.may_collide);
        if !records.columns.iter().any(|field| may_collide(&field)) {
            return Ok(());
        }
        // A migration may have taken a column of the table's present key.
        let has_key = |resolved: &&ResolvedTable| {
            !self.replica.is_migrating
                || resolved.key.iter().all(|name| {
                    records.field(&self.load.key_source(name)).is_ok_and(|it| it.absent.is_none())
                })
        };
        let (load, resolved) = (&self.load, self.table.resolved().filter(has_key));
        let fields = load.written_fields(
            Action::Insert,
            records,
            resolved.map_or(&load.key, |resolved| &resolved.key),
        )?;
        let key = match resolved {
            Some(ResolvedTable { key, table, .. }) => {
                if key.is_empty() { &table.primary_key } else { key }.clone()
            }
            None => load.key_to_create(records),
        };
        for Column { name, .. } in fields.columns.iter().filter(may_collide) {
            let is_in = |columns: &[String]| columns.iter().any(|column| same_name(column, name));
            let remedy = "use `fpe`, a `hash` of text with its full length or a `fake` that is `unique`, with `except` rather than `when`";
            if is_in(&key) {
                let message = format!(
                    "`{name}` is in the key of {}, and its mask can merge two values into one",
                    load.table
                );
                return Err(RunError::new(message).advise(remedy));
            } else if resolved
                .is_some_and(|resolved| resolved.table.unique_keys.iter().any(|unique| is_in(unique)))
            {
                let column = format!("`{name}` of {}", load.table);
                output.warn(
                    &column,
                    format!(
                        "{column} is unique, and its mask can merge values, so rows may be refused; {remedy}"
                    ),
                );
            }
        }
        Ok(())
    }

    /// Puts each record's operation in its attributes, and drops the attributes that nothing will read.
    pub(super) fn choose_operations(&self, batch: &mut Batch, output: &mut Output) {
        let choice = self.load.strategy.chooser().map(|chooser| chooser.choose(batch, output));
        // Attributes may be sensitive, and only lanes read them.
        batch.attributes.retain(|column| {
            Batch::goes_with_rejects(column)
                || (self.run.has_lane_readers && (self.takes_tagged || column.tag.is_none()))
        });
        for attribute in choice.unwrap_or_default() {
            batch.set_attribute(attribute);
        }
    }

    /// Checks the records' masks and source against the table's provenance. An empty batch is checked too, so that a
    /// run with no new records still notices a changed mask; but not on a lane that has never had a record, which must
    /// not reach its database.
    pub(super) fn inspect(&mut self, batch: &Batch) -> Result<()> {
        if self.is_for_production(&batch.columns) {
            return Ok(());
        }
        let load = &self.load;
        let is_to_be_deleted = batch.source.has_no_records && self.run.releases_input;
        let reaches_database = load.strategy.loss_limits().is_some()
            || load.is_copy
            || self.run.has_delivered
            || is_to_be_deleted;
        if batch.is_empty() && !reaches_database {
            return Ok(());
        }
        let copy_of = self.copy_of.as_deref();
        match self.inspector.observe(load, copy_of, batch)? {
            Some(checks) => self.inspector.check(load, copy_of, &mut self.target.lock(), &checks),
            None => Ok(()),
        }
    }

    /// The records as they are to be spooled, and those that the table cannot take.
    pub(super) fn map_records(&mut self, batch: &Batch, output: &mut Output) -> Result<(Batch, Rejects)> {
        let (load, mut rejects) = (&self.load, Rejects::default());
        let Some(resolved) = self.table.resolved().filter(|_| !self.replica.is_migrating) else {
            if self.spools_rows() {
                reject_null_keys(batch, &load.key, &mut rejects)?;
            }
            return Ok((batch.clone(), rejects));
        };
        output.note("empty values stored as null", count_emptied(batch, &resolved.table));
        let new = load.new_fields_in(batch, resolved)?;
        for column in new.iter().filter(|column| load.leaves_out(&column.name)) {
            if self.ignored_fields.insert(column.name.clone()) {
                let (stage, table) = (&load.stage, &resolved.table.name);
                tracing::warn!(
                    "stage `{stage}`: the field `{}` is left out, since {table} has no column for it",
                    column.name
                );
            }
        }
        if new.is_empty() && self.spools_rows() {
            return load.to_rows(Action::Insert, batch, resolved);
        }
        if load.new_fields != NewFields::Add {
            // Mapping one record shows the faults of the pipeline, as against those of a record.
            load.to_row_batch(&batch.slice(0, batch.len().min(1))?, resolved)?;
        }
        Ok((batch.clone(), rejects))
    }

    /// Whether a record can be spooled as its row, so that converting it doesn't hold up the database.
    fn spools_rows(&self) -> bool {
        let load = &self.load;
        !self.run.has_lane_readers
            && load.mappings.0.is_empty()
            && load.strategy.chooser().is_none()
            && !matches!(load.strategy, Strategy::Delete { .. })
    }
}

//! What the ledger remembers of the objects that copies have made in its database. It is the `outcomes` of one lock row.

use indexmap::IndexMap;
use pipeline_api::{Claim, RunError};
use pipeline_table::{guards::SourceDatabase, schema::TableName};
use serde::{Deserialize, Serialize};

use super::{Ledger, NOTHING, encoding::unpack};
use crate::sql::core::{Database, ObjectKind, SqlResult, Suspension, if_answered};

/// Stands in the column `table_name`.
const SCHEMA: &str = "(schema)";
const FORMAT: u32 = 1;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct SchemaRecord {
    format: u32,
    /// The databases that the objects were copied from.
    pub sources: Vec<SourceDatabase>,
    /// By key, in an order in which they can be made.
    pub made: IndexMap<String, MadeObject>,
    /// What a copy has taken away, and has not yet put back.
    pub suspended: Vec<Suspension>,
    /// The schema whose ledger has this record.
    #[serde(skip)]
    home: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct MadeObject {
    pub kind: ObjectKind,
    /// A digest of the definition. It is empty until the copy that made the object has ended.
    pub digest: String,
    pub drop: Vec<String>,
    /// An index into [`SchemaRecord::sources`].
    pub source: usize,
    /// See `SchemaObject`.
    pub schema: Option<String>,
    pub table: Option<TableName>,
    /// The target's name for that table.
    pub target: Option<String>,
}

impl MadeObject {
    fn is_of(&self, table: &TableName) -> bool {
        Some(&table.table) == self.target.as_ref()
            && table.schema.as_ref().is_none_or(|schema| Some(schema) == self.schema.as_ref())
    }
}

impl SchemaRecord {
    /// The database's record, or else an empty one that will be saved in `default_schema`.
    pub(crate) fn read(
        database: &mut dyn Database,
        claim: &Claim,
        default_schema: Option<String>,
    ) -> SqlResult<Self> {
        for schema in Ledger::schemas(database, claim)? {
            let place = TableName { schema, table: SCHEMA.into() };
            let text = Ledger::of(&place, claim).lock_outcomes(database)?;
            let Some([text, _]) = text.filter(|[text, _]| text != NOTHING) else { continue };
            let json: serde_json::Value = unpack(&text).map_err(RunError::internal)?;
            if json["format"] != FORMAT {
                return Err(RunError::newer_format(
                    "the ledger's list of copied objects".into(),
                    &json["format"],
                )
                .into());
            }
            return Ok(Self {
                home: place.schema,
                ..serde_json::from_value(json).map_err(RunError::internal)?
            });
        }
        Ok(Self { format: FORMAT, home: default_schema, ..Self::default() })
    }

    pub(crate) fn save(&self, database: &mut dyn Database, claim: &Claim) -> SqlResult<()> {
        let place = TableName { schema: self.home.clone(), table: SCHEMA.into() };
        let ledger = Ledger::of(&place, claim);
        ledger.create(database)?;
        ledger.save_lock_outcomes(database, self)
    }

    /// Drops the triggers and the foreign keys that a copy of the whole schema has given these tables. A copy that writes
    /// only rows calls this first: the source's own triggers and cascades have acted already, and would act twice.
    pub(crate) fn disarm(
        &mut self,
        database: &mut dyn Database,
        claim: &Claim,
        tables: &[TableName],
    ) -> SqlResult<()> {
        let is_armed = |object: &MadeObject| {
            matches!(object.kind, ObjectKind::Trigger | ObjectKind::ForeignKey)
                && tables.iter().any(|table| object.is_of(table))
        };
        let armed: Vec<(String, MadeObject)> =
            self.made.extract_if(.., |_, object| is_armed(object)).collect();
        if armed.is_empty() {
            return Ok(());
        }
        for statement in armed.iter().flat_map(|(_, object)| &object.drop) {
            // The object may be gone already.
            if_answered(database.execute(statement, &[]))?;
        }
        tracing::info!(
            "dropped {} triggers and foreign keys of an earlier copy, which would act on these rows again",
            armed.len()
        );
        self.save(database, claim)
    }

    pub(crate) fn has_made(&self, table: &TableName) -> bool {
        self.made.values().any(|object| object.kind == ObjectKind::Table && object.is_of(table))
    }

    /// Lifts what has made a replica's table refuse a row for this cause, if it can. The source has taken that row, so
    /// it has dropped the restriction since the whole copy, or the row only clashes with one that is about to change.
    pub(crate) fn lift_restriction(
        &mut self,
        database: &mut dyn Database,
        claim: &Claim,
        table: &TableName,
        cause: &str,
    ) -> SqlResult<()> {
        let Some(schema) = database.describe_table(table)? else { return Ok(()) };
        let restrictions = database.dialect().restrictions(database, &schema)?;
        for [_, statement] in restrictions.into_iter().filter(|[sign, _]| cause.contains(sign)) {
            // The next whole copy makes the table again.
            self.made
                .values_mut()
                .filter(|object| object.is_of(table))
                .for_each(|object| object.digest.clear());
            self.save(database, claim)?;
            if if_answered(database.execute(&statement, &[]).map(Some))?.is_some() {
                tracing::warn!(
                    "{table} has refused a row that its source has, or that a mask has made like another, so it is altered: {statement}"
                );
            }
        }
        Ok(())
    }
}

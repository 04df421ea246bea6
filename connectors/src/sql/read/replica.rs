//! What an incremental read does besides moving its watermark, so that a table stays equal to its source: it reads a
//! migrated table again, and has the keys compared.

use std::sync::Arc;

use jiff::Timestamp;
use pipeline_api::{Keeps, OpenContext, ReplicaStep, RunError, StageState, StateEntry};
use pipeline_table::schema::TableName;
use serde::{Deserialize, Serialize};

use super::{
    hold::{DROPPED, Hold},
    plan::ReadPlanner,
    projection::Projection,
    row_hash::HashRecipe,
    shape::{Migration, Shape},
    state::TableState,
    watermark::Deletes,
};
use crate::sql::core::{Database, SqlResult};

/// A part of a table's state entry.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct ReplicaState {
    shape: Option<Shape>,
    /// When the keys were last compared, in milliseconds since 1970.
    #[serde(skip_serializing_if = "Option::is_none")]
    keys_compared: Option<i64>,
    /// For the copy of a table with no key, a digest of all its rows.
    #[serde(skip_serializing_if = "Option::is_none")]
    content: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold: Option<Hold>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_dropped: bool,
}

impl ReplicaState {
    pub(super) fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// What a run does for one table.
#[derive(Clone, Copy, Default)]
pub(super) struct Upkeep {
    /// The table is read from its start.
    pub starts_again: bool,
    /// The destinations take a column's loss, so that it need not be accepted in `expect`.
    pub may_lose_columns: bool,
    pub compares_keys: bool,
    /// The table's rows in the target go, and the new ones come in the same commit.
    pub replaces: bool,
    /// The table has no key, and is as it was.
    pub is_unchanged: bool,
}

impl ReadPlanner {
    /// Whether this run looks after its tables in that way.
    pub(super) fn keeps_up(&self, context: &OpenContext<'_>) -> bool {
        self.incremental.is_some()
            && !(context.run.is_dry_run || self.is_sharded || context.split().is_some())
    }

    /// Compares the table with the saved state, which it brings up to date, and marks the projection's batches. The
    /// inner error is the reason why the table must wait, and leaves the state as it was.
    pub(super) fn plan_upkeep(
        &self,
        database: &mut dyn Database,
        projection: &mut Projection,
        state: &mut TableState,
        context: &OpenContext<'_>,
    ) -> SqlResult<Result<Upkeep, RunError>> {
        let (replicas, mut upkeep) = (context.repeats.replicas, Upkeep::default());
        let (mut migration, is_first) =
            (Migration::None, state.watermark.recipe.is_none() && state.progress.is_none());
        let mut is_keyless = false;
        if let Some(table) = &projection.table {
            let now = Shape::new(table, &projection.fields, &database.dialect().revision(database, table)?);
            is_keyless = table.primary_key.is_empty();
            if let Some(earlier) = &state.replica.shape {
                if let Err(error) = earlier.check_renames(&now, projection) {
                    return Ok(Err(error));
                }
                migration = if state.replica.is_dropped { Migration::Rows } else { Migration::None };
                migration = migration.max(earlier.migration_to(&now, database, &table.name)?);
                upkeep.may_lose_columns = replicas.are_keyed() && replicas.are_created;
                if upkeep.may_lose_columns {
                    Arc::make_mut(&mut projection.source).lost_fields = earlier.lost_in(&now);
                }
            } else if is_first
                && let Err(error) = check_new_table(projection, self.sensitive.policy.has_policy(), context)
            {
                return Ok(Err(error));
            }
            state.replica.shape = Some(now);
        }
        (state.replica.hold, state.replica.is_dropped) = (None, false);
        upkeep.starts_again = migration != Migration::None && context.repeats.is_idempotent();
        if upkeep.starts_again {
            tracing::info!("{} has been migrated, so it is read again", projection.name());
        }
        let deletes = self.incremental.as_ref().map_or(Deletes::Never, |own| own.deletes);
        if !replicas.are_keyed() {
            return match deletes {
                Deletes::Every(_) => Err(RunError::new("`incremental.deletes` needs destinations that keep its rows by key")
                    .advise("load tables by `upsert`, `changes` or `scd`, with no sort, join or deduplicator before them")
                    .into()),
                _ => Ok(Ok(upkeep)),
            };
        }
        let is_plain_copy = replicas.are_copies && replicas.keeps == Keeps::Rows;
        if is_keyless && is_plain_copy {
            let content = Some(self.digest_rows(database, projection)?);
            upkeep.is_unchanged = content == state.replica.content && !upkeep.starts_again;
            (upkeep.replaces, upkeep.starts_again) = (!upkeep.is_unchanged, !upkeep.is_unchanged);
            state.replica.content = content;
        } else if migration == Migration::Key {
            upkeep.replaces = is_plain_copy && deletes != Deletes::Never;
        } else if (replicas.are_copies || !context.run.full)
            && (state.progress.is_none() || upkeep.starts_again)
        {
            let now = Timestamp::now().as_millisecond();
            let is_due = match deletes {
                Deletes::Never => false,
                Deletes::WithSnapshots => replicas.are_copies && (is_first || migration == Migration::Rows),
                Deletes::Every(interval) => {
                    let is_old = |then| i128::from(now - then) >= interval.as_millis().cast_signed();
                    migration == Migration::Rows || state.replica.keys_compared.is_none_or(is_old)
                }
            };
            if is_due {
                state.replica.keys_compared = matches!(deletes, Deletes::Every(_)).then_some(now);
                let table = projection.table.as_ref().filter(|_| is_first);
                upkeep.compares_keys = table.map_or(Ok(true), |table| self.mirrors.have_rows(&table.name))?;
            }
        }
        let is_snapshot = upkeep.starts_again || (is_first && replicas.are_copies);
        Arc::make_mut(&mut projection.source).replica_step =
            Some(if is_snapshot { ReplicaStep::Snapshot } else { ReplicaStep::Rows });
        Ok(Ok(upkeep))
    }

    /// A digest of all the rows, in any order. It differs each time if it would have to leave a sensitive column out.
    fn digest_rows(&self, database: &mut dyn Database, projection: &Projection) -> SqlResult<String> {
        let recipe = HashRecipe::new(projection, Vec::new(), &self.concealment);
        let hasher = recipe.value_hasher(projection, &self.concealment);
        let Some(hasher) = hasher.filter(|hasher| hasher.columns.len() == projection.columns.len()) else {
            return Ok(uuid::Uuid::new_v4().to_string());
        };
        let (mut sum, mut scratch) = (0u64, Vec::new());
        database.query(&projection.select, &[], &mut |row| {
            sum = sum.wrapping_add(hasher.hash(row, &mut scratch));
            true
        })?;
        Ok(format!("{sum:016x}"))
    }
}

/// Compares a table that no run has read with those that earlier runs have. Without a policy nothing can be declared
/// safe, so `--full` then accepts it.
fn check_new_table(
    projection: &Projection,
    has_policy: bool,
    context: &OpenContext<'_>,
) -> Result<(), RunError> {
    let StageState { earlier, before_full, .. } = context.state;
    let entries = if context.run.full && has_policy { before_full } else { earlier };
    if entries.get(&projection.name()).and_then(|text| saved_shape(text)).is_some() {
        return Ok(());
    }
    let mut shapes = entries.iter().filter_map(|(name, text)| Some((name, saved_shape(text)?)));
    shapes.try_for_each(|(name, shape)| shape.check_new_table(name, projection, has_policy))
}

fn saved_shape(entry: &str) -> Option<Shape> {
    serde_json::from_str::<TableState>(entry).ok()?.replica.shape
}

/// Fails if a sensitive column may have been renamed since the runs that a dry run has been told of.
pub(super) fn check_renames_for_dry_run(
    database: &mut dyn Database,
    projection: &Projection,
    context: &OpenContext<'_>,
) -> SqlResult<()> {
    let saved = context.state.before_full.get(&projection.name()).filter(|_| context.run.is_dry_run);
    let earlier = saved.and_then(|text| saved_shape(text));
    let Some((earlier, table)) = earlier.zip(projection.table.as_ref()) else { return Ok(()) };
    let now = Shape::new(table, &projection.fields, &database.dialect().revision(database, table)?);
    Ok(earlier.check_renames(&now, projection)?)
}

/// The entries that change for the tables that earlier runs have read, and that are not among `names` any more.
pub(super) fn note_absent_tables(
    database: &mut dyn Database,
    names: &[String],
    context: &OpenContext<'_>,
) -> SqlResult<Vec<StateEntry>> {
    let mut entries = Vec::new();
    for (name, text) in
        context.restored_state().into_iter().filter(|(name, _)| names.iter().all(|own| own != name))
    {
        let (Ok(mut state), Ok(table)) = (serde_json::from_str::<TableState>(text), TableName::parse(name))
        else {
            continue;
        };
        let is_dropped = state.replica.shape.is_some()
            && !state.replica.is_dropped
            && database.describe_table(&table)?.is_none();
        if is_dropped {
            tracing::warn!("{name} has been {DROPPED}");
        }
        if state.replica.hold.take().is_some() || is_dropped {
            state.replica.is_dropped |= is_dropped;
            entries.push(state.to_entry(name));
        }
    }
    Ok(entries)
}

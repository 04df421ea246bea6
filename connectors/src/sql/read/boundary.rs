//! Works out how a scan can know the rows that the last one emitted, although the table's columns may have changed.

use std::{collections::HashMap, sync::Arc};

use pipeline_data::Value;

use super::{
    row_hash::{ValueHasher, identity_hash},
    scan::Scanner,
    seen_filter::{RowHashes, in_doubt},
    state::{KeyRange, Watermark},
};
use crate::{
    concealment::Concealment,
    sql::core::{Database, SqlResult},
};

/// How many rows are tried against other arrangements of the columns.
const SAMPLE_ROWS: usize = 8;
/// In a wider table the search for one moved column would take too long.
const MAX_COLUMNS_TO_MOVE: usize = 100;

/// Tells the scanner's filter how to hash rows. `last` is the watermark that the scan starts from, and `next` the one
/// that it will leave. `may_repeat` says that the destinations can take a row twice.
pub(super) fn prepare_filter(
    database: &mut dyn Database,
    scanner: &mut Scanner,
    [last, next]: [&Watermark; 2],
    concealment: &Arc<Concealment>,
    may_repeat: bool,
) -> SqlResult<()> {
    let projection = scanner.projection.clone();
    let hashes_of = |watermark: &Watermark| match &watermark.recipe {
        Some(recipe) => RowHashes {
            values: recipe.value_hasher(&projection, concealment),
            key: recipe.key_in(&projection),
        },
        None => RowHashes { values: Some(ValueHasher::plain(0..projection.columns.len())), key: None },
    };
    let is_unknown = last.recipe.is_none() && last.parts > 0 && !may_repeat;
    let found = if is_unknown { find_recipe(database, scanner, last)? } else { None };
    let Some(filter) = &mut scanner.seen_filter else { return Ok(()) };
    (filter.last, filter.next) = (hashes_of(last), hashes_of(next));
    filter.ignores_changes &=
        !may_repeat && !scanner.is_key_given && filter.last.key.as_ref().is_some_and(|key| !key.is_empty());
    let unmatched = filter.unmatched.get_mut();
    match found {
        Some(Found::Columns(hasher)) => filter.last.values = Some(hasher),
        Some(Found::Identities(identities)) => {
            filter.last = RowHashes { values: None, key: Some(scanner.key.clone()) };
            *unmatched = identities;
        }
        None if filter.last.values.is_some() => {}
        // A row may have changed together with the columns, and repeating the others does no harm.
        None if may_repeat => unmatched.clear(),
        None if filter.last.key.is_none() && !unmatched.is_empty() => {
            return Err(in_doubt(&projection.name()).into());
        }
        None => {}
    }
    Ok(())
}

enum Found {
    Columns(ValueHasher),
    Identities(HashMap<u64, u32>),
}

/// For hashes that were saved without a recipe, and so cover whole rows as the table then had them. Reads the rows to
/// learn which columns those were. `None` if they are the present ones, or if no row is left that they could stand for.
fn find_recipe(database: &mut dyn Database, scanner: &Scanner, last: &Watermark) -> SqlResult<Option<Found>> {
    let Some(filter) = &scanner.seen_filter else { return Ok(None) };
    let (saved, width) = (filter.unmatched.lock(), scanner.projection.columns.len());
    let (whole, mut scratch) = (ValueHasher::plain(0..width), Vec::new());
    let mut is_unchanged = false;
    // The rows that are not above the position, and so may have been there for the last scan.
    let mut tied: HashMap<u64, u32> = HashMap::new();
    let mut samples: [Vec<Vec<Value<'static>>>; 2] = Default::default();
    let (sql, parameters) = scanner.statement(database, &KeyRange::default());
    database.query(&sql, &parameters, &mut |row: &[Value<'_>]| {
        let latest = filter.cursor.latest(row);
        if !is_unchanged && (latest.is_none() || latest >= last.floor) {
            is_unchanged = saved.contains_key(&whole.hash(row, &mut scratch));
            let is_tied = latest <= last.position;
            if is_tied {
                *tied.entry(identity_hash(row, &scanner.key, latest, &mut scratch)).or_default() += 1;
            }
            let sample = &mut samples[usize::from(is_tied)];
            if sample.len() < SAMPLE_ROWS {
                sample.push(row.iter().map(|value| value.clone().into_owned()).collect());
            }
        }
        true
    })?;
    if is_unchanged {
        return Ok(None);
    }
    let mut fits = |hasher: &ValueHasher| {
        samples.iter().flatten().any(|row| saved.contains_key(&hasher.hash(row, &mut scratch)))
    };
    if let Some(hasher) = arrangements(width).map(ValueHasher::plain).find(|hasher| fits(hasher)) {
        return Ok(Some(Found::Columns(hasher)));
    }
    let name = scanner.projection.name();
    match tied.values().sum::<u32>() {
        0 => Ok(None),
        count if count == saved.values().sum::<u32>() => {
            tracing::warn!(
                "the columns of {name} seem to have changed; its {count} rows at the saved position count as loaded"
            );
            Ok(Some(Found::Identities(tied)))
        }
        _ => Err(in_doubt(&name).into()),
    }
}

/// The lists of columns that a table had before columns were added at its end, or one was added or moved elsewhere.
fn arrangements(width: usize) -> impl Iterator<Item = Vec<usize>> {
    let without = move |left_out: usize| (0..width).filter(|index| *index != left_out).collect::<Vec<_>>();
    let shorter = (1..width).rev().map(|length| (0..length).collect());
    let movable = if width <= MAX_COLUMNS_TO_MOVE { 0..width } else { 0..0 };
    let moved = movable.flat_map(move |column| {
        (0..width).map(move |place| {
            let mut columns = without(column);
            columns.insert(place, column);
            columns
        })
    });
    shorter.chain((0..width).map(without)).chain(moved)
}

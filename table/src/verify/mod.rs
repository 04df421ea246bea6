//! For `pipeline verify`: a hash of each row that a table should have, to compare with the rows that it has.

mod matching;
mod repair;

use std::{collections::HashMap, sync::Arc};

use indexmap::IndexSet;
use jiff::civil::DateTime;
use pipeline_api::{Action, Batch, Comparison, Difference, Discrepancy, Result, Suspects};
use pipeline_data::{Value, same_name};
use twox_hash::XxHash3_64;

use self::{
    matching::{Effect, Record},
    repair::Repairs,
};
use crate::{
    load::{Load, ResolvedTable},
    operation::Operation,
    rows::{canonical, encode_value, same_value},
    schema::TableSchema,
    scope::{FilesRead, Slice},
    strategy::Dimension,
};

pub use self::matching::RowLog;

/// The rows that one table should have. `add` takes all the records and `add_stored` each stored row, and then comes
/// [`RowLog::compare`].
pub struct ExpectedRows {
    /// The table's number in the log.
    number: usize,
    table: TableSchema,
    /// The indexes of the key's columns. Empty if the table has no key, and rows are then known by their hashes.
    key: Vec<usize>,
    is_key_sensitive: bool,
    /// Where deleted rows are marked: a column, a value, and whether that value means that the row is live or that it is
    /// not.
    live_indicator: Option<(usize, Value<'static>, bool)>,
    dimension: Option<Dimension>,
    /// By destination, the slice that it loads, or `None` if that is the whole table. Other rows are not compared.
    slices: HashMap<String, Option<(Slice, FilesRead)>>,
    /// Whether a stored row that matches no record is a discrepancy. It is not if the strategy only updates or deletes.
    reports_extra_rows: bool,
    /// The sets of columns that the hashes cover. Records may differ in the fields that they have.
    column_sets: IndexSet<Vec<usize>>,
    has_records: bool,
    truncates: u64,
    comparison: Comparison,
    /// Set in a second comparison.
    suspects: Option<Arc<Suspects>>,
    repairs: Repairs,
}

fn hash<'a>(values: impl Iterator<Item = Value<'a>>, scratch: &mut Vec<u8>) -> u64 {
    scratch.clear();
    values.for_each(|value| encode_value(&value, scratch));
    XxHash3_64::oneshot(scratch)
}

fn key_bytes(values: &[Value<'_>]) -> Box<[u8]> {
    let mut bytes = Vec::new();
    Value::List(values.iter().map(canonical).collect()).encode(&mut bytes);
    bytes.into()
}

impl ExpectedRows {
    pub fn new(
        number: usize,
        load: &Load,
        resolved: &ResolvedTable,
        suspects: Option<Arc<Suspects>>,
    ) -> Self {
        let table = resolved.table.clone();
        let place = |name: &str| table.columns.iter().position(|column| column.name == name);
        let key = if resolved.key.is_empty() { &table.primary_key } else { &resolved.key };
        let live = resolved.marker.as_ref().map(|marker| {
            if marker.is_time {
                (marker.column.as_str(), Value::Null, true)
            } else {
                (marker.column.as_str(), marker.deleted.clone(), false)
            }
        });
        Self {
            key: key.iter().filter_map(|name| place(name)).collect(),
            live_indicator: live.and_then(|(name, value, counts)| Some((place(name)?, value, counts))),
            dimension: resolved.dimension.clone(),
            slices: HashMap::new(),
            comparison: Comparison { table: load.location.clone(), ..Comparison::default() },

            is_key_sensitive: false,
            reports_extra_rows: false,
            column_sets: IndexSet::new(),
            has_records: false,
            truncates: 0,
            suspects,
            repairs: Repairs::default(),
            number,
            table,
        }
    }

    /// Takes in a destination's records. The `volatile` fields differ from run to run, and are not compared.
    /// `as_stored` gives rows as they would be read back from the table.
    pub fn add(
        &mut self,
        load: &Load,
        resolved: &ResolvedTable,
        records: &Batch,
        volatile: &[&str],
        log: &mut RowLog,
        as_stored: impl FnOnce(&Batch) -> Result<Batch>,
    ) -> Result<()> {
        let table = &resolved.table;
        if !self.slices.contains_key(&load.stage) {
            let slice = load.strategy.scope().map(|scope| scope.resolve(table)).transpose()?;
            self.slices.insert(load.stage.clone(), slice.map(|slice| (slice, FilesRead::new())));
        }
        if let Some(Some((_, files))) = self.slices.get_mut(&load.stage) {
            load.file_names.note_source(&records.source, files);
        }
        self.reports_extra_rows |= load.strategy.adds_rows();
        if records.is_empty() {
            let source = |index: &usize| records.field(&load.key_source(&table.columns[*index].name)).ok();
            self.is_key_sensitive |= self.key.iter().filter_map(source).any(|field| field.tag.is_some());
            return Ok(());
        }
        let (row_batch, _) = load.to_row_batch(records, resolved)?;
        let mut rows = row_batch.inserts.clone();
        if table.columns.iter().any(|column| column.respells) && !rows.is_empty() {
            rows = as_stored(&rows)?;
        }
        // A column cannot be predicted if an insert and an update fill it from different fields.
        let source = |action, name: &str| match load.mappings.0.get(&action) {
            Some(fields) => fields
                .iter()
                .find(|(target, _)| same_name(target, name))
                .map(|(_, from)| from.name().to_owned()),
            None => Some(name.to_owned()),
        };
        let is_predictable = |index: usize, name: &str| {
            let from = source(Action::Insert, name).filter(|from| {
                !load.strategy.is_keyed() || source(Action::Update, name).as_ref() == Some(from)
            });
            from.is_some_and(|from| !volatile.iter().any(|field| same_name(field, &from)))
                && !resolved.ignore_changes.iter().any(|ignored| ignored == name)
                && resolved.dimension.as_ref().is_none_or(|dimension| dimension.tracks_records(index))
        };
        let mut fields = Vec::new();
        for (index, column) in table.columns.iter().enumerate() {
            let Some(field) = rows.columns.iter().find(|field| *field.name == column.name) else { continue };
            let is_key = self.key.contains(&index);
            self.is_key_sensitive |= is_key && field.tag.is_some();
            if is_predictable(index, &column.name) || (is_key && load.strategy.is_keyed()) {
                fields.push((index, field));
            } else {
                self.comparison.left_out.insert(column.name.clone());
            }
        }
        // The database may number the rows itself.
        if !std::mem::replace(&mut self.has_records, true)
            && !self.key.iter().all(|index| fields.iter().any(|(known, _)| known == index))
        {
            self.key.clear();
        }
        let effective = resolved.dimension.as_ref().and_then(|dimension| {
            let name = &table.columns[dimension.effective?].name;
            Some((dimension, rows.columns.iter().find(|field| *field.name == **name)?.cells()))
        });
        let (mut scratch, mut column_set) = (Vec::new(), Vec::new());
        for (row, operation) in row_batch.operations.into_iter().enumerate() {
            let given = || fields.iter().filter(|(_, field)| !field.is_absent(row));
            column_set.clear();
            column_set.extend(given().map(|(index, _)| *index));
            let number = self
                .column_sets
                .get_index_of(&column_set)
                .unwrap_or_else(|| self.column_sets.insert_full(column_set.clone()).0);
            let hash = hash(given().map(|(_, field)| field.cells().get(row)), &mut scratch);
            let part = |index: &usize| {
                fields
                    .iter()
                    .find(|(known, _)| known == index)
                    .map_or(Value::Null, |(_, field)| field.cells().get(row))
            };
            let key: Box<[u8]> = if self.key.is_empty() {
                hash.to_le_bytes().into()
            } else {
                key_bytes(&self.key.iter().map(part).collect::<Vec<_>>())
            };
            if let Some(id) = self.id_to_repair(&key) {
                self.repairs.wanted.insert(id, row_batch.inserts.take([row])?);
            }
            let effect = match operation {
                Operation::Truncate => {
                    self.truncates += 1;
                    continue;
                }
                Operation::Insert | Operation::InsertMissing => Effect::Insert,
                Operation::Delete | Operation::Rekey => Effect::Delete,
                Operation::Update => Effect::Update,
                _ => Effect::Upsert,
            };
            let time = effective.as_ref().and_then(|(dimension, times)| dimension.time_of(&times.get(row)));
            let time = time.map_or(i64::MIN, |time| time.duration_since(DateTime::ZERO).as_micros() as i64);
            log.push_record(
                self.number,
                &key,
                &Record { effect, column_set: number, hash, truncates: self.truncates, time },
            )?;
        }
        Ok(())
    }

    fn describe(&self, key: &[u8]) -> String {
        if self.key.is_empty() {
            return "(a row; the table has no key)".into();
        }
        match Value::decode(key) {
            Some(Value::List(values)) if !self.is_key_sensitive => {
                let part = |(index, value): (&usize, Value<'_>)| {
                    format!("{}={}", self.table.columns[*index].name, value.into_text().escape_debug())
                };
                self.key.iter().zip(values).map(part).collect::<Vec<_>>().join(", ")
            }
            _ => "(the key is sensitive)".into(),
        }
    }

    pub fn table(&self) -> &TableSchema {
        &self.table
    }

    /// Takes in one stored row, which has all the table's columns.
    pub fn add_stored(&mut self, row: &[Value<'_>], log: &mut RowLog) -> Result<()> {
        let is_live = self
            .live_indicator
            .as_ref()
            .is_none_or(|(index, value, means_live)| same_value(&row[*index], value) == *means_live);
        let is_current = self.dimension.as_ref().is_none_or(|dimension| {
            dimension
                .expiration
                .or(dimension.current)
                .is_none_or(|index| dimension.means_current(&row[index]))
                && !dimension.surrogate.is_some_and(|index| dimension.is_unknown_member(&row[index]))
        });
        let has_row = |(slice, files): &(Slice, FilesRead)| slice.has_row(&self.table, row, files);
        let is_loaded = self.slices.values().any(|slice| slice.as_ref().is_none_or(has_row));
        if !(is_live && is_current && is_loaded) {
            return Ok(());
        }
        let mut scratch = Vec::new();
        let hash_by = |column_set: &Vec<usize>| {
            hash(column_set.iter().map(|index| row[*index].borrowed()), &mut scratch)
        };
        let hashes: Vec<u64> = self.column_sets.iter().map(hash_by).collect();
        let key = key_bytes(&self.key.iter().map(|index| row[*index].borrowed()).collect::<Vec<_>>());
        if let Some(id) = self.id_to_repair(&key) {
            self.repairs.stored.insert(id, row.iter().map(|value| value.clone().into_owned()).collect());
        }
        log.push_stored(self.number, Some(&*key).filter(|_| !self.key.is_empty()), &hashes)
    }

    fn id_of(&self, key: &[u8]) -> u64 {
        XxHash3_64::oneshot_with_seed(XxHash3_64::oneshot(self.comparison.table.as_bytes()), key)
    }

    /// The key's id, if its rows must be kept for a repair.
    fn id_to_repair(&self, key: &[u8]) -> Option<u64> {
        let suspects = self.suspects.as_ref().filter(|suspects| suspects.will_be_repaired)?;
        Some(self.id_of(key)).filter(|id| suspects.ids.contains(id))
    }

    /// `hashes` are those of the expected row and of the stored one, with 0 for one that is missing.
    fn report(
        &mut self,
        kind: Discrepancy,
        key: &[u8],
        hashes: [u64; 2],
        report: &mut dyn FnMut(Difference<'_>),
    ) {
        let id = self.id_of(key);
        let ids = [id, XxHash3_64::oneshot_with_seed(id, hashes.map(u64::to_le_bytes).as_flattened())];
        if self.suspects.as_ref().is_some_and(|suspects| !suspects.ids.contains(&ids[1])) {
            self.comparison.in_flight += 1;
            return;
        }
        self.repairs.due.extend(self.id_to_repair(key).map(|id| (id, kind)));
        self.comparison.unequal[kind as usize] += 1;
        report(Difference { table: &self.table.name.to_string(), kind, key: self.describe(key), ids });
    }

    pub fn take_comparison(&mut self) -> Comparison {
        std::mem::take(&mut self.comparison)
    }
}

//! Matches the expected rows with the stored ones. Both wait in a log, which is taken in groups of keys, so that the
//! memory does not grow with the tables.

use std::{
    collections::{BTreeMap, HashMap},
    io,
};

use pipeline_api::{Comparison, Difference, Discrepancy, Result, RunError};
use pipeline_data::RecordLog;
use twox_hash::XxHash3_64;

use super::ExpectedRows;

/// What a record does to the row of its key.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Effect {
    /// The row stays as it is if there is one.
    Insert,
    Delete,
    /// The row may be absent.
    Update,
    Upsert,
}

const EFFECTS: [Effect; 4] = [Effect::Insert, Effect::Delete, Effect::Update, Effect::Upsert];

pub(super) struct Record {
    pub effect: Effect,
    pub column_set: usize,
    pub hash: u64,
    /// How many truncates came before it.
    pub truncates: u64,
    /// For a dimension, when it took effect, in microseconds. Otherwise the least number.
    pub time: i64,
}

struct ExpectedRow {
    column_set: usize,
    hash: u64,
    /// How many such rows should exist: 0 for a deleted key, and more than 1 only in a table with no key.
    count: u32,
    /// The row may be absent, since only updates were made to its key.
    is_optional: bool,
    time: i64,
}

/// The records and then the stored rows, of all the tables. An entry is some numbers and a key. Its numbers are its table,
/// the hash that chooses its group, how many more numbers there are, and then a [`Record`] or a stored row's hashes.
#[derive(Default)]
pub struct RowLog(RecordLog);

/// Stands in the place of an effect, before a stored row's hash under each set of columns.
const STORED: u64 = u64::MAX;

fn cannot_spill(error: io::Error) -> RunError {
    RunError::new(format!("cannot keep the rows' hashes in a temporary file: {error}"))
        .advise("set PIPELINE_SPILL_DIR to a folder with room")
}

fn number(entry: &[u8], place: usize) -> u64 {
    entry.as_chunks().0.get(place).map_or(0, |bytes| u64::from_le_bytes(*bytes))
}

/// The rows of one table within one group.
type Group = HashMap<Box<[u8]>, ExpectedRow>;

fn apply(rows: &mut Group, has_key: bool, key: &[u8], Record { effect, column_set, hash, time, .. }: Record) {
    let row = ExpectedRow { column_set, hash, count: 1, is_optional: effect == Effect::Update, time };
    match (effect, rows.get_mut(key)) {
        // A late record is not its key's current version.
        (_, Some(known)) if time < known.time && time != i64::MIN => {}
        (_, Some(known)) if !has_key => known.count += 1,
        (Effect::Insert, Some(known)) => known.time = time,
        // The row must be gone, even where extra rows are not reported.
        (Effect::Delete, _) => _ = rows.insert(key.into(), ExpectedRow { count: 0, ..row }),
        (_, known) => {
            let is_optional =
                row.is_optional && known.is_none_or(|known| known.is_optional || known.count == 0);
            rows.insert(key.into(), ExpectedRow { is_optional, ..row });
        }
    }
}

impl ExpectedRows {
    /// Compares one stored row, which has these hashes.
    fn check(
        &mut self,
        rows: &mut Group,
        key: &[u8],
        hashes: &[u64],
        report: &mut dyn FnMut(Difference<'_>),
    ) {
        let mut own_keys = hashes.iter().filter(|_| self.key.is_empty()).map(|hash| hash.to_le_bytes());
        let own_key = own_keys.find(|key| rows.get(&key[..]).is_some_and(|known| known.count > 0));
        let key = own_key.as_ref().map_or(key, |key| key);
        let both =
            [rows.get(key).map(|known| known.hash), hashes.first().copied()].map(Option::unwrap_or_default);
        let discrepancy = match rows.get_mut(key) {
            None => self.reports_extra_rows.then_some(Discrepancy::Extra),
            Some(ExpectedRow { count: 0, .. }) => Some(Discrepancy::Extra),
            Some(known) => {
                known.count -= 1;
                let is_equal = hashes.get(known.column_set) == Some(&known.hash);
                self.comparison.equal += u64::from(is_equal);
                (!is_equal).then_some(Discrepancy::Different)
            }
        };
        discrepancy.into_iter().for_each(|kind| self.report(kind, key, both, report));
    }

    fn report_missing(&mut self, rows: Group, report: &mut dyn FnMut(Difference<'_>)) {
        let mut missing: Vec<_> =
            rows.into_iter().filter(|(_, row)| row.count > 0 && !row.is_optional).collect();
        // Shorter keys come first, so that numbers are listed in their order.
        missing.sort_by_cached_key(|(key, _)| {
            let text = self.describe(key);
            (text.len(), text)
        });
        for (key, row) in missing {
            (0..row.count).for_each(|_| self.report(Discrepancy::Missing, &key, [row.hash, 0], report));
        }
    }
}

impl RowLog {
    fn push(&mut self, table: usize, group: u64, numbers: &[u64], key: &[u8]) -> Result<()> {
        let all = [table as u64, group, numbers.len() as u64].into_iter().chain(numbers.iter().copied());
        self.0.push(&[&all.flat_map(u64::to_le_bytes).collect::<Vec<u8>>(), key]).map_err(cannot_spill)
    }

    /// In a table with no key, `key` is the record's hash.
    pub(super) fn push_record(&mut self, table: usize, key: &[u8], record: &Record) -> Result<()> {
        let Record { effect, column_set, hash, truncates, time } = *record;
        let numbers = [effect as u64, column_set as u64, hash, truncates, time.cast_unsigned()];
        self.push(table, XxHash3_64::oneshot(key), &numbers, key)
    }

    /// `key` is `None` in a table that has none.
    pub(super) fn push_stored(&mut self, table: usize, key: Option<&[u8]>, hashes: &[u64]) -> Result<()> {
        let own = hashes.first().copied().unwrap_or(0).to_le_bytes();
        self.push(
            table,
            XxHash3_64::oneshot(key.unwrap_or(&own)),
            &[&[STORED], hashes].concat(),
            key.unwrap_or_default(),
        )
    }

    /// Reports each key that differs. `tables` are in the order of their numbers.
    pub fn compare(
        self,
        tables: &mut [&mut ExpectedRows],
        report: &mut dyn FnMut(Difference<'_>),
    ) -> Result<Vec<Comparison>> {
        // Without a key, a stored row may match by any of its hashes. If it has several, its table is one group.
        let is_one_group: Vec<bool> =
            tables.iter().map(|table| table.key.is_empty() && table.column_sets.len() > 1).collect();
        let group_of = |entry: &[u8]| number(entry, usize::from(!is_one_group[number(entry, 0) as usize]));
        let mut compare_group = |mut log: RecordLog| {
            let mut groups = BTreeMap::<usize, Group>::new();
            log.for_each(|entry| {
                let (index, count) = (number(entry, 0) as usize, number(entry, 2) as usize);
                let numbers: Vec<u64> = (3..3 + count).map(|place| number(entry, place)).collect();
                let (table, rows, key) =
                    (&mut tables[index], groups.entry(index).or_default(), &entry[8 * (3 + count)..]);
                match numbers[..] {
                    [STORED, ref hashes @ ..] => table.check(rows, key, hashes, report),
                    [effect, column_set, hash, truncates, time] if truncates == table.truncates => {
                        let (effect, column_set) = (EFFECTS[effect as usize], column_set as usize);
                        apply(
                            rows,
                            !table.key.is_empty(),
                            key,
                            Record { effect, column_set, hash, truncates, time: time.cast_signed() },
                        );
                    }
                    _ => {}
                }
                Ok(())
            })?;
            groups.into_iter().for_each(|(index, rows)| tables[index].report_missing(rows, report));
            Ok(())
        };
        self.0.in_groups(&group_of, &mut compare_group).map_err(cannot_spill)?;
        Ok(tables.iter_mut().map(|table| table.take_comparison()).collect())
    }
}

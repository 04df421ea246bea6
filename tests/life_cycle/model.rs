//! What a table must hold: the result of loading each file once, as it is now, in the order of the days.

use std::collections::BTreeMap;

use crate::harness::{Json, database::Database, json};

pub const KEYS: usize = 5;
pub const LAST_DAY: usize = 28;
/// The value of the rows that a table has from the start, where its strategy adds none.
const FIRST_VALUE: usize = 99;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Strategy {
    Insert,
    Replace,
    ReplaceByFile,
    Update,
    Upsert,
    InsertMissing,
    Delete,
    Changes,
    CdcHash,
    DataDriven,
    Diff,
    DiffDeletingMissing,
    Scd,
    ScdWithTimes,
}

use Strategy::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Health {
    Good,
    /// The value is written as `x` and its number, and is rejected.
    Bad,
    /// The same, but the pipeline has learnt to read it.
    Repaired,
    /// Repaired too late for a replay, so only a load from the start has it.
    Dismissed,
}

#[derive(Clone, Debug)]
pub struct Row {
    pub id: usize,
    pub value: usize,
    pub is_delete: bool,
    pub health: Health,
}

impl Strategy {
    pub const ALL: [Self; 14] = [
        Insert,
        Replace,
        ReplaceByFile,
        Update,
        Upsert,
        InsertMissing,
        Delete,
        Changes,
        CdcHash,
        DataDriven,
        Diff,
        DiffDeletingMissing,
        Scd,
        ScdWithTimes,
    ];

    pub fn settings(self) -> Json {
        let operation = "${record:value('/op')}";
        let withdrawn = json!([{"when": "${record:value('/op') == 'd'}", "action": "delete"}]);
        match self {
            Insert => json!({}),
            Replace => json!({"strategy": "replace", "max_delete": "100%", "allow_empty": true}),
            ReplaceByFile => {
                json!({"strategy": "replace", "scope": {"file": "file"}, "max_delete": "100%", "allow_empty": true})
            }
            Update => json!({"strategy": "update"}),
            Upsert => json!({"strategy": "upsert"}),
            InsertMissing => json!({"strategy": "insert_missing"}),
            Delete => json!({"strategy": "delete"}),
            Changes => json!({"strategy": "changes", "operation": operation}),
            CdcHash => json!({"strategy": "cdc_hash"}),
            DataDriven => json!({"strategy": "data_driven", "rules": withdrawn, "otherwise": "upsert"}),
            Diff => json!({"strategy": "diff"}),
            DiffDeletingMissing => {
                json!({"strategy": "diff", "delete_missing": true, "max_delete": "100%", "allow_empty": true})
            }
            Scd => json!({"strategy": "scd", "key": "id", "roles": {"version": "version"}}),
            ScdWithTimes => {
                json!({"strategy": "scd", "key": "id", "effective_time": "sent", "roles": {"since": "effective", "until": "expiration"}})
            }
        }
    }

    /// Whether each run reads every file.
    pub fn reads_everything(self) -> bool {
        matches!(self, Replace | DiffDeletingMissing)
    }

    pub fn removes_dropped_rows(self) -> bool {
        self.reads_everything() || self == ReplaceByFile
    }

    /// Whether an earlier record of a key counts for more than being overwritten.
    pub fn keeps_the_past(self) -> bool {
        matches!(self, InsertMissing | Scd)
    }

    pub fn create(self, db: &Database, table: &str) {
        let columns = match self {
            Insert | Replace => "id integer",
            ReplaceByFile => "id integer, file varchar(99)",
            Scd => "id integer, version integer",
            ScdWithTimes => "id integer, since date, until date",
            _ => "id integer PRIMARY KEY",
        };
        db.execute(&format!("CREATE TABLE {table} ({columns}, amount integer)"));
        self.empty(db, table);
    }

    pub fn empty(self, db: &Database, table: &str) {
        db.execute(&format!("DELETE FROM {table}"));
        if matches!(self, Update | Delete) {
            let rows: Vec<String> = (1..KEYS).map(|id| format!("({id}, {FIRST_VALUE})")).collect();
            db.execute(&format!("INSERT INTO {table} (id, amount) VALUES {}", rows.join(", ")));
        }
    }

    /// Lines in the form of [`Self::expected`].
    pub fn found(self, db: &Database, table: &str) -> Vec<String> {
        let mut lines = match self {
            Scd => db.rows(&format!("SELECT id, amount, version FROM {table}")),
            ScdWithTimes => {
                let versions = db.rows(&format!("SELECT id, amount, since, until FROM {table}"));
                let days = |version: &String| {
                    let [id, amount, since, until] = version.split('|').collect::<Vec<_>>()[..] else {
                        unreachable!()
                    };
                    let day =
                        |date: &str| if date == "NULL" { LAST_DAY + 1 } else { date[8..10].parse().unwrap() };
                    assert!(day(since) < day(until), "a version lasts no time: {version}");
                    (day(since)..day(until)).map(|day| format!("{id}|{amount}|{day}")).collect::<Vec<_>>()
                };
                versions.iter().flat_map(days).collect()
            }
            _ => db.rows(&format!("SELECT id, amount FROM {table}")),
        };
        lines.sort();
        lines
    }

    /// Sorted lines of `id|amount`. A dimension has a line for each version, or with times for each day of one.
    pub fn expected(self, files: &BTreeMap<usize, Vec<Row>>) -> Vec<String> {
        let mut lines = Vec::new();
        for id in 1..=KEYS {
            let is_loaded =
                |row: &&Row| row.id == id && matches!(row.health, Health::Good | Health::Repaired);
            let records: Vec<(usize, &Row)> = files
                .iter()
                .flat_map(|(day, rows)| rows.iter().filter(is_loaded).map(|row| (*day, row)))
                .collect();
            let mut values: Vec<usize> = records.iter().map(|(_, row)| row.value).collect();
            let is_deleted = records.last().is_some_and(|(_, row)| row.is_delete);
            let last = values.last().copied();
            let left: Vec<usize> = match self {
                Insert | Replace | ReplaceByFile => values,
                Update => Vec::from_iter((id < KEYS).then(|| last.unwrap_or(FIRST_VALUE))),
                Delete => Vec::from_iter((id < KEYS && last.is_none()).then_some(FIRST_VALUE)),
                InsertMissing => Vec::from_iter(values.first().copied()),
                Changes | DataDriven if is_deleted => Vec::new(),
                Upsert | CdcHash | Diff | DiffDeletingMissing | Changes | DataDriven => Vec::from_iter(last),
                Scd => {
                    values.dedup();
                    lines.extend((1..).zip(values).map(|(version, value)| format!("{id}|{value}|{version}")));
                    continue;
                }
                ScdWithTimes => {
                    let on = |day: usize| {
                        Some(format!(
                            "{id}|{}|{day}",
                            records.iter().rfind(|(since, _)| *since <= day)?.1.value
                        ))
                    };
                    lines.extend((1..=LAST_DAY).filter_map(on));
                    continue;
                }
            };
            lines.extend(left.iter().map(|value| format!("{id}|{value}")));
        }
        lines.sort();
        lines
    }
}

//! The rows from which a subset starts.

use std::collections::BinaryHeap;

use pipeline_api::Builder;
use pipeline_data::Value;
use twox_hash::XxHash3_64;

use crate::sql::core::{Database, Query, SqlResult};

pub(super) enum SubsetRoot {
    Condition(Query),
    Percentage(f64),
}

impl SubsetRoot {
    pub(super) fn build(setting: &str, at: &[&str], builder: &mut Builder<'_>) -> Option<Self> {
        match setting.trim().strip_suffix('%').and_then(|number| number.trim().parse().ok()) {
            Some(percent @ 0.0..=100.0) => Some(Self::Percentage(percent)),
            Some(_) => builder.error(at, "a percentage is from 0% to 100%"),
            None if setting.trim().parse::<f64>().is_ok() => {
                builder.error(at, "a number is no condition; for a percentage, add `%`")
            }
            None => Query::build(setting, false, at, builder).map(Self::Condition),
        }
    }

    /// Passes the key of each root row to `sink`. `select` gives the keys of all the table's rows, and `from` is the table.
    ///
    /// A percentage takes the keys with the lowest hashes, so it is spread evenly, and the next copy takes the same rows.
    pub(super) fn keys(
        &self,
        database: &mut dyn Database,
        select: &str,
        from: &str,
        sink: &mut dyn FnMut(&[Value<'_>]),
    ) -> SqlResult<()> {
        let percent = match self {
            Self::Percentage(percent) => percent,
            Self::Condition(condition) => {
                let sql = format!("{select} WHERE ({})", condition.render(database, 0));
                return database.query(&sql, &condition.constants().unwrap_or_default(), &mut |key| {
                    sink(key);
                    true
                });
            }
        };
        let wanted = (database.number(&format!("SELECT count(*) FROM {from}"), &[])? as f64 * percent / 100.0)
            .ceil() as usize;
        let mut lowest = BinaryHeap::new();
        database.query(select, &[], &mut |key| {
            let mut bytes = Vec::new();
            Value::List(key.iter().map(Value::borrowed).collect()).encode(&mut bytes);
            lowest.push((XxHash3_64::oneshot(&bytes), bytes));
            if lowest.len() > wanted {
                lowest.pop();
            }
            true
        })?;
        for (_, bytes) in &lowest {
            if let Some(Value::List(key)) = Value::decode(bytes) {
                sink(&key);
            }
        }
        Ok(())
    }
}

//! Whether several processes may load a table, and by which key their records must then be divided.

use std::sync::Arc;

use parking_lot::Mutex;
use pipeline_api::Distribution;

use super::load::Load;
use crate::sql::link::{Link, Purpose};

pub(super) fn of(load: &Arc<Load>, link: &Link) -> Distribution {
    if load.replaces() {
        return Distribution::Never(
            "it replaces the table, or deletes what it is not given, which takes the whole input in one transaction",
        );
    } else if load.takes_any_change {
        return Distribution::Never(
            "its records are changes, of which a truncate must keep its place among all the others",
        );
    } else if !load.is_keyed() {
        return Distribution::Anywhere;
    } else if load.has_many_tables {
        return Distribution::Never("each of its tables has a key of its own; name one `table`");
    }
    let (load, known) = (load.clone(), Mutex::new((link.clone(), load.key.clone())));
    Distribution::ByKey(Arc::new(move |_, records| {
        let (link, key) = &mut *known.lock();
        if key.is_empty() {
            let table = link.with(Purpose::Inspect, |database| database.describe_table(&load.table))?;
            *key = table.map_or_else(|| load.key_to_create(records), |table| table.primary_key);
        }
        // If a field is missing, the destination itself will say so.
        Ok(key.iter().flat_map(|column| records.field(&load.key_source(column))).collect())
    }))
}

//! Passes row events on. One statement's updates go parents first, since MySQL logs the rows that a change of key
//! cascades to before that change.

use std::sync::Arc;

use mysql::binlog::events::Event;

use super::table_map::TableMap;
use crate::sql::{
    capture::log::{Bytes, Listener, garbled},
    database::SqlResult,
};

/// How much of the log is kept in memory at once.
pub(super) const HELD_BYTES: usize = 16 << 20;

pub(super) struct Relay<'a> {
    listener: &'a mut dyn Listener,
    described: Option<Arc<TableMap>>,
    updates: Vec<(Arc<TableMap>, Event)>,
    /// That of the updates, and their size.
    statement: u64,
    bytes: usize,
}

impl<'a> Relay<'a> {
    pub(super) fn new(listener: &'a mut dyn Listener) -> Self {
        Self { listener, described: None, updates: Vec::new(), statement: 0, bytes: 0 }
    }

    pub(super) fn rows(&mut self, map: Arc<TableMap>, event: Event, statement: u64) -> SqlResult<()> {
        let is_update = matches!(event.header().event_type_raw(), 24 | 31);
        if !is_update || statement != self.statement || self.bytes > HELD_BYTES {
            self.flushed()?;
        }
        if !is_update {
            return self.pass(map, &event);
        }
        (self.statement, self.bytes) = (statement, self.bytes + event.data().len());
        self.updates.push((map, event));
        Ok(())
    }

    /// The listener, once it has had all the rows so far.
    pub(super) fn flushed(&mut self) -> SqlResult<&mut dyn Listener> {
        let mut updates = std::mem::take(&mut self.updates);
        updates.sort_by_key(|(map, _)| map.table);
        self.bytes = 0;
        updates.into_iter().try_for_each(|(map, event)| self.pass(map, &event))?;
        Ok(self.listener)
    }

    fn pass(&mut self, map: Arc<TableMap>, event: &Event) -> SqlResult<()> {
        if self.described.replace(map.clone()).is_none_or(|last| !Arc::ptr_eq(&last, &map)) {
            self.listener.columns(map.table, &map.columns)?;
        }
        rows(&map, event, self.listener).ok_or_else(garbled)?
    }
}

fn rows(map: &TableMap, event: &Event, listener: &mut dyn Listener) -> Option<SqlResult<()>> {
    let (kind, mut data) = (event.header().event_type_raw(), Bytes(event.data().get(8..)?));
    if kind >= 30 {
        let extra = data.little_endian(2)? as usize;
        data.take(extra.checked_sub(2)?)?;
    }
    map.rows(data, [!matches!(kind, 23 | 30), !matches!(kind, 25 | 32)], listener)
}

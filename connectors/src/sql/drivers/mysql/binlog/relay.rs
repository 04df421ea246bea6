//! Passes events of rows to the listener. The updates of one statement are reordered, parents first, since MySQL logs
//! the rows that a change of key cascades to before it logs that change.

use std::sync::Arc;

use bytes::Buf;
use mysql::binlog::events::Event;

use super::{event_type::*, table_map::TableMap};
use crate::sql::core::{ChangeListener, SqlResult, garbled};

/// How much of the log is kept in memory at once.
pub(super) const MAX_HELD_BYTES: usize = 16 << 20;

pub(super) struct RowRelay<'a> {
    listener: &'a mut dyn ChangeListener,
    described: Option<Arc<TableMap>>,
    updates: Vec<(Arc<TableMap>, Event)>,
    /// The number of the statement that `updates` belong to.
    statement: u64,
    bytes: usize,
}

impl<'a> RowRelay<'a> {
    pub(super) fn new(listener: &'a mut dyn ChangeListener) -> Self {
        Self { listener, described: None, updates: Vec::new(), statement: 0, bytes: 0 }
    }

    pub(super) fn rows(&mut self, map: Arc<TableMap>, event: Event, statement: u64) -> SqlResult<()> {
        let is_update = matches!(event.header().event_type_raw(), UPDATE_ROWS_V1 | UPDATE_ROWS);
        if !is_update || statement != self.statement || self.bytes > MAX_HELD_BYTES {
            self.flushed()?;
        }
        if !is_update {
            return self.forward(map, &event);
        }
        self.statement = statement;
        self.bytes += event.data().len();
        self.updates.push((map, event));
        Ok(())
    }

    /// Passes on the rows that are held back, and returns the listener.
    pub(super) fn flushed(&mut self) -> SqlResult<&mut dyn ChangeListener> {
        let mut updates = std::mem::take(&mut self.updates);
        updates.sort_by_key(|(map, _)| map.table);
        self.bytes = 0;
        updates.into_iter().try_for_each(|(map, event)| self.forward(map, &event))?;
        Ok(self.listener)
    }

    fn forward(&mut self, map: Arc<TableMap>, event: &Event) -> SqlResult<()> {
        if self.described.replace(map.clone()).is_none_or(|last| !Arc::ptr_eq(&last, &map)) {
            self.listener.columns(map.table, &map.columns)?;
        }
        let (kind, mut data) = (event.header().event_type_raw(), event.data());
        let _table_id_and_flags = data.try_get_u64_le()?;
        if kind >= WRITE_ROWS {
            // The length of the extra data counts its own two bytes.
            let extra = usize::from(data.try_get_u16_le()?);
            data = extra.checked_sub(2).and_then(|length| data.get(length..)).ok_or_else(garbled)?;
        }
        let has_old = !matches!(kind, WRITE_ROWS_V1 | WRITE_ROWS);
        let has_new = !matches!(kind, DELETE_ROWS_V1 | DELETE_ROWS);
        map.rows(data, [has_old, has_new], self.listener)
    }
}

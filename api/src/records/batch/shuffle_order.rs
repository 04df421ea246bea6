//! The order of records that pass between shards, which must end up as one process would have had them.

use pipeline_data::{Column, ColumnBuilder, Value};

use super::Batch;

impl Batch {
    /// An attribute that no pipeline can name. Its bytes sort as the record does among all those of the run.
    pub const SHUFFLE_ORDER: &str = "\0order";
    /// The first byte of a record's [`Self::SHUFFLE_ORDER`]. The engine's own messages sort before it.
    pub const SHUFFLED_RECORD: u8 = 1;

    /// Whether the records came through a shuffle.
    pub fn has_shuffle_order(&self) -> bool {
        self.attributes.iter().any(|column| &*column.name == Self::SHUFFLE_ORDER)
    }

    /// For records that a stage makes itself: a later shuffle puts them in the order of these keys.
    pub fn set_shuffle_order(&mut self, keys: &[Vec<u8>]) {
        let order = keys.iter().map(|key| Value::Bytes([&[Self::SHUFFLED_RECORD], &key[..]].concat().into()));
        self.attributes.push(Column::new(Self::SHUFFLE_ORDER, ColumnBuilder::collect(None, order)));
    }
}

//! Packed decimals, which occur in rows and in JSON.

use mysql_common::binlog::decimal::Decimal;

/// The text of a packed decimal, with all the places of its scale.
pub(super) fn decimal(row: &mut &[u8], precision: usize, scale: usize) -> Option<String> {
    if scale > precision {
        return None;
    }
    Some(Decimal::read_bin(row, precision, scale, false).ok()?.to_string())
}

//! Packed decimals, which occur in rows and in JSON. The reader in `mysql_common`, as of 0.37, overflows on damaged ones.
//!
//! Digits come in groups of nine, counted from the point, each a big-endian number. The first bit is set for a positive
//! value, and a negative one has every bit inverted.

use std::fmt::Write;

/// The bytes that a group of so many digits takes.
const GROUP_BYTES: [usize; 10] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];

/// The text of a packed decimal, with all the places of its scale.
pub(super) fn decimal(row: &mut &[u8], precision: usize, scale: usize) -> Option<String> {
    let whole = precision.checked_sub(scale)?;
    let is_negative = *row.first()? < 0x80;
    let groups =
        [whole % 9].into_iter().chain(std::iter::repeat_n(9, whole / 9 + scale / 9)).chain([scale % 9]);
    let (mut digits, mut sign_bit) = (String::with_capacity(precision), 0x80);
    for width in groups.filter(|width| *width > 0) {
        let unpack = |byte: &u8| byte ^ std::mem::take(&mut sign_bit) ^ if is_negative { 0xff } else { 0 };
        let group = row
            .split_off(..GROUP_BYTES[width])?
            .iter()
            .map(unpack)
            .fold(0, |sum, byte| sum << 8 | u32::from(byte));
        write!(digits, "{:0width$}", Some(group).filter(|group| *group < 10u32.pow(width as u32))?).ok()?;
    }
    let (whole, fraction) = digits.split_at(whole);
    let whole = Some(whole.trim_start_matches('0')).filter(|whole| !whole.is_empty()).unwrap_or("0");
    Some([if is_negative { "-" } else { "" }, whole, if scale > 0 { "." } else { "" }, fraction].concat())
}

//! Sort keys: values as bytes that sort as the values do. No encoding is a prefix of another, so the keys of several
//! fields can be concatenated.

use jiff::civil::{DateTime, Time};
use pipeline_data::Value;

/// The first byte of an encoding. Every type's byte lies between the two for null, even when inverted for a descending
/// order.
mod type_byte {
    pub const NULL_FIRST: u8 = 0x01;
    pub const BOOLEAN: u8 = 0x10;
    pub const MINUS_INFINITY: u8 = 0x20;
    pub const NEGATIVE: u8 = 0x21;
    pub const ZERO: u8 = 0x22;
    pub const POSITIVE: u8 = 0x23;
    pub const INFINITY: u8 = 0x24;
    pub const NOT_A_NUMBER: u8 = 0x25;
    pub const TIME: u8 = 0x30;
    pub const DATETIME: u8 = 0x31;
    pub const ZONED: u8 = 0x32;
    pub const TEXT: u8 = 0x40;
    pub const BYTES: u8 = 0x50;
    pub const LIST: u8 = 0x60;
    pub const MAP: u8 = 0x70;
    pub const NULL_LAST: u8 = 0xfe;
}

#[derive(Clone, Copy)]
pub(crate) struct SortOrder {
    pub descending: bool,
    pub nulls_last: bool,
}

impl SortOrder {
    #[inline]
    pub(crate) fn encode(self, value: &Value<'_>, out: &mut Vec<u8>) {
        if value.is_null() {
            return out.push(if self.nulls_last { type_byte::NULL_LAST } else { type_byte::NULL_FIRST });
        }
        let start = out.len();
        encode(value, out);
        if self.descending {
            invert(&mut out[start..]);
        }
    }
}

fn invert(bytes: &mut [u8]) {
    bytes.iter_mut().for_each(|byte| *byte = !*byte);
}

/// Appends the key for ascending order, with nulls first. Numbers of any type are equal if their values are, and a date
/// equals its midnight.
pub(crate) fn encode(value: &Value<'_>, out: &mut Vec<u8>) {
    match value {
        Value::Null => out.push(type_byte::NULL_FIRST),
        Value::Boolean(flag) => out.extend([type_byte::BOOLEAN, u8::from(*flag)]),
        Value::Integer(number) => encode_scaled((*number).into(), 0, out),
        Value::Long(number) => encode_scaled((*number).into(), 0, out),
        Value::Decimal(number) => encode_scaled(number.units(), number.scale(), out),
        Value::Double(number) => encode_double(*number, out),
        Value::Time(time) => {
            out.push(type_byte::TIME);
            encode_time(*time, out);
        }
        Value::Date(date) => encode_datetime(type_byte::DATETIME, (*date).into(), out),
        Value::DateTime(datetime) => encode_datetime(type_byte::DATETIME, *datetime, out),
        Value::Zoned(datetime) => encode_datetime(type_byte::ZONED, datetime.utc(), out),
        Value::String(text) => encode_text(text, out),
        Value::Bytes(bytes) => {
            out.push(type_byte::BYTES);
            // Two zeros end the bytes, so a zero within them is followed by a one.
            for &byte in bytes.iter() {
                out.push(byte);
                if byte == 0 {
                    out.push(1);
                }
            }
            out.extend([0, 0]);
        }
        Value::List(items) => {
            out.push(type_byte::LIST);
            items.iter().for_each(|item| encode(item, out));
            out.push(0);
        }
        Value::Map(entries) => {
            let mut entries: Vec<_> = entries.iter().collect();
            entries.sort_by_key(|(name, _)| name);
            out.push(type_byte::MAP);
            for (name, value) in entries {
                encode_text(name, out);
                encode(value, out);
            }
            out.push(0);
        }
    }
}

/// UTF-8 never has the byte 255, so adding one to each byte frees zero to be the terminator.
fn encode_text(text: &str, out: &mut Vec<u8>) {
    out.push(type_byte::TEXT);
    out.extend(text.bytes().map(|byte| byte + 1));
    out.push(0);
}

fn encode_time(time: Time, out: &mut Vec<u8>) {
    out.extend([time.hour(), time.minute(), time.second()].map(i8::unsigned_abs));
    out.extend(time.subsec_nanosecond().to_be_bytes());
}

fn encode_datetime(type_byte: u8, datetime: DateTime, out: &mut Vec<u8>) {
    out.push(type_byte);
    out.extend((datetime.year() ^ i16::MIN).to_be_bytes());
    out.extend([datetime.month(), datetime.day()].map(i8::unsigned_abs));
    encode_time(datetime.time(), out);
}

fn encode_scaled(units: i128, scale: u8, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = match u64::try_from(units.unsigned_abs()) {
        Ok(small) => buffer.format(small),
        Err(_) => buffer.format(units.unsigned_abs()),
    };
    encode_digits(units < 0, digits, digits.len() as i16 - i16::from(scale), out);
}

/// A double is encoded as the shortest decimal that parses back to it.
fn encode_double(number: f64, out: &mut Vec<u8>) {
    match format!("{:e}", number.abs()).split_once('e') {
        Some((digits, exponent)) => {
            encode_digits(number < 0.0, &digits.replace('.', ""), exponent.parse().unwrap_or(0) + 1, out)
        }
        None if number.is_nan() => out.push(type_byte::NOT_A_NUMBER),
        None => out.push(if number < 0.0 { type_byte::MINUS_INFINITY } else { type_byte::INFINITY }),
    }
}

/// Encodes the number 0.`digits` × 10^`exponent`: the sign, the exponent, and then four bits for each digit and for a
/// terminator.
fn encode_digits(is_negative: bool, digits: &str, exponent: i16, out: &mut Vec<u8>) {
    let digits = digits.trim_end_matches('0').as_bytes();
    if digits.is_empty() {
        return out.push(type_byte::ZERO);
    }
    out.push(if is_negative { type_byte::NEGATIVE } else { type_byte::POSITIVE });
    let start = out.len();
    out.extend((exponent ^ i16::MIN).to_be_bytes());
    let half = |index: usize| digits.get(index).map_or(0, |digit| digit - b'0' + 1);
    out.extend((0..=digits.len() / 2).map(|pair| half(pair * 2) << 4 | half(pair * 2 + 1)));
    if is_negative {
        invert(&mut out[start..]);
    }
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;
    use pipeline_data::{Decimal, Zoned};

    use super::*;

    #[test]
    fn bytes_sort_as_values_do_in_both_directions_and_none_starts_another() {
        let decimal = |text| Value::from(Decimal::parse(text));
        let bytes = |bytes: &[u8]| Value::Bytes(bytes.to_vec().into());
        let ascending: Vec<Vec<Value<'_>>> = vec![
            vec![false.into()],
            vec![true.into()],
            vec![f64::NEG_INFINITY.into()],
            vec![(-1e300).into()],
            vec![i64::MIN.into()],
            vec![(-11).into()],
            vec![decimal("-10.01")],
            vec![(-10).into(), decimal("-10.00"), (-10.0).into()],
            vec![decimal("-0.05")],
            vec![0.into(), (-0.0).into(), decimal("0.000")],
            vec![5e-324.into()],
            vec![0.1.into(), decimal("0.10")],
            vec![9.into()],
            vec![9_007_199_254_740_992i64.into(), 9_007_199_254_740_992f64.into()],
            vec![9_007_199_254_740_993i64.into()],
            vec![decimal("99999999999999999999999999999999999999")],
            vec![f64::INFINITY.into()],
            vec![f64::NAN.into()],
            vec![Value::Date(date(-1, 1, 1))],
            vec![Value::Date(date(2024, 1, 1)), date(2024, 1, 1).at(0, 0, 0, 0).into()],
            vec![date(2024, 1, 1).at(0, 0, 0, 1).into()],
            vec!["".into()],
            vec!["\0".into()],
            vec!["a".into()],
            vec!["a\0".into()],
            vec!["\u{10ffff}".into()],
            vec![bytes(b"")],
            vec![bytes(b"\0")],
            vec![bytes(b"\0\0")],
            vec![bytes(b"\x01")],
            vec![Value::List(vec![])],
            vec![Value::List(vec![Value::Null])],
        ];
        let ranked =
            || ascending.iter().enumerate().flat_map(|(rank, all)| all.iter().map(move |v| (rank, v)));
        for descending in [false, true] {
            let key = |value| {
                let mut key = Vec::new();
                SortOrder { descending, nulls_last: false }.encode(value, &mut key);
                key
            };
            for ((rank, value), (other_rank, other)) in ranked().flat_map(|a| ranked().map(move |b| (a, b))) {
                let expected = if descending { other_rank.cmp(&rank) } else { rank.cmp(&other_rank) };
                assert_eq!(key(value).cmp(&key(other)), expected, "{value:?} {other:?}");
                assert_eq!(key(value).starts_with(&key(other)), rank == other_rank, "{value:?} {other:?}");
            }
        }
    }

    #[test]
    fn a_key_of_several_fields_sorts_by_each_in_its_own_order() {
        // ORDER BY first DESC NULLS LAST, second ASC NULLS FIRST
        let orders = [
            SortOrder { descending: true, nulls_last: true },
            SortOrder { descending: false, nulls_last: false },
        ];
        let zoned = |hour, offset| {
            Value::Zoned(Zoned::from_local(date(2024, 1, 1).at(hour, 0, 0, 0), offset).unwrap())
        };
        let rows: [[Value<'_>; 2]; 10] = [
            ["ab".into(), Value::Null],
            ["ab".into(), (-1).into()],
            ["a".into(), 9.5.into()],
            ["a".into(), 10i64.into()],
            ["a".into(), "1".into()],
            // Noon at +05:00 is 07:00 in UTC, which is before 08:00.
            [10.into(), zoned(12, 5 * 3600)],
            [10.0.into(), zoned(8, 0)],
            [Decimal::parse("9.99").into(), false.into()],
            [Value::Null, Value::Null],
            [Value::Null, true.into()],
        ];
        let keys = rows.each_ref().map(|row| {
            let mut key = Vec::new();
            orders.iter().zip(row).for_each(|(order, value)| order.encode(value, &mut key));
            key
        });
        for index in 1..rows.len() {
            assert!(keys[index - 1] < keys[index], "{:?}", rows[index]);
        }
    }

    #[test]
    fn a_maps_key_does_not_depend_on_the_order_of_its_entries() {
        let key = |entries: [(&str, i32); 2]| {
            let mut key = Vec::new();
            encode(
                &Value::Map(entries.map(|(name, number)| (name.to_owned(), number.into())).into()),
                &mut key,
            );
            key
        };
        assert_eq!(key([("a", 1), ("b", 2)]), key([("b", 2), ("a", 1)]));
        assert_ne!(key([("a", 1), ("b", 2)]), key([("b", 1), ("a", 2)]));
    }
}

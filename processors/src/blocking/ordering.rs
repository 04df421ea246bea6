//! Values as bytes that sort as the values do. No encoding is the start of another, so keys can be chained.

use jiff::civil::{DateTime, Time};
use pipeline_data::Value;

/// An encoding's first byte. All lie between the two nulls, and still do when they are inverted.
mod lead {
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
pub(super) struct Direction {
    pub descending: bool,
    pub nulls_last: bool,
}

impl Direction {
    #[inline]
    pub(super) fn encode(self, value: &Value<'_>, out: &mut Vec<u8>) {
        if value.is_null() {
            return out.push(if self.nulls_last { lead::NULL_LAST } else { lead::NULL_FIRST });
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

/// Ascending. Numbers of any type are equal if their digits are, and a date is its midnight.
pub(super) fn encode(value: &Value<'_>, out: &mut Vec<u8>) {
    match value {
        Value::Null => out.push(lead::NULL_FIRST),
        Value::Boolean(flag) => out.extend([lead::BOOLEAN, u8::from(*flag)]),
        Value::Integer(number) => encode_scaled((*number).into(), 0, out),
        Value::Long(number) => encode_scaled((*number).into(), 0, out),
        Value::Decimal(number) => encode_scaled(number.units(), number.scale(), out),
        Value::Double(number) => encode_double(*number, out),
        Value::Time(time) => {
            out.push(lead::TIME);
            encode_time(*time, out);
        }
        Value::Date(date) => encode_moment(lead::DATETIME, (*date).into(), out),
        Value::DateTime(moment) => encode_moment(lead::DATETIME, *moment, out),
        Value::Zoned(moment) => encode_moment(lead::ZONED, moment.utc(), out),
        Value::String(text) => encode_text(text, out),
        Value::Bytes(bytes) => {
            out.push(lead::BYTES);
            for &byte in bytes.iter() {
                out.push(byte);
                out.extend((byte == 0).then_some(1));
            }
            out.extend([0, 0]);
        }
        Value::List(items) => {
            out.push(lead::LIST);
            items.iter().for_each(|item| encode(item, out));
            out.push(0);
        }
        Value::Map(entries) => {
            let mut entries: Vec<_> = entries.iter().collect();
            entries.sort_by_key(|(name, _)| name);
            out.push(lead::MAP);
            for (name, value) in entries {
                encode_text(name, out);
                encode(value, out);
            }
            out.push(0);
        }
    }
}

/// UTF-8 has no byte 255, so adding one frees zero to mark the end.
fn encode_text(text: &str, out: &mut Vec<u8>) {
    out.push(lead::TEXT);
    out.extend(text.bytes().map(|byte| byte + 1));
    out.push(0);
}

fn encode_time(time: Time, out: &mut Vec<u8>) {
    out.extend([time.hour(), time.minute(), time.second()].map(i8::unsigned_abs));
    out.extend(time.subsec_nanosecond().to_be_bytes());
}

fn encode_moment(lead: u8, moment: DateTime, out: &mut Vec<u8>) {
    out.push(lead);
    out.extend((moment.year() ^ i16::MIN).to_be_bytes());
    out.extend([moment.month(), moment.day()].map(i8::unsigned_abs));
    encode_time(moment.time(), out);
}

fn encode_scaled(units: i128, scale: u8, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = match u64::try_from(units.unsigned_abs()) {
        Ok(small) => buffer.format(small),
        Err(_) => buffer.format(units.unsigned_abs()),
    };
    encode_digits(units < 0, digits, digits.len() as i16 - i16::from(scale), out);
}

/// A double stands for the shortest decimal that reads back as it.
fn encode_double(number: f64, out: &mut Vec<u8>) {
    match format!("{:e}", number.abs()).split_once('e') {
        Some((digits, exponent)) => {
            encode_digits(number < 0.0, &digits.replace('.', ""), exponent.parse().unwrap_or(0) + 1, out)
        }
        None if number.is_nan() => out.push(lead::NOT_A_NUMBER),
        None => out.push(if number < 0.0 { lead::MINUS_INFINITY } else { lead::INFINITY }),
    }
}

/// The number 0.`digits` × 10^`exponent`: the exponent, then half a byte for each digit and for the end.
fn encode_digits(is_negative: bool, digits: &str, exponent: i16, out: &mut Vec<u8>) {
    let digits = digits.trim_end_matches('0').as_bytes();
    if digits.is_empty() {
        return out.push(lead::ZERO);
    }
    out.push(if is_negative { lead::NEGATIVE } else { lead::POSITIVE });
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
    use pipeline_data::Decimal;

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
                Direction { descending, nulls_last: false }.encode(value, &mut key);
                key
            };
            for ((rank, value), (other_rank, other)) in ranked().flat_map(|a| ranked().map(move |b| (a, b))) {
                let expected = if descending { other_rank.cmp(&rank) } else { rank.cmp(&other_rank) };
                assert_eq!(key(value).cmp(&key(other)), expected, "{value:?} {other:?}");
                assert_eq!(key(value).starts_with(&key(other)), rank == other_rank, "{value:?} {other:?}");
            }
        }
    }
}

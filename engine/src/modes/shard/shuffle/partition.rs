//! Sends keys to partitions. Two keys that any stage or database might take as equal must go to the same partition, so
//! the hash ignores most differences. Unequal keys that share a partition cost only balance.

use pipeline_data::{Column, Conversion, Type, Value};
use twox_hash::XxHash3_64;

/// The partition of each row, out of `count`.
pub(crate) fn partitions(key: &[Column], rows: usize, count: usize) -> Vec<usize> {
    // The fields' hashes are summed, since records may have their fields in any order, and lack those that are null.
    let mut sums = vec![0u64; rows];
    for cells in key.iter().map(Column::cells) {
        sums.iter_mut().enumerate().for_each(|(row, sum)| *sum = sum.wrapping_add(hash(cells.get(row))));
    }
    sums.into_iter().map(|sum| (sum % count as u64) as usize).collect()
}

fn hash(value: Value<'_>) -> u64 {
    let text = match value {
        Value::Null | Value::List(_) | Value::Map(_) => return 0,
        Value::Bytes(bytes) => String::from_utf8_lossy(&bytes).into_owned().into(),
        scalar => scalar.into_text(),
    };
    let text = text.trim();
    if text.is_empty() {
        return 0;
    }
    let read = |kind| Conversion::to(kind).value(text.into()).ok();
    let number = |value| match value {
        Value::Boolean(flag) => Some(f64::from(u8::from(flag))),
        // Adding zero turns -0 into 0.
        Value::Double(number) => Some(number + 0.0),
        _ => None,
    };
    let moment = || match read(Type::Zoned).or_else(|| read(Type::DateTime))? {
        Value::Zoned(moment) => Some(moment.utc().to_string()),
        Value::DateTime(moment) => Some(moment.to_string()),
        _ => None,
    };
    let plain = match read(Type::Double).or_else(|| read(Type::Boolean)).and_then(number) {
        Some(number) => number.to_string(),
        None => moment()
            .or_else(|| Some(read(Type::Time)?.into_text().into_owned()))
            .unwrap_or_else(|| skeleton(text)),
    };
    XxHash3_64::oneshot(plain.as_bytes())
}

/// Reduces text to what no collation ignores. Some ignore case, accents and punctuation, and take ß for s or for ss.
fn skeleton(text: &str) -> String {
    let mut kept: Vec<char> =
        deunicode::deunicode(text).to_lowercase().chars().filter(char::is_ascii_alphanumeric).collect();
    kept.dedup_by(|next, last| next == last && next.is_alphabetic());
    kept.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;
    use pipeline_data::Decimal;

    use super::*;

    #[test]
    fn keys_that_could_match_meet_and_others_part() {
        let day = date(2024, 1, 31);
        let classes: Vec<Vec<Value<'_>>> = vec![
            vec![7.into(), "007".into(), " 7.0".into(), Decimal::parse("7.00").into(), 7.0.into()],
            vec![1.into(), true.into(), "TRUE".into()],
            vec![0.into(), (-0.0).into(), false.into()],
            vec![Value::Null, "".into(), " ".into()],
            vec![
                "Straße".into(),
                "STRASSE ".into(),
                "strase".into(),
                Value::Bytes(b"strasse".to_vec().into()),
            ],
            vec!["José".into(), "jose".into(), "JOSE\u{301}".into()],
            vec![
                Value::Date(day),
                day.at(0, 0, 0, 0).into(),
                "2024-01-31".into(),
                "2024-01-31T01:00:00+01:00".into(),
            ],
            vec!["a-100".into(), "A100".into()],
            vec!["a-1000".into()],
        ];
        let hashes = || {
            classes.iter().enumerate().flat_map(|(class, all)| all.iter().map(move |value| (class, value)))
        };
        for ((class, value), (other_class, other)) in
            hashes().flat_map(|one| hashes().map(move |other| (one, other)))
        {
            assert_eq!(
                hash(value.clone()) == hash(other.clone()),
                class == other_class,
                "{value:?} {other:?}"
            );
        }
    }
}

//! Offsets from UTC as text.

use super::text::two_digits;

/// Parses a text that is an offset and nothing else, to seconds.
pub(crate) fn parse_offset(text: &str) -> Option<i32> {
    read_offset(text.as_bytes()).filter(|(_, length)| *length == text.len()).map(|(seconds, _)| seconds)
}

/// Reads `Z`, `UTC`, `GMT+2`, `+0200` or `-03:30` from the start of the text. Returns the offset in seconds, and its
/// length in bytes.
pub(super) fn read_offset(text: &[u8]) -> Option<(i32, usize)> {
    let starts =
        |name: &&str| text.get(..name.len()).is_some_and(|t| t.eq_ignore_ascii_case(name.as_bytes()));
    let named = ["UTC", "GMT", "Z"].into_iter().find(starts).map_or(0, str::len);
    let sign = match text.get(named) {
        Some(b'+') => 1,
        Some(b'-') => -1,
        _ => return (named > 0).then_some((0, named)),
    };
    let (mut at, mut seconds) = (named + 1, 0);
    for (unit, limit) in [(3600, 18), (60, 59), (1, 59)] {
        let start = at + usize::from(unit < 3600 && text.get(at) == Some(&b':'));
        let digits = text[start..].iter().take(2).take_while(|byte| byte.is_ascii_digit());
        let (count, part) = digits.fold((0, 0), |(n, sum), byte| (n + 1, sum * 10 + i32::from(byte - b'0')));
        // The hour may have one digit. Minutes and seconds have two, or are left out.
        if unit < 3600 && count < 2 {
            break;
        }
        if count == 0 || part > limit {
            return None;
        }
        at = start + count;
        seconds += part * unit;
    }
    Some((sign * seconds, at))
}

/// Appends an offset such as `+02:00`. Seconds appear only if they are not zero.
pub(crate) fn write_offset(seconds: i32, separator: &[u8], out: &mut Vec<u8>) {
    out.push(if seconds < 0 { b'-' } else { b'+' });
    let seconds = seconds.abs();
    out.extend_from_slice(&two_digits((seconds / 3600) as i8));
    out.extend_from_slice(separator);
    out.extend_from_slice(&two_digits((seconds / 60 % 60) as i8));
    if seconds % 60 != 0 {
        out.extend_from_slice(separator);
        out.extend_from_slice(&two_digits((seconds % 60) as i8));
    }
}

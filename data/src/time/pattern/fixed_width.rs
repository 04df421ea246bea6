//! The fast path for reading numeric date patterns.

use jiff::civil::DateTime;

use super::tokens::{DatePart, PatternToken};

/// The position of every byte in a numeric pattern's text when each number has its leading zeros, which is the usual
/// case.
#[derive(Clone, Debug, Default)]
pub(super) struct FixedWidthLayout {
    /// For each position, the lowest byte allowed: the literal itself, or `0` for a digit.
    lowest_bytes: Vec<u8>,
    /// For each position, how far above the lowest the byte may be: 0 for a literal, and 9 for a digit.
    ranges: Vec<u8>,
    /// Where each pair of digits starts: century, year, month, day, hour, minute, second.
    pairs: [Option<usize>; 7],
}

impl FixedWidthLayout {
    /// `None` unless the pattern has a full date, and nothing but literals and numbers of fixed width.
    pub(super) fn of(tokens: &[PatternToken]) -> Option<Self> {
        let mut layout = Self::default();
        for token in tokens {
            let pairs: &[usize] = match *token {
                PatternToken::Literal(byte) => {
                    layout.lowest_bytes.push(byte);
                    layout.ranges.push(0);
                    continue;
                }
                PatternToken::Number { part: DatePart::Year, .. } => &[0, 1],
                PatternToken::Number { part, max_digits: 2, .. } => &[2 + [
                    DatePart::Month,
                    DatePart::Day,
                    DatePart::Hour,
                    DatePart::Minute,
                    DatePart::Second,
                ]
                .iter()
                .position(|known| *known == part)?],
                _ => return None,
            };
            for &pair in pairs {
                layout.pairs[pair] = Some(layout.lowest_bytes.len());
                layout.lowest_bytes.extend([b'0'; 2]);
                layout.ranges.extend([9; 2]);
            }
        }
        layout.pairs[..4].iter().all(Option::is_some).then_some(layout)
    }

    #[inline]
    pub(super) fn read(&self, text: &[u8]) -> Option<DateTime> {
        let Self { lowest_bytes, ranges, pairs } = self;
        let fits = text
            .iter()
            .zip(lowest_bytes)
            .zip(ranges)
            .map(|((byte, lowest), range)| byte.wrapping_sub(*lowest) <= *range);
        // A fold has no early exit, unlike `all`, so the compiler can vectorise it.
        if text.len() != lowest_bytes.len() || !fits.fold(true, |all, fits| all & fits) {
            return None;
        }
        let pair = |index: usize| {
            pairs[index].map_or(0, |at| ((text[at] - b'0') * 10 + (text[at + 1] - b'0')) as i8)
        };
        DateTime::new(
            i16::from(pair(0)) * 100 + i16::from(pair(1)),
            pair(2),
            pair(3),
            pair(4),
            pair(5),
            pair(6),
            0,
        )
        .ok()
    }
}

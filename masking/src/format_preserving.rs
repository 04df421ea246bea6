//! `fpe`. A value's letters and digits are read as one number, which FF1 permutes. Whatever else must stay true of
//! the value is its [`Class`]; the permutation is repeated until the result is in that again, which is still one-to-one.

use std::ops::Range;

use pipeline_data::{Decimal, Fault, Value};

use crate::{
    Mask, MaskKey, Masked,
    alphabet::Symbol,
    detect::luhn_sum,
    ff1::{Direction, Ff1},
    wrong_type,
};

/// A whole number never crosses one of these, so it fits every type that it fitted, whichever it has now.
const POSITIVE_ENDS: [u32; 10] = [7, 8, 15, 16, 23, 24, 31, 32, 63, 64];
const NEGATIVE_ENDS: [u32; 5] = [7, 15, 23, 31, 63];
const LARGEST_SEGMENT: u128 = 1 << 110;
/// The places of a UUID's version and variant, which databases may check.
const UUID_MARKS: [usize; 2] = [14, 19];

#[derive(Default)]
pub struct Format {
    /// In letters and digits.
    pub keep_prefix: usize,
    pub keep_suffix: usize,
    pub luhn: bool,
    pub reverse: bool,
    /// Values that stay, and that no other becomes.
    pub except: Vec<String>,
}

pub struct FormatPreserving {
    key: MaskKey,
    cipher: Ff1,
    format: Format,
}

#[derive(PartialEq)]
enum Class {
    /// Zero, or an exception.
    Unchanged,
    LeadingZero,
    /// With how many of the ends it is beyond.
    Number(usize),
    Uuid,
    Other,
}

impl Class {
    fn of_number(magnitude: u128, text: &str) -> Self {
        Self::Number(match text.starts_with('-') {
            true => NEGATIVE_ENDS.partition_point(|bits| magnitude > 1 << bits),
            false => POSITIVE_ENDS.partition_point(|bits| magnitude >= 1 << bits),
        })
    }
}

fn is_uuid(text: &str) -> bool {
    let fits = |(place, byte): (usize, u8)| {
        if matches!(place, 8 | 13 | 18 | 23) { byte == b'-' } else { byte.is_ascii_hexdigit() }
    };
    text.len() == 36 && text.bytes().enumerate().all(fits)
}

impl FormatPreserving {
    pub fn new(key: &MaskKey, mut format: Format) -> Self {
        let decimals =
            format.except.iter().filter(|kept| kept.contains('.')).filter_map(|kept| Decimal::parse(kept));
        format.except.extend(decimals.map(|number| number.trimmed().to_string()).collect::<Vec<_>>());
        Self { key: key.clone(), cipher: Ff1::new(key.digest("fpe", &[])), format }
    }

    fn class(&self, text: &str, symbols: &[Symbol]) -> Class {
        if self.format.except.iter().any(|kept| kept == text) {
            return Class::Unchanged;
        } else if is_uuid(text) {
            return Class::Uuid;
        } else if !symbols.iter().all(|symbol| symbol.is_digit()) {
            return Class::Other;
        }
        match symbols.iter().take(21).fold(0, |sum, symbol| sum * 10 + u128::from(symbol.rank)) {
            0 if symbols.iter().all(|symbol| symbol.rank == 0) => Class::Unchanged,
            _ if symbols[0].rank == 0 => Class::LeadingZero,
            number => Class::of_number(number, text),
        }
    }

    /// What [`Self::text`] gives, but faster, for a few digits among plain separators under the default settings.
    fn digits(&self, text: &str) -> Option<String> {
        let Format { keep_prefix: 0, keep_suffix: 0, luhn: false, reverse: false, except } = &self.format
        else {
            return None;
        };
        let (mut number, mut size) = (0, 1u64);
        for byte in text.bytes() {
            match byte {
                b'0'..=b'9' => (size, number) = (size.checked_mul(10)?, number * 10 + u64::from(byte - b'0')),
                b' '..=b'/' => {}
                _ => return None,
            }
        }
        let class = |number: u64| match number {
            0 => Class::Unchanged,
            _ if number < size / 10 => Class::LeadingZero,
            _ => Class::of_number(number.into(), text),
        };
        let (wanted, mut masked) = ((except.is_empty() && number > 0).then(|| class(number))?, number.into());
        loop {
            self.cipher.permute(&mut masked, size.into(), 0, Direction::Encrypt);
            if class(masked as u64) == wanted {
                break;
            }
        }
        let (mut bytes, mut rest) = (text.as_bytes().to_vec(), masked as u64);
        for digit in bytes.iter_mut().rev().filter(|byte| byte.is_ascii_digit()) {
            (*digit, rest) = (b'0' + (rest % 10) as u8, rest / 10);
        }
        String::from_utf8(bytes).ok()
    }

    /// Too many symbols for one number go in segments, chained backwards and then forwards so that each depends on all.
    fn permute(&self, symbols: &mut [Symbol], context: u128) {
        let mut segments: Vec<(u128, u128, Range<usize>)> = Vec::new();
        for (place, symbol) in symbols.iter().enumerate() {
            let (rank, radix) = (u128::from(symbol.rank), u128::from(symbol.size));
            match segments.last_mut().filter(|(_, size, _)| *size < LARGEST_SEGMENT) {
                Some((number, size, places)) => {
                    (*number, *size, places.end) = (*number * radix + rank, *size * radix, place + 1)
                }
                None => segments.push((rank, radix, place..place + 1)),
            }
        }
        let count = segments.len();
        let steps = (0..count).rev().map(|own| (own, own + 1)).chain((1..count).map(|own| (own, own - 1)));
        let mut step = |(own, neighbour): (usize, usize), direction| {
            let context = context ^ segments.get(neighbour).map_or(0, |(number, ..)| *number);
            let (number, size, _) = &mut segments[own];
            self.cipher.permute(number, *size, context, direction);
        };
        match self.format.reverse {
            false => steps.for_each(|pair| step(pair, Direction::Encrypt)),
            true => steps.rev().for_each(|pair| step(pair, Direction::Decrypt)),
        }
        for (mut number, _, places) in segments {
            for symbol in symbols[places].iter_mut().rev() {
                // Dividing by a constant is many times faster.
                let rest = match u64::try_from(number) {
                    Ok(small) if symbol.size == 10 => (small / 10).into(),
                    _ => number / u128::from(symbol.size),
                };
                (symbol.rank, number) = ((number - rest * u128::from(symbol.size)) as u32, rest);
            }
        }
    }

    /// The symbols to change, and a digest of those that stay. A value with none to spare is changed whole.
    fn free_part(&self, symbols: &[Symbol]) -> (Range<usize>, u128) {
        let Format { keep_prefix, keep_suffix, .. } = self.format;
        if !(1..symbols.len()).contains(&keep_prefix.saturating_add(keep_suffix)) {
            return (0..symbols.len(), 0);
        }
        let free = keep_prefix..symbols.len() - keep_suffix;
        // Ranks, so that letter case makes no difference.
        let kept = symbols[..free.start]
            .iter()
            .chain(&symbols[free.end..])
            .flat_map(|symbol| symbol.rank.to_be_bytes());
        (free, self.key.number("fpe context", &[&Value::Bytes(kept.collect())]))
    }

    fn text(&self, text: &str) -> Result<String, Fault> {
        if let Some(masked) = self.digits(text) {
            return Ok(masked);
        }
        let (mut symbols, is_uuid) = (Vec::with_capacity(text.len()), is_uuid(text));
        // `None` stands for the next symbol.
        let mut layout: Vec<Option<char>> = Vec::with_capacity(text.len());
        for (place, character) in text.char_indices() {
            let symbol = match Symbol::of(character) {
                _ if is_uuid && UUID_MARKS.contains(&place) => None,
                Some(letter) if is_uuid && !letter.is_digit() => Some(Symbol { size: 6, ..letter }),
                None if character.is_alphanumeric() => {
                    return Err(Fault::new(
                        "mask",
                        "`fpe` doesn't know the alphabet of a letter in the value; use `hash` or `fake`",
                    ));
                }
                found => found,
            };
            layout.push(symbol.is_none().then_some(character));
            symbols.extend(symbol);
        }
        let class = self.class(text, &symbols);
        if class == Class::Unchanged {
            return Ok(text.into());
        }
        let (mut free, context) = self.free_part(&symbols);
        let luhn = |symbols: &[Symbol]| luhn_sum(symbols.iter().map(|symbol| symbol.rank));
        let has_check_digit =
            self.format.luhn && free.len() > 1 && matches!(class, Class::LeadingZero | Class::Number(_));
        let checksum = has_check_digit.then(|| luhn(&symbols));
        free.end -= usize::from(has_check_digit);
        let mut result = String::with_capacity(text.len());
        loop {
            self.permute(&mut symbols[free.clone()], context);
            if let Some(checksum) = checksum {
                symbols[free.end].rank = 0;
                let lacking = (10 + checksum - luhn(&symbols)) % 10;
                let is_doubled = (symbols.len() - free.end).is_multiple_of(2);
                symbols[free.end].rank = if is_doubled { lacking / 2 + lacking % 2 * 5 } else { lacking };
            }
            let mut characters = symbols.iter().map(|symbol| symbol.character());
            result.clear();
            for character in layout.iter().filter_map(|kept| kept.or_else(|| characters.next())) {
                result.push(character);
            }
            if self.class(&result, &symbols) == class {
                return Ok(result);
            }
        }
    }
}

impl Mask for FormatPreserving {
    fn mask(&self, value: &Value<'_>, _: &Value<'_>) -> Masked {
        let masked = match value {
            Value::String(text) => return self.text(text).map(Value::from),
            Value::Integer(number) => self.text(&number.to_string())?.parse().ok().map(Value::Integer),
            Value::Long(number) => self.text(&number.to_string())?.parse().ok().map(Value::Long),
            Value::Decimal(number) => {
                // 12.50 masks as 12.5 does, so that must not become 10.0, which is 10.
                let (trimmed, mut digits) = (number.trimmed(), self.text(&number.trimmed().to_string())?);
                while trimmed.scale() > 0 && digits.ends_with('0') {
                    digits = self.text(&digits)?;
                }
                Decimal::parse(&digits)
                    .and_then(|masked| masked.rescale(number.scale(), None))
                    .map(Value::Decimal)
            }
            Value::Double(number) if number.fract() == 0.0 && number.abs() < 1e15 => {
                self.text(&number.to_string())?.parse().ok().map(Value::Double)
            }
            Value::Bytes(bytes) => {
                let mut symbols: Vec<Symbol> =
                    bytes.iter().map(|byte| Symbol { first: 0, size: 256, rank: (*byte).into() }).collect();
                let (free, context) = self.free_part(&symbols);
                self.permute(&mut symbols[free], context);
                Some(Value::Bytes(symbols.iter().map(|symbol| symbol.rank as u8).collect()))
            }
            _ => None,
        };
        masked.ok_or_else(|| wrong_type("fpe", "text, bytes, decimals and whole numbers", value))
    }
}

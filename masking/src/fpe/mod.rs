//! `fpe`: format-preserving encryption. A value's letters and digits are read as one number, which FF1 permutes. The
//! other properties that the result must keep make up the value's [`ValueClass`]. The permutation is repeated until the
//! result is in the same class (cycle walking), which keeps the mapping one-to-one.

mod alphabet;
mod ff1;

use std::ops::Range;

use pipeline_data::{Decimal, Fault, Value};

use self::{
    alphabet::Symbol,
    ff1::{Direction, Ff1},
};
use crate::{Mask, MaskKey, Masked, detect::luhn_sum, wrong_type};

/// The limits of the integer types, as powers of two. Masking never takes a whole number across a limit, so the result
/// fits every integer type that the original fitted, whichever type the value has at this stage.
const POSITIVE_LIMIT_BITS: [u32; 10] = [7, 8, 15, 16, 23, 24, 31, 32, 63, 64];
const NEGATIVE_LIMIT_BITS: [u32; 5] = [7, 15, 23, 31, 63];
/// A segment takes no more symbols once it has this many possible values, which keeps it below FF1's limit of 2^126.
const MAX_SEGMENT_SIZE: u128 = 1 << 110;
/// The positions of a UUID's version and variant digits. They are kept, since databases may check them.
const UUID_FIXED_POSITIONS: [usize; 2] = [14, 19];

#[derive(Default)]
pub struct FpeOptions {
    /// How many letters and digits at the start are left as they are.
    pub keep_prefix: usize,
    pub keep_suffix: usize,
    pub luhn: bool,
    pub reverse: bool,
    /// A letter of an alphabet that we lack is first replaced by a Latin one, which cannot be reversed.
    pub any_script: bool,
    /// Values that are left as they are. No other value is masked to one of them.
    pub except: Vec<String>,
}

pub struct FormatPreserving {
    key: MaskKey,
    cipher: Ff1,
    options: FpeOptions,
}

/// A value and its masked form are always in the same class.
#[derive(PartialEq)]
enum ValueClass {
    /// Zero, or a value in `except`.
    Unchanged,
    LeadingZero,
    /// A number, with how many of the integer types' limits it exceeds.
    Number(usize),
    Uuid,
    Other,
}

impl ValueClass {
    fn of_number(magnitude: u128, text: &str) -> Self {
        Self::Number(if text.starts_with('-') {
            NEGATIVE_LIMIT_BITS.partition_point(|bits| magnitude > 1 << bits)
        } else {
            POSITIVE_LIMIT_BITS.partition_point(|bits| magnitude >= 1 << bits)
        })
    }
}

/// A run of symbols that is read as one number.
struct Segment {
    number: u128,
    /// How many values the number can have.
    size: u128,
    positions: Range<usize>,
}

fn is_uuid(text: &str) -> bool {
    let fits = |(position, byte): (usize, u8)| {
        if matches!(position, 8 | 13 | 18 | 23) { byte == b'-' } else { byte.is_ascii_hexdigit() }
    };
    text.len() == 36 && text.bytes().enumerate().all(fits)
}

impl FormatPreserving {
    pub fn new(key: &MaskKey, mut options: FpeOptions) -> Self {
        let decimals =
            options.except.iter().filter(|kept| kept.contains('.')).filter_map(|kept| Decimal::parse(kept));
        options.except.extend(decimals.map(|number| number.trimmed().to_string()).collect::<Vec<_>>());
        Self { key: key.clone(), cipher: Ff1::new(key.digest("fpe", &[])), options }
    }

    fn class(&self, text: &str, symbols: &[Symbol]) -> ValueClass {
        if self.options.except.iter().any(|kept| kept == text) {
            return ValueClass::Unchanged;
        } else if is_uuid(text) {
            return ValueClass::Uuid;
        } else if !symbols.iter().all(|symbol| symbol.is_digit()) {
            return ValueClass::Other;
        }
        if symbols.iter().all(|symbol| symbol.rank == 0) {
            ValueClass::Unchanged
        } else if symbols[0].rank == 0 {
            ValueClass::LeadingZero
        } else {
            // Any number of 21 digits exceeds every limit, so further digits make no difference.
            let magnitude = symbols.iter().take(21).fold(0, |sum, symbol| sum * 10 + u128::from(symbol.rank));
            ValueClass::of_number(magnitude, text)
        }
    }

    /// A fast path with the same result as [`Self::mask_text`], for up to 19 digits among ASCII separators, under the
    /// default settings. `None` for any other text or settings.
    fn mask_digits(&self, text: &str) -> Option<String> {
        let FpeOptions { keep_prefix: 0, keep_suffix: 0, luhn: false, reverse: false, except, .. } =
            &self.options
        else {
            return None;
        };
        let (mut number, mut size) = (0, 1u64);
        for byte in text.bytes() {
            match byte {
                b'0'..=b'9' => {
                    size = size.checked_mul(10)?;
                    number = number * 10 + u64::from(byte - b'0');
                }
                b' '..=b'/' => {}
                _ => return None,
            }
        }
        if number == 0 || !except.is_empty() {
            return None;
        }
        let class = |number: u64| {
            if number == 0 {
                ValueClass::Unchanged
            } else if number < size / 10 {
                ValueClass::LeadingZero
            } else {
                ValueClass::of_number(number.into(), text)
            }
        };
        let wanted = class(number);
        let mut masked = u128::from(number);
        loop {
            self.cipher.permute(&mut masked, size.into(), 0, Direction::Encrypt);
            if class(masked as u64) == wanted {
                break;
            }
        }
        let (mut bytes, mut rest) = (text.as_bytes().to_vec(), masked as u64);
        for digit in bytes.iter_mut().rev().filter(|byte| byte.is_ascii_digit()) {
            *digit = b'0' + (rest % 10) as u8;
            rest /= 10;
        }
        String::from_utf8(bytes).ok()
    }

    /// Encrypts or decrypts the symbols in place. Symbols that do not fit one number are cut into segments. Each
    /// segment is permuted with its neighbour as context, backwards and then forwards, so that every segment depends on
    /// all the others.
    fn permute(&self, symbols: &mut [Symbol], context: u128) {
        let mut segments: Vec<Segment> = Vec::new();
        for (position, symbol) in symbols.iter().enumerate() {
            let (rank, radix) = (u128::from(symbol.rank), u128::from(symbol.size));
            match segments.last_mut() {
                Some(segment) if segment.size < MAX_SEGMENT_SIZE => {
                    segment.number = segment.number * radix + rank;
                    segment.size *= radix;
                    segment.positions.end = position + 1;
                }
                _ => segments.push(Segment { number: rank, size: radix, positions: position..position + 1 }),
            }
        }
        let count = segments.len();
        let steps = (0..count)
            .rev()
            .map(|index| (index, index + 1))
            .chain((1..count).map(|index| (index, index - 1)));
        let mut step = |(index, neighbour): (usize, usize), direction| {
            let context = context ^ segments.get(neighbour).map_or(0, |segment| segment.number);
            let Segment { number, size, .. } = &mut segments[index];
            self.cipher.permute(number, *size, context, direction);
        };
        if self.options.reverse {
            steps.rev().for_each(|pair| step(pair, Direction::Decrypt));
        } else {
            steps.for_each(|pair| step(pair, Direction::Encrypt));
        }
        for Segment { mut number, positions, .. } in segments {
            for symbol in symbols[positions].iter_mut().rev() {
                // Dividing by a constant is many times faster.
                let rest = match u64::try_from(number) {
                    Ok(small) if symbol.size == 10 => (small / 10).into(),
                    _ => number / u128::from(symbol.size),
                };
                symbol.rank = (number - rest * u128::from(symbol.size)) as u32;
                number = rest;
            }
        }
    }

    /// The range of symbols to change, and a digest of the symbols that are kept. If the kept prefix and suffix would
    /// leave nothing to change, the whole value is changed.
    fn changeable_range(&self, symbols: &[Symbol]) -> (Range<usize>, u128) {
        let FpeOptions { keep_prefix, keep_suffix, .. } = self.options;
        if !(1..symbols.len()).contains(&keep_prefix.saturating_add(keep_suffix)) {
            return (0..symbols.len(), 0);
        }
        let changeable = keep_prefix..symbols.len() - keep_suffix;
        // The digest is of ranks and not of characters, so that letter case makes no difference.
        let kept = symbols[..changeable.start]
            .iter()
            .chain(&symbols[changeable.end..])
            .flat_map(|symbol| symbol.rank.to_be_bytes());
        (changeable, self.key.number("fpe context", &[&Value::Bytes(kept.collect())]))
    }

    fn mask_text(&self, text: &str) -> Result<String, Fault> {
        if let Some(masked) = self.mask_digits(text) {
            return Ok(masked);
        }
        let is_uuid = is_uuid(text);
        let mut symbols = Vec::with_capacity(text.len());
        // The characters that stay as they are, with `None` in the place of each symbol.
        let mut layout: Vec<Option<char>> = Vec::with_capacity(text.len());
        for (position, character) in text.char_indices() {
            if is_uuid && UUID_FIXED_POSITIONS.contains(&position) {
                layout.push(Some(character));
                continue;
            }
            let symbol = match Symbol::of(character) {
                Some(letter) if is_uuid && !letter.is_digit() => Some(Symbol { size: 6, ..letter }),
                None if character.is_alphanumeric() && self.options.any_script => {
                    Symbol::of(char::from(b'a' + (u32::from(character) % 26) as u8))
                }
                None if character.is_alphanumeric() => {
                    return Err(Fault::new(
                        "mask",
                        "`fpe` doesn't know the alphabet of a letter in the value; set `any_script`, or use `hash` or `fake`",
                    ));
                }
                found => found,
            };
            layout.push(symbol.is_none().then_some(character));
            symbols.extend(symbol);
        }
        let class = self.class(text, &symbols);
        if class == ValueClass::Unchanged {
            return Ok(text.into());
        }
        let (mut changeable, context) = self.changeable_range(&symbols);
        let luhn = |symbols: &[Symbol]| luhn_sum(symbols.iter().map(|symbol| symbol.rank));
        let has_check_digit = self.options.luhn
            && changeable.len() > 1
            && matches!(class, ValueClass::LeadingZero | ValueClass::Number(_));
        let checksum = has_check_digit.then(|| luhn(&symbols));
        changeable.end -= usize::from(has_check_digit);
        let mut result = String::with_capacity(text.len());
        loop {
            self.permute(&mut symbols[changeable.clone()], context);
            if let Some(checksum) = checksum {
                // Set the last changeable digit so that the Luhn checksum is what it was before masking.
                symbols[changeable.end].rank = 0;
                let needed = (10 + checksum - luhn(&symbols)) % 10;
                let is_doubled = (symbols.len() - changeable.end).is_multiple_of(2);
                symbols[changeable.end].rank = if is_doubled { needed / 2 + needed % 2 * 5 } else { needed };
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
            Value::String(text) => return self.mask_text(text).map(Value::from),
            Value::Integer(number) => self.mask_text(&number.to_string())?.parse().ok().map(Value::Integer),
            Value::Long(number) => self.mask_text(&number.to_string())?.parse().ok().map(Value::Long),
            Value::Decimal(number) => {
                // 12.50 is masked as 12.5. The result must not end in a zero, such as 10.0, which would collide with a
                // masked whole number.
                let trimmed = number.trimmed();
                let mut digits = self.mask_text(&trimmed.to_string())?;
                while trimmed.scale() > 0 && digits.ends_with('0') {
                    digits = self.mask_text(&digits)?;
                }
                Decimal::parse(&digits)
                    .and_then(|masked| masked.rescale(number.scale(), None))
                    .map(Value::Decimal)
            }
            Value::Double(number) if number.fract() == 0.0 && number.abs() < 1e15 => {
                self.mask_text(&number.to_string())?.parse().ok().map(Value::Double)
            }
            Value::Bytes(bytes) => {
                let mut symbols: Vec<Symbol> =
                    bytes.iter().map(|byte| Symbol { first: 0, size: 256, rank: (*byte).into() }).collect();
                let (changeable, context) = self.changeable_range(&symbols);
                self.permute(&mut symbols[changeable], context);
                Some(Value::Bytes(symbols.iter().map(|symbol| symbol.rank as u8).collect()))
            }
            _ => None,
        };
        masked.ok_or_else(|| wrong_type("fpe", "text, bytes, decimals and whole numbers", value))
    }
}

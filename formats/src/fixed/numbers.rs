//! COBOL's numbers: zoned, packed and binary.

use pipeline_data::{Decimal, Type, Value};

/// The digits 0 to 9 with a sign punched over them.
const POSITIVE: &[u8; 10] = b"{ABCDEFGHI";
const NEGATIVE: &[u8; 10] = b"}JKLMNOPQR";
/// What compilers for ASCII write instead.
const ASCII_NEGATIVE: &[u8; 10] = b"pqrstuvwxy";
const MAX_LONG_DIGITS: u8 = 18;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Usage {
    Zoned {
        is_leading: bool,
        is_separate: bool,
    },
    Packed,
    /// Big-endian.
    Binary,
}

#[derive(Clone, Copy)]
pub(super) struct Number {
    pub usage: Usage,
    /// The most digits that its bytes can hold.
    pub digits: u8,
    /// The most that are written, which a copybook may set lower.
    pub written_digits: u8,
    /// How many of them follow the implied point.
    pub scale: u8,
    pub is_signed: bool,
}

/// A digit that may carry a sign, and whether that is a minus.
fn punched(byte: u8) -> Option<(u8, bool)> {
    let place = |(digits, is_negative): (&[u8; 10], bool)| {
        Some((digits.iter().position(|own| *own == byte)? as u8, is_negative))
    };
    [(POSITIVE, false), (NEGATIVE, true), (ASCII_NEGATIVE, true)].into_iter().find_map(place)
}

/// `None` if a digit is over 9, or there are too many.
fn units(mut digits: impl Iterator<Item = u8>, is_negative: bool) -> Option<i128> {
    let size = digits.try_fold(0i128, |sum, digit| {
        sum.checked_mul(10)?.checked_add(digit.into()).filter(|_| digit < 10)
    })?;
    Some(if is_negative { -size } else { size })
}

/// Takes a sign at either end, whatever the layout says, since that can have only one meaning.
fn read_zoned(text: &[u8]) -> Option<i128> {
    let plain =
        |digits: &'_ [u8]| digits.iter().map(|byte| byte.wrapping_sub(b'0')).collect::<Vec<_>>().into_iter();
    match text.trim_ascii_start() {
        [sign @ (b'+' | b'-'), rest @ ..] | [rest @ .., sign @ (b'+' | b'-')] if !rest.is_empty() => {
            units(plain(rest), *sign == b'-')
        }
        [rest @ .., last] if let Some((digit, is_negative)) = punched(*last) => {
            units(plain(rest).chain([digit]), is_negative)
        }
        [first, rest @ ..] if let Some((digit, is_negative)) = punched(*first) => {
            units([digit].into_iter().chain(plain(rest)), is_negative)
        }
        digits => units(digits.iter().map(|byte| byte.wrapping_sub(b'0')), false),
    }
}

fn read_packed(bytes: &[u8]) -> Option<i128> {
    let sign = bytes.last().map(|last| last & 0xf).filter(|sign| *sign >= 0xa)?;
    let nibbles = bytes.iter().flat_map(|byte| [byte >> 4, byte & 0xf]);
    units(nibbles.take(bytes.len() * 2 - 1), matches!(sign, 0xb | 0xd))
}

impl Number {
    pub(super) fn new(usage: Usage, width: usize, scale: u8, is_signed: bool) -> Result<Self, String> {
        let digits = match usage {
            Usage::Zoned { is_separate, .. } => width.saturating_sub(is_separate.into()),
            Usage::Packed => (width * 2).saturating_sub(1).min(if width > 20 { usize::MAX } else { 38 }),
            Usage::Binary if (1..=8).contains(&width) => (1u128 << (8 * width)).ilog10() as usize + 1,
            Usage::Binary => return Err("a binary number has 1 to 8 bytes".into()),
        };
        match u8::try_from(digits) {
            Ok(digits @ 1..=Decimal::MAX_DIGITS) if scale <= digits => {
                Ok(Self { usage, digits, written_digits: digits, scale, is_signed })
            }
            _ => Err(format!(
                "a number has 1 to {} digits, which include its decimal places",
                Decimal::MAX_DIGITS
            )),
        }
    }

    pub(super) fn is_binary(self) -> bool {
        !matches!(self.usage, Usage::Zoned { .. })
    }

    pub(super) fn kind(self) -> Type {
        let is_long = self.digits <= MAX_LONG_DIGITS || (self.usage == Usage::Binary && self.is_signed);
        if self.scale == 0 && is_long { Type::Long } else { Type::Decimal(Some((self.digits, self.scale))) }
    }

    /// A zoned number must be given in ASCII. `None` if the bytes are no such number.
    pub(super) fn read(self, bytes: &[u8]) -> Option<Value<'static>> {
        let units = match self.usage {
            Usage::Zoned { .. } => read_zoned(bytes)?,
            Usage::Packed => read_packed(bytes)?,
            Usage::Binary => {
                let is_negative = self.is_signed && *bytes.first()? >= 0x80;
                bytes.iter().fold(-i128::from(is_negative), |sum, byte| sum << 8 | i128::from(*byte))
            }
        };
        match self.kind() {
            Type::Long => i64::try_from(units).ok().map(Value::Long),
            _ => Decimal::new(units, self.scale).map(Value::Decimal),
        }
    }

    /// A zoned number is given in ASCII. `None` if the number does not fit.
    pub(super) fn write(self, number: Decimal, width: usize) -> Option<Vec<u8>> {
        let number = number.rescale(self.scale, None).filter(|number| number.fits(self.written_digits))?;
        let units = Some(number.units()).filter(|units| self.is_signed || *units >= 0)?;
        let digits = |count: usize| format!("{:0count$}", units.unsigned_abs()).into_bytes();
        Some(match self.usage {
            Usage::Zoned { is_leading, is_separate } => {
                let mut text = digits(self.digits.into());
                let end = if is_leading { 0 } else { width - 1 };
                if is_separate {
                    text.insert(end, if units < 0 { b'-' } else { b'+' });
                } else if self.is_signed {
                    text[end] = if units < 0 { NEGATIVE } else { POSITIVE }[usize::from(text[end] - b'0')];
                }
                text
            }
            Usage::Packed => {
                let mut nibbles = digits(width * 2 - 1);
                nibbles.push(if units < 0 {
                    0xd
                } else if self.is_signed {
                    0xc
                } else {
                    0xf
                });
                nibbles.chunks(2).map(|pair| pair[0] << 4 | pair[1] & 0xf).collect()
            }
            Usage::Binary => {
                let beyond = units >> (8 * width - usize::from(self.is_signed));
                matches!(beyond, 0 | -1).then(|| units.to_be_bytes()[16 - width..].to_vec())?
            }
        })
    }
}

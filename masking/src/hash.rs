//! `hash`: HMAC-SHA-256, cut to length.

use pipeline_data::{Decimal, Value};

use crate::{Mask, MaskKey, Masked, wrong_type};

pub struct KeyedHash {
    pub key: MaskKey,
    /// The result's length: in hex digits for text, in bytes for bytes, and as a maximum of digits for a number.
    pub length: usize,
}

impl KeyedHash {
    /// 32 hex digits are 128 bits, at which no collision is ever expected.
    pub const DISTINCT_LENGTH: usize = 32;
}

impl Mask for KeyedHash {
    fn mask(&self, value: &Value<'_>, _: &Value<'_>) -> Masked {
        let digest = || self.key.digest("hash", &[value]);
        let below = |limit: u128| {
            self.key.number("hash", &[value]) % limit.min(10u128.pow(self.length.min(38) as u32))
        };
        Ok(match value {
            Value::String(_) => {
                let mut text = hex::encode(digest());
                text.truncate(self.length);
                text.into()
            }
            Value::Bytes(_) => Value::Bytes(digest().into_iter().take(self.length).collect()),
            Value::Integer(_) => Value::Integer(below(1 << 31) as i32),
            Value::Long(_) => Value::Long(below(1 << 63) as i64),
            Value::Double(_) => Value::Double(below(1 << 53) as f64),
            // A decimal value does not carry its column's precision, so the result gets no more digits than the value
            // has.
            Value::Decimal(number) => {
                let digits = number.units().unsigned_abs().max(1).ilog10() + 1;
                Decimal::new(below(10u128.pow(digits)) as i128, number.scale()).into()
            }
            other => return Err(wrong_type("hash", "text, bytes and numbers", other)),
        })
    }
}

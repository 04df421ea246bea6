//! Masks as functions of a key and a value. Users store what they return, so no result may ever change, except that
//! `scrub` may learn to find more.

mod alphabet;
mod dates;
mod detect;
mod fakes;
mod ff1;
mod format_preserving;
mod hash;
mod key;
mod numbers;
#[cfg(test)]
mod tests;

use pipeline_data::{Fault, Value};

pub use self::{
    dates::{DateShift, DateText, Period, Truncation},
    detect::{Scrub, Shape, is_personal_key, is_plain_name, looks_like_a_value, name_parts},
    fakes::{FakeKind, FakeLocale, Fakes},
    format_preserving::{Format, FormatPreserving},
    hash::Hash,
    key::MaskKey,
    numbers::{Bucket, Noise, Spread},
};

/// A fault never holds the value.
pub type Masked = Result<Value<'static>, Fault>;

pub trait Mask: Send + Sync {
    /// `value` is no null, list, map or empty text. `subject` says whose it is, for the masks that ask.
    fn mask(&self, value: &Value<'_>, subject: &Value<'_>) -> Masked;
}

fn wrong_type(method: &str, takes: &str, value: &Value<'_>) -> Fault {
    Fault::new("mask", format!("`{method}` masks {takes}, not a {}", value.kind()))
}

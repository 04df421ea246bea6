//! Masks, as functions of a key and a value. Users store masked values, so no result may ever change between releases.
//! The one exception is that `scrub` may learn to recognise more.

mod constants;
mod dates;
mod detect;
mod fakes;
mod fpe;
mod hash;
mod key;
mod leaks;
mod numbers;
mod scramble;
#[cfg(test)]
mod tests;

use pipeline_data::{Fault, Value};

pub use self::{
    constants::{Constant, KnownPassword, is_password_hash},
    dates::{DateShift, DateText, DateTruncation, Period},
    detect::{PersonalDataKind, Scrub, contains_personal_data, is_personal_key, is_plain_name, name_parts},
    fakes::{FakeKind, FakeLocale, FakeValues},
    fpe::{FormatPreserving, FpeOptions},
    hash::KeyedHash,
    key::MaskKey,
    leaks::{ColumnValues, Leak, LeakSearch, Sensitivity},
    numbers::{Bucket, Noise, NoiseRange},
    scramble::Scramble,
};

/// A masked value, or a fault, which never quotes the value.
pub type Masked = Result<Value<'static>, Fault>;

pub trait Mask: Send + Sync {
    /// The maskers call this for each value, from any worker thread. The result must depend only on the arguments and
    /// the mask's settings. `value` is never null, a list, a map or empty text. `subject` identifies the person whom
    /// the value is about, for the masks that treat one person's values alike; it is null if the rule names no subject.
    fn mask(&self, value: &Value<'_>, subject: &Value<'_>) -> Masked;
}

fn wrong_type(method: &str, takes: &str, value: &Value<'_>) -> Fault {
    Fault::new("mask", format!("`{method}` masks {takes}, not a {}", value.kind()))
}

//! Dates and times: how Arrow counts them, their time zones, and their text.

pub mod epoch;
mod free_form;
mod offset;
mod parsed;
mod pattern;
mod text;
mod zoned;

pub(crate) use self::{
    free_form::parse_without_pattern,
    offset::{parse_offset, write_offset},
    parsed::ParsedDateTime,
    text::{write_date, write_datetime, write_time},
};
pub use self::{
    pattern::DatePattern,
    zoned::{Zoned, find_zone},
};

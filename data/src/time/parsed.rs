//! What the two parsers of dates and times share.

use jiff::civil::{Date, Time};

use crate::Fault;

pub(crate) const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub(crate) const WEEKDAYS: [&str; 7] =
    ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

/// The parts of a date and time that were found in a text.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct ParsedDateTime {
    pub date: Option<Date>,
    pub time: Option<Time>,
    pub offset: Option<i32>,
}

pub(crate) fn impossible_date() -> Fault {
    Fault::conversion("there is no such date or time")
}

/// Converts the hour of a 12-hour clock to 0..=23. An hour outside 1..=12 gives -1, which no time accepts.
pub(crate) fn hour_of_day(hour: i32, is_afternoon: bool) -> i32 {
    if (1..=12).contains(&hour) { hour % 12 + 12 * i32::from(is_afternoon) } else { -1 }
}

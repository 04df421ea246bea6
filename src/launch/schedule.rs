//! When runs start: by a cron expression, or at an interval.

use std::time::Duration;

use croner::{Cron, parser::CronParser};
use jiff::{SignedDuration, Timestamp, tz::TimeZone};
use pipeline_api::Stop;

/// The clock is read again after this long, since it may have been set, or the machine may have slept.
const MAX_SLEEP: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub enum Schedule {
    Cron(Box<Cron>),
    Every(SignedDuration),
}

impl Schedule {
    pub fn parse(text: &str) -> Result<Self, String> {
        if let Some(interval) = text.parse::<SignedDuration>().ok().filter(SignedDuration::is_positive) {
            return Ok(Self::Every(interval));
        }
        let parser = CronParser::builder().sloppy_ranges(true).build();
        let cron = parser.parse(text).map_err(|cause| {
            format!("a schedule is an interval such as 15m or 24h, or a cron expression such as \"30 2 * * 1-5\" ({cause})")
        })?;
        check_dialect(text)?;
        let schedule = Self::Cron(cron.into());
        let now = Timestamp::now();
        schedule
            .next(now, now, &TimeZone::UTC)
            .map(|_| schedule)
            .ok_or_else(|| "that time never comes".into())
    }

    /// The first start. A schedule with an interval starts at once.
    pub fn first(&self, now: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        if let Self::Every(_) = self { Some(now) } else { self.next(now, now, zone) }
    }

    /// The start that follows the one that was `due`. Starts that have passed by `now` are skipped.
    pub fn next(&self, due: Timestamp, now: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        match self {
            Self::Cron(cron) => {
                let after = Timestamp::from_second(now.max(due).as_second()).ok()?.to_zoned(zone.clone());
                cron.find_next_occurrence(&after, false).ok().map(|next| next.timestamp())
            }
            Self::Every(interval) => {
                let turns = now.duration_since(due).as_nanos().max(0) / interval.as_nanos() + 1;
                due.checked_add(SignedDuration::try_from_nanos_i128(turns * interval.as_nanos())?).ok()
            }
        }
    }
}

/// Refuses a valid cron expression that different schedulers would run on different days.
fn check_dialect(text: &str) -> Result<(), String> {
    let fields: Vec<&str> = text.split_whitespace().collect();
    let ([_, _, day, _, weekday] | [_, _, _, day, _, weekday, ..]) = fields[..] else { return Ok(()) };
    // The number after `#` or `/` is no weekday.
    let is_numbered = |item: &str| {
        item.split(['#', '/']).next().is_some_and(|days| days.contains(|c: char| c.is_ascii_digit()))
    };
    if fields.len() > 5 && text.contains('?') && weekday.split(',').any(is_numbered) {
        return Err("Quartz counts weekdays from 1 for Sunday, and others from 1 for Monday; name the days, as in MON-FRI".into());
    }
    let is_restricted = |field: &str| !matches!(field, "*" | "?");
    if [day, weekday].iter().any(|field| field.starts_with("*/"))
        && is_restricted(day)
        && is_restricted(weekday)
        && !weekday.starts_with('+')
    {
        return Err("schedulers differ on whether both the day and the weekday must match when one starts with */; put + \
                    before the weekday if both must, or write a range such as 1-31/2 if either is enough"
            .into());
    }
    Ok(())
}

/// Returns false if a stop comes first.
pub fn wait_until(due: Timestamp, stop: &Stop) -> bool {
    while let Ok(left) = Duration::try_from(due.duration_since(Timestamp::now())) {
        if stop.comes_within(left.min(MAX_SLEEP)) {
            break;
        }
    }
    !stop.is_requested()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The starts that follow a moment, in UTC, if each run takes so many minutes.
    fn starts(schedule: &str, from: &str, minutes: i64) -> [String; 3] {
        let (schedule, zone) = (Schedule::parse(schedule).unwrap(), TimeZone::get("Europe/Paris").unwrap());
        let mut due: Timestamp = from.parse().unwrap();
        [(); 3].map(|()| {
            due = schedule.next(due, due + SignedDuration::from_mins(minutes), &zone).unwrap();
            due.strftime("%d %H:%M").to_string()
        })
    }

    #[test]
    fn a_daily_run_happens_once_on_the_days_that_clocks_change() {
        assert_eq!(starts("30 2 * * *", "2026-03-28T00:00Z", 0), ["28 01:30", "29 01:00", "30 00:30"]);
        assert_eq!(starts("30 2 * * *", "2026-10-24T00:00Z", 0), ["24 00:30", "25 00:30", "26 01:30"]);
    }

    #[test]
    fn an_expression_that_schedulers_read_differently_is_refused_and_its_remedy_works() {
        for (doubtful, advice) in
            [("0 0 2 ? * 2", "MON-FRI"), ("0 0 2 ? * 6L *", "MON-FRI"), ("0 2 */2 * 1", "1-31/2")]
        {
            assert!(Schedule::parse(doubtful).is_err_and(|cause| cause.contains(advice)), "{doubtful}");
        }
        // The 5th of January 2026 is a Monday.
        for (schedule, days) in [
            ("0 0 2 ? * MON", ["05", "12", "19"]),
            ("0 0 2 * * 1", ["05", "12", "19"]),
            ("0 0 2 ? * MON#2", ["12", "09", "09"]),
            ("0 0 2 ? * FRIL *", ["30", "27", "27"]),
            ("0 2 */2 * +1", ["05", "19", "09"]),
            ("0 2 1-31/2 * 1", ["01", "03", "05"]),
        ] {
            assert_eq!(
                starts(schedule, "2026-01-01T00:00Z", 0),
                days.map(|day| format!("{day} 01:00")),
                "{schedule}"
            );
        }
    }

    #[test]
    fn starts_that_pass_during_a_run_are_left_out() {
        for schedule in ["10m", "*/10 * * * *"] {
            assert_eq!(starts(schedule, "2026-01-01T00:00Z", 25), ["01 00:30", "01 01:00", "01 01:30"]);
        }
    }
}

//! Enforces `errors.max`.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use pipeline_api::{CountsByStage, Result, RunError};

use crate::plan::{error_output::Tolerance, pipeline::Plan};

/// Before the last commit, a percentage is taken of at least this many records, so that early errors don't abort the
/// run.
const MIN_RECORDS_FOR_PERCENT: u64 = 100_000;
/// The same for a run that stays open, which may never read so many within the window.
const MIN_RECORDS_IN_WINDOW: u64 = 1000;
/// In a run that stays open, the limit holds for this stretch of time up to now. It moves a minute at a time.
const WINDOW: Duration = Duration::from_secs(3600);

/// The records read and rejected by some moments of a run, oldest first. The first is where the window starts.
struct Window(VecDeque<(Instant, [u64; 2])>);

impl Window {
    /// Notes the run's totals, and returns how much of each lies before the window.
    fn advance(&mut self, now: Instant, totals: [u64; 2]) -> [u64; 2] {
        while self.0.get(1).is_some_and(|(time, _)| now - *time >= WINDOW) {
            self.0.pop_front();
        }
        let before = self.0.front().map_or([0; 2], |(_, totals)| *totals);
        let count = self.0.len();
        match self.0.back_mut() {
            Some((time, last)) if count > 1 && now - *time < WINDOW / 60 => *last = totals.max(*last),
            _ => self.0.push_back((now, totals)),
        }
        before
    }
}

#[derive(Clone)]
pub(crate) struct ErrorLimit {
    tolerance: Tolerance,
    /// The stages whose input counts as records read.
    origins: Vec<String>,
    /// Set for a run that stays open.
    window: Option<Arc<Mutex<Window>>>,
}

impl ErrorLimit {
    pub(crate) fn of(plan: &Plan) -> Self {
        let origins = plan.stages.iter().filter(|planned| planned.is_origin());
        Self {
            tolerance: plan.errors.as_ref().map_or(Tolerance::Unlimited, |errors| errors.tolerance),
            origins: origins.map(|origin| origin.name.clone()).collect(),
            window: None,
        }
    }

    /// The limit for a run that stays open. `earlier` has the counts of the run's earlier attempts.
    pub(crate) fn moving(self, earlier: &CountsByStage) -> Self {
        let start = (Instant::now(), self.read_and_rejected(earlier));
        Self { window: Some(Arc::new(Mutex::new(Window([start].into())))), ..self }
    }

    fn read_and_rejected(&self, total: &CountsByStage) -> [u64; 2] {
        let origins = self.origins.iter().filter_map(|origin| total.0.get(origin));
        [origins.map(|counts| counts.input).sum(), total.rejected()]
    }

    /// Fails if the rejects in `total`, and `refused` more, are over the limit.
    pub(crate) fn check(&self, total: &CountsByStage, refused: u64, is_last: bool) -> Result<()> {
        let totals = self.read_and_rejected(total);
        let before =
            self.window.as_ref().map_or([0; 2], |window| window.lock().advance(Instant::now(), totals));
        let (read, rejected) =
            (totals[0].saturating_sub(before[0]), totals[1].saturating_sub(before[1]) + refused);
        let (base, when) = match self.window {
            Some(_) => (read.max(MIN_RECORDS_IN_WINDOW), " within an hour"),
            None => (if is_last { read } else { read.max(MIN_RECORDS_FOR_PERCENT) }, ""),
        };
        let max = match self.tolerance {
            Tolerance::Records(max) if rejected > max => max.to_string(),
            Tolerance::Percent(max) if rejected as f64 * 100.0 > max * base as f64 => format!("{max}%"),
            _ => return Ok(()),
        };
        Err(RunError::new(format!(
            "{rejected} of {read} records were rejected{when}, which is more than `errors.max` ({max})"
        ))
        .advise("correct the input, or raise `errors.max` to load the good records and list the bad ones"))
    }
}

#[cfg(test)]
mod tests {
    use pipeline_api::Counts;

    use super::*;

    #[test]
    fn what_is_older_than_an_hour_leaves_the_window() {
        let start = Instant::now();
        let mut window = Window([(start, [5, 1])].into());
        let mut at = |seconds, totals| window.advance(start + Duration::from_secs(seconds), totals);
        assert_eq!([at(10, [10, 2]), at(20, [20, 3]), at(1800, [30, 4]), at(3600, [40, 5])], [[5, 1]; 4]);
        assert_eq!([at(3620, [50, 6]), at(5400, [60, 7]), at(90_000, [70, 8])], [[20, 3], [30, 4], [60, 7]]);
    }

    #[test]
    fn rejects_and_refusals_count_against_the_records_read() {
        let mut total = CountsByStage::default();
        total.add("read", &Counts { input: 1000, ..Counts::default() });
        total.add("convert", &Counts { input: 1000, rejected: 10, ..Counts::default() });
        for (tolerance, refused, is_last, is_allowed) in [
            (Tolerance::Unlimited, 990, true, true),
            (Tolerance::Records(10), 0, false, true),
            (Tolerance::Records(10), 1, false, false),
            (Tolerance::Percent(1.0), 0, true, true),
            (Tolerance::Percent(1.0), 1, true, false),
            (Tolerance::Percent(1.0), 990, false, true),
            (Tolerance::Percent(1.0), 991, false, false),
        ] {
            let limit = ErrorLimit { tolerance, origins: vec!["read".into()], window: None };
            assert_eq!(
                limit.check(&total, refused, is_last).is_ok(),
                is_allowed,
                "{tolerance:?} {refused} {is_last}"
            );
        }
    }
}

//! Enforces `errors.max`.

use pipeline_api::{CountsByStage, Result, RunError};

use crate::plan::{error_output::Tolerance, pipeline::Plan};

/// Before the last commit, a percentage is taken of at least this many records, so that early errors don't abort the
/// run.
const MIN_RECORDS_FOR_PERCENT: u64 = 100_000;

#[derive(Clone)]
pub(crate) struct ErrorLimit {
    tolerance: Tolerance,
    /// The stages whose input counts as records read.
    origins: Vec<String>,
}

impl ErrorLimit {
    pub(crate) fn of(plan: &Plan) -> Self {
        let origins = plan.stages.iter().filter(|planned| planned.is_origin());
        Self {
            tolerance: plan.errors.as_ref().map_or(Tolerance::Unlimited, |errors| errors.tolerance),
            origins: origins.map(|origin| origin.name.clone()).collect(),
        }
    }

    /// Fails if the rejects in `total`, and `refused` more, are over the limit.
    pub(crate) fn check(&self, total: &CountsByStage, refused: u64, is_last: bool) -> Result<()> {
        let read: u64 =
            self.origins.iter().filter_map(|origin| total.0.get(origin)).map(|counts| counts.input).sum();
        let rejected = total.rejected() + refused;
        let base = if is_last { read } else { read.max(MIN_RECORDS_FOR_PERCENT) };
        let max = match self.tolerance {
            Tolerance::Records(max) if rejected > max => max.to_string(),
            Tolerance::Percent(max) if rejected as f64 * 100.0 > max * base as f64 => format!("{max}%"),
            _ => return Ok(()),
        };
        Err(RunError::new(format!(
            "{rejected} of {read} records were rejected, which is more than `errors.max` ({max})"
        ))
        .advise("correct the input, or raise `errors.max` to load the good records and list the bad ones"))
    }
}

#[cfg(test)]
mod tests {
    use pipeline_api::Counts;

    use super::*;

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
            let limit = ErrorLimit { tolerance, origins: vec!["read".into()] };
            assert_eq!(
                limit.check(&total, refused, is_last).is_ok(),
                is_allowed,
                "{tolerance:?} {refused} {is_last}"
            );
        }
    }
}

//! `pipeline verify` beside a run that is following its source, and `--repair`.
//!
//! A row that differs may only be on its way. So the comparison is made again once the run has delivered all that the
//! first one saw, and a difference counts only if neither the source's row nor the target's has changed in between.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use pipeline_api::{Difference, Result, RunError, Suspects};

use crate::{
    modes::{
        status::complete_until,
        verify::{Verification, compare},
    },
    plan::definition::Definition,
    state::{location::State, store::Store},
};

const MAX_WAIT: Duration = Duration::from_secs(600);
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// A repair holds its rows in memory, and writes them one by one.
const MAX_REPAIRS: usize = 100_000;

/// Like [`crate::verify`], but a row in flight is no difference. With `repairs`, the rows that differ are reported
/// and mended, and the result is that of a further comparison.
pub fn verify_live(
    definition: &Definition,
    state: &State,
    ignored: &[String],
    repairs: bool,
    report: &mut dyn FnMut(Difference<'_>),
) -> Result<Verification> {
    let store = Store::open(state, &definition.store_name())?;
    let is_running = store.as_ref().map_or(Ok(false), Store::is_claimed_by_another)?;
    let running = store.as_ref().filter(|_| is_running);
    if running.is_none() && !repairs {
        return compare(definition, ignored, None, None, report);
    }
    let mut suspects = Suspects { will_be_repaired: repairs, ..Suspects::default() };
    let first =
        compare(definition, ignored, None, None, &mut |difference| suspects.ids.extend(difference.ids))?;
    if suspects.ids.is_empty() {
        return Ok(first);
    }
    if repairs && suspects.ids.len() > 2 * MAX_REPAIRS {
        return Err(RunError::new(format!("over {MAX_REPAIRS} rows differ, which is too many to repair"))
            .advise("load everything again with --restart --full"));
    }
    if repairs && store.is_none() {
        return Err(RunError::new("nothing was repaired, because this state store does not know the pipeline")
            .advise("check that the source and the target are not swapped; give the --state that it runs with, or run it once"));
    }
    running.iter().try_for_each(|store| await_delivery(definition, store))?;
    let second =
        compare(definition, ignored, Some(Arc::new(suspects)), store.as_ref().filter(|_| repairs), report)?;
    if second.repaired == 0 {
        return Ok(second);
    }
    let after = verify_live(definition, state, ignored, false, &mut |_| {})?;
    Ok(Verification { repaired: second.repaired, ..after })
}

/// Waits until the run has delivered all that its source has now, or has ended.
fn await_delivery(definition: &Definition, store: &Store) -> Result<()> {
    let (now, start) = (Timestamp::now().as_millisecond(), Instant::now());
    let mut last_awaited = None;
    while store.is_claimed_by_another()? {
        if last_awaited.is_none() && complete_until(definition, store)? >= Some(now) {
            last_awaited = Some(store.undelivered()?.last().map_or(0, |commit| commit.sequence));
        }
        if let Some(last) = last_awaited
            && store.undelivered()?.iter().all(|commit| commit.sequence > last)
        {
            break;
        }
        if start.elapsed() > MAX_WAIT {
            return Err(RunError::new("the running pipeline is too far behind its source to be verified")
                .advise("try again when `pipeline status` shows that it has caught up"));
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    Ok(())
}

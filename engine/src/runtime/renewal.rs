//! When a run that stays open makes way for the next.
//!
//! A setting such as a path with a date is worked out once for a run, and a join reads its table once. So that both keep
//! up, the run ends at a checkpoint, and `--follow` starts another at once.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use pipeline_api::Result;

use crate::{
    attempt::{context::Attempt, options::Poll},
    state::records::run::id_of,
};

const USUAL_TABLE_LIFE: Duration = Duration::from_secs(60);
/// A table is used for this many times as long as it took to read.
const USE_PER_READING: u32 = 20;
/// This keeps the checks of the settings under 1% of a core.
const REST_PER_CHECK: u32 = 100;

pub(super) struct Renewal<'a> {
    attempt: &'a Attempt<'a>,
    /// What the run's settings have come to, and when that is next compared with what they would come to now.
    settings: Vec<String>,
    next_check: Instant,
    /// For a run with a join's table.
    table: Option<TableAge>,
}

struct TableAge {
    began: Instant,
    /// Known once the table has been read.
    life: Option<Duration>,
}

impl<'a> Renewal<'a> {
    pub(super) fn new(attempt: &'a Attempt<'a>, has_table: bool) -> Result<Self> {
        let settings = attempt.definition.plan_for(&attempt.run)?.settled_values();
        Ok(Self {
            attempt,
            settings,
            next_check: Instant::now(),
            table: has_table.then(|| TableAge { began: Instant::now(), life: None }),
        })
    }

    /// Call this after each barrier. The first passes only once the table has been read.
    pub(super) fn note_barrier(&mut self) {
        if let Some(TableAge { began, life }) = &mut self.table {
            life.get_or_insert(match self.attempt.options.follow {
                Some(Poll::Every(pause)) => began.elapsed() + pause,
                _ => USUAL_TABLE_LIFE.max(began.elapsed() * USE_PER_READING),
            });
        }
    }

    /// Whether a barrier is needed to learn when the table has been read.
    pub(super) fn awaits_table(&self) -> bool {
        self.table.as_ref().is_some_and(|table| table.life.is_none())
    }

    fn has_outdated_settings(&mut self) -> bool {
        let (Attempt { definition, run, .. }, start) = (self.attempt, Instant::now());
        if start < self.next_check {
            return false;
        }
        let at =
            |second| definition.plan_started_at(id_of(run), second).ok().map(|plan| plan.settled_values());
        // Only the time is a reason to end the run. A file of the pipeline that has been edited is none.
        let now = at(Timestamp::now().as_second()).filter(|now| *now != self.settings);
        if now.is_some_and(|now| at(run.started).is_some_and(|then| then != now)) {
            return true;
        }
        self.next_check = start + (start.elapsed() * REST_PER_CHECK).max(Duration::from_secs(1));
        false
    }

    pub(super) fn is_due(&mut self) -> bool {
        self.has_outdated_settings()
            || self
                .table
                .as_ref()
                .is_some_and(|table| table.life.is_some_and(|life| table.began.elapsed() >= life))
    }
}

//! When `--follow` looks for input again.
//!
//! A look among many files costs much, so an idle follower makes fewer. A local folder's notifications end the wait
//! early. They are only a hint, since a network's file system gives none.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use notify::{RecommendedWatcher, RecursiveMode, Watcher};
use pipeline_api::{Listing, Stop};
use pipeline_platform::processor_time;

use crate::attempt::options::Poll;

const USUAL_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// An idle follower waits this many times as long as it has worked, which keeps it under 1% of a core.
const REST_PER_WORK: u32 = 200;
const WAKING_STEP: Duration = Duration::from_millis(100);

pub(super) struct Pace {
    shortest: Duration,
    /// Empty if the pause is never lengthened.
    listings: Vec<Listing>,
    has_changed: Arc<AtomicBool>,
    /// It is made anew for each look, since a folder may have been replaced.
    watcher: Option<RecommendedWatcher>,
    look_began: Duration,
    /// Nothing was found by the last look, or reported since.
    was_quiet: bool,
}

impl Pace {
    /// `listings` has an entry for each origin.
    pub(super) fn new(poll: Poll, listings: Vec<Option<Listing>>) -> Self {
        let (shortest, listings) = match poll {
            Poll::Every(pause) => (pause, Vec::new()),
            Poll::Paced => (USUAL_PAUSE, listings.into_iter().collect::<Option<_>>().unwrap_or_default()),
        };
        Self {
            shortest,
            listings,
            has_changed: Arc::default(),
            watcher: None,
            look_began: Duration::ZERO,
            was_quiet: false,
        }
    }

    pub(super) fn begin_look(&mut self) {
        self.look_began = processor_time();
        if self.listings.is_empty() {
            return;
        }
        let has_changed = self.has_changed.clone();
        let note = move |event: notify::Result<notify::Event>| {
            has_changed.fetch_or(!event.is_ok_and(|event| event.kind.is_access()), Relaxed);
        };
        let mut watcher = notify::recommended_watcher(note).ok();
        for listing in &self.listings {
            if let (Some(watcher), Listing::Local { folder, is_deep }) = (&mut watcher, listing) {
                _ = watcher.watch(
                    folder,
                    if *is_deep { RecursiveMode::Recursive } else { RecursiveMode::NonRecursive },
                );
            }
        }
        self.watcher = watcher;
    }

    /// Waits after a look that has succeeded. Returns true if a stop was requested meanwhile.
    pub(super) fn rest(&mut self, has_found_input: bool, stop: &Stop) -> bool {
        // A new file is passed over until it has stood still for a moment, so one empty look proves nothing.
        let is_idle = self.was_quiet && !has_found_input && !self.listings.is_empty();
        let work = processor_time().saturating_sub(self.look_began);
        let pause = if is_idle { (work * REST_PER_WORK).min(LONGEST_PAUSE) } else { Duration::ZERO };
        let start = Instant::now();
        let mut is_stopped = stop.comes_within(self.shortest);
        while !is_stopped && start.elapsed() < pause && !self.has_changed.load(Relaxed) {
            is_stopped = stop.comes_within(WAKING_STEP);
        }
        self.was_quiet = !self.has_changed.swap(false, Relaxed) && !has_found_input;
        is_stopped
    }
}

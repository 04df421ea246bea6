//! The request that a signal or a time-out makes of a run.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

/// Asks a run to checkpoint what it has read, deliver it and end.
#[derive(Clone, Debug, Default)]
pub struct Stop {
    requested: Arc<AtomicBool>,
    deadline: Option<Instant>,
}

impl Stop {
    pub fn request(&self) {
        self.requested.store(true, Ordering::Relaxed);
    }

    pub fn is_requested(&self) -> bool {
        self.requested.load(Ordering::Relaxed)
            || self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    /// A stop that is requested when this one is, and also at the deadline.
    pub fn until(&self, deadline: Option<Instant>) -> Self {
        Self { requested: self.requested.clone(), deadline }
    }

    /// Sleeps, and returns true as soon as a stop is requested.
    pub fn comes_within(&self, pause: Duration) -> bool {
        let start = Instant::now();
        while !self.is_requested() && start.elapsed() < pause {
            std::thread::sleep(Duration::from_millis(20));
        }
        self.is_requested()
    }
}

//! Runs jobs side by side, such that those which share a table run one after another, in their order.

use std::collections::{BTreeMap, HashSet};

use parking_lot::{Condvar, Mutex};
use pipeline_api::{Result, spawn};
use pipeline_table::schema::TableName;

use crate::sql::connection::LazyConnection;

/// By a job's number, the tables that it locks.
pub(super) type Jobs<'a> = BTreeMap<usize, Vec<&'a TableName>>;

struct Queue<'a> {
    /// The jobs that have not ended, and those of them that have begun.
    left: Jobs<'a>,
    running: HashSet<usize>,
}

impl Queue<'_> {
    fn next_job(&self) -> Option<usize> {
        let mut taken = HashSet::new();
        let mut is_free = |(job, tables): &(&usize, &Vec<&TableName>)| {
            let is_free = !self.running.contains(*job) && tables.iter().all(|table| !taken.contains(*table));
            taken.extend(tables.iter().map(|table| (*table).clone()));
            is_free
        };
        self.left.iter().find(|job| is_free(job)).map(|(job, _)| *job)
    }
}

/// Each of at most `workers` threads has a clone of the connection. After an error no further job begins.
pub(super) fn run_side_by_side(
    jobs: Jobs<'_>,
    connection: &LazyConnection,
    workers: usize,
    work: impl Fn(&mut LazyConnection, usize) -> Result<()> + Sync,
) -> Result<()> {
    let workers = workers.min(jobs.len());
    let (queue, has_changed) = (Mutex::new(Queue { left: jobs, running: HashSet::new() }), Condvar::new());
    let run = |mut connection: LazyConnection| {
        let mut queue = queue.lock();
        while !queue.left.is_empty() {
            let Some(job) = queue.next_job() else {
                has_changed.wait(&mut queue);
                continue;
            };
            queue.running.insert(job);
            let result = parking_lot::MutexGuard::unlocked(&mut queue, || work(&mut connection, job));
            queue.left.remove(&job);
            if result.is_err() {
                queue.left.clear();
            }
            has_changed.notify_all();
            result?;
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let start = |_| {
            let connection = connection.clone();
            spawn(scope, "index", || run(connection))
        };
        let threads = (0..workers).map(start).collect::<Result<Vec<_>>>()?;
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

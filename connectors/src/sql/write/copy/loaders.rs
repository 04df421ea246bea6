//! Loads tables side by side. Each loader has a connection and one transaction, which is rolled back unless it is told
//! to commit. A table stays with one loader, since two transactions could wait for each other at a repeated key.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        mpsc::{Receiver, SyncSender, sync_channel},
    },
    thread::JoinHandle,
};

use pipeline_api::{Batch, Result, RunError};

use super::{rows::TableWriter, steps::definitions_of};
use crate::sql::{connection::LazyConnection, core::Purpose};

const QUEUED_BATCHES: usize = 4;

enum Order {
    Write(Arc<TableWriter>, Batch),
    /// The loader answers once it has written all that came before.
    Answer(SyncSender<()>),
    Commit,
}

struct Loader {
    orders: SyncSender<Order>,
    thread: JoinHandle<Result<()>>,
    /// The number of the last batch that it was given.
    last_used: u64,
}

pub(super) struct Loaders {
    connection: LazyConnection,
    most: usize,
    running: Vec<Loader>,
    /// By a table's index, that of its loader.
    assigned: HashMap<usize, usize>,
    batches: u64,
}

fn run_orders(mut connection: LazyConnection, orders: &Receiver<Order>) -> Result<()> {
    let address = connection.address.clone();
    let definitions = definitions_of(&*address)?;
    connection.with(Purpose::Write, |database| definitions.begin_copy(database))?;
    connection.once(Purpose::Write, |database| {
        for order in orders {
            match order {
                Order::Write(writer, records) => writer.write(database, records)?,
                Order::Answer(answer) => _ = answer.send(()),
                Order::Commit => return database.commit(),
            }
        }
        database.roll_back()
    })
}

impl Loader {
    fn finish(self) -> Result<()> {
        drop(self.orders);
        self.thread.join().unwrap_or_else(|_| Err(RunError::internal("a loader has ended early")))
    }
}

impl Loaders {
    pub(super) fn new(connection: LazyConnection, most: usize) -> Self {
        Self { connection, most, running: Vec::new(), assigned: HashMap::new(), batches: 0 }
    }

    /// The error with which a loader has ended.
    fn failure(&mut self, loader: usize) -> RunError {
        self.running
            .remove(loader)
            .finish()
            .err()
            .unwrap_or_else(|| RunError::internal("a loader has ended early"))
    }

    fn loader_for(&mut self, table: usize) -> Result<usize> {
        if let Some(loader) = self.assigned.get(&table) {
            return Ok(*loader);
        }
        if self.running.len() < self.most {
            let ((orders, received), connection) = (sync_channel(QUEUED_BATCHES), self.connection.clone());
            let thread = std::thread::Builder::new().spawn(move || run_orders(connection, &received));
            self.running.push(Loader { orders, thread: thread.map_err(RunError::internal)?, last_used: 0 });
        }
        let idlest = (0..self.running.len()).min_by_key(|index| self.running[*index].last_used).unwrap_or(0);
        self.assigned.insert(table, idlest);
        Ok(idlest)
    }

    /// After an error, no other method may be called but [`Self::roll_back`].
    pub(super) fn write(&mut self, table: usize, writer: Arc<TableWriter>, records: Batch) -> Result<()> {
        let loader = self.loader_for(table)?;
        self.batches += 1;
        self.running[loader].last_used = self.batches;
        self.running[loader].orders.send(Order::Write(writer, records)).map_err(|_| self.failure(loader))
    }

    /// Returns once every batch has been written.
    pub(super) fn wait(&mut self) -> Result<()> {
        for loader in 0..self.running.len() {
            let (answer, answered) = sync_channel(1);
            if self.running[loader].orders.send(Order::Answer(answer)).is_err() || answered.recv().is_err() {
                return Err(self.failure(loader));
            }
        }
        Ok(())
    }

    pub(super) fn commit(&mut self) -> Result<()> {
        // A loader that has ended gives its error below.
        self.running.iter().for_each(|loader| _ = loader.orders.send(Order::Commit));
        self.running.drain(..).map(Loader::finish).fold(Ok(()), Result::and)
    }

    pub(super) fn roll_back(&mut self) {
        self.running.drain(..).for_each(|loader| _ = loader.finish());
    }
}

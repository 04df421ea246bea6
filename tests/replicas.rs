//! Replicas by a change log or a watermark, through migrations, kills and failovers.

mod divergence;
mod failover;
mod holds;
mod life_cycle;
mod migrations;
mod proof;
mod slips;
mod snapshots;

use crate::harness::{
    database::{Database, Kind},
    *,
};

/// A `copy` that keeps a replica.
struct Copy {
    source: Database,
    target: Database,
    flags: Vec<String>,
}

const CHANGES: &[&str] = &["--changes"];
const WATERMARK: &[&str] = &["--incremental", "at"];
/// The definition of the watermark's column. Its default is in the past, so that only a migration gets old rows read.
const AT: &str = "at timestamp NULL DEFAULT '2024-01-01 00:00:00'";

impl Copy {
    fn new(source: Database, flags: &[&str]) -> Self {
        Self::onto(source.sibling(), source, flags)
    }

    fn onto(target: Database, source: Database, flags: &[&str]) -> Self {
        let source =
            Database { sandbox: source.sandbox.with_variable("PIPELINE_MASK_KEY", MASK_KEY), ..source };
        Self { source, target, flags: flags.iter().map(|flag| (*flag).to_owned()).collect() }
    }

    fn sandbox(&self) -> &Sandbox {
        &self.source.sandbox
    }

    fn arguments<'a>(&'a self, more: &[&'a str]) -> Vec<&'a str> {
        let own = ["copy", &self.source.url, &self.target.url]
            .into_iter()
            .chain(self.flags.iter().map(String::as_str));
        own.chain(more.iter().copied()).collect()
    }

    fn run(&self, more: &[&str]) -> Finished {
        self.sandbox().subcommand(&self.arguments(more))
    }

    /// Starts the copy in the background. It kills itself at the crash point, if one is given.
    fn spawn(&self, crash_point: &str, more: &[&str]) -> Running {
        self.spawn_with("PIPELINE_CRASH_AT", crash_point, more)
    }

    fn spawn_with(&self, variable: &str, point: &str, more: &[&str]) -> Running {
        let log = self.sandbox().path(&format!("{}.log", unique_name()));
        let mut command = self.sandbox().command(&self.arguments(more));
        command.arg("--verbose").env(variable, point).stderr(std::fs::File::create(&log).unwrap());
        Running { child: command.spawn().unwrap(), log }
    }

    /// Executes `status`, `verify` or `reset` on the two databases.
    fn ask(&self, command: &str, more: &[&str]) -> Finished {
        self.sandbox().subcommand(&[&[command, &self.source.url, &self.target.url], more].concat())
    }

    /// A table's columns and rows, in an order that does not depend on the database.
    fn contents(db: &Database, table: &str) -> (Vec<String>, Vec<String>) {
        let mut columns = db.rows(&per_database!(db,
            Sqlite => format!("SELECT name FROM pragma_table_info('{table}')"),
            Postgres => format!("SELECT column_name FROM information_schema.columns WHERE table_name = '{table}' AND table_schema = 'public'"),
            MySql => format!("SELECT column_name FROM information_schema.columns WHERE table_name = '{table}' AND table_schema = database()"),
        ));
        columns.retain(|column| column != "at");
        columns.sort();
        let only = if db.kind == Kind::Postgres && table == "parent_of_heirs" { "ONLY" } else { "" };
        let mut rows =
            db.try_rows(&format!("SELECT {} FROM {only} {table}", columns.join(", "))).unwrap_or_default();
        rows.sort();
        (columns, rows)
    }

    fn agrees_on(&self, table: &str) -> bool {
        Self::contents(&self.source, table) == Self::contents(&self.target, table)
    }

    /// Changes the source, runs the copy, and compares these tables.
    #[track_caller]
    fn follows(&self, changes: &str, tables: &[&str]) -> Finished {
        self.source.execute(changes);
        let run = self.run(&[]);
        assert_eq!(run.status, Some(0), "after {changes}, {:?}:\n{}", self.flags, run.stderr);
        for table in tables {
            let [source, target] = [&self.source, &self.target].map(|db| Self::contents(db, table));
            assert!(!source.0.is_empty(), "the source has no table {table}");
            assert_eq!(target, source, "{table} after {changes}, {:?}:\n{}", self.flags, run.stderr);
        }
        run
    }
}

/// Drops a database's slots, since a server has only so many.
fn drop_slots(db: &Database) {
    if db.kind == Kind::Postgres {
        let sql = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE database = current_database() AND NOT active";
        _ = db.try_rows(sql);
    }
}

impl Drop for Copy {
    fn drop(&mut self) {
        drop_slots(&self.source);
    }
}

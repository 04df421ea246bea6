//! Draws a random life for a feed, and compares its tables with a plain model after every run.
//!
//! After status 0 the tables must equal the model. A run may stop only where the life has given it a reason, and doing
//! what its message says must then lead to status 0. `scripts/life-cycle` runs many more seeds than these tests do.

mod feed;
mod model;

use std::fs;

use self::{
    feed::{Feed, Layout},
    model::{Health, KEYS, LAST_DAY, Row, Strategy},
};
use crate::harness::{Finished, database::Database, dice};

const STEPS: usize = 8;
/// Bad values are numbered from here. Good ones are few, so that a key's value often returns.
const FIRST_BAD_VALUE: usize = 100;
const CRASH_POINTS: [&str; 9] = [
    "spooled",
    "sealed",
    "delivering",
    "written",
    "delivered",
    "receipted",
    "rejects_published",
    "input_released",
    "released",
];

/// What has happened since the last success, and may make a run stop.
#[derive(Debug, Default)]
struct Excuses {
    /// A loaded file has changed, or a late one has come.
    has_correction: bool,
    has_late_file: bool,
    was_killed: bool,
    has_lost_state: bool,
    has_dropped_note: bool,
    former_name: Option<String>,
}

struct Life<'a> {
    feed: Feed<'a>,
    roll: Box<dyn FnMut(usize) -> usize>,
    excuses: Excuses,
    /// The user went on without rejects that were lost with a state folder.
    has_unlisted_reject: bool,
    next_bad_value: usize,
    story: Vec<String>,
}

impl Drop for Life<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}\n{:?}", self.story.join("\n"), self.feed.files);
        }
    }
}

impl Life<'_> {
    fn tell(&mut self, event: impl Into<String>) {
        self.story.push(event.into());
    }

    fn pick<T: Clone>(&mut self, items: &[T]) -> Option<T> {
        (!items.is_empty()).then(|| items[(self.roll)(items.len())].clone())
    }

    fn new_row(&mut self, id: usize) -> Row {
        // A reject keeps `delete_missing` from deleting, which the model does not follow.
        let may_be_bad = self.feed.strategy != Strategy::DiffDeletingMissing
            && !self.feed.rows_mut().any(|row| row.health == Health::Bad);
        if may_be_bad && id == 2 && (self.roll)(2) == 0 {
            self.next_bad_value += 1;
            return Row { id, value: self.next_bad_value, is_delete: false, health: Health::Bad };
        }
        let deletes = matches!(self.feed.strategy, Strategy::Changes | Strategy::DataDriven);
        Row { id, value: (self.roll)(3), is_delete: deletes && (self.roll)(4) == 0, health: Health::Good }
    }

    /// Adds the file of a day, laid out like the one before it.
    fn add_file(&mut self, day: usize, is_empty: bool, change: impl FnOnce(&mut Layout)) {
        let ids: Vec<usize> = (1..=KEYS).filter(|_| !is_empty && (self.roll)(5) < 3).collect();
        let rows = ids.into_iter().map(|id| self.new_row(id)).collect();
        let before =
            self.feed.layouts.range(..day).next_back().map(|(_, layout)| *layout).unwrap_or_default();
        let mut layout = Layout { slip: None, ..before };
        change(&mut layout);
        self.excuses.has_dropped_note |= before.has_note && !layout.has_note;
        self.tell(format!("  d{day:02} has {rows:?}"));
        self.feed.files.insert(day, rows);
        self.feed.layouts.insert(day, layout);
        self.feed.write_file(day);
    }

    fn correct(&mut self, day: usize) {
        let mut rows = self.feed.files[&day].clone();
        let id = 1 + (self.roll)(KEYS);
        let id = rows.iter().find(|row| row.health == Health::Bad).map_or(id, |bad| bad.id);
        match rows.iter().position(|row| row.id == id) {
            Some(index) if self.feed.strategy.removes_dropped_rows() && (self.roll)(2) == 0 => {
                _ = rows.remove(index)
            }
            Some(index) => {
                rows[index] = Row { value: (rows[index].value + 1) % 3, health: Health::Good, ..rows[index] }
            }
            None => rows.push(self.new_row(id)),
        }
        self.tell(format!("d{day:02} is corrected to {rows:?}"));
        self.feed.files.insert(day, rows);
        self.feed.write_file(day);
        self.excuses.has_correction = true;
    }

    fn lose_state(&mut self) {
        _ = fs::remove_dir_all(self.feed.db.sandbox.path(".pipeline"));
        self.excuses.has_lost_state = true;
    }

    fn event(&mut self) {
        let days: Vec<usize> = self.feed.files.keys().copied().collect();
        let (old, newest) = (self.pick(&days).unwrap(), *days.last().unwrap());
        let next = newest + 1 + (self.roll)(2);
        let events = [
            "new file",
            "new file",
            "empty file",
            "re-sent file",
            "corrected file",
            "corrected file",
            "late file",
            "added or dropped column",
            "moved columns",
            "renamed or dropped amount",
            "lost state",
            "lost state",
            "edit",
            "new name",
            "added table",
        ];
        let event = self.pick(&events).unwrap();
        self.tell(event);
        match event {
            "re-sent file" => self.feed.write_file(old),
            "corrected file" => self.correct(old),
            "late file" => {
                if let Some(day) =
                    self.pick(&(1..newest).filter(|day| !days.contains(day)).collect::<Vec<_>>())
                {
                    self.add_file(day, false, |_| {});
                    self.excuses.has_late_file = true;
                }
            }
            "lost state" => self.lose_state(),
            "edit" => self.feed.revision += 1,
            "new name" => {
                let name = format!("feed{}", self.story.len());
                let former = std::mem::replace(&mut self.feed.name, name);
                self.excuses.former_name.get_or_insert(former);
            }
            "added table" if self.feed.tables.len() == 1 => {
                self.feed.strategy.create(self.feed.db, "u");
                self.feed.tables.push("u");
                // The new table is loaded from the start, and the old one is not.
                if self.feed.rows_mut().any(|row| row.health == Health::Dismissed) {
                    self.feed.tables.pop();
                    self.feed.db.execute("DROP TABLE u");
                }
            }
            _ if next > LAST_DAY => {}
            "empty file" => self.add_file(next, true, |_| {}),
            "added or dropped column" => self.add_file(next, false, |layout| layout.has_note ^= true),
            "moved columns" => self.add_file(next, false, |layout| layout.is_reversed ^= true),
            "renamed or dropped amount" => {
                let slip = self.pick(&["", "amount_due"]);
                self.add_file(next, false, |layout| layout.slip = slip);
            }
            _ => self.add_file(next, false, |_| {}),
        }
    }

    fn run_and_kill(&mut self) {
        let point = format!("{}:{}", self.pick(&CRASH_POINTS).unwrap(), 1 + (self.roll)(2));
        self.feed.write_pipeline();
        let mut running = self.feed.db.sandbox.spawn_run_crashing_at(&point, &["--commit-rows", "2"]);
        let status = running.exit_status();
        self.tell(format!("a run that is to be killed at {point} ends with {status:?}"));
        self.excuses.was_killed = true;
        if status == Some(0) {
            self.check();
        }
    }

    /// Does what the message says, and returns the flags for the next run.
    fn remedy(&mut self, stopped: &Finished) -> Vec<&'static str> {
        let says = |phrase: &str| stopped.stderr.contains(phrase);
        let Excuses { has_correction, has_late_file, was_killed, has_lost_state, has_dropped_note, .. } =
            self.excuses;
        let strategy = self.feed.strategy;
        let slip = self.feed.layouts.iter().find(|(_, layout)| layout.slip.is_some()).map(|(day, _)| *day);
        let cannot_reload = (has_correction && strategy == Strategy::Insert)
            || ((has_correction || has_late_file) && strategy.keeps_the_past());
        assert_eq!(stopped.status, Some(1), "{}", stopped.stderr);
        if let Some(day) = slip.filter(|_| says("`amount`") && says("correct the input")) {
            self.feed.layouts.get_mut(&day).unwrap().slip = None;
            self.feed.write_file(day);
        } else if has_dropped_note && says("[\"note?\"]") {
            self.feed.may_lack_note = true;
        } else if was_killed && says("--append to go on without them") {
            assert!(has_lost_state || self.excuses.former_name.is_some() || self.feed.tables.len() > 1);
            self.has_unlisted_reject = true;
            return vec!["--restart", "--append"];
        } else if says("pass --restart to give it up")
            && (was_killed || self.story.iter().any(|line| line.contains("error:")))
        {
            return vec!["--restart"];
        } else if self.excuses.former_name.is_some() && says("set \"name\": ") {
            self.feed.name =
                stopped.stderr.split("set \"name\": \"").nth(1).unwrap().split('"').next().unwrap().into();
        } else if cannot_reload && says("empty the targets, and load every file with --restart --full") {
            self.feed.tables.iter().for_each(|table| strategy.empty(self.feed.db, table));
            // The run finds archived files itself, but some users put them back.
            if (self.roll)(2) == 0 {
                self.feed.files.keys().for_each(|day| self.feed.write_file(*day));
            }
            self.feed
                .rows_mut()
                .filter(|row| row.health == Health::Dismissed)
                .for_each(|row| row.health = Health::Repaired);
            return vec!["--restart", "--full"];
        } else {
            panic!("the run had no reason to stop so, after {:?}:\n{}", self.excuses, stopped.stderr);
        }
        Vec::new()
    }

    fn run_until_it_succeeds(&mut self) {
        let mut flags = if (self.roll)(8) == 0 { vec!["--restart"] } else { Vec::new() };
        for _ in 0..8 {
            self.feed.write_pipeline();
            let commit_rows = self.pick(&["2", "100"]).unwrap();
            let finished = self.feed.db.sandbox.run(&[&flags[..], &["--commit-rows", commit_rows]].concat());
            let notes = finished.stderr.lines().filter(|line| {
                ["INFO g", "INFO the", "INFO res", "error:"].iter().any(|note| line.contains(note))
            });
            let told = format!(
                "run {flags:?} by {commit_rows}: {:?} {}",
                finished.status,
                notes.collect::<Vec<_>>().join("\n    ")
            );
            self.tell(told);
            if finished.status == Some(0) {
                self.excuses = Excuses::default();
                return self.check();
            }
            // A load from the start that was stopped is still owed.
            let is_full = flags.contains(&"--full");
            flags = self.remedy(&finished);
            if is_full {
                self.feed.tables.iter().for_each(|table| self.feed.strategy.empty(self.feed.db, table));
                flags = vec!["--restart", "--full"];
            }
        }
        panic!("the remedies lead nowhere");
    }

    /// Teaches the pipeline to read the bad value, and replays its record.
    fn replay(&mut self) {
        if self.has_unlisted_reject || !self.feed.rows_mut().any(|row| row.health == Health::Bad) {
            return;
        }
        self.feed.repairs_up_to = self.next_bad_value;
        self.feed.write_pipeline();
        if (self.roll)(2) == 0 {
            self.tell("lost state");
            self.lose_state();
        }
        let sandbox = &self.feed.db.sandbox;
        let replayed = sandbox.subcommand(&["errors", "p.json", "--replay"]);
        self.tell(format!("replay: {:?} {}", replayed.status, replayed.stderr));
        let mut health = Health::Repaired;
        if replayed.status != Some(0) && self.feed.strategy.keeps_the_past() {
            replayed.fails(&["--dismiss"]);
            sandbox.subcommand(&["errors", "p.json", "--dismiss"]).succeeds();
            health = Health::Dismissed;
        } else if self.feed.strategy.reads_everything() {
            sandbox.run(&[]).succeeds();
        } else {
            replayed.succeeds();
        }
        self.feed.rows_mut().filter(|row| row.health == Health::Bad).for_each(|row| row.health = health);
        self.check();
    }

    fn check(&self) {
        let Feed { db, strategy, files, tables, .. } = &self.feed;
        for table in tables {
            assert_eq!(
                strategy.found(db, table),
                strategy.expected(files),
                "the table {table} differs from the model"
            );
        }
    }
}

fn live(db: &Database, seed: usize) {
    let strategy = Strategy::ALL[seed % Strategy::ALL.len()];
    let mut roll = dice(seed as u64);
    let feed = Feed {
        db,
        strategy,
        files: Default::default(),
        layouts: Default::default(),
        tables: vec!["t"],
        name: "feed".into(),
        archives: roll(3) == 0 && !strategy.reads_everything(),
        // `delete` reads only the key, so its table would reject nothing.
        converts: roll(2) == 0 || strategy == Strategy::Delete,
        repairs_up_to: FIRST_BAD_VALUE,
        may_lack_note: false,
        revision: 0,
    };
    let story = vec![format!(
        "seed {seed}: {strategy:?} on {:?}; archives: {}; converts: {}",
        db.kind, feed.archives, feed.converts
    )];
    let mut life = Life {
        feed,
        roll: Box::new(roll),
        excuses: Excuses::default(),
        has_unlisted_reject: false,
        next_bad_value: FIRST_BAD_VALUE,
        story,
    };
    strategy.create(db, "t");
    life.add_file(2, false, |_| {});
    life.run_until_it_succeeds();
    for _ in 0..STEPS {
        for _ in 0..=(life.roll)(2) {
            life.event();
        }
        if (life.roll)(3) == 0 {
            life.run_and_kill();
            for _ in 0..(life.roll)(3) {
                life.event();
            }
        }
        life.run_until_it_succeeds();
        if (life.roll)(3) == 0 {
            life.replay();
        }
    }
}

/// Lives the seeds of `PIPELINE_TEST_SEEDS`, such as `0..1000`, or else one for each strategy from `first` on.
fn live_all(db: Database, first: usize) {
    let bounds = std::env::var("PIPELINE_TEST_SEEDS")
        .map(|range| range.split("..").map(|bound| bound.parse().unwrap()).collect());
    let bounds: Vec<usize> = bounds.unwrap_or(vec![first, first + Strategy::ALL.len()]);
    let has_failed = |seed: &usize| {
        let failed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| live(&db, *seed))).is_err();
        let own = db.rows(per_database!(db,
            Sqlite => "SELECT name FROM sqlite_master WHERE type = 'table'",
            Postgres => "SELECT tablename FROM pg_tables WHERE schemaname = 'public'",
            MySql => "SHOW TABLES",
        ));
        db.execute(&own.iter().map(|table| format!("DROP TABLE {table};")).collect::<String>());
        ["in", "done", "bad", ".pipeline"]
            .iter()
            .for_each(|folder| _ = fs::remove_dir_all(db.sandbox.path(folder)));
        failed
    };
    let failed: Vec<usize> = (bounds[0]..bounds[1]).filter(has_failed).collect();
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
}

#[test]
fn sqlite() {
    live_all(Database::sqlite(), 0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn postgres() {
    live_all(Database::postgres(), 14);
}

#[test]
#[ignore = "needs MySQL or MariaDB"]
fn mysql() {
    live_all(Database::mysql(), 28);
}

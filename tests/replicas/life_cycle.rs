//! A seeded life of a replica: writers, migrations and kills, after each of which a run must end with status 0 and with
//! the target equal to the source. `PIPELINE_TEST_SEEDS` gives the seeds, as `FIRST..END`.
//!
//! A seed's lowest bit chooses between a change log and a watermark, and its next whether the replica is masked.

use std::{
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    time::Duration,
};

use super::*;

on_servers!(a_replica_equals_its_source_all_its_life);

const EPOCHS: usize = 3;
const SMALL: [&str; 4] = ["--batch-rows", "2", "--commit-rows", "8"];
const CRASH_POINTS: [&str; 6] = ["spooled", "sealed", "tables_made", "written", "delivered", "released"];
/// Every real value of the sensitive column starts so, and no masked one does.
const REAL: &str = "real";

struct Life {
    copy: Copy,
    is_masked: bool,
    is_by_log: bool,
    roll: Box<dyn FnMut(usize) -> usize>,
    /// The columns that migrations have added, each with its table.
    added: Vec<(&'static str, String)>,
    /// The partitions of `ev`, by the value of `part` that each takes.
    partitions: Vec<usize>,
    has_wide_key: bool,
    /// Counts the migrations, which gives each a name of its own.
    count: usize,
    story: Vec<String>,
}

fn a_replica_equals_its_source_all_its_life(db: Database) {
    // In CI each server has one seed of each mode, and between them every combination.
    let usual = if db.kind == Kind::Postgres { 1..3 } else { 3..5 };
    let seeds = std::env::var("PIPELINE_TEST_SEEDS").map_or(usual, |text| {
        let (first, end) = text.split_once("..").unwrap();
        first.parse().unwrap()..end.parse().unwrap()
    });
    let mut failed = Vec::new();
    for seed in seeds {
        let mut life = Life::begin(db.sibling(), seed);
        let lived = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| life.live(seed)));
        if lived.is_err() {
            eprintln!("seed {seed} failed, {:?}, after:\n  {}", life.copy.flags, life.story.join("\n  "));
            failed.push(seed);
            continue;
        }
        let names = [&life.copy.source, &life.copy.target].map(|db| db.name().to_owned());
        drop(life);
        names.iter().for_each(|name| _ = db.try_rows(&format!("DROP DATABASE {name}")));
    }
    assert_eq!(failed, [0; 0]);
}

/// One statement of an application, which may fail since it knows nothing of the migrations.
fn write(roll: &mut dyn FnMut(usize) -> usize, now: &str, is_by_log: bool) -> String {
    let (id, other, part) = (roll(60), roll(60), roll(4));
    match roll(10) {
        0 | 1 => format!("INSERT INTO t (id, k, ssn, n, at) VALUES ({id}, 0, '{REAL}{id}', 0, {now})"),
        2 => format!("UPDATE t SET n = n + 1, ssn = '{REAL}{other}', at = {now} WHERE id = {id}"),
        3 => format!("DELETE FROM t WHERE id = {id}"),
        4 => format!("INSERT INTO parent (id, at) VALUES ({}, {now})", id % 12),
        5 => format!("INSERT INTO child (id, parent, n, at) VALUES ({id}, {}, 0, {now})", other % 12),
        6 => format!("DELETE FROM parent WHERE id = {}", id % 12),
        // A cascade does not raise the child's watermark.
        7 if is_by_log => format!("UPDATE parent SET id = {} WHERE id = {}", other % 12, id % 12),
        7 => format!("UPDATE child SET n = n + 1, at = {now} WHERE id = {id}"),
        8 => format!("INSERT INTO ev (id, part, at) VALUES ({id}, {part}, {now})"),
        _ => format!("UPDATE t SET id = {other}, at = {now} WHERE id = {id}"),
    }
}

impl Life {
    fn begin(db: Database, seed: u64) -> Self {
        let (is_by_log, is_masked) = (seed & 1 == 0, seed & 2 != 0);
        let mut flags =
            if is_by_log { CHANGES.to_vec() } else { [WATERMARK, &["--deletes", "1ms"]].concat() };
        flags.extend(if is_masked { &["--policy", "policy.json"][..] } else { &[] });
        let copy = Copy::new(db, &flags);
        let policy =
            json!({"version": 1, "strict": false, "columns": {"*.ssn": {"method": "hash"}, "*.x*": "safe"}});
        copy.sandbox().write("policy.json", policy.to_string());
        let partitions = per_database!(copy.source,
            Postgres => "; CREATE TABLE p0 PARTITION OF ev FOR VALUES IN (0); CREATE TABLE p1 PARTITION OF ev FOR VALUES IN (1)",
            MySql => "(PARTITION p0 VALUES IN (0), PARTITION p1 VALUES IN (1))",
        );
        let rows = |row: &dyn Fn(usize) -> String| (0..40).map(row).collect::<Vec<_>>().join(", ");
        copy.source.execute(&format!(
            "CREATE TABLE t (id integer NOT NULL, k integer NOT NULL, ssn varchar(20), n integer, {AT}, PRIMARY KEY (id));
             CREATE TABLE parent (id integer PRIMARY KEY, {AT});
             CREATE TABLE child (id integer PRIMARY KEY, parent integer, n integer, {AT},
                FOREIGN KEY (parent) REFERENCES parent (id) ON DELETE CASCADE ON UPDATE CASCADE);
             CREATE TABLE ev (id integer NOT NULL, part integer NOT NULL, {AT}, PRIMARY KEY (id, part)) PARTITION BY LIST (part) {partitions};
             INSERT INTO t (id, k, ssn, n) VALUES {}; INSERT INTO parent (id) VALUES (0), (1), (2), (3);
             INSERT INTO child (id, parent) VALUES {}; INSERT INTO ev (id, part) VALUES {}",
            rows(&|id| format!("({id}, 0, '{REAL}{id}', 0)")),
            rows(&|id| format!("({id}, {})", id % 4)),
            rows(&|id| format!("({id}, {})", id % 2)),
        ));
        let (roll, partitions) = (Box::new(dice(seed)), vec![0, 1]);
        Self {
            copy,
            is_masked,
            is_by_log,
            roll,
            added: Vec::new(),
            partitions,
            has_wide_key: false,
            count: 0,
            story: Vec::new(),
        }
    }

    fn live(&mut self, seed: u64) {
        for epoch in 0..EPOCHS {
            let (is_done, is_by_log) = (&AtomicBool::new(false), self.is_by_log);
            let writers = [0, 1].map(|_| self.copy.source.reached_through(&self.copy.source.url));
            std::thread::scope(|scope| {
                for (number, db) in writers.iter().enumerate() {
                    let mut roll = dice(seed << 8 | (2 * epoch + number) as u64);
                    scope.spawn(move || {
                        while !is_done.load(SeqCst) {
                            let statements: Vec<String> =
                                (0..=roll(3)).map(|_| write(&mut roll, "now()", is_by_log)).collect();
                            let sleep = per_database!(db, Postgres => "pg_sleep", MySql => "sleep");
                            let pause = if roll(20) == 0 { 0.3 } else { 0.0 };
                            _ = db.try_rows(&format!(
                                "BEGIN; {}; SELECT {sleep}({pause}); COMMIT",
                                statements.join("; ")
                            ));
                            std::thread::sleep(Duration::from_millis(25));
                        }
                    });
                }
                let lived =
                    std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| self.migrate_and_kill()));
                is_done.store(true, SeqCst);
                lived.unwrap();
            });
            let run = self.copy.run(&[]);
            self.story.push(format!("a quiet run: {}", run.stderr));
            run.succeeds();
            self.check();
        }
    }

    fn migrate_and_kill(&mut self) {
        if (self.roll)(2) == 0 {
            self.migrate();
        }
        let point = format!("{}:{}", CRASH_POINTS[(self.roll)(CRASH_POINTS.len())], 1 + (self.roll)(6));
        let mut run = self.copy.spawn(&point, &[&SMALL[..], &["--follow", "--poll", "50ms"]].concat());
        for _ in 0..2 {
            std::thread::sleep(Duration::from_millis((self.roll)(500) as u64));
            self.migrate();
        }
        let status = run.child.try_wait().unwrap().and_then(|status| status.code());
        let log: Vec<String> =
            run.log().lines().filter(|line| !line.contains("DEBUG")).map(str::to_owned).collect();
        self.story.push(format!("a follower, to be killed at {point}: {}", log.join("\n    ")));
        assert_eq!(status, None, "the follower has ended by itself");
    }

    fn migrate(&mut self) {
        self.count += 1;
        let (is_postgres, name) = (self.copy.source.kind == Kind::Postgres, format!("x{}", self.count));
        let either = |postgres: String, mysql: String| if is_postgres { postgres } else { mysql };
        let (table, added) = (["t", "child", "ev"][(self.roll)(3)], (self.roll)(self.added.len().max(1)));
        let part = (self.roll)(4);
        let sql = match ((self.roll)(10), self.added.get(added).cloned()) {
            (0, Some((table, column))) => {
                self.added.remove(added);
                format!("ALTER TABLE {table} DROP {column}")
            }
            (1, Some((table, column))) => {
                self.added[added].1.clone_from(&name);
                format!("ALTER TABLE {table} RENAME COLUMN {column} TO {name}")
            }
            (2, Some((table, column))) => either(
                format!("ALTER TABLE {table} ALTER {column} TYPE varchar(30) USING {column} || '0'"),
                format!("ALTER TABLE {table} MODIFY {column} varchar(30) DEFAULT '1'"),
            ),
            (3, _) if !std::mem::replace(&mut self.has_wide_key, true) => either(
                "DO $$ BEGIN EXECUTE (SELECT 'ALTER TABLE t DROP CONSTRAINT ' || conname || ', ADD PRIMARY KEY (id, k)'
                    FROM pg_constraint WHERE conrelid = 't'::regclass AND contype = 'p'); END $$".into(),
                "ALTER TABLE t DROP PRIMARY KEY, ADD PRIMARY KEY (id, k)".into(),
            ),
            (4, _) => either(
                "BEGIN; LOCK t; CREATE TABLE t_new (LIKE t INCLUDING ALL); INSERT INTO t_new SELECT * FROM t WHERE id % 7 <> 0;
                 DROP TABLE t; ALTER TABLE t_new RENAME TO t; COMMIT".into(),
                "CREATE TABLE t_new LIKE t; INSERT INTO t_new SELECT * FROM t WHERE id % 7 <> 0; RENAME TABLE t TO t_old, t_new TO t; DROP TABLE t_old".into(),
            ),
            (5 | 6, _) if !self.partitions.contains(&part) => {
                self.partitions.push(part);
                either(
                    format!(
                        "BEGIN; CREATE TABLE p{part} (LIKE ev INCLUDING ALL); INSERT INTO p{part} (id, part) VALUES (70, {part});
                         ALTER TABLE ev ATTACH PARTITION p{part} FOR VALUES IN ({part}); COMMIT"
                    ),
                    format!("ALTER TABLE ev ADD PARTITION (PARTITION p{part} VALUES IN ({part}))"),
                )
            }
            (5, _) if self.partitions.len() > 1 => {
                self.partitions.retain(|own| *own != part);
                either(format!("DROP TABLE p{part}"), format!("ALTER TABLE ev DROP PARTITION p{part}"))
            }
            (6, _) => either(format!("TRUNCATE p{part}"), format!("ALTER TABLE ev TRUNCATE PARTITION p{part}")),
            (7, _) => format!("CREATE INDEX {name} ON {table} (at, id)"),
            _ => {
                self.added.push((table, name.clone()));
                format!("ALTER TABLE {table} ADD {name} integer NOT NULL DEFAULT {}", self.count)
            }
        };
        self.story.push(sql.clone());
        // A migration may lose a deadlock with a writer.
        let is_deadlock =
            |error: &dyn std::error::Error| format!("{error:?}").to_lowercase().contains("deadlock");
        while let Err(error) = self.copy.source.try_rows(&sql) {
            assert!(is_deadlock(&*error), "{error:?}");
            self.copy.source.execute("DROP TABLE IF EXISTS t_new");
        }
    }

    fn check(&self) {
        let Copy { source, target, .. } = &self.copy;
        for table in ["parent", "child", "ev"] {
            assert_eq!(Copy::contents(target, table), Copy::contents(source, table), "{table}");
        }
        if self.is_masked {
            assert_eq!(target.count(&format!("t WHERE ssn LIKE '{REAL}%'")), 0);
            assert_eq!(Copy::contents(target, "t").0, Copy::contents(source, "t").0);
            self.copy.ask("verify", &["--policy", "policy.json", "--tables", "t"]).succeeds();
        } else {
            assert_eq!(Copy::contents(target, "t"), Copy::contents(source, "t"));
        }
    }
}

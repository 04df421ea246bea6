//! A small application's database, with what real schemas have: a cycle of keys, a trigger, views, a generated column and
//! personal data under unobvious names. Each kind of database has its schema in `tests/schemas`.

use std::process::Command;

use super::{
    Finished,
    database::{Database, Kind},
    repository,
};

pub const PATIENTS: usize = 40;
/// The tables that every kind has.
pub const TABLES: [&str; 7] =
    ["teams", "staff", "patients", "visits", "attributes", "trail", "schema_migrations"];
/// Each personal value has one of these, in some letter case.
pub const PLANTED: [&str; 6] = ["quillon", "zarnowitz", "901-55-", "real.example", "plantedhash", "41.8812"];

pub fn make_schema(db: &Database) {
    let name = per_database!(db, Sqlite => "sqlite", Postgres => "postgres", MySql => "mysql");
    db.execute(&std::fs::read_to_string(repository(&format!("tests/schemas/clinic.{name}.sql"))).unwrap());
}

/// Makes the schema and fills it. Each patient has one visit, and every fourth has two.
pub fn make(db: &Database) {
    make_schema(db);
    let rows = |count: usize, row: &dyn Fn(usize, char, char) -> String| {
        let letter = |index: usize| char::from(b'a' + index as u8);
        (1..=count)
            .map(|n| format!("({})", row(n, letter(n / 26), letter(n % 26))))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let staff =
        rows(8, &|n, _, b| format!("{n}, 1, 'quillon{b}', '$2b$12$plantedhash{n:042}', {}", 1000 + 999 * n));
    let patients = rows(PATIENTS, &|n, a, b| {
        format!(
            "'Quillon{a}{b}', 'Zarnowitz{b}{a}', 'quillon{a}{b}-zarnowitz{b}{a}', 'q{n}@real.example', '901-55-{n:04}', 41.8812{n}, \
             '{}', '2024-01-02 03:04:05'",
            ["basic", "plus"][n % 2]
        )
    });
    let visits = rows(PATIENTS + PATIENTS / 4, &|n, a, b| {
        let patient = if n > PATIENTS { 4 * (n - PATIENTS) } else { n };
        format!(
            "{patient}, {}, 'Quillon{a}{b} is off sick until further notice, says her sister'",
            2024 + n % 2
        )
    });
    let attributes = rows(PATIENTS, &|n, a, b| match n % 2 {
        0 => format!("{n}, 'maiden_name', 'Zarnowitz{a}{b}'"),
        _ => format!("{n}, 'theme', 'dark'"),
    });
    let versions = rows(30, &|n, _, _| format!("'202401{n:02}1234{n:02}'"));
    let unchecked = per_database!(db, Sqlite => "PRAGMA foreign_keys = OFF;", Postgres => "", MySql => "SET foreign_key_checks = 0;");
    db.execute(&format!(
        "{unchecked} INSERT INTO teams VALUES (1, 'ward', 2); INSERT INTO staff VALUES {staff};
         INSERT INTO patients (vorname, nachname, slug, email, ssn, lat, tier, created_at) VALUES {patients};
         INSERT INTO visits (patient, yr, remark) VALUES {visits}; INSERT INTO attributes VALUES {attributes};
         INSERT INTO schema_migrations VALUES {versions}"
    ));
    if db.kind == Kind::Postgres {
        db.execute(
            "UPDATE patients SET home = point(lat, -87.6), aliases = ARRAY[nachname], words = to_tsvector('simple', shown);
             INSERT INTO billing.bills (patient) VALUES (1), (2); REFRESH MATERIALIZED VIEW mailing",
        );
    }
}

/// Runs `copy` in the source's sandbox.
#[track_caller]
pub fn copy(from: &Database, to: &Database, flags: &[&str]) -> Finished {
    from.sandbox.subcommand_with_key(&[&["copy", &from.url, &to.url], flags].concat())
}

/// Every row of [`TABLES`], sorted.
pub fn all_rows(db: &Database) -> Vec<String> {
    let of_table = |table| db.rows(&format!("SELECT '{table}', t.* FROM {table} t"));
    let mut rows = TABLES.map(of_table).concat();
    rows.sort();
    rows
}

/// The whole schema but for the ledger, as the database's own tools print it.
pub fn schema_dump(db: &Database) -> String {
    match db.kind {
        Kind::Sqlite => {
            let objects = "SELECT sql FROM sqlite_schema WHERE tbl_name <> '_pipeline_ledger' ORDER BY name";
            [db.rows(objects), db.rows("PRAGMA user_version")].concat().join("\n")
        }
        Kind::Postgres => {
            let program = db.sandbox.variable("PIPELINE_PG_DUMP").unwrap_or("pg_dump");
            let dump = Command::new(program)
                .args(["--schema-only", "--exclude-table=*._pipeline_ledger", &db.url])
                .output();
            let dump = Finished::without_report(dump.unwrap()).succeeds().stdout;
            dump.lines().filter(|line| !line.starts_with('\\')).collect::<Vec<_>>().join("\n")
        }
        Kind::MySql => {
            let objects = db.rows(
                "SELECT concat('TABLE ', table_name) FROM information_schema.tables WHERE table_schema = database() AND table_name <> '_pipeline_ledger'
                 UNION ALL SELECT concat(routine_type, ' ', routine_name) FROM information_schema.routines WHERE routine_schema = database() ORDER BY 1",
            );
            let shown: String = objects.iter().map(|object| format!("SHOW CREATE {object};")).collect();
            let triggers =
                "SELECT trigger_name, event_manipulation, action_timing, action_statement, sql_mode
                FROM information_schema.triggers WHERE trigger_schema = database() ORDER BY 1";
            // MySQL keeps the `;` that ends a definition among several statements.
            db.rows(&(shown + triggers)).join("\n").replace(db.name(), "").replace(";|", "|")
        }
    }
}

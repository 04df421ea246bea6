//! `scan` drafts a policy that fails closed, and keeps a reviewed one up to date.

use crate::harness::{
    clinic::{self, PATIENTS, PLANTED, all_rows, copy, schema_dump},
    database::{Database, Kind},
    *,
};

const POLICY: [&str; 2] = ["--policy", "policy.json"];

on_native_databases!(the_unedited_draft_gives_nobody_away, the_sample_comes_from_all_over_the_table);

fn the_unedited_draft_gives_nobody_away(db: Database) {
    clinic::make(&db);
    let (target, scan) = (db.sibling(), db.sandbox.subcommand(&["scan", &db.url]).succeeds());
    let log = copy(&db, &target, &POLICY).succeeds().says(&["no masked value was found"]).stderr;
    assert_eq!(schema_dump(&target), schema_dump(&db));

    let derived =
        per_database!(db, Postgres => "TABLE mailing", Sqlite | MySql => "SELECT email FROM regulars");
    let derived = target.rows(derived);
    assert_eq!(derived.len(), PATIENTS);
    let shown = [all_rows(&target), derived, vec![scan.stdout, db.sandbox.read("policy.json"), log]];
    let shown = shown.concat().join("\n").to_lowercase();
    assert_eq!(PLANTED.iter().find(|planted| shown.contains(**planted)), None, "{shown}");

    for harmless in [
        "SELECT id, tier, is_active, created_at FROM patients ORDER BY id",
        "SELECT id, patient, yr FROM visits ORDER BY id",
        "SELECT * FROM attributes WHERE k = 'theme' ORDER BY 1",
        "SELECT * FROM schema_migrations ORDER BY 1",
        "SELECT * FROM teams",
    ] {
        assert_eq!(target.rows(harmless), db.rows(harmless));
    }
    let salaries = "SELECT salary FROM staff ORDER BY id";
    assert!(target.rows(salaries).iter().zip(db.rows(salaries)).all(|(masked, real)| *masked != real));
    if db.kind == Kind::Postgres {
        let matches = "CREATE EXTENSION pgcrypto;
            SELECT count(*) FROM (SELECT overlay(pass_digest PLACING 'a' FROM 3) h FROM staff) s WHERE h = crypt('password', h)";
        assert_eq!(target.rows(matches), ["8"]);
    }
    db.sandbox.subcommand_with_key(&["verify", &db.url, &target.url, POLICY[0], POLICY[1]]).succeeds();
}

fn the_sample_comes_from_all_over_the_table(db: Database) {
    let row = |n: usize| match n {
        0..2000 => format!("({n}, NULL, 'open')"),
        2777 => format!("({n}, NULL, 'ask canary@real.example')"),
        _ => format!("({n}, 'canary{n}@real.example', 'shut')"),
    };
    let rows = (0..3000).map(row).collect::<Vec<_>>().join(", ");
    db.execute(&format!("CREATE TABLE t (id integer PRIMARY KEY, backup varchar(60), status varchar(40)); INSERT INTO t VALUES {rows}"));
    db.sandbox.subcommand(&["scan", &db.url, "--rows", "300"]).succeeds();
    let columns = &exact(&db.sandbox.read("policy.json"))["columns"];
    assert_eq!(columns["t.backup"]["kind"], "email");
    assert!(columns["t.status"]["method"].is_string(), "{columns}");
}

/// Drafts a policy for a table of 30 rows. In each column's expression, `n` is the row's number.
fn drafted(table: &str, columns: &[(&str, &str)]) -> Json {
    let db = Database::sqlite();
    let (definitions, values): (Vec<&str>, Vec<&str>) = columns.iter().copied().unzip();
    db.execute(&format!(
        "CREATE TABLE {table} ({}); WITH RECURSIVE s (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s LIMIT 30)
         INSERT INTO {table} SELECT {} FROM s",
        definitions.join(", "),
        values.join(", ")
    ));
    db.sandbox.subcommand(&["scan", &db.url]).succeeds();
    copy(&db, &db.sibling(), &POLICY).succeeds();
    exact(&db.sandbox.read("policy.json"))["columns"].clone()
}

#[test]
fn only_evidence_makes_a_column_safe() {
    const WORD: &str = "'Xq' || char(97 + n % 26, 97 + n / 26)";
    let cases = [
        ("id text PRIMARY KEY", "printf('01HV%022X', n * 7919)", "safe"),
        ("team_id text", "printf('01HV%022X', n % 3)", "safe"),
        ("tax_id integer", "n % 3", "safe"),
        ("email_verified boolean", "n % 2", "safe"),
        ("currency text", "iif(n % 2, 'EUR', 'USD')", "safe"),
        ("job_title text", "iif(n % 2, 'Sales Manager', 'Driver')", "safe"),
        ("login_count integer", "n * 3", "safe"),
        ("updated_at datetime", "datetime('2024-01-01', n || ' hours')", "safe"),
        ("x1 text", WORD, "unknown"),
        ("x2 text", "NULL", "unknown"),
        ("x3 text", "'$2b$12$' || printf('%053d', n)", "password"),
        ("x4 text", "'sk_live_' || printf('%024d', n)", "secret"),
        ("api_id text", "'sk_live_' || printf('%024d', n)", "secret"),
        ("x5 text", "'https://photos.example/u/' || n", "URL"),
        ("x6 real", "48.1371 + n / 977.0", "coordinates"),
        ("x7 text", "'She rang on day ' || n || ' to say that the parcel was late'", "free text"),
        ("facebook_id text", "717600621046949 + n * 982451653", "identifier"),
        ("stripe_customer_id text", "printf('cus_%020X', n)", "identifier"),
        ("pesel integer", "44051401359 + n * 100003", "identifier"),
        ("account text", "40000000 + n * 9", "identifier"),
        ("absence_kind text", "iif(n % 2, 'sick', 'holiday')", "health"),
        ("usr text", "'xq' || n", "user name"),
        ("lname text", "'L' || char(97 + n % 26) || 'vz'", "last name"),
        ("prénom text", "'P' || char(97 + n % 26) || 'vz'", "first name"),
        ("Gehalt integer", "3000 + n", "pay"),
        ("diagnosis text", "iif(n % 2, 'flu', 'gout')", "health"),
    ];
    let policy = drafted("members", &cases.map(|(column, value, _)| (column, value)));
    for (column, _, expected) in cases {
        let entry = &policy[format!("members.{}", column.split(' ').next().unwrap())];
        let verdict = entry["why"].as_str().or(entry.as_str()).unwrap();
        assert!(verdict.trim_start_matches("review: ").starts_with(expected), "{column}: {entry}");
    }
    let is_doubtful = |entry: &Json| entry["why"].as_str().map(|why| why.starts_with("review"));
    let doubts: Vec<bool> = policy.as_object().unwrap().values().filter_map(is_doubtful).collect();
    assert!(doubts[0] && doubts.is_sorted_by(|first, next| first >= next), "{policy}");

    let payslips = drafted("payslips", &[("net real", "3000.5 + n")]);
    assert_eq!(payslips["payslips.net"]["method"], "noise");
    let sessions = drafted("sessions", &[("id text PRIMARY KEY", "printf('01HV%022X', n * 7919)")]);
    assert!(sessions["sessions.id"]["method"].is_string(), "{sessions}");
}

#[test]
fn a_reviewed_policy_is_checked_and_brought_up_to_date() {
    let (db, target) = (Database::sqlite(), Database::sqlite());
    db.execute(
        "CREATE TABLE t (id integer PRIMARY KEY, old text, city text); INSERT INTO t VALUES (1, 'a', 'Ulm')",
    );
    let reviewed = r#"{ "columns": {
      "t.id":   "safe",
      "t.old":  {"method": "null"},
      "t.city": "safe"
    } }"#;
    let scan = |flag| db.sandbox.subcommand(&["scan", &db.url, flag]);
    db.sandbox.write("policy.json", reviewed);
    scan("--check").succeeds();

    db.execute("ALTER TABLE t ADD phone text; UPDATE t SET phone = '212-555-0100'; ALTER TABLE t DROP old; CREATE TABLE u (id integer PRIMARY KEY)");
    let listed = scan("--check").fails(&["--update"]).stdout;
    assert_eq!(listed, "unclassified\tt.phone\nunclassified\tu.id\ngone\tt.old\n");
    assert_eq!(db.sandbox.read("policy.json"), reviewed);
    scan("--update").succeeds();
    scan("--check").succeeds();
    let updated = db.sandbox.read("policy.json");
    assert!(updated.ends_with("\"t.id\":   \"safe\",\n      \"t.city\": \"safe\"\n    } }"), "{updated}");
    assert_eq!(exact(&updated)["columns"]["t.phone"]["method"], "fpe");
    copy(&db, &target, &POLICY).succeeds();
    assert_eq!(target.rows("SELECT city, phone = '212-555-0100' FROM t"), ["Ulm|0"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_draft_fits_checks_on_form_and_on_sums() {
    let (db, target) = (Database::postgres(), Database::postgres());
    db.execute(
        r"CREATE TABLE employees (id integer PRIMARY KEY, badge text NOT NULL CHECK (badge ~ '^E\d{6}$'),
            phone text NOT NULL CHECK (phone ~ '^\+49\d+$'), email text NOT NULL UNIQUE CHECK (email LIKE '%@acme.example'),
            salary integer NOT NULL, bonus integer NOT NULL, gross_pay integer NOT NULL CHECK (gross_pay = salary + bonus));
          INSERT INTO employees SELECT n, 'E' || 700000 + n, '+49' || 1700000000 + n, 'canary' || n || '@acme.example', 3000 + n, 100, 3100 + n
          FROM generate_series(1, 50) n;
          CREATE TABLE homes (id integer, city text NOT NULL) PARTITION BY LIST (city);
          CREATE TABLE south PARTITION OF homes FOR VALUES IN ('Ulm', 'Passau'); INSERT INTO homes VALUES (1, 'Ulm'), (2, 'Passau')",
    );
    assert!(!db.sandbox.subcommand(&["scan", &db.url]).succeeds().stderr.contains("no mask was found"));
    copy(&db, &target, &POLICY).succeeds();
    let real = "employees WHERE badge = 'E' || 700000 + id OR phone = '+49' || 1700000000 + id OR email LIKE 'canary%' OR salary = 3000 + id";
    assert_eq!([target.count("employees"), target.count(real), db.count(real)], [50, 0, 50]);
    assert_eq!(target.rows("SELECT count(DISTINCT city) FROM homes"), ["1"]);

    db.execute("CREATE TABLE towns (city text PRIMARY KEY CHECK (city IN ('Ulm', 'Passau'))); INSERT INTO towns VALUES ('Ulm')");
    db.sandbox
        .subcommand(&["scan", &db.url, "--update"])
        .succeeds()
        .says(&["no mask was found", "towns.city"]);
}

#[test]
fn user_names_are_masked_as_the_keys_of_json_too() {
    let (db, target) = (Database::sqlite(), Database::sqlite());
    db.execute(
        "CREATE TABLE users (id integer PRIMARY KEY, username text); INSERT INTO users VALUES (1, 'canary'), (2, 'canaryb');
         CREATE TABLE docs (read_by json); INSERT INTO docs SELECT json_object(a.username, 1) FROM users a, users b, users c",
    );
    let scan = db.sandbox.subcommand(&["scan", &db.url]).succeeds();
    copy(&db, &target, &POLICY).succeeds();
    let shown =
        [scan.stdout, db.sandbox.read("policy.json"), target.rows("SELECT * FROM docs").concat()].concat();
    assert!(target.count("docs") == 8 && !shown.contains("canary"), "{shown}");
}

#[test]
fn a_time_that_sqlite_holds_as_a_number_stays_one() {
    let (db, target) = (Database::sqlite(), Database::sqlite());
    db.execute("CREATE TABLE people (id integer PRIMARY KEY, dob datetime); INSERT INTO people VALUES (1, 315619200000)");
    db.sandbox.subcommand(&["scan", &db.url]).succeeds();
    copy(&db, &target, &POLICY).succeeds();
    assert_eq!(target.rows("SELECT typeof(dob), dob = 315619200000 FROM people"), ["integer|0"]);
}

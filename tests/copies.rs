//! Many tables at once: `copy`, `verify` and `init --from`.

use crate::harness::{
    database::{Database, Kind},
    *,
};

fn shop(db: &Database) {
    let (id, time) = per_database!(
        db,
        Sqlite => ("INTEGER", "DATETIME"),
        Postgres => ("serial", "timestamp(0)"),
        MySql => ("integer AUTO_INCREMENT", "datetime"),
    );
    db.execute(&format!(
        "CREATE TABLE people (id {id} PRIMARY KEY, name varchar(20) NOT NULL, ssn char(11), changed {time});
         CREATE TABLE orders (person integer, line integer, total decimal(9,2), changed {time}, PRIMARY KEY (person, line), FOREIGN KEY (person) REFERENCES people (id));
         CREATE TABLE \"no.rows\" (id integer PRIMARY KEY); CREATE TABLE notes (body text);
         INSERT INTO people VALUES (1, 'One', '901-00-0001', '2024-01-01 00:00:00'), (7, 'Seven', NULL, '2024-01-02 00:00:00');
         INSERT INTO orders VALUES (7, 1, 12.25, '2024-01-01 00:00:00'); INSERT INTO notes VALUES ('a'), ('a')"
    ));
}

fn agree(source: &Database, target: &Database) {
    for query in [
        "SELECT id, name, ssn FROM people ORDER BY 1",
        "SELECT person, line, total FROM orders",
        "SELECT * FROM notes",
        "SELECT * FROM \"no.rows\"",
    ] {
        assert_eq!(target.rows(query), source.rows(query));
    }
}

on_every_database!(
    a_copy_makes_like_tables_and_can_be_repeated,
    only_an_empty_table_is_filled_as_records_arrive,
    a_copy_onto_itself_is_refused_however_it_is_spelt,
    verify_lists_each_key_that_differs,
);

fn only_an_empty_table_is_filled_as_records_arrive(db: Database) {
    db.execute("CREATE TABLE t (id integer, name text)");
    let (count, flags) = ("SELECT count(*), count(DISTINCT id) FROM t", ["--commit-rows", "10"]);
    for table in ["t", "${record:attributeOrDefault('table', 't')}"] {
        db.execute("DELETE FROM t");
        let write = db.stage(
            "sql_destination",
            json!({"table": table, "strategy": "replace", "stream_if_empty": true}),
        );
        let sandbox =
            db.sandbox.pipeline(json!({"stages": [{"type": "file_origin", "path": "in.csv"}, write]}));
        for (rows, meanwhile) in [(45, "10|10"), (32, "45|45")] {
            sandbox.write("in.csv", numbered_csv(0..rows));
            assert_eq!(sandbox.spawn_run_crashing_at("released:1", &flags).exit_status(), None);
            assert_eq!(db.rows(count), [meanwhile]);
            sandbox.run(&flags).succeeds();
            assert_eq!(db.rows(count), [format!("{rows}|{rows}")]);
        }
    }
}

fn a_copy_makes_like_tables_and_can_be_repeated(db: Database) {
    shop(&db);
    for target in [db.sibling(), Database::sqlite()] {
        let copy = |flags: &[&str]| {
            db.sandbox.subcommand(&[&["copy", db.connection(), &target.url], flags].concat())
        };
        copy(&[]).succeeds().says(&["nothing is masked"]);
        agree(&db, &target);
        target.execute("INSERT INTO people (name) VALUES ('Next')");
        assert_eq!(target.rows("SELECT id FROM people WHERE name = 'Next'"), ["8"]);
        assert!(target.try_rows("INSERT INTO people (id) VALUES (9)").is_err() || target.kind == Kind::MySql);
        assert!(target.try_rows("INSERT INTO orders (person, line) VALUES (7, 1)").is_err());
        copy(&[]).succeeds();
        agree(&db, &target);
    }
    // A table that is filled as it is read, beside one that is replaced.
    let target = db.sibling();
    target.execute("CREATE TABLE people (id integer, name text, ssn text, changed text); INSERT INTO people (id) VALUES (5)");
    db.sandbox.subcommand(&["copy", db.connection(), &target.url, "--overwrite"]).succeeds();
    agree(&db, &target);
    // Into tables with foreign keys of their own, and rows in them.
    let target = db.sibling();
    shop(&target);
    let copy = |flags: &[&str]| {
        db.sandbox.subcommand(&[&["copy", db.connection(), &target.url, "--env", "PROD"], flags].concat())
    };
    assert!(!copy(&["--overwrite"]).succeeds().stderr.contains("masked"));
    db.sandbox
        .subcommand(&["copy", db.connection(), "sqlite:one.db", "--rows-only", "--tables", "a.people,b.*"])
        .exits(2, &["into one table"]);
    let incremental = ["--incremental", "changed", "--tables", "people,ord*"];
    copy(&incremental).succeeds();
    db.execute("INSERT INTO people VALUES (9, 'Nine', NULL, '2024-02-01 00:00:00'); INSERT INTO orders VALUES (9, 1, 0.25, '2024-02-01 00:00:00')");
    copy(&incremental).succeeds().says(&["2 read"]);
    agree(&db, &target);
    target.execute("DROP TABLE orders");
    copy(&incremental).fails(&["orders", "dropped", "--full"]);
}

#[test]
#[ignore = "needs PostgreSQL and MySQL"]
fn a_saved_copy_holds_no_password_and_takes_masks() {
    let (source, target) = (Database::postgres(), Database::mysql());
    shop(&source);
    let sandbox = &source.sandbox;
    sandbox.subcommand(&["copy", &source.url, &source.url]).exits(2, &["same database"]);
    sandbox.subcommand(&["copy", &source.url, &target.url, "--save", "p.json"]).succeeds();
    assert!(!sandbox.read("p.json").contains("pipeline:"));
    let flags =
        ["-p", &format!("FROM={}", source.url), "-p", &format!("TO={}", target.url)].map(str::to_owned);
    let flags: Vec<&str> = flags.iter().map(String::as_str).collect();
    let mut file = exact(&sandbox.read("p.json"));
    file["stages"][0]["sensitive"] = json!(["people.ssn"]);
    sandbox.pipeline(file.clone()).run(&flags).fails(&["unmasked", "ssn"]);
    for field in ["snn", "people.ssn"] {
        let mut file = file.clone();
        let mask =
            json!({"type": "field_masker", "rules": [{"fields": field, "method": "keep_last", "count": 4}]});
        file["stages"].as_array_mut().unwrap().insert(1, mask);
        assert_eq!(sandbox.pipeline(file).run(&flags).status, Some(i32::from(field == "snn")));
    }
    assert_eq!(target.rows("SELECT ssn FROM people"), ["xxx-xx-0001", "NULL"]);
    assert_eq!(target.rows("SELECT column_type, is_nullable FROM information_schema.columns WHERE table_schema = database() AND column_name = 'name'"), ["varchar(20)|NO"]);
    sandbox.subcommand(&[&["verify", "p.json"], &flags[..]].concat()).succeeds().says(&["notes", "2 equal"]);
}

#[test]
fn each_record_can_name_its_table() {
    let db = Database::sqlite();
    db.execute("CREATE TABLE t_b (kind text, id integer CHECK (id <> 4))");
    db.run_csv_load(
        "kind,id\na,1\nb,2\na,3\nb,4\nb,5\n",
        &json!({"table": "t_${record:value('/kind')}", "create": true}),
    );
    assert_eq!([db.rows("SELECT id FROM t_a"), db.rows("SELECT id FROM t_b")], [["1", "3"], ["2", "5"]]);
    assert_eq!(db.rejects(), ["5 check -"]);
}

fn verify_lists_each_key_that_differs(db: Database) {
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, name char(9), day varchar(30), total decimal(6,2))");
    let stages = json!([
        {"type": "file_origin", "path": "in.csv"},
        {"type": "expression_evaluator", "set": {"day": "${time:extractStringFromDate(time:now(), 'yyyy-MM-dd')}"}},
        db.stage("sql_destination", json!({"strategy": "upsert"})),
    ]);
    let sandbox = db
        .sandbox
        .write("in.csv", "id,name,total\n1,old,1\n2,b,2.5\n3,c,\n1,a,1\n")
        .pipeline(json!({"stages": stages}));
    sandbox.run(&[]).succeeds();
    db.execute("UPDATE t SET day = 'yesterday'");
    sandbox.subcommand(&["verify", "p.json"]).succeeds().says(&["3 equal", "differ from run to run: day"]);
    db.execute(
        "DELETE FROM t WHERE id = 1; UPDATE t SET total = 0 WHERE id = 3; INSERT INTO t (id) VALUES (4)",
    );
    let listing =
        sandbox.subcommand(&["verify", "p.json"]).fails(&["1 equal, 1 missing, 1 extra, 1 different"]).stdout;
    let mut found: Vec<String> =
        listing.lines().map(|line| line.split('\t').step_by(2).collect::<Vec<_>>().join(" ")).collect();
    found.sort();
    assert_eq!(found, ["different id=3", "extra id=4", "missing id=1"]);
    sandbox.subcommand(&["verify", "p.json", "--ignore", "total"]).fails(&["0 different"]);
    assert_eq!(db.count("t"), 3);
}

#[test]
fn verify_fails_for_a_bad_record_unless_the_pipeline_sets_it_aside() {
    let db = Database::sqlite();
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, n integer); INSERT INTO t VALUES (1, 1)");
    let input = "id,n\n1,1\n2,two\n";
    db.prepare_csv_load(input, json!({}))
        .subcommand(&["verify", "p.json"])
        .succeeds()
        .says(&["1 bad records"]);
    db.prepare_csv_load(input, json!({"on_error": "stop"}))
        .subcommand(&["verify", "p.json"])
        .fails(&["1 records cannot be loaded", "in.csv, line 3"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn init_gives_no_scale_to_a_decimal_that_has_none() {
    let db = Database::postgres();
    db.execute("CREATE TABLE t (price numeric); INSERT INTO t VALUES (1.5)");
    db.sandbox.subcommand(&["init", "a", "--from", &db.url, "--table", "t"]).succeeds();
    db.execute("INSERT INTO t VALUES (1.25)");
    let source = format!("SOURCE={}", db.url);
    assert_eq!(db.sandbox.run_file("a/pipeline.json", &["-p", &source]).succeeds().report["delivered"], 2);
}

#[test]
fn verify_prints_no_sensitive_key() {
    let (source, target) = (Database::sqlite(), Database::sqlite());
    let table = "CREATE TABLE t (ssn text PRIMARY KEY)";
    target.execute(table).execute("INSERT INTO t VALUES ('CANARY')");
    let stages = json!([
        source.stage("sql_origin", json!({"connection": source.url, "sensitive": "ssn"})),
        target.stage("sql_destination", json!({"connection": target.url, "strategy": "upsert"}))
    ]);
    source.sandbox.pipeline(json!({"stages": stages}));
    for change in [table, "INSERT INTO t VALUES ('a')"] {
        source.execute(change);
        let listing =
            source.sandbox.subcommand(&["verify", "p.json", "--env", "PROD"]).fails(&["1 extra"]).stdout;
        assert!(!listing.contains("CANARY"), "{listing}");
    }
}

#[test]
fn the_refresh_job_verifies_although_it_stamps_and_looks_up() {
    let (sandbox, file) = (Sandbox::new(), repository("pipelines/refresh.json"));
    sandbox.run_file(&file, &[]).succeeds();
    sandbox.subcommand(&["verify", &file]).succeeds().says(&["5 equal", "loaded_at, loaded_by, seen_before"]);
}

#[test]
fn init_proposes_types_that_change_no_value() {
    let db = Database::sqlite();
    let sandbox = db.sandbox.write("My list.csv", "id;zip;price;ok;born;at;zoned;unsure;blank\n1;007;1.5;true;2024-01-31;2024-01-31 09:05:00;2024-01-31T09:05:00Z;03/04/2024;\n2;120;20.25;false;;;;;\n");
    sandbox.subcommand(&["init", "a", "--from", "My list.csv"]).succeeds();
    let types = |folder: &str| {
        let fields = exact(&sandbox.read(&format!("{folder}/pipeline.json")))["stages"][1]["fields"].clone();
        fields
            .as_object()
            .unwrap()
            .values()
            .map(|field| field["to"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(types("a"), "long string decimal(18,2) boolean date datetime zoned_datetime string string");
    assert_eq!(sandbox.run_file("a/pipeline.json", &[]).succeeds().report["delivered"], 2);
    sandbox.subcommand(&["init", "a", "--from", "My list.csv"]).exits(2, &["exists already"]);

    shop(&db);
    sandbox.subcommand(&["init", "b", "--from", &db.url]).exits(2, &["--table"]);
    sandbox.subcommand(&["init", "b", "--from", &db.url, "--table", "orders"]).succeeds();
    assert_eq!(types("b"), "long long decimal(9,2) datetime");
    assert_eq!(sandbox.run_file("b/pipeline.json", &[]).succeeds().report["delivered"], 1);
}

fn a_copy_onto_itself_is_refused_however_it_is_spelt(db: Database) {
    shop(&db);
    std::os::unix::fs::symlink("test.db", db.sandbox.path("link.db")).unwrap();
    let alias = if db.kind == Kind::Sqlite {
        "sqlite:link.db".into()
    } else {
        db.url.replace("127.0.0.1", "localhost")
    };
    db.sandbox.subcommand(&["copy", db.connection(), &alias]).exits(2, &["same database"]);
}

#[test]
fn a_resumed_run_keeps_the_rows_of_a_table_whose_first_were_all_filtered_out() {
    let (source, target) = (Database::sqlite(), Database::sqlite());
    source.run_csv_load(numbered_csv(1..=100), &json!({"create": true, "key": "id"}));
    let write = json!({"table": "${record:attribute('table')}", "create": true, "strategy": "replace", "stream_if_empty": true});
    let sandbox = source.sandbox.pipeline(json!({"stages": [
        source.stage("sql_origin", json!({})),
        {"type": "filter", "when": "${record:value('/id') + 0 > 18}"},
        target.stage("sql_destination", write),
    ]}));
    let flags = ["--commit-rows", "1"];
    assert_eq!(sandbox.spawn_run_crashing_at("released:40", &flags).exit_status(), None);
    sandbox.run(&flags).succeeds();
    assert_eq!(target.count("t"), 82);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn each_row_goes_to_its_own_schema_and_its_own_inheriting_table() {
    let (source, target) = (Database::postgres(), Database::postgres());
    let tables = "CREATE SCHEMA hr; CREATE TABLE person (id integer); CREATE TABLE hr.person (id integer); CREATE TABLE hr.\"a.chief\" () INHERITS (hr.person)";
    source.execute(tables).execute("INSERT INTO hr.person VALUES (1); INSERT INTO hr.\"a.chief\" VALUES (2)");
    target.execute(tables).execute("INSERT INTO person VALUES (9)");
    for _ in 0..2 {
        source.sandbox.subcommand(&["copy", &source.url, &target.url, "--tables", "hr.*"]).succeeds();
        assert_eq!(
            [target.rows("SELECT id FROM hr.person ORDER BY 1"), target.rows("SELECT id FROM person")],
            [vec!["1", "2"], vec!["9"]]
        );
    }
}

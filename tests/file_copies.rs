//! `pipeline copy` from a file or to one.

use crate::harness::{database::Database, *};

const ORDERS: &str =
    "id,price,day,paid,zip,country\n1,1.50,2024-01-31,true,12345,NO\n2,20.25,2024-02-01,false,54321,NO\n";

fn a_file_makes_a_table_and_then_needs_a_flag(db: Database) {
    let sandbox = Sandbox::new();
    let copy = |file: &str, flags: &[&str]| {
        sandbox.subcommand(&[&["copy", file, &db.url, "--table", "t", "--env", "PROD"], flags].concat())
    };
    let codes = || db.rows("SELECT id, code FROM t ORDER BY id");
    // Only the last line shows that `code` is text.
    let first: String = (1..5000).map(|id| format!("{id},{id}\n")).collect();
    sandbox
        .write("a.csv", format!("id,code\n{first}5000,007\n"))
        .write("b.csv", "id,code\n1,b\n")
        .write("c.csv", "id,code\n5001,c\n");
    copy("a.csv", &["--key", "id"]).succeeds();
    assert_eq!(db.rows("SELECT id + 1, code FROM t WHERE id > 4999"), ["5001|007"]);
    copy("b.csv", &[]).fails(&["has rows already", "--overwrite"]);
    copy("b.csv", &["--key", "id"]).succeeds();
    assert_eq!((codes().len(), &*codes()[0]), (5000, "1|b"));
    copy("b.csv", &["--overwrite"]).succeeds();
    for file in ["c.csv", "c.csv", "b.csv"] {
        copy(file, &["--append"]).succeeds();
        assert_eq!(codes(), ["1|b", "5001|c"]);
    }
    copy("c.csv", &["--overwrite"]).succeeds();
    copy("b.csv", &["--append"]).succeeds();
    assert_eq!(codes(), ["1|b", "5001|c"]);
    db.execute("DELETE FROM t");
    copy("b.csv", &["--append"]).succeeds();
    assert_eq!(codes(), ["1|b"]);
}
on_every_database!(a_file_makes_a_table_and_then_needs_a_flag);

#[test]
fn types_are_proposed_only_for_a_format_that_has_them() {
    let sandbox = Sandbox::new();
    let copy = |arguments: &[&str]| sandbox.subcommand(&[&["copy"], arguments].concat()).succeeds();
    sandbox.write("a.csv", ORDERS);
    copy(&["a.csv", "a.parquet", "--type", "zip=string"]);
    copy(&["a.parquet", "out/a.jsonl"]);
    let first = r#"{"id":1,"price":1.50,"day":"2024-01-31","paid":true,"zip":"12345","country":"NO"}"#;
    assert_eq!(sandbox.records("out")[0], exact(first));
    sandbox.write("b.txt", "a;b\n1.5; 2\n1.25;3\n");
    assert_eq!(
        copy(&["b.txt", "-", "--read", "delimiter=;", "--write", "format=tsv"]).stdout,
        "a\tb\n1.5\t 2\n1.25\t3\n"
    );
}

#[test]
fn a_policy_masks_on_the_way_in_and_on_the_way_out() {
    let (db, sandbox) = (Database::sqlite(), Sandbox::new());
    let policy = json!({"columns": {"t.id": "safe", "t.ssn": {"method": "constant", "value": "007"}}});
    sandbox.write("policy.json", policy.to_string()).write("jan.csv", "id,ssn\n1,901220001\n");
    let copy =
        |arguments: &[&str]| sandbox.subcommand(&[&["copy", "--policy", "policy.json"], arguments].concat());
    copy(&["jan.csv", &db.url, "--table", "t"]).succeeds();
    assert_eq!(db.rows("SELECT id, ssn FROM t"), ["1|007"]);
    db.execute("UPDATE t SET ssn = '901220001'");
    copy(&[&db.url, "a.csv", "--table", "t"]).succeeds();
    copy(&[&db.url, "b.csv", "--table", "t", "--query", "SELECT id, ssn FROM t"]).succeeds();
    copy(&["jan.csv", "c.csv", "--table", "t"]).succeeds();
    assert_eq!(["a.csv", "b.csv", "c.csv"].map(|name| sandbox.read(name)), ["id,ssn\n1,007\n"; 3]);
    copy(&[&db.url, "d.csv", "--table", "t", "--query", "SELECT id, ssn AS other FROM t"])
        .fails(&["`t.ssn`"]);
    copy(&["jan.csv", "e.csv"]).fails(&["policy"]);
    copy(&["jan.csv", "f/", "--read", "format=whole"]).exits(2, &["cannot be masked"]);
    assert!(["d.csv", "e.csv", "f"].iter().all(|name| !sandbox.path(name).exists()));
}

#[test]
fn a_slip_is_refused_with_its_remedy() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", ORDERS);
    for (arguments, phrase) in [
        (&["a.csv", "sqlite:a.db"][..], "--table"),
        (&["a.csv", "a.db", "--table", "t"], "starts with sqlite:"),
        (&["sqlite:a.db", "b.csv"], "--table or --query"),
        (&["sqlite:a.db", "b.csv", "--tables", "t,u"], "one table"),
        (&["a.csv", "./a.csv"], "the same file"),
        (&["a.csv", "out/"], "TO is a folder"),
        (&["a.csv", "b.pdf"], "csv, tsv"),
        (&["a.csv", "b.csv", "--append"], "replaced whole"),
        (&["a.csv", "b.csv", "--changes"], "between databases"),
        (&["a.csv", "b.csv", "--read", "delimeter=;"], "delimiter"),
    ] {
        sandbox.subcommand(&[&["copy"], arguments].concat()).exits(2, &[phrase]);
    }
    assert_eq!(sandbox.all_files("").len(), 1);
}

#[test]
fn a_saved_copy_runs_as_a_pipeline() {
    let sandbox = Sandbox::new();
    sandbox
        .write("a.csv", ORDERS)
        .subcommand(&["copy", "a.csv", "out/a.jsonl", "--save", "p.json"])
        .succeeds();
    sandbox.run(&[]).succeeds();
    assert_eq!(sandbox.records("out")[1]["id"], 2);
}

#[test]
fn no_proposed_or_existing_type_makes_two_values_one() {
    let (db, sandbox) = (Database::sqlite(), Sandbox::new());
    let copy = |file: &str, flags: &[&str]| {
        sandbox.subcommand(&[&["copy", file, &db.url, "--table", "t"], flags].concat())
    };
    sandbox.write("jan.csv", "id,version,price,at\n41,1.1,1.5,2024-01-31 10:00:00.123456789\n42,1.10,2,\n");
    copy("jan.csv", &["--key", "id"]).succeeds();
    sandbox.write("feb.csv", "id,version,price,at\n00043,2,1.25,\n");
    copy("feb.csv", &["--key", "id"]).fails(&["`id` has values that start with 0", "--type 'id=decimal'"]);
    copy("feb.csv", &["--key", "id", "--type", "id=decimal"]).succeeds();
    let expected = ["41|1.1|1.5|2024-01-31 10:00:00.123456789", "42|1.10|2|-", "43|2|1.25|-"];
    assert_eq!(db.rows("SELECT id, version, price, coalesce(at, '-') FROM t"), expected);

    sandbox
        .write("a.jsonl", r#"{"zip": "12345", "day": "2024-01-31"}"#)
        .subcommand(&["copy", "a.jsonl", "a.avro", "--save", "p.json"])
        .succeeds();
    assert_eq!(exact(&sandbox.read("p.json"))["stages"][1]["fields"], json!({"day": "date"}));
}

#[test]
fn an_append_takes_each_sheet_once_finishes_after_a_kill_and_needs_no_state_folder() {
    let (db, sandbox) = (Database::sqlite(), Sandbox::new());
    sandbox
        .write("a.csv", numbered_csv(1..=4))
        .subcommand(&["copy", "a.csv", "a.xlsx", "--write", "sheet_by=name"])
        .succeeds();
    let append = |file, flags: &[&str]| {
        sandbox.command(&[&["copy", file, &db.url, "--table", "t", "--append"], flags].concat())
    };
    let finish = |mut command: std::process::Command| Finished::without_report(command.output().unwrap());
    let mut killed = append("a.csv", &["--batch-rows", "1", "--commit-rows", "1"]);
    killed.env("PIPELINE_CRASH_AT", "delivered:2");
    assert_eq!((finish(killed).status, db.count("t")), (None, 2));
    finish(append("a.csv", &[])).succeeds();
    finish(append("a.csv", &["--state", "fresh"])).succeeds().says(&["nothing was added"]);
    for sheet in ["sheet=name 1", "sheet=name 2", "sheet=name 1"] {
        finish(append("a.xlsx", &["--read", sheet])).succeeds();
    }
    assert_eq!(db.rows("SELECT id FROM t"), ["1", "2", "3", "4", "1", "2"]);
}

#[test]
fn a_masked_value_in_a_safe_column_stops_the_copy() {
    let sandbox = Sandbox::new();
    sandbox.write("policy.json", r#"{"columns": {"a.mail": {"method": "fixed"}, "a.note": "safe"}}"#);
    sandbox.write("a.csv", "mail,note\nbo@corp.example,ask bo@corp.example\n");
    sandbox
        .subcommand(&["copy", "a.csv", "b.csv", "--policy", "policy.json"])
        .fails(&["would reach the target unmasked"]);
    assert!(!sandbox.path("b.csv").exists());
}

//! `pipeline preview`

use crate::harness::{database::Database, *};

/// The output, with single spaces between its columns.
#[track_caller]
fn preview(sandbox: &Sandbox, flags: &[&str]) -> String {
    let text = sandbox.subcommand(&[&["preview", "p.json"], flags].concat()).succeeds().stdout;
    text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n").collect()
}

#[test]
fn changes_are_marked_rejects_are_explained_and_nothing_is_written() {
    let db = Database::sqlite();
    let stages = json!([
        {"name": "read", "type": "file_origin", "path": "in/", "after": "delete", "incremental": true, "sensitive": "ssn"},
        {"name": "convert", "type": "type_converter", "fields": {"n": "long"}},
        {"name": "add", "type": "expression_evaluator", "set": {"twice": "${record:value('/n') * 2}"}},
        {"name": "mask", "type": "field_masker", "rules": [{"fields": ["ssn"], "method": "keep_last", "count": 4}]},
        {"name": "drop", "type": "field_remover", "fields": ["n"]},
        db.stage("sql_destination", json!({"create": true})),
        {"type": "file_destination", "input": "drop", "path": "out/", "format": "csv"},
    ]);
    let sandbox = db.sandbox.write("in/a.csv", "n,ssn,note\n07,900-00-0001,\u{1b}[2J\nx,900-00-0002,\n");
    let files = sandbox.pipeline(json!({"errors": {"path": "bad/"}, "stages": stages})).files("");
    let text = preview(sandbox, &[]);
    for line in [
        "n string 07 x\n",
        "n long * 7\n",
        "rejected: in/a.csv, line 3: field `n`: not a number\n",
        "twice long + 14\n",
        "ssn string (withheld) (withheld)\n",
        "ssn string * xxx-xx-0001\n",
        "removed: n\n",
        r"\u{1b}[2J",
    ] {
        assert!(text.contains(line), "no `{line}` in:\n{text}");
    }
    assert!(!text.contains("900-00") && !text.contains('\u{1b}'), "{text}");
    let text = preview(sandbox, &["--env", "PROD", "--stage", "read", "--rows", "1"]);
    assert!(
        text.contains("900-00-0001") && !text.contains("900-00-0002") && !text.contains("convert"),
        "{text}"
    );
    assert_eq!(sandbox.files(""), files);
    sandbox.subcommand(&["preview", "p.json", "--stage", "reed"]).exits(2, &["`read`"]);
}

#[test]
fn a_sample_ends_an_endless_origin_and_a_failure_is_shown_at_its_stage() {
    let sandbox = Sandbox::new();
    let stages = json!([
        {"type": "generator", "count": 1_000_000_000_000_u64, "fields": {"id": "sequence"}},
        {"type": "sort", "by": "id"},
        {"type": "field_remover", "fields": ["idd"]},
        {"type": "trash"},
    ]);
    let run =
        sandbox.pipeline(json!({"stages": stages})).subcommand(&["preview", "p.json"]).fails(&["`idd`"]);
    assert!(
        run.stdout.contains("sort (sort): ") && run.stdout.contains("trash (trash): not reached"),
        "{}",
        run.stdout
    );
}

on_every_database!(a_table_is_shown_what_it_would_store_and_stays_as_it_is);

fn a_table_is_shown_what_it_would_store_and_stays_as_it_is(db: Database) {
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, name varchar(9))");
    let text =
        preview(db.prepare_csv_load("id,name\n01,a\nx,b\n", json!({})), &["--stage", "sql_destination"]);
    assert!(text.contains(" * 1\n") && text.contains("rejected: in.csv, line 3: field `id`: "), "{text}");
    assert_eq!(db.count("t"), 0);
    assert!(!db.has_table("_pipeline_ledger"));
}

//! Small inputs that stand for a great deal: each is handled in bounded memory, or refused with its limit.

use std::{io::Write, process::Stdio};

use crate::harness::{database::Database, *};

on_every_database!(a_key_that_comes_and_goes_ends_as_its_last_record_says);

/// Runs `p.json`, and fails if it is seen to take 500 MiB. Each test's input would take more than that at once.
#[track_caller]
fn run_in_little_memory(sandbox: &Sandbox) -> Finished {
    let mut command = sandbox.command(&["run", "p.json", "--report", "report.json"]);
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut peak = 0;
    while child.try_wait().unwrap().is_none() {
        let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        let seen = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse::<u64>().ok());
        peak = seen.unwrap_or(peak);
        if peak > 500 << 10 {
            child.kill().unwrap();
        }
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    let mut finished = Finished::without_report(child.wait_with_output().unwrap());
    assert!(peak <= 500 << 10, "{peak} KiB:\n{}", finished.stderr);
    finished.report = exact(&sandbox.read("report.json"));
    finished
}

fn read(path: &str) -> Json {
    json!({"name": "read", "type": "file_origin", "path": path})
}

fn write(path: &str) -> Json {
    json!({"name": "write", "type": "file_destination", "path": path})
}

fn drop_big() -> Json {
    json!({"name": "drop", "type": "field_remover", "fields": ["big"]})
}

#[test]
fn a_record_that_is_multiplied_goes_on_in_pieces_and_in_order() {
    let (big, count) = ("x".repeat(500_000), 2000);
    let numbers: Vec<usize> = (0..count).collect();
    let expected: String = numbers.iter().map(|n| format!("{n}\n")).collect();
    let script = json!({"type": "script", "source": "for n in record.n { record.n = n; emit(record); }"});
    for grow in [json!({"type": "field_pivoter", "field": "n"}), script] {
        for workers in [1, 3] {
            // The pieces take two ways, and meet again.
            let stages = json!([
                read("in.jsonl"),
                with(&grow, json!({"name": "grow", "workers": workers})),
                {"name": "part", "type": "stream_selector", "lanes": {"odd": "${record:value('/n') % 2 == 1}"}},
                with(&drop_big(), json!({"input": ["part.odd", "part.default"]})),
                write("out.csv"),
            ]);
            let sandbox = Sandbox::new();
            sandbox
                .write("in.jsonl", json!({"big": big, "n": numbers}).to_string())
                .pipeline(json!({"stages": stages}));
            run_in_little_memory(&sandbox).succeeds();
            assert_eq!(sandbox.read("out.csv"), format!("n\n{expected}"), "{grow}");
        }
    }
}

#[test]
fn a_branch_that_grows_is_merged_with_the_others_as_it_comes() {
    let stages = json!([
        read("in.csv"),
        {"name": "part", "type": "stream_selector", "lanes": {"most": "${record:value('/id') % 5 != 0}"}},
        {"name": "grow", "type": "lookup", "input": "part.most", "file": "big.csv", "match": {"k": "k"}},
        with(&drop_big(), json!({"input": ["part.default", "grow"], "fields": ["big?", "k"]})),
        write("out.csv"),
    ]);
    let ids = || (0..4000).map(|id| id.to_string());
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", format!("id,k\n{}", ids().map(|id| id + ",1\n").collect::<String>()));
    sandbox
        .write("big.csv", format!("k,big\n1,{}\n", "x".repeat(300_000)))
        .pipeline(json!({"stages": stages}));
    run_in_little_memory(&sandbox).succeeds();
    assert_eq!(sandbox.read("out.csv"), format!("id\n{}", ids().map(|id| id + "\n").collect::<String>()));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn large_values_in_a_table_are_read_a_few_at_a_time() {
    let db = Database::postgres();
    db.execute(
        "CREATE TABLE t (id integer PRIMARY KEY, big text); INSERT INTO t SELECT n, repeat('x', 1000000) FROM generate_series(1, 700) n;
         CREATE TABLE h AS SELECT *, 1 AS version, true AS is_current FROM t",
    );
    let input: String = (1..=700).map(|id| format!("{id},a\n")).collect();
    let run = |stages: Json| {
        let stages = [&[read("in.csv")], &stages.as_array().unwrap()[..]].concat();
        run_in_little_memory(
            db.sandbox.write("in.csv", format!("id,big\n{input}")).pipeline(json!({"stages": stages})),
        )
        .succeeds()
    };
    let found =
        run(json!([db.stage("lookup", json!({"name": "find", "match": {"id": "id"}})), {"type": "trash"}]));
    assert_eq!(found.stage("find")["details"]["found"], 700);
    run(json!([db.stage("sql_destination", json!({"strategy": "diff"}))]));
    assert_eq!(db.count("t WHERE big = 'a'"), 700);
    let roles = json!({"version": "version", "is_current": "current"});
    run(json!([
        db.stage("sql_destination", json!({"table": "h", "strategy": "scd", "key": "id", "roles": roles}))
    ]));
    assert_eq!([db.count("h"), db.count("h WHERE big = 'a' AND is_current")], [1400, 700]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_lookup_by_an_index_never_scans_its_table() {
    let db = Database::postgres();
    db.execute(
        "CREATE TABLE t (id integer PRIMARY KEY, n integer) WITH (autovacuum_enabled = off);
         INSERT INTO t SELECT n, n FROM generate_series(1, 50000) n; ANALYZE t",
    );
    let stages =
        json!([read("in.csv"), db.stage("lookup", json!({"match": {"id": "id"}})), {"type": "trash"}]);
    db.sandbox
        .write("in.csv", numbered_csv(1..=8192))
        .pipeline(json!({"stages": stages}))
        .run(&[])
        .succeeds();
    let counted =
        |condition: &str| db.count(&format!("pg_stat_user_tables WHERE relname = 't' AND {condition}")) == 1;
    wait_until("the server has counted the reads", || counted("seq_tup_read + idx_tup_fetch >= 8192"));
    assert!(counted("seq_tup_read = 0"));
}

#[test]
#[ignore = "needs MariaDB"]
fn no_piece_ends_between_the_halves_of_a_change_of_key() {
    let (db, target) = (Database::mysql(), Database::sqlite());
    let table = "CREATE TABLE t (id integer PRIMARY KEY, k text)";
    db.execute(table).execute("INSERT INTO t VALUES (1, 'k')");
    target.execute(table).execute("CREATE TABLE child (t integer REFERENCES t ON UPDATE CASCADE)");
    let stages = json!([
        {"type": "cdc_origin", "connection": db.url, "tables": "t"},
        {"type": "lookup", "file": "big.csv", "match": {"k": "k"}},
        drop_big(),
        target.stage("sql_destination", json!({"strategy": "changes"})),
    ]);
    db.sandbox
        .write("big.csv", format!("k,big\nk,{}\n", "x".repeat(9 << 20)))
        .pipeline(json!({"stages": stages}));
    db.sandbox.run(&[]).succeeds();
    target.execute("INSERT INTO child VALUES (1)");
    db.execute("UPDATE t SET id = 2");
    db.sandbox.run(&[]).succeeds();
    assert_eq!(target.rows("SELECT t FROM child"), ["2"]);
}

fn a_key_that_comes_and_goes_ends_as_its_last_record_says(db: Database) {
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, v integer); INSERT INTO t VALUES (1, 0), (2, 0)");
    // The keys 1 and 2 have a row at first, and 3 and 4 have none. The odd ones end with an insert.
    let record = |(step, id): (usize, usize)| format!("{id},{step},{}\n", ["i", "u", "d"][step % 3]);
    let steps = (0..=3000)
        .flat_map(|step| (1..=4).map(move |id| (step, id)))
        .filter(|(step, id)| *step < 3000 || id % 2 == 1);
    let settings = json!({"strategy": "changes", "operation": "${record:value('/op')}"});
    db.run_csv_load(format!("id,v,op\n{}", steps.map(record).collect::<String>()), &settings);
    assert_eq!(db.rows("SELECT id, v FROM t ORDER BY id"), ["1|3000", "3|3000"]);
}

#[test]
fn a_row_whose_trigger_ends_the_transaction_costs_that_row_alone() {
    let db = Database::sqlite();
    db.execute(
        "CREATE TABLE t (id integer); CREATE TRIGGER no BEFORE INSERT ON t WHEN new.id = 2 BEGIN SELECT raise(ROLLBACK, 'no'); END",
    );
    db.run_csv_load("id\n1\n2\n3\n", &json!({}));
    assert_eq!(db.rows("SELECT id FROM t ORDER BY id"), ["1", "3"]);
    assert_eq!(db.rejects().len(), 1);
}

#[test]
fn ever_new_fields_stop_a_stage_that_needs_a_column_for_each() {
    let records: String = (0..10_001).map(|n| format!("{{\"id\": {n}, \"k{n}\": 1}}\n")).collect();
    for rest in [json!([{"type": "sort", "by": ["id"]}, {"type": "trash"}]), json!([write("out.csv")])] {
        let (sandbox, stages) =
            (Sandbox::new(), [&[read("in.jsonl")], &rest.as_array().unwrap()[..]].concat());
        sandbox.write("in.jsonl", &records).pipeline(json!({"stages": stages}));
        sandbox.run(&["--batch-rows", "100"]).fails(&["more than 10000 different fields"]);
    }
}

fn script_pipeline(sandbox: &Sandbox, stage: Json) -> &Sandbox {
    let stages = json!([read("in.csv"), with(&json!({"type": "script"}), stage), write("out.csv")]);
    sandbox.write("in.csv", format!("a\n{}\n", "x".repeat(100_000))).pipeline(json!({"stages": stages}))
}

#[test]
fn a_script_or_an_expression_that_builds_too_much_makes_a_bad_record() {
    let script =
        |rest: &str| json!({"source": format!("let s = record.a; for i in 0..4 {{ s += s; }} {rest}")});
    let replace = "${str:replace(record:value('/a'), 'x', record:value('/a'))}";
    for (stage, limit) in [
        (script("for i in 0..9000 { emit(#{a: s}); }"), "over 128 MiB of one record"),
        (script("for i in 0..9000 { record[`f${i}`] = s + i; }"), "over 128 MiB of one record"),
        (script("for i in 0..9000 { state[`${i}`] = s + i; }"), "`state` has more than 256 MiB"),
        (script("record.a = record.a.replace_regex(`x`, s);"), "over 64 MiB"),
        (json!({"type": "expression_evaluator", "set": {"a": replace}}), "over 64 MiB"),
    ] {
        // Machines differ, and this test is not about time.
        let patient = if stage.get("source").is_some() { json!({"timeout": "10m"}) } else { json!({}) };
        run_in_little_memory(script_pipeline(&Sandbox::new(), with(&stage, patient)))
            .fails(&["line 2", limit]);
    }
}

#[test]
fn an_endless_script_ends_at_its_time_limit_or_at_a_signal() {
    let endless =
        |timeout: &str| json!({"source": "loop {}", "max_operations": 1u64 << 60, "timeout": timeout});
    let sandbox = Sandbox::new();
    script_pipeline(&sandbox, endless("200ms")).run(&[]).fails(&["line 2", "took over 200ms", "`timeout`"]);
    let mut run = script_pipeline(&sandbox, endless("1h")).spawn_run(&[]);
    run.wait_for("passing the crash point claimed");
    run.signal("TERM");
    wait_until("the run ends", || run.child.try_wait().unwrap().is_some());
    assert_eq!(run.exit_status(), Some(143), "{}", run.log());
    assert!(!sandbox.path("out.csv").exists());
}

#[test]
fn parquet_of_one_large_text_in_many_rows_is_read_in_pieces() {
    let sandbox = Sandbox::new();
    let list = json!({"type": "script", "source": "record.big = [record.big];"});
    for nest in [None, Some(list)] {
        let lookup = json!({"type": "lookup", "file": "big.csv", "match": {"name": "name"}});
        let stages: Vec<Json> =
            [read("in.csv"), lookup].into_iter().chain(nest).chain([write("big.parquet")]).collect();
        sandbox.write("big.csv", format!("name,big\nx,{}\n", "x".repeat(200_000)));
        sandbox.write("in.csv", format!("name\n{}", "x\n".repeat(4000))).pipeline(json!({"stages": stages}));
        sandbox.run(&[]).succeeds();
        assert!(sandbox.path("big.parquet").metadata().unwrap().len() < 1 << 20);
        sandbox.pipeline(json!({"stages": [read("big.parquet"), {"type": "trash"}]}));
        assert_eq!(run_in_little_memory(&sandbox).succeeds().report["read"], 4000);
    }
}

#[test]
fn a_parquet_schema_without_end_is_refused() {
    // In Thrift's compact encoding: the version, then 50,002 elements, each but the last with one child.
    let group: &[u8] = b"\x48\x01a\x15\x02\x00";
    let footer =
        [b"\x15\x02\x19\xfc\xd2\x86\x03", &group.repeat(50_001)[..], b"\x15\x02\x38\x01a\x00\x00"].concat();
    let file = [b"PAR1", &footer[..], &(footer.len() as u32).to_le_bytes(), b"PAR1"].concat();
    let sandbox = Sandbox::new();
    sandbox.write("in.parquet", file).pipeline(json!({"stages": [read("in.parquet"), {"type": "trash"}]}));
    sandbox.run(&[]).fails(&["a schema of more than 200 levels"]);
}

#[test]
fn a_workbook_with_a_cell_below_the_last_row_is_refused() {
    let cell = |row: u32| format!(r#"<row r="{row}"><c r="A{row}"><v>1</v></c></row>"#);
    let parts = [
        ("_rels/.rels", r#"<Relationships><Relationship Id="w" Type="http://schemas.openxmlformats.org/officeDocument/2006/relationships/officeDocument" Target="xl/workbook.xml"/></Relationships>"#.to_owned()),
        ("xl/workbook.xml", r#"<workbook><sheets><sheet name="s" sheetId="1" r:id="s"/></sheets></workbook>"#.into()),
        ("xl/_rels/workbook.xml.rels", r#"<Relationships><Relationship Id="s" Type="http://schemas.openxmlformats.org/officeDocument/2006/relationships/worksheet" Target="worksheets/s.xml"/></Relationships>"#.into()),
        ("xl/worksheets/s.xml", format!("<worksheet><sheetData>{}{}</sheetData></worksheet>", cell(1), cell(999_999_999))),
    ];
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, xml) in parts {
        archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(xml.as_bytes()).unwrap();
    }
    let sandbox = Sandbox::new();
    sandbox.write("in.xlsx", archive.finish().unwrap().into_inner());
    sandbox.pipeline(json!({"stages": [read("in.xlsx"), {"type": "trash"}]}));
    run_in_little_memory(&sandbox).fails(&["row number overflow"]);
}

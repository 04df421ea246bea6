//! No source file is destroyed that a run still needs, and no run reads its own output.

use std::{
    process::Command,
    sync::{Mutex, OnceLock},
};

use crate::harness::{
    bucket::Bucket,
    database::Database,
    proxy::{Fault, Proxy},
    *,
};

const PEOPLE: &str = "id,n,ssn\n1,10,900-00-0001\n2,n/a,900-00-0002\n";

fn origin(settings: Json) -> Json {
    with(&json!({"type": "file_origin", "path": "in/", "incremental": true}), settings)
}

fn to_parts() -> Json {
    json!({"type": "file_destination", "path": "out/", "format": "jsonl"})
}

fn ids(sandbox: &Sandbox) -> String {
    let mut ids: Vec<_> =
        sandbox.records("out").iter().map(|record| record["id"].as_str().unwrap().to_owned()).collect();
    ids.sort();
    ids.join(" ")
}

/// Rejects the records whose `n` is no number, unless it `is_mended`.
fn converting(origin: &Json, is_mended: bool) -> Json {
    let kind = if is_mended { "string" } else { "long" };
    json!({"errors": {"path": "bad/"}, "stages": [
        with(origin, json!({"sensitive": "ssn"})),
        {"type": "type_converter", "fields": {"n": kind}},
        {"type": "field_masker", "rules": [{"fields": ["ssn"], "method": "keep_last", "count": 4}]},
        to_parts(),
    ]})
}

fn errors(sandbox: &Sandbox, action: &str) -> Finished {
    sandbox.subcommand(&["errors", "p.json", action])
}

#[test]
fn a_file_that_changes_before_it_is_retired_is_left_and_keeps_its_place() {
    for after in [
        json!({"archive": "done/"}),
        json!({"after": "delete"}),
        json!({"after": "delete", "incremental": false}),
    ] {
        let sandbox = Sandbox::new();
        let define = |on_change: Json| {
            sandbox.pipeline(json!({"stages": [with(&origin(after.clone()), json!({"on_change": on_change})), to_parts()]}))
        };
        define(Json::Null).write("in/a.csv", numbered_csv([1])).write("in/b.csv", numbered_csv([2]));
        let mut run = sandbox.spawn_run_pausing_at("rejects_published:1", &[]);
        run.wait_until_paused();
        sandbox.write("in/b.csv", numbered_csv([3, 2]));
        run.signal("CONT");
        assert_eq!(run.exit_status(), Some(0));
        assert!(run.log().contains("in/b.csv has changed since it was read, and is left"));
        assert_eq!(sandbox.files("in"), [sandbox.path("in/b.csv")]);

        sandbox.run(&[]).fails(&["in/b.csv has changed", "`on_change`"]);
        for _ in 0..2 {
            define(json!("skip")).run(&[]).succeeds();
        }
        assert_eq!((ids(&sandbox).as_str(), sandbox.read("in/b.csv")), ("1 2", numbered_csv([3, 2])));
    }
}

#[test]
fn a_file_that_the_path_stops_matching_keeps_its_place() {
    let sandbox = Sandbox::new();
    sandbox.write("in/a.csv", numbered_csv([1])).write("in/b.csv", numbered_csv([2]));
    for settings in [json!({}), json!({"path": "in/b*", "after": "delete"}), json!({"after": "delete"})] {
        sandbox.pipeline(json!({"stages": [origin(settings), to_parts()]})).run(&[]).succeeds();
    }
    assert_eq!((ids(&sandbox).as_str(), sandbox.files("in").len()), ("1 2", 0));
}

#[test]
#[ignore = "needs user namespaces"]
fn an_archive_on_a_full_disk_gets_the_whole_file_or_nothing() {
    let script = r#"mkdir done && mount -t tmpfs -o size=16k done done || exit 9
        "$0" run p.json; echo "$? $(ls -A done) $(ls in)"
        mount -o remount,size=8m done
        "$0" run p.json; echo "$? $(ls -A done) $(ls in)"
        cmp whole done/a.csv && cp mended.json p.json && "$0" errors p.json --replay"#;
    let (sandbox, read) = (Sandbox::new(), origin(json!({"archive": "done/"})));
    let input = format!("{PEOPLE}{}", "\n".repeat(20_000));
    let mended = sandbox.pipeline(converting(&read, true)).read("p.json");
    sandbox
        .write("mended.json", mended)
        .write("whole", &input)
        .write("in/a.csv", &input)
        .pipeline(converting(&read, false));
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", script, env!("CARGO_BIN_EXE_pipeline")]);
    command.env_clear().env("PATH", std::env::var("PATH").unwrap()).current_dir(sandbox.path(""));
    let finished = Finished::without_report(command.output().unwrap()).succeeds().says(&["No space left"]);
    assert_eq!((finished.stdout.as_str(), ids(&sandbox).as_str()), ("1  a.csv\n0 a.csv \n", "1 2"));
}

#[test]
fn a_file_is_not_deleted_while_a_replay_needs_it() {
    for (incremental, flags) in [(true, &[][..]), (false, &[]), (true, &["--shard", "0/1", "--run-id"])] {
        let (sandbox, read) =
            (Sandbox::new(), origin(json!({"after": "delete", "incremental": incremental})));
        let run = |file: &str| {
            let id = unique_name();
            let flags: Vec<&str> = flags.iter().copied().chain(flags.first().map(|_| id.as_str())).collect();
            sandbox.write("in/a.csv", file).run(&flags).succeeds();
            assert!(!sandbox.path("in/a.csv").exists());
            sandbox.files("in").len()
        };
        // The feed always uses one name. Its first file has a withheld value, and its second a line that is no record.
        sandbox.pipeline(converting(&read, false));
        assert_eq!([run(PEOPLE), run("id,n,ssn\n3,3\\,0,x\n"), run("id,n,ssn\n4,40,x\n")], [1, 2, 2]);

        sandbox.pipeline(converting(&with(&read, json!({"escape": "\\"})), true));
        errors(&sandbox, "--replay").succeeds();
        assert_eq!((run("id,n,ssn\n5,50,x\n"), ids(&sandbox).as_str()), (0, "1 2 3 4 5"));
        assert!(!sandbox.path("in/_pipeline_kept").exists());
    }
}

#[test]
fn a_file_is_deleted_once_its_rejects_are_dismissed_or_whole_in_the_error_output() {
    for (environment, kept) in [("DEV", 1), ("PROD", 0)] {
        let sandbox = Sandbox::new().with_variable("PIPELINE_ENV", environment);
        let read = origin(json!({"path": "in/**/*.csv", "after": "delete"}));
        sandbox.write("in/a.csv", PEOPLE).pipeline(converting(&read, false));
        for _ in 0..2 {
            sandbox.run(&[]).succeeds();
            assert_eq!(sandbox.files("in").len(), kept);
        }
        errors(&sandbox, "--dismiss").succeeds();
        sandbox.run(&[]).succeeds();
        assert_eq!((sandbox.files("in").len(), ids(&sandbox).as_str()), (0, "1"));
    }
}

on_every_database!(a_row_that_a_table_refused_is_replayed_after_its_file_was_to_be_deleted);

fn a_row_that_a_table_refused_is_replayed_after_its_file_was_to_be_deleted(db: Database) {
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, n text, ssn text)")
        .execute("INSERT INTO t (id) VALUES (3)");
    let stages = json!([origin(json!({"after": "delete"})), db.stage("sql_destination", json!({}))]);
    let sandbox = db.sandbox.pipeline(json!({"errors": {"path": "bad/"}, "stages": stages}));
    sandbox.write("in/a.csv", format!("{PEOPLE}3,30,x\n")).run(&[]).succeeds();
    db.execute("DELETE FROM t WHERE id = 3");
    errors(sandbox, "--replay").succeeds();
    sandbox.run(&[]).succeeds();
    assert_eq!((db.rows("SELECT n FROM t WHERE id = 3"), sandbox.files("in").len()), (vec!["30".into()], 0));
}

#[test]
fn files_are_not_deleted_where_the_next_run_would_replace_their_rejects() {
    let (sandbox, read) = (Sandbox::new(), origin(json!({"after": "delete", "incremental": false})));
    sandbox
        .write("in/a.csv", PEOPLE)
        .pipeline(json!({"errors": {"path": "bad.jsonl"}, "stages": [read, to_parts()]}));
    sandbox.run(&[]).exits(2, &["would lose the rejects", "name a folder"]);
    assert!(sandbox.path("in/a.csv").exists());
}

#[test]
#[ignore = "needs S3"]
fn an_object_that_is_replaced_while_others_are_retired_is_left() {
    static BUCKET: OnceLock<Bucket> = OnceLock::new();
    static DELETES: Mutex<Vec<String>> = Mutex::new(Vec::new());
    /// Replaces `b.csv` just as the `a.csv` beside it is being deleted.
    fn replace_the_next(request: &[u8]) -> bool {
        let text = String::from_utf8_lossy(request).to_lowercase();
        if let Some(path) = text.strip_prefix("delete /") {
            BUCKET.get().unwrap().put(&format!("{}/b.csv", path.split('/').nth(1).unwrap()), "id\nnew\n");
            DELETES.lock().unwrap().push(text);
        }
        false
    }
    let bucket = BUCKET.get_or_init(Bucket::new);
    let proxy = Proxy::new(
        &bucket.endpoint,
        Fault::Amend { request: |request| replace_the_next(request), answer: |_| {} },
        0,
    );
    for (folder, after) in
        [("one/", json!({"after": "delete"})), ("two/", json!({"archive": bucket.url("done/")}))]
    {
        bucket.put(&format!("{folder}a.csv"), numbered_csv([1]));
        bucket.put(&format!("{folder}b.csv"), numbered_csv([2]));
        let sandbox = Bucket::sandbox(&proxy.url);
        let read = with(&origin(after), json!({"path": bucket.url(folder)}));
        sandbox
            .pipeline(json!({"stages": [read, to_parts()]}))
            .run(&[])
            .succeeds()
            .says(&["b.csv has changed"]);
        assert_eq!(bucket.read(folder), ["id\nnew\n"]);
        sandbox.run(&[]).fails(&["b.csv has changed since it was loaded"]);
    }
    assert_eq!(bucket.read("done/"), [numbered_csv([1])]);
    let deletes = DELETES.lock().unwrap();
    assert!(deletes.len() == 2 && deletes.iter().all(|request| request.contains("\r\nif-match: ")));
}

/// Has the product upload a file that is large enough to go in parts, whose ETag is then not that of a copy.
fn upload_in_parts(bucket: &Bucket, key: &str) {
    let padding = "x".repeat(4_300_000);
    let stages = json!([{"type": "file_origin", "path": "a.csv"}, {"type": "file_destination", "path": bucket.url(key)}]);
    Bucket::sandbox(&bucket.endpoint)
        .write(
            "a.csv",
            format!("id,n,ssn,padding\n1,10,900-00-0001,{padding}\n2,n/a,900-00-0002,{padding}\n"),
        )
        .pipeline(json!({"stages": stages}))
        .run(&[])
        .succeeds();
}

#[test]
#[ignore = "needs S3"]
fn an_object_is_recognised_in_a_copy_with_another_etag() {
    let bucket = Bucket::new();
    let sandbox = Bucket::sandbox(&bucket.endpoint);
    let define = |settings: Json, is_mended: bool| {
        let mut file = converting(&origin(settings), is_mended);
        file["stages"]
            .as_array_mut()
            .unwrap()
            .insert(1, json!({"type": "field_remover", "fields": ["padding"]}));
        sandbox.pipeline(file)
    };
    upload_in_parts(&bucket, "in/a.csv");
    define(json!({"path": bucket.url("in/")}), false).run(&[]).succeeds();

    let content = bucket.read("in/").remove(0);
    bucket.put("moved/a.csv", content.clone());
    define(json!({"path": bucket.url("moved/")}), false)
        .run(&[])
        .fails(&["moved/a.csv has the same content as", "in/a.csv"]);
    // Another file of that name and size is new.
    bucket.put("moved/a.csv", content.replace("\n1,10", "\n3,30").replace("\n2,n/a", "\n4,400"));
    sandbox.run(&[]).succeeds();

    // The copy that is kept for a replay.
    let deleting = json!({"path": bucket.url("in/"), "after": "delete"});
    define(deleting.clone(), false).run(&[]).succeeds();
    assert_eq!([bucket.read("in/a").len(), bucket.read("in/_pipeline_kept/").len()], [0, 1]);
    errors(define(deleting, true), "--replay").succeeds();
    sandbox.run(&[]).succeeds();
    assert_eq!((ids(&sandbox).as_str(), bucket.read("in/").len()), ("1 2 3 4", 0));
}

#[test]
fn a_pipeline_that_would_read_its_own_output_is_refused() {
    let validate = |input: &str, output: Json, errors: &str| {
        let sandbox = Sandbox::new();
        sandbox.write("in/a.csv", numbered_csv([1]));
        std::os::unix::fs::symlink("in", sandbox.path("link")).unwrap();
        let stages = json!([{"type": "file_origin", "path": input}, with(&json!({"type": "file_destination"}), output)]);
        sandbox
            .pipeline(json!({"errors": {"path": errors}, "stages": stages}))
            .subcommand(&["validate", "p.json"])
    };
    let to = |path: &str| json!({"path": path});
    for (input, output, errors) in [
        ("in/", to("in/out/"), "bad/"),
        ("in", to("./link/out/"), "bad/"),
        ("in/*.csv", to("in/"), "bad/"),
        ("*.csv", to("all.csv"), "bad/"),
        ("*/*/*.csv", json!({"path": "out/", "partition_by": "id"}), "bad/"),
        ("in/", to("out/"), "in/bad/"),
        ("in/**/*.jsonl", to("out/"), "in/bad.jsonl"),
        ("s3://lake/in", to("s3://lake/in/out/"), "bad/"),
        ("s3://lake/**/*.jsonl", to("out/"), "s3://lake/bad/"),
    ] {
        validate(input, output, errors).exits(2, &["would be read as input by the next run"]);
    }
    validate("in/a.csv", to("out/"), "in/a.csv").exits(2, &["`errors` would replace this input"]);
    for (input, output, errors) in [
        ("in/*.csv", to("in/out/"), "in/"),
        ("in/**/*.csv", json!({"path": "in/", "format": "parquet"}), "bad/"),
        ("in/", to("in/_out/"), "in/.bad/"),
        ("in/a.csv", to("in/a.csv"), "bad/"),
        ("*", to("-"), "s3://lake/bad/"),
        ("s3://lake/in", to("s3://lake/input/"), "in/bad/"),
    ] {
        validate(input, output, errors).succeeds();
    }
}

#[test]
fn working_files_among_the_input_are_neither_read_nor_deleted() {
    for path in ["in/", "in/**"] {
        let (sandbox, read) =
            (Sandbox::new(), origin(json!({"path": path, "format": "csv", "after": "delete"})));
        let working = ["in/_temporary/0/part.csv", "in/~$a.xlsx"];
        working.iter().for_each(|name| _ = sandbox.write(name, numbered_csv([0])));
        sandbox.pipeline(json!({"stages": [read, to_parts()]}));
        for id in [1, 2] {
            sandbox.write("in/a.csv", numbered_csv([id])).run(&["--state", "in/state"]).succeeds();
        }
        assert_eq!(ids(&sandbox), "1 2");
        assert!(working.iter().all(|name| sandbox.path(name).exists()));
    }
}

#[test]
fn a_forgotten_environment_does_not_take_productions_files() {
    let sandbox = Sandbox::new();
    sandbox.pipeline(json!({"stages": [
        {"type": "file_origin", "path": "in/", "after": "delete"},
        {"type": "file_destination", "path": "out/${ENV}/", "format": "jsonl"},
    ]}));
    let run = |flags: &[&str]| sandbox.write("in/a.csv", "id\n1\n").run(flags);
    run(&[]).succeeds();
    run(&["--env", "PROD"]).succeeds();
    run(&[]).fails(&["PROD loads", "--env PROD", "--switch-env"]);
    assert_eq!([sandbox.files("in").len(), sandbox.records("out/DEV").len()], [1, 1]);
    run(&["--switch-env"]).succeeds();
    run(&[]).succeeds();
}

//! Which files are read, and how files are written.

use std::{fs::File, os::unix::fs::PermissionsExt, time::UNIX_EPOCH};

use crate::harness::{database::Database, *};

fn incremental(on_change: Json, destination: Json) -> Json {
    json!({"stages": [{"type": "file_origin", "path": "in/*.csv", "incremental": true, "on_change": on_change}, destination]})
}

fn to_parts() -> Json {
    json!({"type": "file_destination", "path": "out/", "format": "jsonl"})
}

fn ids(sandbox: &Sandbox) -> Vec<String> {
    sandbox.records("out").iter().map(|record| record["id"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_file_that_arrives_late_is_read_once_whatever_its_name_or_time() {
    let sandbox = Sandbox::new();
    sandbox.pipeline(incremental(Json::Null, to_parts()));
    for (id, name, second) in [(1, "in/m.csv", 2000), (2, "in/c.csv", 1000), (3, "in/d.csv", 1000)] {
        let file = File::open(sandbox.write(name, numbered_csv([id])).path(name)).unwrap();
        file.set_modified(UNIX_EPOCH + std::time::Duration::from_secs(second)).unwrap();
        assert_eq!(sandbox.run(&[]).succeeds().report["read"], 1);
    }
    assert_eq!(sandbox.run(&[]).succeeds().report["read"], 0);
    assert_eq!(ids(&sandbox), ["1", "2", "3"]);
    assert!(sandbox.subcommand(&["status", "p.json"]).succeeds().stdout.contains("in/m.csv: finished"));

    assert_eq!(sandbox.run(&["--full", "--append"]).succeeds().report["read"], 3);
    assert_eq!(sandbox.run(&[]).succeeds().report["read"], 0);
    sandbox.subcommand(&["reset", "p.json"]).succeeds();
    assert_eq!(sandbox.run(&["--append"]).succeeds().report["read"], 3);
}

#[test]
fn a_changed_file_is_loaded_again_only_where_that_is_safe_or_asked_for() {
    let db = Database::sqlite();
    let sandbox = &db.sandbox;
    let load = |strategy: &str, on_change: Json| {
        sandbox
            .pipeline(incremental(
                on_change,
                db.stage("sql_destination", json!({"create": true, "key": "id", "strategy": strategy})),
            ))
            .run(&[])
    };
    sandbox.write("in/a.csv", "id,name\n1,old\n");
    load("insert", Json::Null).succeeds();
    sandbox.write("in/a.csv", "id,name\n1,new\n2,more\n");
    load("insert", Json::Null).fails(&["in/a.csv has changed", "`on_change`"]);
    load("insert", json!("skip")).succeeds().says(&["is skipped"]);
    assert_eq!(db.rows("SELECT * FROM t"), ["1|old"]);
    load("upsert", Json::Null).succeeds();
    assert_eq!(db.rows("SELECT * FROM t"), ["1|new", "2|more"]);
}

#[test]
fn progress_belongs_to_one_environment_and_one_set_of_targets() {
    let sandbox = Sandbox::new();
    let to = |path: &str| incremental(Json::Null, json!({"type": "file_destination", "path": path}));
    sandbox.write("in/a.csv", numbered_csv([1]));
    let dated = "out/${time:dateTimeToMilliseconds(time:now())}/";
    for (path, environment, read) in
        [("a/", "DEV", 1), ("a/", "PROD", 1), ("b/", "DEV", 1), ("./a/", "dev", 0), (dated, "DEV", 1)]
    {
        assert_eq!(
            sandbox.pipeline(to(path)).run(&["--env", environment]).succeeds().report["read"],
            read,
            "{path} {environment}"
        );
    }
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert_eq!(sandbox.run(&[]).succeeds().report["read"], 0, "a time in a path makes no new target");
}

#[test]
fn a_path_that_matches_nothing_fails_and_leaves_the_output_alone() {
    let sandbox = Sandbox::new();
    sandbox.write("in/notes.md", "hello").write("out.csv", "old");
    for (path, phrase) in [
        ("in/*.csv", "no file matches"),
        ("gone.csv", "cannot read gone.csv"),
        ("gone/*.csv", "cannot list"),
        ("in", "in/notes.md"),
    ] {
        let stages =
            json!([{"type": "file_origin", "path": path}, {"type": "file_destination", "path": "out.csv"}]);
        sandbox.pipeline(json!({"stages": stages})).run(&[]).fails(&[phrase]);
    }
    assert_eq!(sandbox.read("out.csv"), "old");
}

#[test]
fn replacing_a_file_keeps_its_permissions_and_its_links() {
    let sandbox = Sandbox::new();
    let stages =
        json!([{"type": "file_origin", "path": "in.csv"}, {"type": "file_destination", "path": "link.csv"}]);
    sandbox.write("in.csv", "a\nb\n").write("out/real.csv", "old").pipeline(json!({"stages": stages}));
    std::fs::set_permissions(sandbox.path("out/real.csv"), PermissionsExt::from_mode(0o600)).unwrap();
    std::os::unix::fs::symlink("out/real.csv", sandbox.path("link.csv")).unwrap();
    sandbox.run(&[]).succeeds();
    assert_eq!(sandbox.read("out/real.csv"), "a\nb\n");
    assert_eq!(sandbox.path("out/real.csv").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(sandbox.files("out").len(), 1);
}

#[test]
fn only_an_ordinary_file_is_replaced() {
    let sandbox = Sandbox::new();
    let _socket = std::os::unix::net::UnixListener::bind(sandbox.path("out.csv")).unwrap();
    let stages =
        json!([{"type": "file_origin", "path": "in.csv"}, {"type": "file_destination", "path": "out.csv"}]);
    sandbox
        .write("in.csv", "a\nb\n")
        .pipeline(json!({"stages": stages}))
        .run(&[])
        .fails(&["not an ordinary file"]);
}

#[test]
fn renaming_the_origin_or_moving_its_folder_reloads_nothing() {
    let sandbox = Sandbox::new();
    sandbox
        .write("in/a.csv", numbered_csv([1]))
        .pipeline(incremental(Json::Null, to_parts()))
        .run(&[])
        .succeeds();
    let renamed = sandbox.read("p.json").replace("\"name\": \"file_origin\"", "\"name\": \"read\"");
    assert_eq!(sandbox.write("p.json", &renamed).run(&[]).succeeds().stage("read")["in"], 0);
    std::fs::rename(sandbox.path("in"), sandbox.path("moved")).unwrap();
    sandbox.write("p.json", renamed.replace("in/*", "moved/*")).run(&[]).succeeds();
    assert_eq!(ids(&sandbox), ["1"]);
}

#[test]
fn source_files_are_archived_or_deleted_only_after_delivery() {
    for (after, archived) in [(json!({"archive": "in/done"}), 3), (json!({"after": "delete"}), 0)] {
        let db = Database::sqlite();
        db.execute("CREATE TABLE t (id integer CHECK (id < 3), name text)");
        let mut origin = json!({"type": "file_origin", "path": "in/", "incremental": true});
        origin.as_object_mut().unwrap().extend(after.as_object().cloned().unwrap());
        let sandbox =
            db.sandbox.pipeline(json!({"stages": [origin, db.stage("sql_destination", json!({}))]}));
        sandbox.write("in/a.csv", numbered_csv([3])).run(&[]).fails(&["check constraint"]);
        assert!(sandbox.path("in/a.csv").exists());
        // Each is a new file, although its name, size and time are those of the last.
        for id in [0, 1, 2] {
            File::open(sandbox.write("in/a.csv", numbered_csv([id])).path("in/a.csv"))
                .unwrap()
                .set_modified(UNIX_EPOCH)
                .unwrap();
            sandbox.run(&[]).succeeds();
            assert!(!sandbox.path("in/a.csv").exists());
        }
        sandbox.run(&[]).succeeds();
        assert_eq!((db.count("t"), sandbox.files("in").len()), (3, archived));
    }
}

//! Zip and tar files, whose members are read as files of their own.

use crate::harness::{
    packing::{gzipped, tar_of, zip_of},
    *,
};

fn loading(settings: Json) -> Json {
    json!({"errors": {"path": "bad/"}, "stages": [
        with(&json!({"type": "file_origin", "path": "in/", "incremental": true}), settings),
        {"type": "expression_evaluator", "set": {"file": "${record:attribute('file')}"}},
        {"type": "file_destination", "path": "out/", "format": "jsonl"},
    ]})
}

fn values(sandbox: &Sandbox, field: &str) -> Vec<String> {
    sandbox.records("out").iter().map(|record| record[field].as_str().unwrap().into()).collect()
}

#[test]
fn members_are_read_in_order_of_name_each_in_its_own_format() {
    let parquet = Sandbox::new();
    parquet.write("a.csv", "id\nc\n").subcommand(&["copy", "a.csv", "a.parquet"]).succeeds();
    let members = [
        ("./d10.parquet", std::fs::read(parquet.path("a.parquet")).unwrap()),
        ("d9.csv.gz", gzipped(b"id\nb\n")),
        ("__MACOSX/._d1.jsonl", b"\0\x05".into()),
        ("d1.jsonl", br#"{"id": "a"}"#.into()),
    ];
    for (name, bytes) in
        [("x.ZIP", zip_of(&members)), ("x.tar", tar_of(&members)), ("x.tgz", gzipped(&tar_of(&members)))]
    {
        let sandbox = Sandbox::new();
        sandbox.write(&format!("in/{name}"), bytes).pipeline(loading(json!({}))).run(&[]).succeeds();
        assert_eq!(values(&sandbox, "id"), ["a", "b", "c"]);
        assert_eq!(values(&sandbox, "file")[0], format!("in/{name}/d1.jsonl"));
    }
}

#[test]
fn a_container_that_comes_again_gives_only_what_is_new() {
    let sandbox = Sandbox::new();
    let send = |name: &str, members: &[(&str, String)]| sandbox.write(name, zip_of(members)).run(&[]);
    sandbox.pipeline(loading(json!({})));
    send("in/d1.zip", &[("a.csv", numbered_csv([1]))]).succeeds();
    send("in/d1.zip", &[("a.csv", numbered_csv([1])), ("b.csv", numbered_csv([2]))]).succeeds();
    // A loaded container is not opened again, so damage that keeps its size and its time goes unseen.
    let (path, good) = (sandbox.path("in/d1.zip"), std::fs::read(sandbox.path("in/d1.zip")).unwrap());
    let modified = path.metadata().unwrap().modified().unwrap();
    sandbox.write("in/d1.zip", vec![0; good.len()]);
    std::fs::File::open(&path).unwrap().set_modified(modified).unwrap();
    assert_eq!(sandbox.run(&[]).succeeds().report["read"], 0);
    sandbox.write("in/d1.zip", good);
    send("in/d2.zip", &[("c.csv", numbered_csv([2]))])
        .fails(&["in/d2.zip/c.csv has the same content as in/d1.zip/b.csv"]);
    send("in/d2.zip", &[("c.csv", numbered_csv([3]))]).succeeds();
    send("in/d2.zip", &[("c.csv", numbered_csv([4]))]).fails(&["in/d2.zip/c.csv has changed"]);
    assert_eq!(values(&sandbox, "id"), ["1", "2", "3"]);
}

#[test]
fn a_correction_is_followed_by_the_later_members_from_the_archive() {
    let (db, day) =
        (database::Database::sqlite(), |name: &str| zip_of(&[("t.csv", format!("id,name\n1,{name}\n"))]));
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, name text)");
    let sandbox = Sandbox::new();
    let origin = json!({"type": "file_origin", "path": "in/*.zip", "archive": "done/"});
    sandbox.pipeline(json!({"stages": [origin, db.stage("sql_destination", json!({"strategy": "upsert"}))]}));
    sandbox.write("in/2024-01-01.zip", day("old")).write("in/2024-01-02.zip", day("new")).run(&[]).succeeds();
    assert_eq!(sandbox.write("in/2024-01-01.zip", day("corrected")).run(&[]).succeeds().report["read"], 2);
    assert_eq!(
        (db.rows("SELECT name FROM t"), sandbox.files("in").len(), sandbox.files("done").len()),
        (vec!["new".into()], 0, 3)
    );
}

#[test]
fn a_container_is_kept_until_its_members_rejects_are_settled() {
    let sandbox = Sandbox::new();
    let pipeline = |passes: &str| {
        let mut pipeline = loading(json!({"after": "delete", "sensitive": "name"}));
        pipeline["stages"][1] = json!({"type": "field_remover", "fields": "name", "preconditions": format!("${{record:value('/id') != '{passes}'}}")});
        sandbox.pipeline(pipeline)
    };
    sandbox.write("in/d1.zip", zip_of(&[("a.csv", numbered_csv([1])), ("b.csv", numbered_csv([2]))]));
    pipeline("2").run(&[]).succeeds().says(&["in/d1.zip is kept as"]);
    pipeline("none").subcommand(&["errors", "p.json", "--replay"]).succeeds();
    sandbox.run(&[]).succeeds();
    assert_eq!((values(&sandbox, "id"), sandbox.files("in")), (vec!["1".into(), "2".into()], vec![]));
}

#[test]
fn what_cannot_be_read_stops_the_run_and_stays() {
    let csv = numbered_csv(1..=200);
    let (zip, tar) = (zip_of(&[("a.csv", &csv)]), tar_of(&[("a.csv", &csv), ("b.csv", &csv)]));
    let mut flipped = zip.clone();
    // The checksum stands in the member's header and in the directory.
    let checksum = zip[14..18].to_vec();
    (0..zip.len() - 4).filter(|at| zip[*at..at + 4] == checksum).for_each(|at| flipped[at] ^= 1);
    for (name, bytes, settings, phrase) in [
        ("a.zip", zip[..zip.len() - 30].to_vec(), json!({}), "check that the file is whole"),
        ("a.zip", flipped, json!({}), "its checksum is wrong"),
        ("a.tar", tar[..512 + csv.len().next_multiple_of(512)].to_vec(), json!({}), "it is cut off"),
        ("a.tar", csv.clone().into(), json!({}), "is no tar file"),
        ("a.tar", tar_of(&[("a.csv", &csv), ("a.csv", &csv)]), json!({}), "in/a.tar/a.csv is there twice"),
        ("a.zip", zip_of(&[("../a.csv", &csv)]), json!({}), "leads out of its folder"),
        ("a.zip", zip_of(&[("b.zip", &zip)]), json!({}), "is a zip or tar file itself"),
        ("a.zip", zip_of(&[("a.csv", &csv), ("read me.pdf", &csv)]), json!({}), "narrow `members`"),
        ("a.zip", zip_of(&[("t/_delta_log/0.json", ""), ("t/a.parquet", "")]), json!({}), "a table of Delta"),
        ("a.zip", zip.clone(), json!({"members": "*.xml"}), "no file that `members` matches"),
        ("a.zip", zip.clone(), json!({"path": "in/a.zip/a.csv"}), r#"set "members": "a.csv""#),
    ] {
        let sandbox = Sandbox::new();
        sandbox
            .write(&format!("in/{name}"), bytes)
            .pipeline(loading(with(&settings, json!({"after": "delete"}))));
        sandbox.run(&[]).fails(&[phrase]);
        assert_eq!((sandbox.files("in").len(), sandbox.records("out").len()), (1, 0), "{phrase}");
    }
}

#[test]
fn members_chooses_by_name_in_any_folder_or_by_path() {
    let members =
        [("a.csv", numbered_csv([1])), ("old/a.csv", numbered_csv([2])), ("old/b.pdf", "%PDF".into())];
    for (pattern, expected) in [("*.CSV", &["1", "2"][..]), ("/a.csv", &["1"]), ("old/*.csv", &["2"])] {
        let sandbox = Sandbox::new();
        sandbox
            .write("in/x.zip", zip_of(&members))
            .pipeline(loading(json!({"members": pattern})))
            .run(&[])
            .succeeds();
        assert_eq!(values(&sandbox, "id"), expected);
    }
}

#[test]
fn a_container_that_comes_again_with_other_members_is_the_newest() {
    let member = |name, value: &str| (name, format!("id,name\n1,{value}\n"));
    for container in ["in/daily.zip", "in/2024-01-01.zip"] {
        for (first, second) in [
            (&["part1.csv", "part2.csv"][..], "part1.csv"),
            (&["store9.csv"], "store1.csv"),
            (&["b.csv", "c.csv"], "a.csv"),
        ] {
            let (db, sandbox) = (database::Database::sqlite(), Sandbox::new());
            db.execute("CREATE TABLE t (id integer PRIMARY KEY, name text)");
            let origin = json!({"type": "file_origin", "path": "in/*.zip", "archive": "done/"});
            sandbox.pipeline(
                json!({"stages": [origin, db.stage("sql_destination", json!({"strategy": "upsert"}))]}),
            );
            let old: Vec<_> = first.iter().map(|name| member(*name, name)).collect();
            sandbox.write(container, zip_of(&old)).run(&[]).succeeds();
            sandbox.write(container, zip_of(&[member(second, "new")])).run(&[]).succeeds();
            assert_eq!(
                (db.rows("SELECT name FROM t"), sandbox.files("in").len()),
                (vec!["new".into()], 0),
                "{container} {second}"
            );
        }
    }
}

#[test]
fn what_may_be_a_corrected_container_is_not_added_twice() {
    for (container, second, phrase) in [
        (
            "in/2024-01-01.zip",
            [("o_1100.csv", [1, 3]), ("returns.csv", [8, 9])],
            "has changed since it was loaded",
        ),
        ("in/daily.zip", [("o_0900.csv", [1, 3]), ("returns.csv", [8, 9])], "may be a correction"),
    ] {
        let send = |sandbox: &Sandbox, members: [(&str, [usize; 2]); 2]| {
            sandbox.write(container, zip_of(&members.map(|(name, ids)| (name, numbered_csv(ids))))).run(&[])
        };
        let sandbox = Sandbox::new();
        send(
            sandbox.pipeline(loading(json!({"archive": "done/"}))),
            [("o_0900.csv", [1, 2]), ("returns.csv", [8, 9])],
        )
        .succeeds();
        send(&sandbox, second).fails(&[phrase]);
        assert_eq!(values(&sandbox, "id"), ["1", "2", "8", "9"]);
    }
}

#[test]
fn deliveries_with_one_size_and_one_time_keep_their_own_rejects() {
    for name in ["in/daily.csv", "in/daily.tar"] {
        let sandbox = Sandbox::new();
        let pipeline = |passes: bool| {
            let mut pipeline = loading(json!({"after": "delete", "sensitive": "name"}));
            pipeline["stages"][1] =
                json!({"type": "field_remover", "fields": "name", "preconditions": passes});
            sandbox.pipeline(pipeline)
        };
        for id in [1, 2] {
            let csv = numbered_csv([id]);
            sandbox.write(name, if name.ends_with("csv") { csv.into() } else { tar_of(&[("a.csv", csv)]) });
            std::fs::File::open(sandbox.path(name)).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
            pipeline(false).run(&[]).succeeds();
        }
        pipeline(true).subcommand(&["errors", "p.json", "--replay"]).succeeds();
        assert_eq!(values(&sandbox, "id"), ["1", "2"], "{name}");
    }
}

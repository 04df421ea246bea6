//! What the engine does for any origin that never ends.

use super::*;

#[test]
fn what_would_wait_for_the_end_is_refused_when_the_file_is_checked() {
    let sandbox = Sandbox::new();
    let (hook, table) =
        (webhook(json!({"name": "a"})), json!({"name": "b", "type": "file_origin", "path": "t.csv"}));
    let join = |kind: &str| json!({"type": "join", "input": ["a", "b"], "on": {"id": "id"}, "kind": kind});
    for (stages, phrase) in [
        (
            json!([hook, {"type": "sort", "by": ["id"], "per_run": true}]),
            "needs its whole input, and `a` never ends",
        ),
        (
            json!([hook, {"type": "aggregate", "fields": {"n": {"function": "count"}}}]),
            "needs its whole input, and `a` never ends",
        ),
        (json!([hook, table, join("full")]), "cannot tell which records of its table match none"),
        (json!([hook, webhook(json!({"name": "b", "path": "/b"})), join("inner")]), "use a lookup"),
        (json!([hook, with(&table, json!({"incremental": true})), join("inner")]), "reads only what is new"),
        (json!([hook, table, {"type": "filter", "when": true, "input": ["a", "b"]}]), "has input that ends"),
    ] {
        let stages = [stages.as_array().unwrap().clone(), vec![to_folder()]].concat();
        sandbox.pipeline(json!({"stages": stages})).subcommand(&["validate", "p.json"]).exits(2, &[phrase]);
    }
}

#[test]
fn origins_that_meet_are_joined_to_a_table_as_a_file_would_be() {
    let orders = [
        json!({"id": 1, "shop": 1}),
        json!({"id": 2, "shop": 9}),
        json!({"id": 3}),
        json!({"id": 4, "shop": 2}),
    ];
    for (kind, input) in
        [("left", ["both", "shops"]), ("inner", ["shops", "both"]), ("anti", ["both", "shops"])]
    {
        let write = |origins: [Json; 2]| {
            let (sandbox, [a, b]) = (Sandbox::new(), origins);
            sandbox.write("shops.csv", "shop,city,code\n1,Cork,a\n2,Lyon,b\n2,Nice,c\n").pipeline(
                json!({"stages": [
                    with(&a, json!({"name": "a"})),
                    {"name": "shops", "type": "file_origin", "path": "shops.csv"},
                    with(&b, json!({"name": "b"})),
                    {"name": "both", "type": "filter", "when": true, "input": ["a", "b"]},
                    {"type": "join", "input": input, "on": {"shop": "shop"}, "kind": kind},
                    to_folder(),
                ]}),
            );
            sandbox
        };
        let files = write(["a.json", "b.json"].map(|path| json!({"type": "file_origin", "path": path})));
        files
            .write("a.json", json!(orders[..3]).to_string())
            .write("b.json", orders[3].to_string())
            .run(&[])
            .succeeds();
        let streams = write(["/a", "/b"].map(|path| webhook(json!({"path": path}))));
        // The run that is resumed must read its table again.
        let mut hook = Listener::of(streams.spawn_run(&[]), 2);
        hook.load("/a", json!(orders[..3]));
        hook.run.signal("KILL");
        hook.run.exit_status();
        let hook = Listener::of(streams.spawn_run(&[]), 2);
        hook.load("/b", orders[3].clone());
        hook.stop();
        let sorted = |sandbox: &Sandbox| {
            std::collections::BTreeSet::from_iter(sandbox.records("out").iter().map(Json::to_string))
        };
        assert_eq!(
            (sorted(&streams), streams.records("out").len()),
            (sorted(&files), files.records("out").len()),
            "{kind}"
        );
    }
}

#[test]
fn a_follower_reads_its_table_again_and_moves_on_to_a_new_dated_path() {
    let sandbox = Sandbox::new();
    sandbox.write("shops.csv", "shop,city\n1,Cork\n").pipeline(json!({"stages": [
        webhook(json!({"name": "a"})),
        {"name": "b", "type": "file_origin", "path": "shops.csv"},
        {"type": "join", "input": ["a", "b"], "on": {"shop": "shop"}},
        to_folder(),
    ]}));
    let hook = Listener::of(sandbox.spawn_run(&["--follow", "--poll", "200ms"]), 1);
    hook.load("/", json!({"shop": 1}));
    std::fs::rename(
        sandbox.write("new.csv", "shop,city\n1,Lyon\n").path("new.csv"),
        sandbox.path("shops.csv"),
    )
    .unwrap();
    wait_until("the new table is used", || {
        hook.load("/", json!({"shop": 1}));
        sandbox.records("out").iter().any(|record| record["city"] == "Lyon")
    });
    hook.stop();

    let (sandbox, mut sent) = (Sandbox::new(), 0);
    sandbox.pipeline(
        json!({"stages": [webhook(json!({})), with(&to_folder(), json!({"path": "out/${ss()}/"}))]}),
    );
    let hook = Listener::of(sandbox.spawn_run(&["--follow"]), 1);
    wait_until("three folders are written", || {
        sent += 1;
        hook.load("/", json!({"id": sent}));
        std::fs::read_dir(sandbox.path("out"))
            .unwrap()
            .flatten()
            .filter(|it| it.file_name().len() == 2)
            .count()
            >= 3
    });
    hook.stop();
    assert_eq!(sandbox.records("out").len(), sent);
}

#[test]
fn a_version_starts_when_its_record_is_read_and_rejects_are_counted_by_the_hour() {
    let db = Database::sqlite();
    db.sandbox.pipeline(json!({"errors": {"path": "bad/", "max": "1%"}, "stages": [
        webhook(json!({"required_fields": "id"})),
        db.stage("sql_destination", json!({"strategy": "scd", "key": "id", "create": true, "roles": {"valid_from": "effective", "is_current": "current"}})),
    ]}));
    let mut hook = Listener::of(db.sandbox.spawn_run(&["--follow"]), 1);
    ["a", "b", "c"].into_iter().for_each(|name| hook.load("/", json!({"id": 1, "name": name})));
    assert_eq!(db.rows("SELECT count(*), count(DISTINCT valid_from) FROM t"), ["3|3"]);
    hook.load("/", json!(vec![json!({"name": "no id"}); 10]));
    assert_ne!(hook.send("/", &[TOKEN], r#"{"name": "no id"}"#), 200);
    assert_eq!(hook.run.exit_status(), Some(1));
    assert!(hook.run.log().contains("11 of 14 records were rejected within an hour"), "{}", hook.run.log());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_change_log_moves_on_to_a_new_dated_path() {
    let db = Database::postgres();
    db.execute("CREATE TABLE t (id integer PRIMARY KEY)");
    let origin = json!({"type": "cdc_origin", "connection": db.url, "tables": "t"});
    db.sandbox.pipeline(
        json!({"stages": [origin, with(&to_folder(), json!({"path": "out/${ss() - ss() % 3}/"}))]}),
    );
    let (mut run, mut sent) = (db.sandbox.spawn_run(&["--follow"]), 0);
    wait_until("two folders are written", || {
        sent += 1;
        db.execute(&format!("INSERT INTO t VALUES ({sent})"));
        wait_until("the row is loaded", || db.sandbox.records("out").len() >= sent);
        let files = db.sandbox.files("out");
        files.first().unwrap().parent() != files.last().unwrap().parent()
    });
    run.signal("TERM");
    assert_eq!((run.exit_status(), db.sandbox.records("out").len()), (Some(0), sent), "{}", run.log());
    db.sandbox.subcommand(&["reset", "p.json"]).succeeds();
}

#[test]
fn a_join_stops_at_an_empty_table_and_rejects_a_field_that_the_table_has_too() {
    let sandbox = Sandbox::new();
    sandbox.write("shops.csv", "shop,id\n").pipeline(json!({"errors": {"path": "bad/"}, "stages": [
        webhook(json!({"name": "a"})),
        {"name": "b", "type": "file_origin", "path": "shops.csv"},
        {"type": "join", "input": ["a", "b"], "on": {"shop": "shop"}},
        to_folder(),
    ]}));
    sandbox.run(&[]).fails(&["the table has no records"]);
    let hook = Listener::of(sandbox.write("shops.csv", "shop,id\n1,s\n").spawn_run(&[]), 1);
    hook.load("/", json!([{"shop": "1", "id": 7}, {"shop": "1"}]));
    assert_eq!(
        (sandbox.records("out"), &sandbox.records("bad")[0]["field"]),
        (vec![json!({"shop": "1", "id": "s"})], &json!("id"))
    );
}

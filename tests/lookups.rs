//! The `lookup` stage, on every database.

use crate::harness::{database::Database, *};

fn with_prices(db: &Database) -> &Database {
    db.execute("CREATE TABLE t (id integer, code varchar(9), price decimal(6,2))");
    db.execute("INSERT INTO t VALUES (1, 'O''Neil', 1.5), (2, 'twin', 2), (3, 'twin', 3)")
}

on_every_database!(
    a_lookup_fetches_by_key,
    the_user_chooses_what_no_match_and_many_mean,
    a_query_binds_the_records_values,
    keys_are_asked_once_a_batch_or_once_with_a_cache,
    only_a_table_that_will_be_created_counts_as_empty,
    fetched_fields_can_be_sensitive,
);

fn a_lookup_fetches_by_key(db: Database) {
    let lookup = with_prices(&db).stage(
        "lookup",
        json!({"match": {"ID": "n", "code": "c"}, "fetch": {"cost": "price"}, "found": "found"}),
    );
    let result = transform("n,c\n01,O'Neil\n1,twin\n,twin\nx,twin\n", json!([lookup]));
    let expected = r#"[{"n": "01", "c": "O'Neil", "cost": 1.50, "found": true}, {"n": "1", "c": "twin", "found": false}, {"n": null, "c": "twin", "found": false}]"#;
    assert_eq!((&result.records, result.causes()), (&exact(expected), vec!["5: not a number".to_owned()]));
}

fn the_user_chooses_what_no_match_and_many_mean(db: Database) {
    with_prices(&db);
    let look = |on_missing: &str, on_multiple: &str| {
        let settings = json!({"match": {"code": "code"}, "fetch": {"id": "id"}, "on_missing": on_missing, "on_multiple": on_multiple});
        let result = transform("code\ntwin\nnone\n", json!([db.stage("lookup", settings)]));
        (
            result.records.as_array().unwrap().len(),
            result.rejects.iter().map(|reject| reject["code"].to_string()).collect::<String>(),
        )
    };
    assert_eq!(look("error", "error"), (0, r#""many_matches""no_match""#.to_owned()));
    assert_eq!(look("discard", "first"), (1, String::new()));
    assert_eq!(look("keep", "split"), (3, String::new()));
}

fn a_query_binds_the_records_values(db: Database) {
    let expected = json!([{"code": "O'Neil", "id": 1}, {"code": "' OR '1'='1"}]);
    for settings in [
        json!({"query": "SELECT id FROM t WHERE code = '${record:value('/code')}' AND id < ${1 + 1}"}),
        json!({"query": "SELECT id, code FROM t WHERE code <> '${ENV}'", "match": {"code": "code"}}),
    ] {
        db.execute("DROP TABLE IF EXISTS t");
        assert_eq!(
            transform("code\nO'Neil\n' OR '1'='1\n", json!([with_prices(&db).stage("lookup", settings)]))
                .records,
            expected
        );
    }
}

fn keys_are_asked_once_a_batch_or_once_with_a_cache(db: Database) {
    let input: String = (0..6000).map(|row| format!("{}\n", row % 1500)).collect();
    with_prices(&db).sandbox.write("in.csv", format!("id\n{input}"));
    for (cache, asked) in [(Json::Null, 3000), (json!({"size": 1500}), 1500), (json!({"size": 500}), 2500)] {
        let lookup = db.stage("lookup", json!({"match": {"id": "id"}, "found": "found", "cache": cache}));
        let stages = json!([{"type": "file_origin", "path": "in.csv"}, lookup, {"type": "trash"}]);
        let run = db.sandbox.pipeline(json!({"stages": stages})).run(&[]).succeeds();
        assert_eq!(run.stage("lookup")["details"], json!({"found": 12, "keys asked": asked}));
    }
}

fn only_a_table_that_will_be_created_counts_as_empty(db: Database) {
    for (relation, created, succeeds) in
        [(json!({}), "other", false), (json!({"query": "SELECT * FROM t"}), "t", true)]
    {
        let mut lookup = db.stage("lookup", relation);
        (lookup["match"], lookup["found"]) = (json!({"id": "id"}), json!("known"));
        let stages = json!([{"type": "file_origin", "path": "in.csv"}, lookup, db.stage("sql_destination", json!({"table": created, "create": true}))]);
        let run = db.sandbox.write("in.csv", numbered_csv([1])).pipeline(json!({"stages": stages})).run(&[]);
        if succeeds {
            run.succeeds()
        } else {
            run.fails(&["there is no table t"])
        };
    }
    assert_eq!(db.rows("SELECT id FROM t WHERE NOT known"), ["1"]);
}

fn fetched_fields_can_be_sensitive(db: Database) {
    with_prices(&db).sandbox.write("in.csv", "id\n1\n");
    for (origin_tags, fetch, lookup_tags) in
        [(json!([]), "code", json!(["t.code"])), (json!(["id"]), "id", json!([]))]
    {
        let stages = json!([
            {"type": "file_origin", "path": "in.csv", "sensitive": origin_tags},
            db.stage("lookup", json!({"match": {"id": "id"}, "fetch": {"got": fetch}, "sensitive": lookup_tags})),
            {"type": "field_mapper", "fields": {"got": "got"}},
            {"type": "file_destination", "path": "out.csv"},
        ]);
        db.sandbox.pipeline(json!({"stages": stages})).run(&[]).fails(&["unmasked in DEV: `got`"]);
    }
}

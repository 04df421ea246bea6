//! A migration under a policy.

use super::*;

on_servers!(
    a_new_or_renamed_column_holds_its_table_alone,
    a_lax_policy_holds_the_shadow_of_a_masked_table,
    a_foreign_key_that_comes_or_goes_changes_no_mask_unnoticed
);

fn a_new_or_renamed_column_holds_its_table_alone(db: Database) {
    for flags in [CHANGES, WATERMARK] {
        let copy = Copy::new(db.sibling(), &[flags, &["--policy", "policy.json"]].concat());
        let policy = |is_strict: bool, more: Json| {
            let columns = with(&json!({"*.id": "safe", "*.at": "safe", "*.ssn": {"method": "fpe"}}), more);
            copy.sandbox().write(
                "policy.json",
                json!({"version": 1, "strict": is_strict, "columns": columns}).to_string(),
            );
        };
        policy(true, json!({}));
        let create = format!(
            "CREATE TABLE t (id integer PRIMARY KEY, ssn varchar(11), {AT}); INSERT INTO t (id, ssn) VALUES (1, '901-22-3333');
             CREATE TABLE other (id integer PRIMARY KEY, {AT})"
        );
        copy.follows(&create, &["other"]);
        copy.source.execute(
            "ALTER TABLE t ADD note varchar(9) DEFAULT 'CANARY'; INSERT INTO t (id, at) VALUES (2, now()); INSERT INTO other VALUES (1, now())",
        );
        copy.run(&[]).fails(&["t is held", "`t.note`"]);
        assert!(copy.agrees_on("other"));
        assert_eq!(Copy::contents(&copy.target, "t").1, ["1|110-26-7988"]);
        let status = copy.ask("status", &[]).succeeds().stdout;
        assert!(status.contains("t: held: the policy is strict"), "{status}");
        policy(true, json!({"t.note": {"method": "null"}}));
        copy.run(&[]).succeeds();
        assert_eq!(Copy::contents(&copy.target, "t").1, ["1|NULL|110-26-7988", "2|NULL|NULL"]);

        // A lax policy would let the values through under their new name.
        policy(false, json!({"t.note": {"method": "null"}}));
        copy.source.execute("ALTER TABLE t RENAME COLUMN ssn TO tax; UPDATE t SET at = now()");
        copy.run(&[]).fails(&["t is held", "renamed to `tax`"]);
        policy(false, json!({"t.note": {"method": "null"}, "t.tax": {"method": "fpe"}}));
        copy.run(&[]).succeeds();
        assert_eq!(copy.target.rows("SELECT tax FROM t WHERE id = 1"), ["110-26-7988"]);
    }
}

fn a_lax_policy_holds_the_shadow_of_a_masked_table(db: Database) {
    for flags in [CHANGES, WATERMARK] {
        let copy = Copy::new(db.sibling(), &[flags, &["--policy", "policy.json"]].concat());
        let policy = json!({"version": 1, "strict": false, "columns": {"t.ssn": {"method": "fpe"}}});
        copy.sandbox().write("policy.json", policy.to_string());
        let create = |name: &str| {
            format!(
                "CREATE TABLE {name} (id integer PRIMARY KEY, ssn varchar(11), {AT});
                 INSERT INTO {name} (id, ssn) VALUES (1, '901-22-3333');"
            )
        };
        copy.follows(&(create("t") + &create("there_at_first")), &["there_at_first"]);
        copy.source
            .execute(&format!("{} CREATE TABLE plain (id integer PRIMARY KEY, {AT})", create("_t_gho")));
        for _ in 0..2 {
            copy.run(&[]).fails(&["_t_gho is held", "`ssn` is sensitive in"]);
        }
        assert!(copy.agrees_on("plain"));
        copy.run(&["--restart", "--full"]).fails(&["`ssn` is sensitive in"]);
        assert!(copy.target.try_rows("SELECT * FROM _t_gho").is_err());
        copy.follows("DROP TABLE t; ALTER TABLE _t_gho RENAME TO t", &[]);
        assert_eq!(copy.target.rows("SELECT ssn FROM t"), ["110-26-7988"]);
    }
}

fn a_foreign_key_that_comes_or_goes_changes_no_mask_unnoticed(db: Database) {
    let add = "ALTER TABLE orders ADD CONSTRAINT fk FOREIGN KEY (buyer) REFERENCES users (id)";
    let drop = "ALTER TABLE orders DROP CONSTRAINT fk";
    for flags in [CHANGES, WATERMARK] {
        for (before, change) in [(add, drop), ("SELECT 1", add)] {
            let copy = Copy::new(db.sibling(), &[flags, &["--policy", "policy.json"]].concat());
            let columns = json!({"users.id": {"method": "fpe"}, "orders.id": "safe", "orders.buyer": "safe", "*.at": "safe"});
            copy.sandbox().write("policy.json", json!({"version": 1, "columns": columns}).to_string());
            let create = format!(
                "CREATE TABLE users (id integer PRIMARY KEY, {AT}); CREATE TABLE orders (id integer PRIMARY KEY, buyer integer, {AT});
                 INSERT INTO users (id) VALUES (123456789); INSERT INTO orders (id, buyer) VALUES (1, 123456789); {before}"
            );
            copy.follows(&create, &[]);
            let loaded = copy.target.rows("SELECT * FROM orders");
            copy.source.execute(&format!("{change}; INSERT INTO orders VALUES (2, 123456789, now())"));
            copy.run(&[]).fails(&["buyer", "--overwrite"]);
            copy.ask("verify", &["--policy", "policy.json", "--repair"]).fails(&["other masks"]);
            assert_eq!(copy.target.rows("SELECT * FROM orders"), loaded, "{change}, {flags:?}");
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn without_a_policy_a_shadow_table_is_held_until_it_is_accepted() {
    let db = Database::postgres();
    let origins = [
        (json!({"type": "cdc_origin"}), "changes"),
        (json!({"type": "sql_origin", "incremental": {"columns": "at"}}), "upsert"),
    ];
    for (origin, strategy) in origins {
        let (source, target) = (db.sibling(), Database::sqlite());
        source.execute(&format!(
            "CREATE TABLE t (id integer PRIMARY KEY, ssn text, {AT}); INSERT INTO t VALUES (1, 'real')"
        ));
        let stages = json!([
            with(&origin, json!({"connection": source.url, "tables": "*", "sensitive": "t.ssn"})),
            {"type": "field_masker", "rules": [{"fields": "t.ssn", "method": "null"}]},
            target.stage("sql_destination", json!({"table": "${record:attribute('table')}", "create": true, "strategy": strategy})),
        ]);
        let sandbox = source.sandbox.pipeline(json!({"stages": stages}));
        source.execute(&format!("CREATE TABLE other (id integer PRIMARY KEY, {AT})"));
        sandbox.run(&[]).succeeds();
        source.execute("CREATE TABLE t_new (LIKE t INCLUDING ALL); INSERT INTO t_new TABLE t");
        sandbox.run(&[]).fails(&["t_new is held", "--restart --full"]);
        assert!(!target.has_table("t_new"));
        sandbox.run(&["--restart", "--full"]).succeeds();
        assert_eq!(target.count("t_new"), 1);
        drop_slots(&source);
    }
}

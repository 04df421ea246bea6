//! A second copy follows the source's migrations, and one that fails leaves nothing half done.

use super::{assert_alike, assert_works};
use crate::harness::{
    clinic::{self, all_rows, copy, schema_dump},
    database::Database,
    *,
};

on_native_databases!(
    a_refresh_follows_migrations_and_spares_the_targets_own_objects,
    a_copy_that_fails_leaves_the_target_as_it_was,
    a_killed_copy_is_mended_by_the_next,
    a_copy_of_changes_takes_the_triggers_away,
);

fn a_refresh_follows_migrations_and_spares_the_targets_own_objects(db: Database) {
    clinic::make(&db);
    let target = db.sibling();
    copy(&db, &target, &[]).succeeds();
    assert_works(&target);
    target.execute("CREATE TABLE scratch (id integer); INSERT INTO scratch VALUES (1); CREATE VIEW mine AS SELECT id FROM keen");
    db.execute(
        "DROP VIEW keen; CREATE VIEW keen AS SELECT id, visits FROM regulars WHERE visits >= 2;
         ALTER TABLE patients ADD ward integer NOT NULL DEFAULT 3; ALTER TABLE staff RENAME COLUMN login TO handle;
         CREATE INDEX staff_salary ON staff (salary); CREATE TABLE doomed (id integer); DELETE FROM attributes WHERE patient > 5",
    );
    copy(&db, &target, &[]).succeeds().says(&["made again", "patients"]);
    db.execute("DROP TABLE doomed");
    target.execute(per_database!(db,
        Sqlite => "DROP VIEW keen; CREATE VIEW keen AS SELECT 1 AS id",
        Postgres | MySql => "CREATE OR REPLACE VIEW keen AS SELECT id, visits FROM regulars",
    ));
    copy(&db, &target, &[]).succeeds().says(&["no longer has", "doomed"]);
    assert_eq!([target.count("scratch"), target.count("mine")], [1, db.count("keen")]);
    target.execute("DROP TABLE scratch; DROP VIEW mine");
    assert_alike(&db, &target);
    assert_works(&target);
}

fn a_copy_that_fails_leaves_the_target_as_it_was(db: Database) {
    clinic::make(&db);
    let policy = |login: Json| {
        db.sandbox.write(
            "policy.json",
            json!({"columns": {"*.*": "safe", "staff.login": login}, "may_repeat": ["*"]}).to_string(),
        );
        ["--policy", "policy.json"]
    };
    let (target, same_for_all) = (db.sibling(), json!({"method": "constant", "value": "same"}));
    copy(&db, &target, &policy(same_for_all.clone())).fails(&["staff", "unique indexes"]);
    assert!(!target.has_table("patients"));

    copy(&db, &target, &policy(json!({"method": "fpe"}))).succeeds();
    let before = (schema_dump(&target), all_rows(&target));
    db.execute("UPDATE patients SET touched = 1");
    copy(&db, &target, &[&policy(same_for_all)[..], &["--overwrite"]].concat())
        .fails(&["staff", "unique indexes"]);
    assert_eq!((schema_dump(&target), all_rows(&target)), before);
}

fn a_killed_copy_is_mended_by_the_next(db: Database) {
    clinic::make(&db);
    let kill = |target: &Database, point: &str| {
        let mut command = db.sandbox.command(&["copy", &db.url, &target.url]);
        let killed = Finished::without_report(
            command.env("PIPELINE_CRASH_AT", format!("{point}:1")).output().unwrap(),
        );
        assert_eq!(killed.status, None, "{point}: {}", killed.stderr);
    };
    let (fresh, prepared) = (db.sibling(), db.sibling());
    clinic::make_schema(&prepared);
    for target in [fresh, prepared] {
        // The first copy that gets as far as its rows makes the later ones refreshes.
        for point in
            ["suspended", "tables_made", "written", "rows_committed", "tables_made", "rows_committed"]
        {
            kill(&target, point);
        }
        copy(&db, &target, &[]).succeeds();
        assert_alike(&db, &target);
    }
}

fn a_copy_of_changes_takes_the_triggers_away(db: Database) {
    let trigger = per_database!(db,
        Postgres => "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO public.trail VALUES (new.id); RETURN new; END';
            CREATE TRIGGER f AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION f()",
        Sqlite | MySql => "CREATE TRIGGER f AFTER INSERT ON t FOR EACH ROW BEGIN INSERT INTO trail VALUES (new.id); END",
    );
    db.execute(&format!(
        "CREATE TABLE t (id integer PRIMARY KEY); CREATE TABLE trail (id integer PRIMARY KEY); {trigger}"
    ));
    let target = db.execute("INSERT INTO t VALUES (1)").sibling();
    copy(&db, &target, &[]).succeeds();
    db.execute("INSERT INTO t VALUES (2)");
    copy(&db, &target, &["--incremental", "id", "--tables", "t"]).succeeds();
    assert_eq!([target.count("t"), target.count("trail")], [2, 1]);
    copy(&db, &target, &[]).succeeds();
    assert_eq!(schema_dump(&target), schema_dump(&db));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_table_that_is_made_again_keeps_the_targets_grants() {
    let (db, target) = (Database::postgres(), Database::postgres());
    db.execute("CREATE TABLE t (id integer PRIMARY KEY); INSERT INTO t VALUES (1)");
    copy(&db, &target, &[]).succeeds();
    target.execute("CREATE VIEW mine AS TABLE t; GRANT SELECT ON t, mine TO pg_monitor; ALTER TABLE t ADD CONSTRAINT small CHECK (id < 9)");
    db.execute("ALTER TABLE t ADD n integer DEFAULT 4");
    copy(&db, &target, &[]).succeeds().says(&["WARN", "public.t.small"]);
    assert_eq!(target.rows("SET ROLE pg_monitor; TABLE t; TABLE mine"), ["1|4", "1"]);
}

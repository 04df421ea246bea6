//! Subsets and masks follow the relations that a policy declares, and the foreign keys of partitions.

use crate::harness::{
    clinic::{self, copy},
    database::Database,
    *,
};

on_native_databases!(a_percentage_takes_the_same_rows_each_time, subsets_and_masks_follow_declared_relations);

fn a_percentage_takes_the_same_rows_each_time(db: Database) {
    clinic::make(&db);
    let target = db.sibling();
    let chosen = |root| {
        copy(&db, &target, &["--where", root]).succeeds();
        target.rows("SELECT id FROM patients ORDER BY id")
    };
    let (half, quarter) = (chosen("patients: 50%"), chosen("patients: 25%"));
    assert_eq!([half.len(), quarter.len()], [20, 10]);
    assert!(quarter.iter().all(|id| half.contains(id)));
    let visits = format!("SELECT id FROM visits WHERE patient IN ({}) ORDER BY id", quarter.join(", "));
    assert_eq!(target.rows("SELECT id FROM visits ORDER BY id"), db.rows(&visits));
    db.sandbox.subcommand(&["verify", &db.url, &target.url, "--where", "patients: 25%"]).succeeds();
    copy(&db, &target, &["--where", "patients: 10"]).exits(2, &["add `%`"]);
    copy(&db, &target, &["--where", "patients: 120%"]).exits(2, &["from 0% to 100%"]);
}

fn subsets_and_masks_follow_declared_relations(db: Database) {
    db.execute(
        "CREATE TABLE users (id integer PRIMARY KEY); CREATE TABLE posts (id integer PRIMARY KEY, author integer);
         CREATE TABLE likes (id integer PRIMARY KEY, item_type varchar(9), item_id integer);
         INSERT INTO users VALUES (111111), (222222); INSERT INTO posts VALUES (222222, 111111), (111111, 222222);
         INSERT INTO likes VALUES (1, 'User', 111111), (2, 'User', 222222), (3, 'Post', 222222), (4, 'Post', 111111)",
    );
    let policy = |first: &str| {
        let relations = json!([
            {"from": first, "to": "users.id"},
            {"from": "likes.item_id", "to": "users.id", "when": {"item_type": "User"}},
            {"from": "likes.item_id", "to": "posts.id", "when": {"item_type": "Post"}},
        ]);
        let columns = json!({"users.id": {"method": "fpe"}, "*.*": "safe"});
        db.sandbox.write("policy.json", json!({"columns": columns, "relations": relations}).to_string());
        ["--policy", "policy.json", "--where", "users: id = 111111"]
    };
    let target = db.sibling();
    copy(&db, &target, &policy("posts.writer")).fails(&["writer"]);
    copy(&db, &target, &policy("posts.author")).succeeds();
    let [user] = &target.rows("SELECT id FROM users")[..] else { panic!("the subset has one user") };
    assert_ne!(user, "111111");
    assert_eq!(target.rows("SELECT * FROM posts"), [format!("222222|{user}")]);
    assert_eq!(
        target.rows("SELECT id, item_id FROM likes ORDER BY id"),
        [format!("1|{user}"), "3|222222".into()]
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_table_needs_its_schema_only_where_two_share_its_name() {
    let (db, target) = (Database::postgres(), Database::postgres());
    db.execute(
        "CREATE SCHEMA hr; CREATE TABLE hr.users (id integer PRIMARY KEY); CREATE TABLE hr.posts (author integer);
         INSERT INTO hr.users VALUES (111111), (222222); INSERT INTO hr.posts TABLE hr.users",
    );
    let policy = json!({"columns": {"users.id": {"method": "fpe"}, "*.*": "safe"}, "relations": [{"from": "posts.author", "to": "users.id"}]});
    db.sandbox.write("policy.json", policy.to_string());
    let flags = ["--policy", "policy.json", "--where", "users: id = 111111"];
    copy(&db, &target, &flags).succeeds();
    assert_eq!(target.rows("TABLE hr.posts"), target.rows("TABLE hr.users"));
    db.execute("CREATE TABLE posts (author integer)");
    copy(&db, &target, &flags).fails(&["hr and public both have a table posts"]);
}

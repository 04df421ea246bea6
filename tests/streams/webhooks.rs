//! What `webhook_origin` takes, and when it answers.

use super::*;

#[test]
fn a_request_is_loaded_before_its_answer_and_a_bad_one_not_at_all() {
    let sandbox = Sandbox::new();
    let origin = webhook(json!({"path": "/in", "records": "/events", "max_body_bytes": 100}));
    sandbox.pipeline(json!({"stages": [origin, to_folder()]}));
    assert!(sandbox.subcommand(&["preview", "p.json"]).succeeds().stderr.contains("only while it runs"));
    let hook = Listener::of(sandbox.spawn_run(&["--batch-rows", "2", "--metrics-file", "m.prom"]), 1);
    hook.load("/in", json!({"events": [{"id": 1}, {"id": 2}, {"id": 3}]}));
    assert_eq!(sandbox.records("out").len(), 3);
    let good = r#"{"events": {"id": 4}}"#;
    for (path, headers, body, status) in [
        ("/in", &[][..], good, 401),
        ("/in", &[("Authorization", "Bearer the-toke")], good, 401),
        ("/other", &[TOKEN], good, 404),
        ("/in", &[TOKEN], &format!("{good}{}", " ".repeat(100)), 413),
        ("/in", &[TOKEN], r#"{"events": [{"id": 4}, 5]}"#, 400),
        ("/in", &[TOKEN], r#"{"id": 4}"#, 400),
        ("/in", &[TOKEN, ("Idempotency-Key", "a")], good, 200),
        ("/in", &[TOKEN, ("Idempotency-Key", "a")], good, 200),
        ("/in", &[TOKEN, ("Idempotency-Key", "a")], r#"{"events": {"id": 5}}"#, 422),
    ] {
        assert_eq!(hook.send(path, headers, body), status, "{path} {headers:?} {body}");
    }
    assert!(!hook.run.log().contains("the-toke"));
    hook.stop();
    assert_eq!(sandbox.records("out"), [1, 2, 3, 4].map(|id| json!({"id": id})));
    assert!(
        sandbox
            .read("m.prom")
            .lines()
            .any(|line| line.contains("stage=\"webhook_origin\"") && line.ends_with(" 4"))
    );
}

#[test]
fn a_webhook_needs_a_token_or_a_signature() {
    let sandbox = Sandbox::new();
    let write = |settings| {
        sandbox.pipeline(
            json!({"stages": [with(&json!({"type": "webhook_origin", "port": 0}), settings), to_folder()]}),
        )
    };
    write(json!({})).run(&[]).exits(2, &["set `token` or `signature`"]);
    write(json!({"token": ""})).run(&[]).fails(&["is empty"]);
    let hook = Listener::of(write(json!({"signature": {"secret": "key"}})).spawn_run(&[]), 1);
    let signed =
        [("X-Hub-Signature-256", "sha256=c95c6a7c2c7c761e984c68cf64b4bca93f07242900aafdbb328d3bb75ab0dcb0")];
    let statuses = [(&signed[..], r#"{"id":2}"#), (&[], r#"{"id":1}"#), (&signed, r#"{"id":1}"#)]
        .map(|(headers, body)| hook.send("/", headers, body));
    assert_eq!((statuses, sandbox.records("out")), ([401, 401, 200], vec![json!({"id": 1})]));
}

#[test]
fn a_request_that_is_sent_again_after_a_kill_is_loaded_once() {
    for point in ["spooled", "sealed", "delivering", "delivered", "released"] {
        let db = Database::sqlite();
        db.execute("CREATE TABLE t (id integer)");
        db.sandbox.pipeline(json!({"stages": [webhook(json!({})), db.stage("sql_destination", json!({}))]}));
        let send = |hook: &Listener, id: &str| {
            hook.send("/", &[TOKEN, ("Webhook-Id", id)], &format!(r#"{{"id": {id}}}"#))
        };
        let mut hook = Listener::of(db.sandbox.spawn_run_crashing_at(&format!("{point}:2"), &[]), 1);
        assert_eq!(
            ([send(&hook, "1"), send(&hook, "2")], hook.run.exit_status()),
            ([200, 0], None),
            "{point}"
        );
        let hook = Listener::of(db.sandbox.spawn_run(&[]), 1);
        assert_eq!(["2", "1", "3"].map(|id| send(&hook, id)), [200; 3], "{point}");
        assert_eq!(db.rows("SELECT id FROM t ORDER BY id"), ["1", "2", "3"], "{point}");
    }
}

#[test]
fn a_sensitive_field_is_not_acknowledged_unless_it_is_masked() {
    let sandbox = Sandbox::new();
    sandbox.pipeline(json!({"stages": [webhook(json!({"sensitive": "ssn"})), to_folder()]}));
    let mut hook = Listener::of(sandbox.spawn_run(&[]), 1);
    assert_ne!(hook.send("/", &[TOKEN], r#"{"ssn": "901-22-3333"}"#), 200);
    assert_eq!(hook.run.exit_status(), Some(1));
    assert!(hook.run.log().contains("would be written unmasked") && !sandbox.read_all("").contains("901-22"));
}

#[test]
fn a_destination_that_is_added_shares_every_later_request() {
    let sandbox = Sandbox::new();
    let added = json!({"name": "added", "type": "file_destination", "path": "more/", "format": "jsonl", "input": "webhook_origin"});
    let stages = [webhook(json!({})), to_folder(), added];
    for (id, count) in [(1, 2), (2, 3), (3, 3)] {
        let hook = Listener::of(sandbox.pipeline(json!({"stages": stages[..count]})).spawn_run(&[]), 1);
        hook.load("/", json!({"id": id}));
        hook.stop();
    }
    assert_eq!([sandbox.records("out").len(), sandbox.records("more").len()], [3, 2]);
}

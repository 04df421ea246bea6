use super::*;

fn lookup(service: &Service, path: &str, settings: Json) -> Json {
    with(
        &json!({"type": "http_lookup", "url": format!("{}{path}", service.url), "fetch": {"name": "/name"}}),
        settings,
    )
}

#[test]
fn each_distinct_key_is_asked_once_and_the_records_keep_their_order() {
    let service = Service::start(|request| match &*request.target {
        "/none" => Reply::status(404),
        "/bad" => Reply::status(422),
        target => {
            std::thread::sleep(std::time::Duration::from_millis(if target == "/a" { 200 } else { 0 }));
            Reply::json(json!({"name": target}))
        }
    });
    let stage = lookup(&service, "/${record:value('/k')}", json!({}));
    let sandbox = Sandbox::new();
    let stages = json!([{"type": "file_origin", "path": "in.csv"}, stage, {"type": "file_destination", "path": "out/", "format": "jsonl"}]);
    sandbox
        .write("in.csv", "k\na\nb\nnone\na\nbad\n")
        .pipeline(json!({"errors": {"path": "bad/"}, "stages": stages}));
    sandbox.run(&[]).succeeds();
    let names: Json = sandbox.records("out").iter().map(|record| record["name"].clone()).collect();
    assert_eq!(names, json!(["/a", "/b", null, "/a"]));
    assert!(sandbox.read_all("bad").contains("HTTP status 422"));
    assert_eq!(service.requests().len(), 4);
}

#[test]
fn a_value_cannot_change_the_shape_of_a_request() {
    let service = Service::start(|_| Reply::json(json!({"name": "x"})));
    let value = "${record:value('/k')}";
    let settings = json!({"headers": {"X-Name": value}, "body": {"q": [value]}});
    let stage = lookup(&service, &format!("/a/{value}?q={value}"), settings);
    let result = transform("k\n\"@h/?&#\"\"\né\"\n..\n", json!([stage]));
    assert!(result.causes()[0].contains("`..`"));
    let request = service.requests().pop().unwrap();
    assert_eq!(request.target, "/a/%40h%2F%3F%26%23%22%0A%C3%A9?q=%40h%2F%3F%26%23%22%0A%C3%A9");
    assert_eq!((&*request.method, &*request.headers["x-name"]), ("POST", "@h/?&#\"%0A%C3%A9"));
    assert_eq!(request.json(), json!({"q": ["@h/?&#\"\né"]}));
}

fn around(stage: Json) -> Sandbox {
    let sandbox = Sandbox::new();
    let origin = json!({"type": "file_origin", "path": "in.csv", "sensitive": "ssn"});
    let remover = json!({"type": "field_remover", "fields": ["ssn"]});
    let destination = json!({"name": "write", "type": "file_destination", "path": "out/", "format": "jsonl"});
    sandbox
        .write("in.csv", "id,ssn\n1,901-22-3333\n")
        .pipeline(json!({"stages": [origin, stage, remover, destination]}));
    sandbox
}

#[test]
fn a_record_cannot_choose_the_host() {
    let service = Service::start(|_| Reply::status(404));
    around(lookup(&service, "${record:value('/id')}", json!({})))
        .subcommand(&["validate", "p.json"])
        .exits(2, &["part of the host"]);
}

#[test]
fn a_tagged_value_is_sent_only_in_prod() {
    let service = Service::start(|_| Reply::json(json!({"name": "x"})));
    let ssn = "${str:trim(record:value('/ssn'))}";
    for (path, settings) in [
        (&*format!("/{ssn}"), json!({})),
        ("/", json!({"headers": {"X-Id": ssn}})),
        ("/", json!({"body": [ssn]})),
    ] {
        let (sandbox, before) = (around(lookup(&service, path, settings)), service.requests().len());
        sandbox.run(&[]).fails(&["ssn"]);
        sandbox.subcommand(&["preview", "p.json"]);
        assert_eq!(service.requests().len(), before);
        sandbox.run(&["--env", "PROD"]).succeeds();
        assert_eq!(service.requests().len(), before + 1);
    }
}

#[test]
fn a_test_case_stands_in_for_the_service() {
    let service = Service::start(|_| Reply::json(json!({"name": "real"})));
    let sandbox = around(lookup(&service, "/${record:value('/id')}", json!({"name": "ask"})));
    let given = json!({"file_origin": [{"id": 1, "ssn": "x"}], "ask": [{"url": "/1", "response": {"name": "given"}}]});
    let case = json!({"name": "a", "given": given, "expect": {"write": [{"id": 1, "name": "given"}]}});
    sandbox.write("p.test.json", json!({"cases": [case]}).to_string());
    sandbox.subcommand(&["test", "p.test.json"]).succeeds();
    assert!(service.requests().is_empty());
    assert!(sandbox.subcommand(&["preview", "p.json"]).succeeds().stdout.contains("real"));
}

#[test]
fn a_field_that_holds_a_sensitive_one_is_sensitive_too() {
    let service = Service::start(|_| Reply::json(json!({"user": {"ssn": "901-22-3333", "city": "Cork"}})));
    let fetching = |path| {
        around(lookup(
            &service,
            "/",
            json!({"fetch": {"ssn": "/user/ssn", "other": path}, "sensitive": "ssn"}),
        ))
    };
    fetching("/user/city").run(&[]).succeeds();
    for path in ["/", "user"] {
        fetching(path).run(&[]).fails(&["unmasked", "other"]);
    }
}

#[test]
fn a_split_does_not_take_one_page_for_all_the_matches() {
    let service = Service::start(|_| Reply::json(json!({"data": [{"name": "a"}], "has_more": true})));
    around(lookup(&service, "/", json!({"records": "data", "on_multiple": "split"})))
        .run(&[])
        .fails(&["further pages"]);
}

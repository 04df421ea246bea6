use super::*;

fn sending(service: &Service, input: &str, settings: Json) -> Sandbox {
    let sandbox = Sandbox::new();
    let destination =
        with(&json!({"name": "send", "type": "http_destination", "url": service.url}), settings);
    let stages = json!([{"type": "file_origin", "path": "in.csv"}, destination]);
    sandbox
        .write("in.csv", input)
        .pipeline(json!({"errors": {"path": "bad/"}, "network": {"retries": 1}, "stages": stages}));
    sandbox
}

fn keys(service: &Service) -> Vec<String> {
    service.requests().iter().map(|request| request.headers["idempotency-key"].clone()).collect()
}

#[test]
fn a_request_has_one_key_in_every_attempt_and_another_in_the_next_run() {
    let service =
        Service::start(|request| Reply::status(if (1..3).contains(&request.index) { 503 } else { 201 }));
    let sandbox = sending(&service, "id\n1\n2\n", json!({}));
    sandbox.run(&[]).fails(&["503"]);
    assert_eq!(sandbox.run(&[]).succeeds().stage("send")["out"], 2);
    sandbox.write("in.csv", "id\n3\n").run(&[]).succeeds();
    let ids: Vec<_> = service.requests().iter().map(|request| request.json()["id"].clone()).collect();
    assert_eq!(ids, ["1", "2", "2", "2", "3"]);
    let keys = keys(&service);
    let firsts: Vec<_> = keys.iter().map(|key| keys.iter().position(|other| other == key).unwrap()).collect();
    assert_eq!(firsts, [0, 1, 1, 1, 4]);
}

#[test]
fn only_the_refused_record_of_a_list_is_rejected() {
    let is_refused = |request: &Request| request.body.contains("\"3\"");
    let service = Service::start(move |request| Reply::status(if is_refused(request) { 422 } else { 200 }));
    let sandbox = sending(&service, "id\n1\n2\n3\n4\n5\n", json!({"batch": 4, "under": "rows"}));
    let run = sandbox.run(&[]).succeeds();
    assert_eq!([&run.stage("send")["out"], &run.stage("send")["rejected"]], [4, 1]);
    let taken: Vec<_> = service
        .requests()
        .iter()
        .filter(|request| !is_refused(request))
        .map(|request| request.json()["rows"].clone())
        .collect();
    assert_eq!(json!(taken), json!([[{"id": "1"}, {"id": "2"}], [{"id": "4"}], [{"id": "5"}]]));
    let rejects = sandbox.records("bad");
    assert!(rejects.len() == 1 && rejects[0].to_string().contains("422"), "{rejects:?}");
    assert_eq!(rejects[0]["record"], json!({"id": "3"}));
}

#[test]
fn an_answer_about_the_settings_stops_the_run_and_rejects_nothing() {
    for status in [301, 401, 404, 405] {
        let service = Service::start(move |request| {
            Reply::status(if request.index == 0 { status } else { 200 }).header("location", "/b")
        });
        let sandbox = sending(&service, "id\n1\n", json!({}));
        sandbox.run(&[]).fails(&[&status.to_string()]);
        assert_eq!(sandbox.run(&[]).succeeds().stage("send")["out"], 1);
        assert_eq!((service.requests().len(), sandbox.records("bad").len()), (2, 0));
    }
}

#[test]
fn a_record_can_choose_the_path_and_a_preview_sends_nothing() {
    let service = Service::start(|_| Reply::status(204));
    let url = format!("{}/a/${{record:value('/id')}}", service.url);
    let sandbox = sending(&service, "id\nx y\n..\nz\n", json!({"url": url, "method": "PUT"}));
    sandbox.subcommand(&["preview", "p.json"]).succeeds();
    assert_eq!(sandbox.run(&[]).succeeds().stage("send")["rejected"], 1);
    assert_eq!(service.targets(), ["/a/x%20y", "/a/z"]);
}

#[test]
fn another_batch_goes_on_at_the_same_record() {
    for (batch, rest) in [(1, "3,4,5,6"), (3, "34,56"), (100, "34,56")] {
        let service = Service::start(|request| {
            Reply::status([422, 200, 422, 503, 503].get(request.index).copied().unwrap_or(200))
        });
        let input = numbered_csv(1..=6);
        let sandbox = sending(&service, &input, json!({"batch": 2}));
        sandbox.run(&[]).fails(&["503"]);
        sandbox.write("p.json", sending(&service, &input, json!({"batch": batch})).read("p.json"));
        sandbox.run(&[]).succeeds();
        let ids = |request: &Request| {
            request.json().as_array().unwrap().iter().map(|record| record["id"].as_str().unwrap()).collect()
        };
        assert_eq!(service.requests()[5..].iter().map(ids).collect::<Vec<String>>().join(","), rest);
        assert_eq!(keys(&service)[4] == keys(&service)[5], batch > 1);
        assert_eq!(sandbox.records("bad")[0]["record"]["id"], "2");
    }
}

#[test]
fn a_replay_does_not_put_an_old_record_over_a_newer_one() {
    let service = Service::start(|request| Reply::status(if request.index == 0 { 409 } else { 200 }));
    let url = format!("{}/${{record:value('/id')}}", service.url);
    let sandbox = sending(&service, "id,v\n1,old\n1,new\n", json!({"url": url, "method": "PUT"}));
    sandbox.run(&[]).succeeds();
    sandbox.subcommand(&["errors", "p.json", "--replay"]).exits(1, &["a later record may have the same key"]);
    assert_eq!(service.requests().pop().unwrap().json()["v"], "new");
}

#[test]
fn a_token_in_the_path_is_not_shown_or_saved() {
    let (service, token) = (Service::start(|_| Reply::status(503)), "Xy7aBcDeFgHiJkLmNoPqRsTu");
    let sandbox = sending(&service, "id\n1\n", json!({"url": format!("{}/hooks/{token}", service.url)}));
    credentials::assert_hidden(token, &sandbox, &sandbox.run(&["--verbose"]).fails(&["/hooks/***"]));
}

#[test]
fn a_failure_in_the_body_of_a_success_is_no_delivery() {
    let service = Service::start(|request| match request.body.contains("bad") {
        true => Reply::json(json!({"ok": false})),
        false => Reply::json(request.json()),
    });
    let input = "id,error\nbad,x\ngood,x\n";
    let run = sending(&service, input, json!({})).run(&[]).succeeds();
    assert_eq!([&run.stage("send")["out"], &run.stage("send")["rejected"]], [1, 1]);
    sending(&service, input, json!({"batch": 2})).run(&[]).fails(&["a failure under `ok`", "`batch` to 1"]);
}

#[test]
fn input_that_a_service_has_had_is_sent_again_only_on_request() {
    for (incremental, flags) in [(false, &[][..]), (true, &["--full"])] {
        let (service, sandbox) = (Service::start(|_| Reply::status(201)), Sandbox::new());
        sandbox.write("in.csv", numbered_csv(1..3)).pipeline(json!({"stages": [
            {"type": "file_origin", "path": "in.csv", "incremental": incremental},
            {"type": "http_destination", "url": service.url},
        ]}));
        sandbox.run(&["--metrics-file", "m.prom"]).succeeds();
        let is_count = |line: &str| {
            line.starts_with("pipeline_records_out") && line.ends_with("\"http_destination\"} 2")
        };
        assert!(sandbox.read("m.prom").lines().any(is_count), "{}", sandbox.read("m.prom"));
        sandbox.run(flags).fails(&["would be sent twice", "--append"]);
        sandbox.run(&[flags, &["--append"]].concat()).succeeds();
        assert_eq!(service.requests().len(), 4);
    }
}

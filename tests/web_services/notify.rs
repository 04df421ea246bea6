use super::*;

fn notifying(notify: Json) -> Sandbox {
    let sandbox = Sandbox::new();
    let stages =
        json!([{"type": "file_origin", "path": "in.csv"}, {"type": "file_destination", "path": "out.csv"}]);
    sandbox.pipeline(json!({"name": "daily", "notify": notify, "stages": stages}));
    sandbox
}

#[test]
fn only_a_failure_is_told_by_default_and_without_values() {
    let service = Service::start(|_| Reply::status(200));
    let sandbox = notifying(json!({"url": service.url}));
    sandbox.run(&[]).fails(&["in.csv"]);
    sandbox.write("in.csv", "a\n1\n").run(&[]).succeeds();
    let [request] = &service.requests()[..] else { panic!("{:?}", service.requests()) };
    assert_eq!([&request.json()["pipeline"], &request.json()["status"]], ["daily", "failed"]);
    assert!(!request.body.contains("in.csv"), "{}", request.body);
}

#[test]
fn a_failure_to_notify_shows_only_the_host_and_does_not_fail_the_run() {
    let service = Service::start(|_| Reply::status(410));
    let sandbox = notifying(json!({"url": format!("{}/hook/T0KEN", service.url), "on": "success"}));
    let run = sandbox
        .write("in.csv", "a\n1\n2\n")
        .run(&["--verbose"])
        .succeeds()
        .says(&["could not notify", "410"]);
    assert!(!run.stderr.contains("T0KEN"), "{}", run.stderr);
    assert_eq!(service.requests()[0].json()["delivered"], 2);
}

#[test]
fn a_job_tells_of_its_steps() {
    let service = Service::start(|_| Reply::status(200));
    let sandbox = notifying(Json::Null);
    let steps = json!([{"name": "load", "pipeline": "p.json"}, {"name": "fail", "command": ["false"]}]);
    sandbox
        .write("in.csv", "a\n1\n")
        .write("j.json", json!({"notify": {"url": service.url}, "steps": steps}).to_string());
    sandbox.run_file("j.json", &[]).fails(&["fail"]);
    let message = service.requests()[0].json();
    assert_eq!(
        [&message["status"], &message["steps"][0]["status"], &message["steps"][1]["name"]],
        ["failed", "succeeded", "fail"]
    );
    assert_eq!(message["steps"][0]["read"], 1);
}

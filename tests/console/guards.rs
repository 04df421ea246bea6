//! Who may ask, and which files they may ask for.

use std::{fs, os::unix::fs::symlink};

use super::{PEOPLE, people};
use crate::harness::{console::Console, *};

const ACTIONS: [&str; 10] =
    ["session", "open", "check", "preview", "save", "enter", "start", "stop", "progress", "history"];

#[test]
fn every_action_needs_the_token_of_this_console() {
    let sandbox = people();
    let (console, other) = (Console::start(&sandbox, &["site"]), Console::start(&sandbox, &["site"]));
    let host = console.host();
    let wrong = ["", &other.token, &console.token[1..]].map(|token| format!("Bearer {token}"));
    for request in ACTIONS.map(|action| format!("POST /api/{action}")) {
        let send = |headers: &[(&str, &str)]| http::send(console.port, &request, headers, "{}").unwrap();
        send(&[("Host", &host)]).is_refused(401, "use the link");
        for credentials in &wrong {
            send(&[("Host", &host), ("Authorization", credentials)]).is_refused(401, "use the link");
        }
    }
    assert_eq!(console.ask("session", json!({})).succeeds()["environment"], "DEV");
}

#[test]
fn another_host_or_origin_is_refused_even_with_the_token() {
    let sandbox = people();
    let console = Console::start(&sandbox, &["site"]);
    let (port, own, credentials) = (console.port, console.host(), format!("Bearer {}", console.token));
    let send = |request: &str, headers: &[(&str, &str)]| {
        http::send(port, request, &[headers, &[("Authorization", &credentials)]].concat(), "{}").unwrap()
    };
    for request in ["GET /", "POST /api/session"] {
        for host in [&format!("other.test:{port}"), &format!("localhost.other.test:{port}"), "127.0.0.1", ""]
        {
            send(request, &[("Host", host)]).is_refused(403, "answers only at");
        }
        for origin in ["http://other.test", "null", "http://127.0.0.1:1", &format!("http://{own}.other.test")]
        {
            send(request, &[("Host", &own), ("Origin", origin)]).is_refused(403, "only its own page");
        }
        for host in [&own, &format!("localhost:{port}")] {
            assert_eq!(send(request, &[("Host", host), ("Origin", &format!("http://{host}"))]).status, 200);
        }
    }
}

#[test]
fn it_listens_on_loopback_alone() {
    let sandbox = people();
    let console = Console::start(&sandbox, &["site"]);
    let port = format!(":{:04X}", console.port);
    // The table may change while it is read, and so lack a row.
    wait_until("its socket is listed", || {
        let sockets = fs::read_to_string("/proc/net/tcp").unwrap();
        let mut rows = sockets.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        let listening = rows.find(|row| row[1].ends_with(&port) && row[3] == "0A");
        listening.inspect(|row| assert_eq!(row[1], format!("0100007F{port}"))).is_some()
    });
    sandbox
        .subcommand(&["ui", "site", "--port", &console.port.to_string()])
        .fails(&["give --port a free port"]);
}

#[test]
fn the_page_comes_whole_from_the_binary_and_nothing_else_does() {
    let sandbox = people();
    let console = Console::start(&sandbox, &["site"]);
    let get = |path: &str| {
        http::send(console.port, &format!("GET {path}"), &[("Host", &console.host())], "").unwrap()
    };
    let files = fs::read_dir(repository("console/page")).unwrap().map(Result::unwrap);
    let files: Vec<_> = files.filter(|file| file.file_name() != "types.js").collect();
    assert!(!files.is_empty());
    for file in files {
        let name = file.file_name().into_string().unwrap();
        assert!(get(&format!("/{name}")).body == fs::read_to_string(file.path()).unwrap(), "{name}");
    }
    assert!(
        get("/")
            .header("content-security-policy")
            .unwrap()
            .starts_with("default-src 'none'; script-src 'self';")
    );
    for path in ["/people.json", "/site/people.json", "/../in/a.csv", "/%2e%2e/in/a.csv"] {
        assert_eq!(get(path).status, 404, "{path}");
    }
}

#[test]
fn no_pipeline_outside_the_folder_is_listed_read_saved_or_run() {
    let sandbox = people();
    sandbox
        .write("site-2/other.json", PEOPLE)
        .write("site/data.json", "[1]")
        .write("site/sub/inner.json", PEOPLE);
    symlink("../site-2/other.json", sandbox.path("site/link.json")).unwrap();
    symlink("../site-2", sandbox.path("site/door")).unwrap();
    let console = Console::start(&sandbox, &["site"]);
    assert_eq!(
        console.ask("session", json!({})).succeeds()["files"],
        json!([{"name": "people.json", "kind": "pipeline"}, {"name": "sub/inner.json", "kind": "pipeline"}])
    );

    // The texts are the same, so this version would fit the other file too.
    let mut file = console.open("people.json");
    file.draft["name"] = "changed".into();
    let absolute = sandbox.path("site-2/other.json");
    let outside = ["../site-2/other.json", "sub/../../site-2/other.json", "link.json", "door/other.json"];
    for name in outside.into_iter().chain([absolute.to_str().unwrap(), "data.json", "none.json"]) {
        for action in ["open", "check", "preview", "save", "start", "history"] {
            file.ask_with(action, json!({"file": name})).is_refused(404, "no such pipeline");
        }
    }
    assert_eq!(sandbox.read("site-2/other.json"), PEOPLE);
    sandbox.subcommand(&["ui", "site/link.json"]).exits(2, &["no link out of its folder"]);
}

#[test]
fn a_console_for_one_file_serves_no_other() {
    let sandbox = people();
    let console = Console::start(sandbox.write("site/other.json", PEOPLE), &["site/people.json"]);
    let session = console.ask("session", json!({})).succeeds();
    assert_eq!(session["files"], json!([{"name": "people.json", "kind": "pipeline"}]));
    console.ask("open", json!({"file": "other.json"})).is_refused(404, "no such pipeline");
}

#[test]
fn a_draft_names_no_script_outside_the_folder() {
    let sandbox = people();
    sandbox.write("outer.rhai", "record.greeting = 1;").write("site/inner.rhai", "record.greeting = 2;");
    symlink("../outer.rhai", sandbox.path("site/link.rhai")).unwrap();
    let console = Console::start(&sandbox, &["site"]);
    let mut file = console.open("people.json");
    let mut problems_with = |script: &str| {
        file.draft["stages"][2] = json!({"name": "greet", "type": "script", "file": script});
        file.ask("check").succeeds()["problems"].take()
    };
    assert_eq!(problems_with("inner.rhai"), json!([]));
    for script in ["../outer.rhai", "link.rhai", "${'..'}/outer.rhai"] {
        assert_eq!(problems_with(script)[0]["path"], json!(["stages", "2", "file"]), "{script}");
    }
    file.ask("save").is_refused(422, "in the console's folder");
}

#[test]
fn a_malformed_request_is_refused_and_the_console_goes_on() {
    let sandbox = people();
    let console = Console::start(&sandbox, &["site"]);
    let file = console.open("people.json");
    console.ask("open", json!({"file": 1})).is_refused(400, "malformed");
    console.ask("erase", json!({})).is_refused(404, "no such action");
    file.ask_with("save", json!({"draft": "{"})).is_refused(422, "a draft is");
    for draft in [r#"{"stages": 1}"#, r#"{"stages": [1, {"type": []}], "parameters": [], "environments": 2}"#]
    {
        assert_eq!(
            file.ask_with("check", json!({"draft": draft})).succeeds()["problems"][0]["is_error"],
            true
        );
    }
    assert_eq!(file.ask("check").succeeds()["problems"], json!([]));
}

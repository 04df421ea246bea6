//! Plain text and logs.

use crate::harness::*;

fn read(input: &str, settings: Json) -> Transformed {
    transform_with(input, with(&json!({"path": "in.log"}), settings), json!([]))
}

#[test]
fn each_line_of_text_is_a_record_even_if_it_is_empty() {
    let expected = json!([{"text": "a,\"b"}, {"text": ""}, {"text": " c"}]);
    for input in ["a,\"b\n\n c", "\u{feff}a,\"b\r\n\r\n c\r\n", "a,\"b\r\r c\r"] {
        assert_eq!(read(input, json!({"format": "text"})).records, expected);
    }
}

#[test]
fn the_usual_layouts_are_split_into_fields() {
    let access = r#"10.0.0.1 - ann [10/Oct/2024:13:55:36 -0700] "GET /\"a HTTP/1.1" 200 - "-" "curl/8""#;
    let result = read(&format!("{access}\nnot a request\n"), json!({"layout": "apache_combined"}));
    assert_eq!(
        result.records,
        json!([{"host": "10.0.0.1", "identity": null, "user": "ann", "time": "10/Oct/2024:13:55:36 -0700",
            "request": r#"GET /\"a HTTP/1.1"#, "status": "200", "bytes": null, "referer": null, "agent": "curl/8"}])
    );
    assert!(result.causes()[0].starts_with("2: "));
    assert_eq!(
        read("Jan  2 03:04:05 db sshd[7]: closed\n", json!({"layout": "syslog"})).records,
        json!([{"priority": null, "time": "Jan  2 03:04:05", "host": "db", "program": "sshd", "pid": "7", "message": "closed"}])
    );
    let modern =
        read(r#"<34>1 2024-01-02T03:04:05Z db su - ID47 [a b="]"] failed"#, json!({"layout": "syslog_5424"}));
    assert_eq!([&modern.records[0]["data"], &modern.records[0]["message"]], [r#"[a b="]"]"#, "failed"]);
}

#[test]
fn a_record_may_have_several_lines() {
    let settings = json!({"pattern": r"(?<level>[A-Z]+) (?<message>.*)", "record_start": "[A-Z]+ "});
    assert_eq!(
        read("ERROR failed\r\n  at a\r\n\r\n  at b\r\nINFO done\r\n", settings).records,
        json!([{"level": "ERROR", "message": "failed\n  at a\n\n  at b"}, {"level": "INFO", "message": "done"}])
    );
}

#[test]
fn a_log_that_grows_gives_only_its_new_lines() {
    let sandbox = Sandbox::new();
    sandbox.pipeline(json!({"stages": [
        {"type": "file_origin", "path": "in.log", "pattern": r"(?<n>\d+)", "incremental": true},
        {"type": "file_destination", "path": "out/", "format": "text", "field": "n"},
    ]}));
    for content in ["1\n", "1\n2\n"] {
        sandbox.write("in.log", content).run(&[]).succeeds();
    }
    let mut parts: Vec<_> =
        sandbox.files("out").iter().map(|part| std::fs::read_to_string(part).unwrap()).collect();
    parts.sort();
    assert_eq!(parts, ["1\n", "2\n"]);
}

#[test]
fn a_record_that_has_grown_is_not_split() {
    let sandbox = Sandbox::new();
    sandbox.pipeline(json!({"stages": [
        {"type": "file_origin", "path": "in.log", "record_start": r"\d", "incremental": true},
        {"type": "file_destination", "path": "out/", "format": "jsonl"},
    ]}));
    sandbox.write("in.log", "1\n a\n").run(&[]).succeeds();
    sandbox.write("in.log", "1\n a\n2\n").run(&[]).succeeds();
    sandbox.write("in.log", "1\n a\n2\n b\n").run(&[]).fails(&["has changed"]);
    assert_eq!(sandbox.records("out").len(), 2);
}

#[test]
fn a_rotated_log_gives_each_line_once() {
    let sandbox = Sandbox::new();
    sandbox.pipeline(json!({"stages": [
        {"type": "file_origin", "path": "in/app*", "format": "text", "incremental": true},
        {"type": "file_destination", "path": "out/", "format": "jsonl"},
    ]}));
    let rename = |from: &str, to: &str| std::fs::rename(sandbox.path(from), sandbox.path(to)).unwrap();
    let has = |expected: &str| {
        sandbox.run(&[]).succeeds();
        let mut lines: Vec<_> =
            sandbox.records("out").iter().map(|record| record["text"].as_str().unwrap().to_owned()).collect();
        lines.sort();
        assert_eq!(lines.concat(), expected);
    };
    sandbox.write("in/app.log", "a\n");
    has("a");
    sandbox.write("in/app.log", "a\nb\n");
    rename("in/app.log", "in/app.log.1");
    has("ab");
    sandbox.write("in/app.log", "c\n");
    has("abc");
    // Each file takes the name of the one before it, and the oldest is compressed.
    sandbox
        .write("in/app.log.2.gz", packing::gzipped(b"a\nb\n"))
        .write("in/app.log.1", "c\nd\n")
        .write("in/app.log", "e\n");
    has("abcde");
    sandbox.write("in/app-20240102.log", "e\nf\n").write("in/app.log", "");
    has("abcdef");
    sandbox.write("in/app.log", "g\n");
    has("abcdefg");
    // A run may fall between a rotation's copy and its truncation, or while the copy is compressed.
    sandbox.write("in/app.log", "g\nh\n").write("in/app.log.3", "g\nh\n").run(&[]).fails(&["being rotated"]);
    sandbox
        .write("in/app.log", "")
        .write("in/app.log.3.gz", packing::gzipped(b"g\nh\n"))
        .run(&[])
        .fails(&["being rotated"]);
    std::fs::remove_file(sandbox.path("in/app.log.3")).unwrap();
    has("abcdefgh");
}

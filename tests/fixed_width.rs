//! Fixed-width files, and COBOL's copybooks.

use crate::harness::*;

const COPYBOOK: &str = "\
000100* Accounts and their postings.
000200 01  ENTRY-RECORD.                                                ACCT0001
000300     05  KIND            PIC X.
000400         88  IS-ACCOUNT  VALUE 'A'.
000500     05  ACCOUNT.
000600         10  OWNER-NAME  PIC X(4) VALUE 'A. B'.
000700         10  BALANCE     PIC S9(3)V99
000800                         USAGE IS COMP-3.
000900     05  POSTING REDEFINES ACCOUNT.
001000         10  AMOUNT      PIC S9V9 OCCURS 2 TIMES.
001100         10  FILLER      PIC X.
001200         10  DAYS        PIC S9(4) COMP.
";
const RECORDS: [&[u8]; 2] = [b"\xc1\xe9\x96\x53\x40\x12\x34\x5d", b"\xd7\xf1\xc5\xf2\xd0\x40\xff\xfe"];

fn mainframe() -> Json {
    let types = json!({"ACCOUNT": {"when": {"KIND": "A"}}, "POSTING": {"when": {"KIND": "P"}}});
    json!({"format": "fixed", "copybook": "entry.cpy", "encoding": "cp037", "record_types": types})
}

fn copy(sandbox: &Sandbox, from: (&str, &Json), to: (&str, &Json)) -> Finished {
    let stage =
        |kind: &str, (path, settings): (&str, &Json)| with(settings, json!({"type": kind, "path": path}));
    let stages = [stage("file_origin", from), stage("file_destination", to)];
    sandbox
        .write("entry.cpy", COPYBOOK)
        .pipeline(json!({"errors": {"path": "bad/"}, "stages": stages}))
        .run(&[])
}

#[test]
fn a_mainframes_file_is_read_and_written_byte_for_byte() {
    let described = RECORDS.map(|record| [b"\0\x0c\0\0", record].concat());
    for (framing, bytes) in [("fixed", RECORDS.concat()), ("rdw", described.concat())] {
        let (sandbox, settings) = (Sandbox::new(), with(&mainframe(), json!({"framing": framing})));
        copy(sandbox.write("in", &bytes), ("in", &settings), ("a.jsonl", &json!({}))).succeeds();
        assert_eq!(
            sandbox.read("a.jsonl"),
            concat!(
                r#"{"record_type":"ACCOUNT","KIND":"A","OWNER_NAME":"Zoë","BALANCE":-123.45}"#,
                "\n",
                r#"{"record_type":"POSTING","KIND":"P","AMOUNT_1":1.5,"AMOUNT_2":-2.0,"DAYS":-2}"#,
                "\n"
            )
        );
        copy(&sandbox, ("a.jsonl", &json!({})), ("out", &settings)).succeeds();
        assert_eq!(std::fs::read(sandbox.path("out")).unwrap(), bytes);
        copy(sandbox.write("in", &bytes[..bytes.len() - 1]), ("in", &settings), ("a.jsonl", &json!({})))
            .fails(&["record 2", "binary mode"]);
    }
}

#[test]
fn a_bad_number_or_an_unknown_type_costs_one_record() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "in",
        [b"\xc1\x40\x40\x40\x40\x1a\x34\x5c", b"\xe7\x40\x40\x40\x40\x40\x40\x40", RECORDS[1]].concat(),
    );
    copy(&sandbox, ("in", &mainframe()), ("out/a.jsonl", &json!({}))).succeeds();
    assert_eq!(sandbox.records("out").len(), 1);
    let rejects = sandbox.read_all("bad");
    assert!(rejects.contains("`BALANCE`, at position 6") && rejects.contains("`record_types`"), "{rejects}");
}

#[test]
fn a_copybook_that_leaves_a_doubt_is_refused() {
    for (copybook, phrase) in [
        (COPYBOOK, "ACCOUNT and POSTING"),
        ("01 R.\n05 N PIC 9.\n05 A PIC X OCCURS 1 TO 9 DEPENDING ON M.", "line 3: M is no whole number"),
        ("01 R.\n05 N PIC S9(4) COMP SYNC.", "SYNC"),
        ("01 R.\n05 N COMP-2.", "COMP-2"),
        ("01 R.\n05 G OCCURS 99999.\n10 N PIC X OCCURS 99999.", "more than"),
    ] {
        let sandbox = Sandbox::new();
        let settings = json!({"format": "fixed", "copybook": "other.cpy"});
        copy(sandbox.write("other.cpy", copybook), ("in", &settings), ("a.csv", &json!({})))
            .exits(2, &[phrase]);
    }
}

fn lines() -> Json {
    let fields = json!([{"name": "name", "width": 4}, {"name": "price", "start": 6, "width": 4, "type": "zoned", "scale": 2}, {"name": "n", "width": 3}]);
    json!({"format": "fixed", "fields": fields})
}

#[test]
fn lines_are_cut_by_characters_or_bytes_and_one_of_another_length_is_rejected() {
    let input = "Zoë  0150  7\r\nZoë 015J  8\r\n\r\n            \r\nBo   0150 1\r\nBo   0150  1x\r\n";
    // The file is named `in.csv`, and `fields` alone says that it is none.
    let result = transform_with(input, json!({"fields": lines()["fields"]}), json!([]));
    let expected = r#"[{"name":"Zoë","price":1.50,"n":"7"},{"name":"Zoë","price":-1.51,"n":"8"},{"name":null,"price":null,"n":null}]"#;
    assert_eq!(result.records, exact(expected));
    assert!(
        result.causes()[0].starts_with("5: ")
            && result.causes()[0].contains("short_lines")
            && result.causes().len() == 2
    );
    let trimmed =
        transform_with("Bo   0150\nBo   01\n", with(&lines(), json!({"short_lines": true})), json!([]));
    assert_eq!(
        (&trimmed.records, trimmed.rejects.len()),
        (&exact(r#"[{"name":"Bo","price":1.50,"n":null}]"#), 1)
    );
}

#[test]
fn a_value_that_does_not_fit_is_rejected_and_never_cut() {
    let sandbox = Sandbox::new();
    let misfits = [
        json!({"name": "Annie"}),
        json!({"price": 100}),
        json!({"price": 0.125}),
        json!({"price": -1}),
        json!({"name": "a\n"}),
    ];
    let input: String = [json!({"name": "Zoë", "price": 1.5, "n": 7})]
        .iter()
        .chain(&misfits)
        .map(|record| format!("{record}\n"))
        .collect();
    copy(sandbox.write("in.jsonl", input), ("in.jsonl", &json!({})), ("out", &lines())).succeeds();
    assert_eq!(
        (sandbox.read("out").as_str(), sandbox.rejects_without_ids().len()),
        ("Zoë  0150  7\n", misfits.len())
    );
    copy(sandbox.write("in.jsonl", r#"{"nmae":"a"}"#), ("in.jsonl", &json!({})), ("out", &lines()))
        .fails(&["no place", "nmae"]);
}

#[test]
fn a_file_that_would_be_read_out_of_step_is_refused() {
    let settings = json!({"encoding": "cp037", "fields": [{"name": "a", "width": 2}]});
    for (input, phrase) in [(&b"\xf1\xf2\x25\xf3\xf4\x25"[..], "line end"), (b"1234", "ASCII")] {
        copy(Sandbox::new().write("in", input), ("in", &settings), ("a.csv", &json!({}))).fails(&[phrase]);
    }
}

#[test]
fn a_table_has_as_many_occurrences_as_its_counter_says() {
    let sandbox = Sandbox::new();
    let table = "01 R.\n05 N PIC 9.\n05 T OCCURS 0 TO 2 DEPENDING ON N.\n10 M PIC 9.\n10 V PIC X OCCURS 2 DEPENDING M.\n05 Z PIC X.\n";
    let reading = |settings: Json| {
        let origin = with(&json!({"type": "file_origin", "path": "a.dat", "copybook": "r.cpy"}), settings);
        let stages = json!([origin, {"type": "file_destination", "path": "a.csv"}]);
        sandbox.write("r.cpy", table).pipeline(json!({"errors": {"path": "bad/"}, "stages": stages})).run(&[])
    };
    reading(json!({})).exits(2, &["set `variable_occurs`"]);
    let expected = "N,M_1,V_1_1,V_1_2,M_2,V_2_1,V_2_2,Z\n0,,,,,,,z\n2,1,a,,2,b,c,z\n";
    for (lines, is_variable) in [("0z\n21a2bcz\n3z\n", true), ("0??????z\n21a?2bcz\n0z\n", false)] {
        sandbox.write("a.dat", lines);
        assert_eq!(reading(json!({"variable_occurs": is_variable})).succeeds().report["rejected"], 1);
        assert_eq!(sandbox.read("a.csv"), expected);
    }
}

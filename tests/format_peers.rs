//! Avro, XML and workbooks, against libraries that others have written.

use crate::harness::*;

/// Runs a function of `format_peers.py` in the sandbox. It asserts what it reads.
#[track_caller]
fn peer(sandbox: &Sandbox, arguments: &[&str]) {
    let mut command = std::process::Command::new(server_setting("PIPELINE_TEST_PEERS"));
    command.arg(repository("tests/format_peers.py")).args(arguments).current_dir(sandbox.path(""));
    Finished::without_report(command.output().unwrap()).succeeds();
}

fn copy(sandbox: &Sandbox, from: Json, to: Json) -> Finished {
    let stages =
        [with(&from, json!({"type": "file_origin"})), with(&to, json!({"type": "file_destination"}))];
    sandbox.pipeline(json!({"errors": {"path": "bad/"}, "stages": stages})).run(&["--batch-rows", "1"])
}

#[test]
#[ignore = "needs fastavro"]
fn extra_every_type_of_avro_goes_both_ways() {
    let sandbox = Sandbox::new();
    for (codec, compression) in [("null", "none"), ("deflate", "gzip"), ("snappy", "none")] {
        peer(&sandbox, &["write_avro", codec]);
        let output = json!({"path": "out.avro", "compression": compression});
        copy(&sandbox, json!({"path": "in.avro"}), output.clone()).succeeds();
        peer(&sandbox, &["read_avro"]);
        copy(&sandbox, json!({"path": "in.avro"}), with(&output, json!({"schema": "in.avsc"}))).succeeds();
        peer(&sandbox, &["read_avro"]);
    }
    copy(&sandbox, json!({"path": "in.avro"}), json!({"path": "out/a.jsonl"})).succeeds();
    let first = &sandbox.records("out")[0];
    assert_eq!(
        json!([first["price"], first["day"], first["clock"], first["local"], first["ratio"], first["chain"]]),
        exact(
            r#"[-12.30,"1969-12-31","23:59:59.999","2024-02-29 01:02:03.000004",0.5,{"next":{"next":null}}]"#
        )
    );
    let whole = std::fs::read(sandbox.path("in.avro")).unwrap();
    copy(
        sandbox.write("in.avro", &whole[..whole.len() - 3]),
        json!({"path": "in.avro"}),
        json!({"path": "a.csv"}),
    )
    .fails(&["cut short"]);
}

#[test]
fn files_of_older_schemas_are_resolved_to_the_readers() {
    let sandbox = Sandbox::new();
    let schema = |fields: Json| json!({"type": "record", "name": "r", "fields": fields});
    let state = |symbols: &[&str]| json!({"name": "state", "type": {"type": "enum", "name": "e", "symbols": symbols, "default": "other"}});
    let old = schema(
        json!([{"name": "no", "type": "int"}, {"name": "gone", "type": "string"}, state(&["open", "odd", "other"])]),
    );
    sandbox.write("in.csv", "no,gone,state\n1,a,odd\nx,a,open\n2,a,shut\n");
    copy(&sandbox, json!({"path": "in.csv"}), json!({"path": "old.avro", "schema": old})).succeeds();
    assert_eq!(sandbox.rejects_without_ids().len(), 2);
    let day = json!({"name": "day", "type": {"type": "int", "logicalType": "date"}, "default": 1});
    let new = schema(
        json!([state(&["other", "open"]), {"name": "id", "aliases": ["no"], "type": ["null", "long"]}, day]),
    );
    copy(&sandbox, json!({"path": "old.avro", "schema": new}), json!({"path": "out/a.jsonl"})).succeeds();
    assert_eq!(sandbox.records("out"), [json!({"state": "other", "id": 1, "day": "1970-01-02"})]);
    let unmet = schema(json!([{"name": "id", "type": "long"}]));
    copy(&sandbox, json!({"path": "old.avro", "schema": unmet}), json!({"path": "a.csv"}))
        .fails(&["`id`", "default"]);
}

#[test]
#[ignore = "needs lxml"]
fn extra_xml_goes_both_ways() {
    let sandbox = Sandbox::new();
    peer(&sandbox, &["write_xml"]);
    copy(&sandbox, json!({"path": "in.xml"}), json!({"path": "out.xml", "namespaces": {"": "urn:a"}}))
        .succeeds();
    peer(&sandbox, &["read_xml"]);
}

#[test]
#[ignore = "needs openpyxl"]
fn extra_a_workbook_has_typed_cells_and_no_formula() {
    let sandbox = Sandbox::new();
    peer(&sandbox, &["write_avro", "null"]);
    copy(&sandbox, json!({"path": "in.avro"}), json!({"path": "out.xlsx", "sheet_by": "suit"})).succeeds();
    peer(&sandbox, &["read_workbook"]);
}

#[test]
#[ignore = "needs openpyxl"]
fn extra_a_number_that_is_shown_with_zeros_keeps_them() {
    let sandbox = Sandbox::new();
    peer(&sandbox, &["write_workbook"]);
    copy(&sandbox, json!({"path": "in.xlsx"}), json!({"path": "out.csv"})).succeeds();
    assert_eq!(sandbox.read("out.csv"), "zip,ssn,price\n00042,012345678,1.5\n");
}

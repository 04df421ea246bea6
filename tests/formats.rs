//! JSON, Parquet and Excel; standard input and output; compressed, rolled and partitioned output.

use std::io::Read;

use crate::harness::*;

const NESTED: &str = concat!(
    r#"{"id":9223372036854775807,"price":0.10,"tags":["a",null],"place":{"city":"Cork","at":{"x":1}}}"#,
    "\n",
    r#"{"id":2,"price":12345678901234567890.12,"tags":[],"place":null,"late":true}"#,
    "\n"
);

fn read(name: &str, input: impl AsRef<[u8]>) -> Transformed {
    transform_with(input, json!({"path": name}), json!([]))
}

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(repository(&format!("tests/cases/{name}"))).unwrap()
}

fn copy(sandbox: &Sandbox, from: &str, mut to: Json, flags: &[&str]) -> Finished {
    to["type"] = "file_destination".into();
    sandbox.pipeline(json!({"stages": [{"type": "file_origin", "path": from}, to]})).run(flags)
}

#[test]
fn json_keeps_every_digit_and_tells_absent_from_null() {
    let sandbox = Sandbox::new();
    sandbox.write("in.jsonl", NESTED);
    for batch_rows in ["1", "100"] {
        for (from, to) in [("in.jsonl", "array.json.gz"), ("array.json.gz", "out.jsonl")] {
            copy(&sandbox, from, json!({"path": to}), &["--batch-rows", batch_rows]).succeeds();
        }
        assert_eq!(sandbox.read("out.jsonl"), NESTED);
    }
}

#[test]
fn json_is_read_however_it_is_laid_out() {
    let expected = json!([{"a": "}\"],\\"}, {"a": [{}]}]);
    for input in [
        format!("{expected:#}"),
        format!("\u{feff}{expected}\r\n"),
        format!("{:#}{:#}", expected[0], expected[1]),
    ] {
        assert_eq!(read("in.json", &input).records, expected, "{input}");
    }
    assert_eq!(read("in.jsonl", format!("{expected:#}")).records, expected);
    assert_eq!(read("in.json", "[]").records, json!([]));
}

#[test]
fn a_bad_json_record_costs_only_itself_but_a_cut_file_fails() {
    let deep = format!("{{\"a\":{}{}}}", "[".repeat(200), "]".repeat(200));
    let result = read("in.jsonl", format!("{{\"a\":1}}\n{{\"a\":\n\n7\n{deep}\n{{\"a\":\"two\"}}"));
    assert_eq!(result.records, json!([{"a": 1}, {"a": "two"}]));
    assert_eq!(
        result
            .rejects
            .iter()
            .map(|reject| format!("{} {}", reject["line"], reject["code"]))
            .collect::<Vec<_>>(),
        [r#"2 "json""#, r#"4 "json""#, r#"5 "too_large""#]
    );
    assert_eq!(read("in.json", "[{\"a\":1},\n3,\n{\"a\":oops}]").rejects.len(), 2);

    for input in [r#"[{"a":1},"#, r#"[{"a":1},{"a":"#, r#"[{"a":1}] x"#] {
        let sandbox = Sandbox::new();
        copy(sandbox.write("in.json", input), "in.json", json!({"path": "out.csv"}), &[])
            .fails(&["in.json: line 1"]);
        assert!(!sandbox.path("out.csv").exists());
    }
}

#[test]
fn a_field_that_appears_late_widens_the_csv() {
    let sandbox = Sandbox::new();
    sandbox.write("in.jsonl", "{\"a\":\"x,\\n\\\"y\"}\n{\"a\":2,\"b\":[1]}\n{\"c\":null}\n");
    for rows in ["1", "100"] {
        copy(&sandbox, "in.jsonl", json!({"path": "out.csv", "null": ""}), &["--commit-rows", rows])
            .succeeds();
        assert_eq!(sandbox.read("out.csv"), "a,b,c\n\"x,\n\"\"y\",,\n2,[1],\n,,\n");
    }
}

#[test]
fn parquet_gets_one_exact_schema_however_its_fields_vary() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "in.jsonl",
        format!("{NESTED}{}", r#"{"id":3,"price":7,"late":"yes","place":{"at":{"y":[1.5]}},"none":{}}"#),
    );
    for rows in ["1", "100"] {
        copy(&sandbox, "in.jsonl", json!({"path": "all.parquet"}), &["--commit-rows", rows]).succeeds();
        let expected = r#"[
            {"id": 9223372036854775807, "price": 0.10, "tags": ["a", null], "place": {"city": "Cork", "at": {"x": 1, "y": null}}, "late": null, "none": null},
            {"id": 2, "price": 12345678901234567890.12, "tags": [], "place": null, "late": "true", "none": null},
            {"id": 3, "price": 7.00, "tags": null, "place": {"city": null, "at": {"x": null, "y": [1.5]}}, "late": "yes", "none": "{}"}]"#;
        assert_eq!(
            read("in.parquet", std::fs::read(sandbox.path("all.parquet")).unwrap()).records,
            exact(expected)
        );
    }
}

#[test]
fn parquet_from_another_writer_is_read_exactly_and_written_back() {
    let expected = r#"{"tiny": -7, "huge": 18446744073709551614, "single": 0.1, "price": 12.50, "wide": "12345678901234567890.00000000000000000001",
        "kind": "a", "day": "0007-03-02", "nanos": "2024-01-31 09:05:00.000000001", "instant": "2024-01-31 09:05:00+00:00",
        "tags": ["x", null], "place": {"city": "Cork", "zip": null}, "counts": {"k": 1}}"#;
    let sandbox = Sandbox::new();
    copy(
        sandbox.write("in.parquet", fixture("types.parquet")),
        "in.parquet",
        json!({"path": "out.parquet", "compression": "gzip"}),
        &[],
    )
    .succeeds();
    for file in ["in.parquet", "out.parquet"] {
        let records = read(file, std::fs::read(sandbox.path(file)).unwrap()).records;
        assert_eq!(records[0], exact(expected));
        assert_eq!(Vec::from_iter(records[1].as_object().unwrap().values()), [&Json::Null; 12]);
    }
    copy(
        sandbox.write("in.parquet", &fixture("types.parquet")[..500]),
        "in.parquet",
        json!({"path": "o.csv"}),
        &[],
    )
    .fails(&["as Parquet"]);
}

#[test]
fn a_workbook_reads_like_its_csv() {
    for name in ["customers.xlsx", "customers.xls"] {
        let result = transform_with(
            fixture(name),
            json!({"path": name}),
            json!([{"type": "type_converter", "fields": {"id": "long"}}]),
        );
        let first = json!({"id": 1, "note": "two\nlines, \"quoted\"", "joined": "2024-01-31", "at": "2024-01-31 09:05:00", "owes": 12.5, "active": true});
        let second =
            json!({"id": "x", "note": "Zoë", "joined": null, "at": "09:05:00", "owes": 0.1, "active": false});
        assert_eq!(
            (&result.records, &result.rejects[0]["record"], &result.rejects[0]["line"]),
            (&json!([first]), &second, &json!(6))
        );
    }
    let sandbox = Sandbox::new();
    copy(sandbox.write("in.xlsx", fixture("two-sheets.xlsx")), "in.xlsx", json!({"path": "o.csv"}), &[])
        .fails(&["`sheet`", "Customers, Notes"]);
    assert_eq!(
        transform_with(
            fixture("two-sheets.xlsx"),
            json!({"path": "in.xlsx", "sheet": "customers"}),
            json!([])
        )
        .records[1]["id"],
        "x"
    );
}

#[test]
fn a_dash_is_standard_input_and_output() {
    let sandbox = Sandbox::new();
    let pipe = |from: &str, to: &str, flags: &[&str]| {
        sandbox.pipeline(json!({"stages": [{"type": "file_origin", "path": from}, {"type": "file_destination", "path": "-", "format": to}]}));
        let mut command = sandbox.command(&[&["run", "p.json"], flags].concat());
        sandbox
            .run_command(command.stdin(std::fs::File::open(sandbox.path("in.csv")).unwrap()))
            .succeeds()
            .stdout
    };
    sandbox.write("in.csv", numbered_csv(1..=5));
    assert_eq!(pipe("-", "csv", &[]), numbered_csv(1..=5));
    assert_eq!(pipe("in.csv", "csv", &["--commit-rows", "2"]), numbered_csv(1..=5));
    assert_eq!(exact(&pipe("-", "json", &["--commit-rows", "2"]))[4], json!({"id": "5", "name": "name 5"}));
    sandbox.write("in.csv", "a,b\n");
    assert_eq!(pipe("-", "csv", &[]), "a,b\n");
}

#[test]
fn parts_roll_by_size_and_are_compressed() {
    let sandbox = Sandbox::new();
    copy(
        sandbox.write("in.csv", numbered_csv(1..=100)),
        "in.csv",
        json!({"path": "out/", "max_file_bytes": 200, "compression": "gzip"}),
        &[],
    )
    .succeeds();
    let mut rows = String::new();
    for file in sandbox.files("out") {
        let mut text = String::new();
        flate2::read::GzDecoder::new(std::fs::File::open(&file).unwrap()).read_to_string(&mut text).unwrap();
        assert!(text.len() <= 200 && file.to_str().unwrap().ends_with(".csv.gz"));
        rows += text.strip_prefix("id,name\n").unwrap();
    }
    assert_eq!((format!("id,name\n{rows}"), sandbox.files("out").len()), (numbered_csv(1..=100), 6));
}

#[test]
fn no_partition_value_escapes_the_folder() {
    let sandbox = Sandbox::new();
    sandbox
        .write("in.csv", format!("id,region\n1,EU\n2,../../up\n3,\n4,EU\n5,/abs\n6,{}\n", "x".repeat(300)));
    let to = json!({"path": "out/", "format": "jsonl", "partition_by": "region", "on_error": "discard"});
    copy(&sandbox, "in.csv", to, &[]).succeeds();
    let folders: Vec<_> = sandbox
        .files("out")
        .iter()
        .map(|file| file.parent().unwrap().strip_prefix(sandbox.path("out")).unwrap().display().to_string())
        .collect();
    assert_eq!(
        folders,
        ["region=%2Fabs", "region=..%2F..%2Fup", "region=EU", "region=__HIVE_DEFAULT_PARTITION__"]
    );
    assert_eq!(sandbox.records("out/region=EU").len(), 2);
}

#[test]
fn formulas_are_defused_only_when_asked() {
    let (sandbox, input) = (Sandbox::new(), "a,b\n=1+1,-5.5\n@x,\"-2+3,\"\n");
    for (defuse, expected) in [(false, input), (true, "a,b\n'=1+1,-5.5\n'@x,\"'-2+3,\"\n")] {
        copy(
            sandbox.write("in.csv", input),
            "in.csv",
            json!({"path": "out.csv", "defuse_formulas": defuse}),
            &[],
        )
        .succeeds();
        assert_eq!(sandbox.read("out.csv"), expected);
    }
}

#[test]
fn every_format_resumes_in_the_middle_of_a_file() {
    for name in ["a.jsonl.zst", "a.json", "a.parquet"] {
        let sandbox = Sandbox::new();
        copy(sandbox.write("in.csv", numbered_csv(1..=3000)), "in.csv", json!({"path": name}), &[])
            .succeeds();
        sandbox.pipeline(json!({"stages": [{"type": "file_origin", "path": name}, {"type": "file_destination", "path": "b.parquet"}]}));
        assert_eq!(crate::commits::interrupt(&sandbox, "TERM"), Some(143));
        sandbox.run(&[]).succeeds().says(&["resuming"]);
        copy(&sandbox, "b.parquet", json!({"path": "out.csv"}), &[]).succeeds();
        assert!(sandbox.read("out.csv") == numbered_csv(1..=3000), "{name}");
    }
}

#[test]
fn a_path_that_names_no_format_to_write_is_refused() {
    let sandbox = Sandbox::new();
    copy(&sandbox, "in.csv", json!({"path": "out.xls"}), &[]).exits(2, &[".xlsx"]);
    copy(&sandbox, "in.csv", json!({"path": "out.bin"}), &[]).exits(2, &["avro, xml, fixed"]);
}

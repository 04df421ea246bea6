//! Every value and every record of a file arrives as it was, or is refused.

use crate::harness::{bucket::Bucket, database::Database, *};

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(repository(&format!("tests/cases/{name}"))).unwrap()
}

fn read(name: &str, input: impl AsRef<[u8]>) -> Transformed {
    transform_with(input, json!({"path": name}), json!([]))
}

fn copy(sandbox: &Sandbox, from: Json, to: Json) -> Finished {
    let stages =
        [with(&json!({"type": "file_origin"}), from), with(&json!({"type": "file_destination"}), to)];
    sandbox.pipeline(json!({"stages": stages})).run(&[])
}

/// Prints the files as CSV.
fn show(sandbox: &Sandbox, path: &str) -> Finished {
    copy(sandbox, json!({"path": path}), json!({"path": "-"}))
}

#[test]
fn a_first_json_line_in_brackets_is_one_bad_record() {
    for first in ["[INFO] start", "[2024-01-31 09:05] up", "[1,2]", "[]", r#"[{"a":0}]"#, "[unclosed"] {
        let result = read("in.jsonl", format!("{first}\n{{\"a\":1}}\n"));
        assert_eq!((result.records, result.rejects.len()), (json!([{"a": 1}]), 1), "{first}");
    }
}

#[test]
fn bare_nan_and_infinity_are_doubles() {
    let input =
        concat!(r#"{"a":NaN,"b":[Infinity,{"c":-Infinity}],"t":"\" NaN"}"#, "\n{NaN:1}\n{\"a\":NaNa}\n");
    let types = json!([{"type": "type_converter", "types": {"string": "bytes"}}]);
    let result = transform_with(input, json!({"path": "in.jsonl"}), types);
    assert_eq!(result.records, json!([{"a": "NaN", "b": ["Infinity", {"c": "-Infinity"}], "t": "IiBOYU4="}]));
    assert_eq!(result.rejects.len(), 2);
}

#[test]
fn a_json_key_that_comes_twice_is_refused_unless_the_last_is_to_count() {
    let input = r#"[{"a":1,"a":2}, {"a":[{"b":1,"\u0062":2}]}, {"a":"09:05 \":\\","b":{"a":3}}]"#;
    let (sound, result) = (json!({"a": "09:05 \":\\", "b": {"a": 3}}), read("in.json", input));
    assert_eq!((&result.records, result.rejects.len()), (&json!([sound]), 2));
    assert!(result.causes()[0].contains(r#""duplicate_keys": "last""#));
    let result = transform_with(input, json!({"path": "in.json", "duplicate_keys": "last"}), json!([]));
    assert_eq!(result.records, json!([{"a": 2}, {"a": [{"b": 2}]}, sound]));
}

#[test]
fn a_closing_ctrl_z_is_passed_over() {
    for (name, input) in [
        ("in.csv", "a,b\r\nx,y\r\n\x1a"),
        ("in.csv", "a,b\r\nx,y\x1a"),
        ("in.json", "[{\"a\":\"x\",\"b\":\"y\"}]\x1a"),
    ] {
        let result = read(name, input);
        assert_eq!((result.records, result.rejects), (json!([{"a": "x", "b": "y"}]), vec![]));
    }
}

#[test]
fn a_record_of_nulls_is_refused_by_csv_or_survives_it() {
    for input in [
        "{\"a\":\"NULL\"}\n{\"a\":null}\n",
        "{\"a\":null,\"b\":null}\n{\"a\":\"\",\"b\":1}\n",
        "{\"a\":\" \",\"b\":\" \"}\n",
    ] {
        let (sandbox, from) = (Sandbox::new(), json!({"path": "in.jsonl"}));
        copy(sandbox.write("in.jsonl", input), from.clone(), json!({"path": "a.csv"}))
            .fails(&["null or blank", "set `null`"]);
        let marked = json!({"path": "a.csv", "null": "NULL"});
        copy(&sandbox, from, marked.clone()).succeeds();
        copy(&sandbox, marked, json!({"path": "out.jsonl"})).succeeds();
        assert_eq!(sandbox.read("out.jsonl"), input.replace('1', "\"1\""));
    }
}

#[test]
fn int96_times_keep_their_years_and_their_nanoseconds_at_any_depth() {
    let (last, first) = ("9999-12-31 23:59:59.999999", "0001-01-01 00:00:00");
    assert_eq!(
        read("in.parquet", fixture("int96.parquet")).records,
        json!([
            {"far": last, "nanos": "2024-01-31 09:05:00.000000001", "nested": {"id": 1, "to": [last, null]}, "by_key": {"k": first}},
            {"far": first, "nanos": "1969-12-31 23:59:59.999999999", "nested": {"id": 2, "to": []}, "by_key": {}},
            {"far": null, "nanos": null, "nested": null, "by_key": null},
        ])
    );
}

#[test]
fn a_duration_keeps_its_unit() {
    assert_eq!(
        read("in.parquet", fixture("durations.parquet")).records,
        json!([{"took": "PT90.5S", "laps": ["PT60S"], "n": 1}, {"took": "PT-0.000001S", "laps": null, "n": 2}])
    );
}

const UUID: &str = "7b1e9c52-80d4-4f6a-a3c8-5e2f90d1b7e4";

#[test]
fn parquet_uuids_and_intervals_are_text_and_no_time_wraps() {
    let result = read("in.parquet", fixture("duckdb.parquet"));
    assert_eq!(result.causes(), ["3: the time is not within a day"]);
    assert_eq!(
        result.records,
        json!([
            {"id": UUID, "ids": ["00000000-0000-0000-0000-0000000000ff"], "span": "P14M2DT3.5S", "clock": "23:59:59"},
            {"id": null, "ids": null, "span": "P0M0DT0S", "clock": null},
        ])
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn parquet_uuids_and_intervals_load_into_columns_of_those_types() {
    let db = Database::postgres();
    db.execute("CREATE TABLE t (id uuid, span interval)");
    let stages = json!([
        {"type": "file_origin", "path": "in.parquet", "on_error": "discard"},
        {"type": "field_remover", "fields": ["ids", "clock"]},
        db.stage("sql_destination", json!({})),
    ]);
    db.sandbox
        .write("in.parquet", fixture("duckdb.parquet"))
        .pipeline(json!({"stages": stages}))
        .run(&[])
        .succeeds();
    let rows = db.rows("SELECT id::text, span::text FROM t WHERE id IS NOT NULL");
    assert_eq!(rows, [format!("{UUID}|1 year 2 mons 2 days 00:00:03.5")]);
}

#[test]
fn a_parquet_page_that_fails_its_checksum_stops_the_run() {
    let (sandbox, mut bytes) = (Sandbox::new(), fixture("checksums.parquet"));
    assert_eq!(show(sandbox.write("in.parquet", &bytes), "in.parquet").succeeds().stdout, "v\nhello world\n");
    let at = bytes.windows(5).position(|window| window == b"hello").unwrap();
    bytes[at] = b'j';
    show(sandbox.write("in.parquet", &bytes), "in.parquet").fails(&["checksum"]);
}

#[test]
fn partition_folders_give_their_fields_back() {
    let input = "id,_day,region\n1,1,EU\n2,1,a/b=%é\n3,2,\n";
    for format in ["parquet", "csv", "jsonl"] {
        let to = json!({"path": "lake/", "format": format, "partition_by": ["_day", "region"]});
        let sandbox = Sandbox::new();
        copy(sandbox.write("in.csv", input), json!({"path": "in.csv"}), to).succeeds();
        for path in ["lake", "lake/**/part-*", "*/*/*/part-*"] {
            assert_eq!(show(&sandbox, path).succeeds().stdout, input, "{format} {path}");
        }
    }
    // Spark leaves the field out of every format. Folders that the path spells out give none.
    let sandbox = Sandbox::new();
    sandbox
        .write("run=7/region=EU/a.csv", "id\n1\n")
        .write("run=7/region=US/a.jsonl", "{\"id\":2}\n{\"id\":3,\"region\":\"own\"}");
    assert_eq!(show(&sandbox, "run=7/").succeeds().stdout, "id,region\n1,EU\n2,US\n3,own\n");
}

#[test]
fn a_field_from_a_folder_can_be_sensitive() {
    let (sandbox, from) = (Sandbox::new(), json!({"path": "in/", "sensitive": "ssn"}));
    let run = copy(sandbox.write("in/ssn=1/a.csv", "id\n1\n"), from, json!({"path": "-"}))
        .fails(&["`ssn`", "mask"]);
    assert_eq!(run.stdout, "");
}

const TABLES: [(&str, &str, &str); 3] = [
    ("Delta", "t/_delta_log/00000000000000000000.json", "t/day=1/a.parquet"),
    ("Iceberg", "t/metadata/v1.metadata.json", "t/data/day=1/a.parquet"),
    ("Hudi", "t/.hoodie/hoodie.properties", "t/2024/01/a.parquet"),
];

#[test]
fn a_table_with_a_log_is_not_read_as_plain_parquet() {
    for (kind, log, data) in TABLES {
        let sandbox = Sandbox::new();
        show(sandbox.write(data, fixture("checksums.parquet")), "t/").succeeds();
        sandbox.write(log, "{}");
        for path in ["t/", "**/*.parquet", &data.replace("a.parquet", "")] {
            show(&sandbox, path).fails(&[kind, "export the table's current rows"]);
        }
        copy(&sandbox, json!({"path": data, "expect": {"columns": "day?"}}), json!({"path": "-"})).succeeds();
    }
}

#[test]
#[ignore = "needs S3"]
fn partitions_and_tables_are_recognised_on_s3() {
    let bucket = Bucket::new();
    let (sandbox, (kind, log, data)) = (Bucket::sandbox(&bucket.endpoint), TABLES[0]);
    [data, "t/_temporary/0/a.parquet"].iter().for_each(|key| bucket.put(key, fixture("checksums.parquet")));
    for path in ["t", "t/**/*.parquet"] {
        assert_eq!(show(&sandbox, &bucket.url(path)).succeeds().stdout, "v,day\nhello world,1\n");
    }
    bucket.put(log, "{}");
    show(&sandbox, &bucket.url("t/day=1/")).fails(&[kind]);
}

#[test]
fn a_workbook_gives_the_numbers_and_the_dates_that_excel_shows() {
    assert_eq!(
        show(Sandbox::new().write("in.xlsx", fixture("computed.xlsx")), "in.xlsx").succeeds().stdout,
        "sum,id,at,day,thai,none\n\
         3.3,1234567890123456,2024-01-31 00:00:00,2024-01-31,2024-05-10,0\n\
         435,0.1,2024-01-31 09:05:00,2024-02-01,2024-05-11,-2.5\n"
    );
}

#[test]
fn a_formula_that_was_never_computed_is_not_read_as_zero() {
    show(Sandbox::new().write("in.xlsx", fixture("uncomputed.xlsx")), "in.xlsx")
        .fails(&["row 2 has no saved result"]);
}

#[test]
fn an_empty_workbook_file_is_called_empty() {
    show(Sandbox::new().write("in.xlsx", ""), "in.xlsx").fails(&["the file is empty"]);
}

#[test]
fn the_second_row_of_a_header_is_not_loaded_as_a_record() {
    let input = "Person,,Balance\nid,name,owes\n1,Bo,12.5\n";
    show(Sandbox::new().write("in.csv", input), "in.csv").fails(&[
        "line 2 could be",
        "`skip_lines` to 1",
        "`header`",
    ]);
    let records = |settings| transform_with(input, settings, json!([])).records;
    assert_eq!(records(json!({"skip_lines": 1})), json!([{"id": "1", "name": "Bo", "owes": "12.5"}]));
    assert_eq!(records(json!({"header": true}))[0]["Person"], "id");
    // The unnamed index that pandas writes.
    assert_eq!(read("in.csv", ",name\n0,Bo\n1,Cy\n").records[0], json!({"column_1": "0", "name": "Bo"}));
}

#[test]
fn a_json_parser_loses_no_value_to_a_repeated_key() {
    let input = "id,doc\n1,\"{\"\"a\"\":1,\"\"a\"\":2}\"\n";
    let parser = json!({"type": "json_parser", "field": "doc"});
    assert!(transform(input, json!([parser])).causes()[0].contains("the same key twice"));
    let last = transform(input, json!([with(&parser, json!({"duplicate_keys": "last"}))]));
    assert_eq!(last.records, json!([{"id": "1", "doc": {"a": 2}}]));
}

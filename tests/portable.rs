//! Conformance for a server that the tests have no client for: the command itself makes, loads and reads each table.
//! `PIPELINE_TEST_DATABASE` takes any connection. The tables, named `test…`, are left there.

use crate::harness::*;

pub struct Remote {
    connection: String,
    table: String,
    sandbox: Sandbox,
}

impl Remote {
    pub fn new(connection: &str) -> Self {
        Self { connection: connection.into(), table: unique_name(), sandbox: Sandbox::new() }
    }

    fn stage(&self, kind: &str, settings: Json) -> Json {
        with(&json!({"type": kind, "connection": self.connection, "table": self.table}), settings)
    }

    /// `id` is the key, and `types` gives other fields theirs. Returns the destination's figures.
    #[track_caller]
    pub fn run_csv_load(&self, csv: &str, types: Json, settings: Json) -> Json {
        let stages = json!([
            {"type": "file_origin", "path": "in.csv"},
            {"type": "type_converter", "fields": with(&json!({"id": "long"}), types)},
            self.stage("sql_destination", with(&json!({"create": true, "key": ["id"]}), settings)),
        ]);
        self.sandbox.write("in.csv", csv).pipeline(json!({"errors": {"path": "bad/"}, "stages": stages}));
        self.sandbox.run(&[]).succeeds().stage("sql_destination")["details"].clone()
    }

    /// The table's lines as CSV, sorted, with the header's fields in these types.
    #[track_caller]
    pub fn read(&self, header: &str, types: Json) -> Vec<String> {
        let stages =
            json!([self.stage("sql_origin", json!({})), {"type": "file_destination", "path": "raw.csv"}]);
        self.sandbox.pipeline(json!({"name": "read", "stages": stages})).run(&[]).succeeds();
        // Some databases fold names to capitals.
        let raw = self.sandbox.read("raw.csv");
        let (names, rows) = raw.split_once('\n').unwrap();
        let fields: serde_json::Map<_, _> = header
            .split(',')
            .map(|name| (name.into(), json!({"to": types.get(name).unwrap_or(&json!("string"))})))
            .collect();
        let stages = json!([
            {"type": "file_origin", "path": "raw.csv"},
            {"type": "field_mapper", "fields": fields},
            {"type": "file_destination", "path": "out.csv"},
        ]);
        self.sandbox.write("raw.csv", format!("{}\n{rows}", names.to_lowercase()));
        self.sandbox.pipeline(json!({"name": "tidy", "stages": stages})).run(&[]).succeeds();
        sorted_rows(&self.sandbox.read("out.csv"))
    }

    /// Looks up the column `g` for each record of the last load.
    fn finds_each_row_again(&self, rows: usize) {
        let stages = json!([
            {"type": "file_origin", "path": "in.csv"},
            self.stage("lookup", json!({"match": {"id": "id"}, "fetch": {"found": "g"}})),
            {"type": "file_destination", "path": "found/", "format": "jsonl"},
        ]);
        self.sandbox.pipeline(json!({"stages": stages})).run(&[]).succeeds();
        let records = self.sandbox.records("found");
        let is_wrong = |record: &&Json| record["found"].to_string().trim_matches('"') != record["g"];
        assert_eq!((records.len(), records.iter().find(is_wrong)), (rows, None));
    }
}

pub fn sorted_rows(csv: &str) -> Vec<String> {
    let mut rows: Vec<_> = csv.lines().skip(1).map(str::to_owned).collect();
    rows.sort();
    rows
}

pub fn named(ids: impl IntoIterator<Item = usize>, name: &str) -> String {
    ids.into_iter().map(|id| format!("{id},{name}\n")).collect()
}

macro_rules! on_any_server {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[test]
            #[ignore = "needs PIPELINE_TEST_DATABASE"]
            fn own_server() {
                super::$name(super::Remote::new(&super::server_setting("PIPELINE_TEST_DATABASE")));
            }

            /// With no staging tables and no savepoints.
            #[test]
            #[cfg(feature = "odbc")]
            #[ignore = "needs PostgreSQL and its ODBC driver"]
            fn odbc_generic() {
                let db = super::database::Database::postgres().through_odbc();
                db.execute("CREATE DOMAIN blob AS bytea");
                super::$name(super::Remote::new(&format!("{};Dialect=generic", db.connection())));
            }
        }
    )*};
}

on_any_server!(
    every_type_comes_back_as_it_went,
    text_in_any_script_comes_back_by_rows_and_in_bulk,
    each_strategy_leaves_the_right_rows,
    a_dimension_keeps_its_versions,
    a_refused_row_costs_that_row_alone,
    more_values_than_a_statement_takes_are_split,
);

fn every_type_comes_back_as_it_went(remote: Remote) {
    let types = json!({"whole": "long", "amount": "decimal(38,4)", "flag": "boolean", "ratio": "double",
        "due": "date", "cut_off": "time", "placed": "datetime", "shipped": "zoned_datetime"});
    let header = "id,whole,amount,flag,ratio,due,cut_off,placed,shipped";
    let values = [
        "-9223372036854775808,9999999999999999999999999999999999.9999,true,0.1,9999-12-31,23:59:59.999999,\
         9999-12-30 23:59:59.999999,2024-03-31 01:30:00+00:00",
        "9223372036854775807,-0.0001,false,-1234.5678,1582-10-15,00:00:00,1900-01-01 00:00:00,1969-12-31 23:59:59.500+00:00",
        ",,,,,,,",
    ];
    let rows: String = (0..40).map(|id| format!("{id},{}\n", values[id % 3])).collect();
    let csv = format!("{header}\n{rows}");
    for action in ["inserted", "updated"] {
        assert_eq!(
            remote.run_csv_load(&csv, types.clone(), json!({"strategy": "upsert"})),
            json!({action: 40})
        );
        // A database with no zones keeps an instant in UTC.
        let read = remote.read(header, with(&types, json!({"shipped": "datetime"})));
        assert_eq!(read, sorted_rows(&csv.replace("+00:00", "")));
    }
    assert_eq!(remote.run_csv_load(&csv, types, json!({"strategy": "diff"})), json!({"skipped": 40}));
}

fn text_in_any_script_comes_back_by_rows_and_in_bulk(remote: Remote) {
    let text = "\"Ω\"\"π 雪 😀 '; --\"";
    for ids in [1..=1, 2..=100] {
        remote.run_csv_load(&format!("id,name\n{}", named(ids, text)), json!({}), json!({}));
    }
    assert_eq!(remote.read("id,name", json!({})), sorted_rows(&format!("\n{}", named(1..=100, text))));
}

fn each_strategy_leaves_the_right_rows(remote: Remote) {
    let steps = [
        ("insert", named(1..=40, "a"), json!({"inserted": 40}), named(1..=40, "a")),
        (
            "upsert",
            named(21..=60, "b"),
            json!({"inserted": 20, "updated": 20}),
            named(1..=20, "a") + &named(21..=60, "b"),
        ),
        ("delete", named(1..=20, "x"), json!({"deleted": 20}), named(21..=60, "b")),
        (
            "insert_missing",
            named(41..=80, "c"),
            json!({"inserted": 20, "skipped": 20}),
            named(21..=60, "b") + &named(61..=80, "c"),
        ),
        ("update", named(21..=60, "c"), json!({"updated": 40}), named(21..=80, "c")),
        ("replace", named(1..=40, "d"), json!({"inserted": 40, "rows replaced": 60}), named(1..=40, "d")),
        ("diff", named(3..=41, "d"), json!({"inserted": 1, "deleted": 2, "skipped": 38}), named(3..=41, "d")),
        ("cdc_hash", named(3..=41, "e"), json!({"updated": 39}), named(3..=41, "e")),
        ("cdc_hash", named(3..=42, "e"), json!({"inserted": 1, "skipped": 39}), named(3..=42, "e")),
    ];
    for (strategy, rows, figures, table) in steps {
        let mut settings = json!({"strategy": strategy});
        if strategy == "diff" {
            settings["delete_missing"] = true.into();
        }
        assert_eq!(
            remote.run_csv_load(&format!("id,name\n{rows}"), json!({}), settings),
            figures,
            "{strategy}"
        );
        assert_eq!(remote.read("id,name", json!({})), sorted_rows(&format!("\n{table}")), "{strategy}");
    }
}

fn a_dimension_keeps_its_versions(remote: Remote) {
    let roles = json!({"sk": "surrogate_key", "name": "scd2", "edition": "version", "since": "effective",
        "ended": "expiration", "is_current": {"role": "current", "active": "Y", "inactive": "N"}});
    for rows in [named(1..=40, "a"), named(21..=40, "b"), named(21..=40, "b")] {
        remote.run_csv_load(
            &format!("id,name\n{rows}"),
            json!({}),
            json!({"strategy": "scd", "roles": roles}),
        );
    }
    let versions = named(1..=20, "a,1,Y") + &named(21..=40, "a,1,N") + &named(21..=40, "b,2,Y");
    assert_eq!(remote.read("id,name,edition,is_current", json!({})), sorted_rows(&format!("\n{versions}")));
}

fn a_refused_row_costs_that_row_alone(remote: Remote) {
    remote.run_csv_load(&numbered_csv([7, 8, 31]), json!({}), json!({}));
    assert_eq!(remote.run_csv_load(&numbered_csv(1..=50), json!({}), json!({}))["inserted"], 47);
    let rejects = remote.sandbox.records("bad");
    let causes: Vec<_> =
        rejects.iter().map(|reject| format!("{} {}", reject["line"], reject["code"])).collect();
    assert_eq!(causes, [8, 9, 32].map(|line| format!("{line} \"duplicate_key\"")));
    assert_eq!(remote.read("id,name", json!({})), sorted_rows(&numbered_csv(1..=50)));
}

fn more_values_than_a_statement_takes_are_split(remote: Remote) {
    // Keys far apart, which cannot be read as a range.
    let rows: String = (1..=2200).map(|id| format!("{},a,b,c,d,e,f,{id}\n", id * 1000)).collect();
    let csv = format!("id,a,b,c,d,e,f,g\n{rows}");
    for action in ["inserted", "updated"] {
        assert_eq!(
            remote.run_csv_load(&csv, json!({}), json!({"strategy": "upsert"})),
            json!({action: 2200})
        );
    }
    remote.finds_each_row_again(2200);
}

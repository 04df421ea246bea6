//! Values that a database would store as something else without an error, and the session settings that do it.

use crate::harness::{
    database::{Database, Kind},
    servers::OwnServers,
    *,
};

on_every_database!(
    a_json_string_stays_a_string_and_text_from_a_csv_is_a_document,
    a_json_column_is_written_to_a_json_file_as_json,
    seconds_since_1970_are_not_taken_for_milliseconds,
    what_a_column_would_round_is_a_bad_record,
    a_row_that_the_table_drops_is_a_bad_record,
    bits_and_doubles_keep_their_value,
);
on_servers!(a_uuid_goes_between_text_and_16_bytes, json_keeps_its_meaning_through_stages_and_a_replay);

/// Writes a pipeline that loads these JSON Lines into `t` through `stages`, keeping its rejects in `bad/`.
fn loading_json<'a>(db: &'a Database, lines: &str, stages: &[Json]) -> &'a Sandbox {
    let ends = [json!({"type": "file_origin", "path": "in.jsonl"}), db.stage("sql_destination", json!({}))];
    let stages = [&ends[..1], stages, &ends[1..]].concat();
    db.sandbox.write("in.jsonl", lines).pipeline(json!({"errors": {"path": "bad/"}, "stages": stages}))
}

/// The table `t` as JSON Lines.
fn exported(db: &Database) -> String {
    let stages =
        json!([db.stage("sql_origin", json!({})), {"type": "file_destination", "path": "out.jsonl"}]);
    db.sandbox.pipeline(json!({"stages": stages})).run(&[]).succeeds();
    db.sandbox.read("out.jsonl")
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('"', "\"\""))
}

/// Both drivers that reach PostgreSQL, where the build has both.
fn postgres_by_each_driver() -> Vec<Database> {
    vec![
        Database::postgres(),
        #[cfg(feature = "odbc")]
        Database::postgres().through_odbc(),
    ]
}

fn a_json_string_stays_a_string_and_text_from_a_csv_is_a_document(db: Database) {
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, v json)");
    let values = [r#""123""#, r#""true""#, r#""two \"words\"""#, r#""""#, r#""[1]""#, "123", "true", "[1]"];
    let lines: String =
        values.iter().zip(1..).map(|(v, id)| format!("{{\"id\":{id},\"v\":{v}}}\n")).collect();
    loading_json(&db, &lines, &[]).run(&[]).succeeds();
    assert_eq!(db.rows("SELECT v FROM t ORDER BY id"), values);

    db.run_csv_load("id,v\n10,123\n11,[1]\n", &json!({}));
    assert_eq!(db.rows("SELECT v FROM t WHERE id >= 10 ORDER BY id"), ["123", "[1]"]);
}

fn a_json_column_is_written_to_a_json_file_as_json(db: Database) {
    db.execute("CREATE TABLE t (id integer PRIMARY KEY, doc json, note text)").execute(
        "INSERT INTO t VALUES (1, '{\"a b\": [1,\n \"x y\"]}', '{\"k\": 1}'), (2, '\"123\"', '123'), (3, NULL, NULL)",
    );
    let lines = r#"{"id":1,"doc":{"a b":[1,"x y"]},"note":"{\"k\": 1}"}
{"id":2,"doc":"123","note":"123"}
{"id":3,"doc":null,"note":null}
"#;
    assert_eq!(exported(&db), lines);
    db.execute("DELETE FROM t");
    loading_json(&db, lines, &[]).run(&[]).succeeds();
    assert_eq!(exported(&db), lines);
}

fn json_keeps_its_meaning_through_stages_and_a_replay(db: Database) {
    db.execute(
        "CREATE TABLE t (id integer PRIMARY KEY, own json, part json, parsed json, found json, CONSTRAINT small CHECK (id < 2));
         CREATE TABLE u (id integer PRIMARY KEY, doc json); INSERT INTO u VALUES (1, '[7]'), (2, '[7]')",
    );
    let stages = [
        json!({"type": "field_mapper", "fields": {"id": "id", "own": "v", "part": "/m/k", "parsed": "text"}}),
        json!({"type": "json_parser", "field": "parsed"}),
        db.stage("lookup", json!({"table": "u", "match": {"id": "id"}, "fetch": {"found": "doc"}})),
        json!({"type": "sort", "by": "id"}),
    ];
    let line = |id| format!("{}\n", json!({"id": id, "v": "1", "m": {"k": "2"}, "text": "\"3\""}));
    let (all, expected) = ("SELECT own, part, parsed, found FROM t", r#""1"|"2"|"3"|[7]"#);
    loading_json(&db, &line(1), &stages).run(&[]).succeeds();
    assert_eq!(db.rows(all), [expected]);

    loading_json(&db, &line(2), &stages[..3]).run(&[]).succeeds();
    assert_eq!(db.rejects(), ["1 check -"]);
    db.execute("ALTER TABLE t DROP CONSTRAINT small");
    db.sandbox.subcommand(&["errors", "p.json", "--replay"]).succeeds();
    assert_eq!(db.rows(all), [expected; 2]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn lists_load_into_arrays_and_come_back_as_lists() {
    for db in postgres_by_each_driver() {
        db.execute(
            "CREATE TYPE size AS ENUM ('s', 'm'); CREATE DOMAIN amount AS numeric(50,2);
             CREATE TABLE t (id integer PRIMARY KEY, tags text[], grid int[], flags boolean[], docs jsonb[], sizes size[], amounts amount[])",
        );
        let lines = r#"{"id":1,"tags":["a","b c","NULL",null,"","\"\\{,}"],"grid":[[1,2],[3,null]],"flags":[true,false],"docs":[{"k":1},"1",[2]],"sizes":["m"],"amounts":[1.50,"NaN"]}
{"id":2,"tags":[],"grid":"[0:1]={1,2}","flags":null,"docs":"{\"null\"}","sizes":[],"amounts":[]}
"#;
        let bad = "{\"id\":3,\"grid\":[1.5]}\n{\"id\":4,\"amounts\":[1.005]}\n{\"id\":5,\"tags\":{}}\n";
        loading_json(&db, &format!("{lines}{bad}"), &[]).run(&[]).succeeds();
        assert_eq!(db.rejects(), ["3 conversion grid", "4 conversion amounts", "5 conversion tags"]);
        assert_eq!(
            db.rows(
                "SELECT tags[3], tags[4], tags[6], grid[2][1], docs[2], cardinality(docs) FROM t WHERE id = 1"
            ),
            [r#"NULL|NULL|"\{,}|3|"1"|3"#]
        );
        assert_eq!(exported(&db), lines);

        db.run_csv_load("id,tags\n6,\"[\"\"x\"\",7]\"\n", &json!({}));
        assert_eq!(db.rows("SELECT tags FROM t WHERE id = 6"), ["{x,7}"]);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn json_and_arrays_are_copied_as_their_text_whatever_the_sessions_settings() {
    let source = Database::postgres();
    let target = source.sibling();
    source.execute(
        r#"CREATE TABLE t (id integer PRIMARY KEY, plain json, wide jsonb, odd int[], gaps text[], raw bytea[], span interval, spans interval[], price money, singles real[]);
           INSERT INTO t SELECT n, '{"a":  1, "a": 1e2}', '[1e60, "1", null]', '[-1:0]={1,2}', '{NULL,"NULL"}', '{"\\x00ff"}',
               '-1 day -2 hours', '{"1 mon -0.000001 s"}', -1234.5, '{0.1,1e-45,3.4028235e38,NaN}' FROM generate_series(1, 2) n"#,
    );
    let all = "SET IntervalStyle = postgres; SET bytea_output = hex; SELECT t::text FROM t ORDER BY id";
    let name = source.name();
    source.execute(&format!(
        "ALTER DATABASE {name} SET IntervalStyle = sql_standard; ALTER DATABASE {name} SET bytea_output = escape;
         ALTER DATABASE {} SET array_nulls = off",
        target.name()
    ));
    source.sandbox.subcommand(&["copy", &source.url, &target.url]).succeeds();
    assert_eq!(target.rows(all), source.rows(all));
    let line = exported(&source);
    let wide = format!("1{}", "0".repeat(60));
    assert!(line.contains(&format!(r#""plain":{{"a":1,"a":1e2}},"wide":[{wide},"1",null]"#)), "{line}");
    assert!(line.contains(r#""raw":["\\x00ff"],"span":"-1 days -02:00:00""#), "{line}");
}

#[test]
#[ignore = "needs PostgreSQL, and MySQL or MariaDB"]
fn an_array_becomes_a_list_in_another_databases_json() {
    let (source, target) = (Database::postgres(), Database::mysql());
    source.execute(
        "CREATE TABLE t (id integer PRIMARY KEY, v text[]); INSERT INTO t VALUES (1, '{}'), (2, '{1}')",
    );
    target.execute("CREATE TABLE t (id integer PRIMARY KEY, v json)");
    source.sandbox.subcommand(&["copy", &source.url, &target.url]).succeeds();
    assert_eq!(target.rows("SELECT v FROM t ORDER BY id"), ["[]", r#"["1"]"#]);
}

fn a_uuid_goes_between_text_and_16_bytes(db: Database) {
    const UUID: &str = "7b1e9c52-80d4-4f6a-a3c8-5e2f90d1b7e4";
    let (source, digits) = (Database::sqlite(), UUID.replace('-', ""));
    source.execute(&format!(
        "CREATE TABLE t (raw blob, spelt text); INSERT INTO t VALUES (x'{digits}', '{UUID}')"
    ));
    let has_uuid = db.kind == Kind::Postgres || db.rows("SELECT version()")[0].contains("MariaDB");
    let (raw, read_raw) = if has_uuid { ("uuid", "raw") } else { ("binary(16)", "bin_to_uuid(raw)") };
    let spelt = per_database!(db, Postgres => "uuid", MySql => "binary(16)");
    db.execute(&format!("CREATE TABLE t (raw {raw}, spelt {spelt})"));
    db.sandbox.subcommand(&["copy", &source.url, &db.url]).succeeds();
    let read_spelt = per_database!(
        db,
        Postgres => "replace(spelt::text, '-', '')",
        MySql => "lower(hex(spelt))",
    );
    assert_eq!(db.rows(&format!("SELECT {read_raw}, {read_spelt} FROM t")), [format!("{UUID}|{digits}")]);
}

fn seconds_since_1970_are_not_taken_for_milliseconds(db: Database) {
    db.execute(&format!(
        "CREATE TABLE t (id integer PRIMARY KEY, at {})",
        per_database!(db, Sqlite | MySql => "datetime", Postgres => "timestamp")
    ));
    let source = Database::sqlite();
    source.execute("CREATE TABLE t (id integer PRIMARY KEY, at datetime); INSERT INTO t VALUES (1, 1715328000), (2, 1715328000000)");
    let stages = json!([source.stage("sql_origin", json!({})), db.stage("sql_destination", json!({}))]);
    db.sandbox.pipeline(json!({"stages": stages})).run(&[]).fails(&["`at`", "seconds or milliseconds"]);
    assert_eq!(db.count("t"), 0);

    loading_json(&db, r#"{"id": 1, "at": 20240131120000}"#, &[]).run(&["--restart"]).succeeds();
    assert_eq!(db.rejects(), ["1 conversion at"]);

    // Each remedy that the message names.
    let multiply = json!({"type": "expression_evaluator", "set": {"at": "${record:value('/at') * 1000}"}});
    loading_json(&db, r#"{"id": 1, "at": 1715328000}"#, &[multiply]).run(&["--restart"]).succeeds();
    loading_json(&db, r#"{"id": 2, "at": 1715328000000}"#, &[]).run(&[]).succeeds();
    let convert = json!({"type": "type_converter", "fields": {"at": "datetime"}});
    loading_json(&db, r#"{"id": 3, "at": 86400000}"#, &[convert]).run(&[]).succeeds();
    assert_eq!(
        db.rows("SELECT at FROM t ORDER BY id"),
        ["2024-05-10 08:00:00", "2024-05-10 08:00:00", "1970-01-02 00:00:00"]
    );

    let (whole, rows_only) = (db.sibling(), db.sibling());
    let log = db.sandbox.subcommand(&["copy", &source.url, &whole.url]).succeeds().stderr;
    assert_eq!(log.contains("`at` is declared as a time"), db.kind != source.kind, "{log}");
    let copied = db.sandbox.subcommand(&["copy", &source.url, &rows_only.url, "--rows-only"]);
    copied.succeeds().says(&["`at` is declared as a time"]);
    for copy in [whole, rows_only] {
        assert_eq!(copy.rows("SELECT at FROM t ORDER BY id"), ["1715328000", "1715328000000"]);
    }
}

/// A column's type, values that it keeps, and values that it would change.
type Case = (&'static str, &'static [&'static str], &'static [&'static str]);

const POSTGRES_CASES: &[Case] = &[
    ("money", &["12.50", "-$1,234.50", "1.2300", "(7)"], &["1.005", "$.001", "12,5"]),
    ("money[]", &["{1.25}"], &["{1.25,1.255}"]),
    (
        "interval",
        &["1.5 years", "0.1234567 hours", "-1 day +01:00:00.000001", "P1Y2M3DT4M0.5S", "1.5 mons ago"],
        &["0.0000005 s", "00:00:01.1234567", "1.55 years", "PT0.0000001S", "0.5 microseconds"],
    ),
    ("interval(0)", &["1.5 minutes", "1000 ms"], &["1.5 seconds", "1 day 00:00:00.5", "1 ms"]),
    ("interval year", &["2", "24 months", "1-0"], &["13 mons", "1-1", "1 year 1 day", "P1Y1M"]),
    ("interval month", &["1 year 2 mons"], &["1.5 months", "P1MT1M"]),
    ("interval day", &["3", "1 week"], &["1.5", "48:00:00", "0.5 weeks"]),
    ("interval day to hour", &["1 2", "120 min"], &["1 02:30"]),
    ("interval minute", &["90", "01:30:00"], &["01:30:01"]),
    ("timetz(1)", &["10:00:00.5+02"], &["10:00:00.25+02"]),
    ("numeric(5,2)[]", &["{1.50,NULL,NaN,1e1}", "[0:0]={1.500}"], &["{{1},{1.005}}", "[0:0]={1e-3}"]),
    ("real[]", &["{0.1,-Infinity}"], &["{16777217}", "{0.123456789}"]),
    ("float8[]", &["{0.1,1e300}"], &["{9007199254740993}"]),
    ("varchar(2)[]", &["{ab}"], &["{\"ab  \"}"]),
    ("date[]", &["{2024-01-31,infinity,\"0044-03-15 BC\"}"], &["{\"2024-01-31 09:05\"}"]),
    (
        "timestamp(0)[]",
        &["{\"2024-01-31 09:05:00+00\"}"],
        &["{\"2024-01-31 09:05:00.5\"}", "{\"2024-01-31 09:05+02\"}"],
    ),
    ("daterange", &["[2024-01-01,)", "empty"], &["[2024-01-01,\"2024-01-31 09:05\")"]),
    ("tstzrange", &["[\"2024-01-31 09:05:00.000001+02\",)"], &["(,\"2024-01-31 09:05:00.0000001+02\"]"]),
    ("cents", &["1.25"], &["1.255"]),
    ("cents[]", &["{1.25}"], &["{1.255}"]),
    ("line_item", &["(\"a,1.255\",1.25)", "(,)"], &["(a,1.255)"]),
    ("line_item[]", &["{\"(a,1.25)\"}"], &["{\"(a,1.255)\"}"]),
    ("single_range", &["[0.1,1]"], &["[0.123456789,1]"]),
    ("name", &["short"], &["a name of more than sixty-three bytes is cut without any error at all"]),
    ("\"char\"", &["a"], &["ab"]),
    ("real", &["0.1"], &["16777217"]),
    ("char(2)", &["a"], &["ab "]),
    ("bit(3)", &["101"], &["1011", "1"]),
];

const MYSQL_CASES: &[Case] = &[
    ("float", &["0.1"], &["16777217"]),
    ("float(12,2)", &["0.1", "1234567.25"], &["12345678.91", "1.005"]),
    ("double(30,5)", &["0.1"], &["12345678901234567.89"]),
    ("set('a','b')", &["a,b"], &["a,c", "3"]),
    ("bit(3)", &["7"], &["8"]),
    ("time(1)", &["10:00:00.5"], &["10:00:00.25"]),
];

fn what_a_column_would_round_is_a_bad_record(db: Database) {
    let mut cases = per_database!(
        db,
        Sqlite => vec![("decimal(20,2)", &["1.5"][..], &["12345678901234567.89"][..])],
        Postgres => POSTGRES_CASES.to_vec(),
        MySql => MYSQL_CASES.to_vec(),
    );
    match db.kind {
        Kind::Postgres => {
            db.execute(
                "CREATE DOMAIN cents AS numeric(5,2); CREATE TYPE line_item AS (what text, price cents);
                 CREATE TYPE single_range AS RANGE (subtype = real)",
            );
        }
        Kind::MySql if !db.rows("SELECT version()")[0].contains("MariaDB") => cases.push((
            "json",
            &["[0.1, 18446744073709551615, 1e300, \"\\\"0.12345678901234567890\"]"],
            &["{\"a\": 0.12345678901234567890}", "[18446744073709551617]"],
        )),
        _ => {}
    }
    let columns: String = cases.iter().enumerate().map(|(n, case)| format!(", c{n} {}", case.0)).collect();
    db.execute(&format!("CREATE TABLE t (id integer PRIMARY KEY{columns})"));
    // Each value has a record of its own.
    let values = cases.iter().enumerate().flat_map(|(n, (kind, kept, refused))| {
        kept.iter()
            .chain(*refused)
            .map(move |value| (n, format!("{kind}: {value}"), value, kept.contains(value)))
    });
    let values: Vec<_> = values.collect();
    let header: String = (0..cases.len()).map(|n| format!(",c{n}")).collect();
    let record = |(id, (n, _, value, _)): (usize, &(usize, String, &&str, bool))| {
        format!("{id},{}{}{}\n", ",".repeat(*n), quoted(value), ",".repeat(cases.len() - n - 1))
    };
    db.run_csv_load(
        format!("id{header}\n{}", values.iter().enumerate().map(record).collect::<String>()),
        &json!({}),
    );
    let stored = db.rows("SELECT id FROM t");
    let wrong =
        values.iter().enumerate().filter(|(id, (.., is_kept))| stored.contains(&id.to_string()) != *is_kept);
    assert_eq!(wrong.map(|(_, (_, case, ..))| case.as_str()).collect::<Vec<_>>(), [""; 0]);
    assert_eq!(db.rejects().len(), values.len() - stored.len());
}

fn a_row_that_the_table_drops_is_a_bad_record(db: Database) {
    let drop_sevens = "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN CASE WHEN NEW.id % 700 <> 7 THEN NEW END; END';";
    let plain = "CREATE TABLE t (id integer PRIMARY KEY, name text);";
    let postgres = vec![
        format!("{plain} {drop_sevens} CREATE TRIGGER g BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION f()"),
        format!("{plain} CREATE RULE r AS ON INSERT TO t WHERE NEW.id % 700 = 7 DO INSTEAD NOTHING"),
        "CREATE TABLE t (id integer PRIMARY KEY, name text) PARTITION BY RANGE (id); CREATE TABLE p PARTITION OF t DEFAULT;
         CREATE FUNCTION h() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN IF NEW.id % 700 = 7 THEN NEW := NULL; END IF; RETURN NEW; END';
         CREATE TRIGGER g BEFORE INSERT ON p FOR EACH ROW EXECUTE FUNCTION h()"
            .into(),
    ];
    let sqlite = format!(
        "{plain} CREATE TRIGGER g BEFORE INSERT ON t WHEN NEW.id % 700 = 7 BEGIN SELECT RAISE(IGNORE); END"
    );
    // MySQL's triggers can only refuse a row aloud.
    let mysql = format!(
        "{plain} CREATE TRIGGER g BEFORE INSERT ON t FOR EACH ROW IF NEW.id % 700 = 7 THEN SIGNAL SQLSTATE '45000'; END IF"
    );
    let rows: String = (1..=1100).map(|id| format!("{id},n\n")).collect();
    let tables = per_database!(db, Sqlite => vec![sqlite], Postgres => postgres, MySql => vec![mysql]);
    for (table, strategy) in tables.iter().zip(["insert", "upsert", "insert"]) {
        db.execute("DROP TABLE IF EXISTS t").execute(table);
        let figures = db.run_csv_load(format!("id,name\n{rows}"), &json!({"strategy": strategy}));
        assert_eq!(db.rejects(), ["8 trigger -", "708 trigger -"]);
        assert_eq!((db.count("t"), &figures["inserted"]), (1098, &json!(1098)));
    }
}

/// Drivers carry these as text or as bytes, either of which may stand for another number.
fn bits_and_doubles_keep_their_value(db: Database) {
    db.execute(&format!(
        "CREATE TABLE t (id integer PRIMARY KEY, bits {}, x double precision)",
        per_database!(db, Sqlite | Postgres => "integer", MySql => "bit(16)")
    ));
    db.run_csv_load("id,bits,x\n1,7,0.30000000000000004\n2,,\n", &json!({}));
    assert_eq!(db.rows("SELECT bits + 0, x FROM t ORDER BY id"), ["7|0.30000000000000004", "NULL|NULL"]);
    if db.is_odbc() {
        let generic = format!("{};Dialect=generic", db.connection());
        // With a column of unbounded text, rows are fetched one at a time.
        let unbounded =
            per_database!(db, Postgres => ", ''::text AS long", MySql => ", repeat('', 1e6) AS more");
        for more in ["", unbounded] {
            let query = format!("SELECT x{more} FROM t ORDER BY id");
            let origin = json!({"type": "sql_origin", "connection": generic, "query": query});
            let stages = json!([origin, {"type": "file_destination", "path": "out/x.jsonl"}]);
            db.sandbox.pipeline(json!({"stages": stages})).run(&[]).succeeds();
            let read: Vec<_> =
                db.sandbox.records("out").iter().map(|record| record["x"].to_string()).collect();
            assert_eq!(read, ["0.30000000000000004", "null"]);
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_trigger_may_move_rows_to_the_tables_that_inherit() {
    let db = Database::postgres();
    db.execute(
        "CREATE TABLE t (id integer); CREATE TABLE child () INHERITS (t);
         CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO child VALUES (NEW.*); RETURN NULL; END';
         CREATE TRIGGER g BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION f()",
    );
    db.run_csv_load("id\n1\n2\n", &json!({}));
    assert_eq!((db.count("child"), db.rejects().len()), (2, 0));
}

/// For a database whose sessions are nine hours ahead of UTC. Its table `t` has `id`, an instant `at`, a `note`, and
/// `made` with a default. Its triggers put the session's offset in hours into the table `seen`.
fn check_local_zone(db: &Database, seconds_of: &str, hours_ahead: &str) {
    // Where clocks go back at 22:13:20 UTC, these two have the same local time.
    let instants = [("2023-11-14 22:00:00", 1_699_999_200), ("2023-11-14 23:00:00", 1_700_002_800)];
    let settings = json!({"strategy": "diff", "delete_missing": true, "max_delete": "100%"});
    // Few rows are bound one by one, and many are staged.
    for (rows, turn) in [(2, 0), (2, 1), (60, 0), (60, 1), (59, 1), (2, 1)] {
        let csv: String = (0..rows).map(|id| format!("{id},{}\n", instants[(id + turn) % 2].0)).collect();
        db.run_csv_load(format!("id,at\n{csv}"), &settings);
        let expected: Vec<_> = (0..rows).map(|id| instants[(id + turn) % 2].1.to_string()).collect();
        assert_eq!(db.rows(&format!("SELECT {seconds_of} FROM t ORDER BY id")), expected);
        assert_eq!(db.rows(&format!("SELECT DISTINCT {hours_ahead} FROM t")), ["9"]);
    }
    db.run_csv_load("id,note\n0,a\n", &json!({"strategy": "update"}));
    db.run_csv_load("id,at\n0,2023-11-14 22:00:00\n", &json!({"strategy": "replace"}));
    assert_eq!(db.rows("SELECT DISTINCT hours FROM seen"), ["9"]);
    assert!(exported(db).contains(r#""at":"2023-11-14 22:00:00+00:00""#));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn postgres_defaults_and_triggers_see_the_databases_time_zone() {
    for db in postgres_by_each_driver() {
        db.execute(&format!("ALTER DATABASE {} SET timezone = 'Asia/Tokyo'", db.name())).execute(
            "CREATE TABLE t (id integer PRIMARY KEY, at timestamptz, note text, made timestamp DEFAULT now());
             CREATE TABLE seen (hours integer);
             CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql
                AS 'BEGIN INSERT INTO seen VALUES (extract(timezone_hour FROM now())); RETURN NULL; END';
             CREATE TRIGGER g AFTER UPDATE OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION f();
             CREATE TABLE u (id integer PRIMARY KEY, clock timetz, during tstzrange, made timestamp DEFAULT now())",
        );
        let hours_ahead = "round(extract(epoch FROM made - (now() AT TIME ZONE 'UTC')) / 3600)";
        check_local_zone(&db, "extract(epoch FROM at)::bigint", hours_ahead);

        // A time with no offset is in UTC, also within a type that the server parses.
        for hour in ["10", "11"] {
            let csv = format!("id,clock,during\n1,{hour}:00,\"[2024-01-31 {hour}:00,)\"\n");
            db.run_csv_load(csv, &json!({"table": "u", "strategy": "upsert"}));
            assert_eq!(
                db.rows(&format!("SELECT clock, lower(during) AT TIME ZONE 'UTC', {hours_ahead} FROM u")),
                [format!("{hour}:00:00+00|2024-01-31 {hour}:00:00|9")]
            );
        }
    }
}

/// Only a server has these settings in MariaDB, so the test has one of its own.
#[test]
#[ignore = "needs PostgreSQL and MariaDB"]
fn mariadbs_own_settings_change_no_value_and_its_defaults_see_its_time_zone() {
    let (_servers, [_, db]) = OwnServers::start();
    db.execute(
        "INSERT INTO mysql.time_zone VALUES (1, 'N'); INSERT INTO mysql.time_zone_name VALUES ('Fold', 1);
         INSERT INTO mysql.time_zone_transition_type VALUES (1, 0, 32400, 0, 'WIN'), (1, 1, 36000, 1, 'SUM');
         INSERT INTO mysql.time_zone_transition VALUES (1, 1690000000, 1), (1, 1700000000, 0);
         SET GLOBAL time_zone = 'Fold';
         CREATE TABLE t (id integer PRIMARY KEY, at timestamp NULL, note text, made datetime DEFAULT now());
         CREATE TABLE seen (hours integer);
         CREATE TRIGGER u AFTER UPDATE ON t FOR EACH ROW INSERT INTO seen VALUES (timestampdiff(HOUR, utc_timestamp(), now()));
         CREATE TRIGGER d AFTER DELETE ON t FOR EACH ROW INSERT INTO seen VALUES (timestampdiff(HOUR, utc_timestamp(), now()))",
    );
    check_local_zone(&db, "unix_timestamp(at)", "round(timestampdiff(MINUTE, utc_timestamp(), made) / 60)");

    let (source, target) = (db.sibling(), db.sibling());
    source.execute(
        "CREATE TABLE t (id integer PRIMARY KEY, made timestamp NOT NULL, deleted timestamp NULL);
         INSERT INTO t SELECT seq, '2024-01-31', NULL FROM seq_1_to_50;
         SET GLOBAL explicit_defaults_for_timestamp = OFF, GLOBAL sql_select_limit = 10",
    );
    source.sandbox.subcommand(&["copy", &source.url, &target.url]).succeeds();
    target.execute("UPDATE t SET id = -id");
    assert_eq!(
        target.rows("SELECT count(*), count(deleted), max(made) FROM t"),
        ["50|0|2024-01-31 00:00:00"]
    );

    target.run_csv_load("id,made\n1,\n2,2024-01-31\n", &json!({}));
    assert_eq!(target.rejects(), ["2 not_null made"]);
}

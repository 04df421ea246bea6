//! Text, bytes, Avro with a registry, and the envelopes of Kafka Connect and Debezium.

use std::sync::Mutex;

use super::*;
use crate::harness::service::{Reply, Service};

/// A schema registry, as its reference describes it. A schema's id is its place in the list, from 1.
fn registry(known: &[(&str, Json)]) -> Service {
    let stored = |(subject, entry): &(&str, Json)| {
        ((*subject).to_owned(), with(entry, json!({"schema": entry["schema"].to_string()})))
    };
    let schemas: Mutex<Vec<(String, Json)>> = Mutex::new(known.iter().map(stored).collect());
    Service::start(move |request| {
        let mut schemas = schemas.lock().unwrap();
        let found = match request.target.split('/').collect::<Vec<_>>()[1..] {
            ["schemas", "ids", id] => id.parse::<usize>().unwrap().checked_sub(1),
            ["subjects", subject, "versions", _] => schemas.iter().rposition(|(own, _)| own == subject),
            ["subjects", subject] => schemas.iter().position(|own| *own == (subject.into(), request.json())),
            ["subjects", subject, "versions"] => {
                schemas.push((subject.into(), request.json()));
                Some(schemas.len() - 1)
            }
            _ => panic!("{}", request.target),
        };
        match found.and_then(|index| Some(with(&schemas.get(index)?.1, json!({"id": index + 1})))) {
            Some(answer) => Reply::json(answer),
            None => Reply { status: 404, ..Reply::json(json!({"error_code": 40403})) },
        }
    })
}

#[test]
#[ignore = "needs Kafka"]
fn extra_text_and_bytes_pass_from_topic_to_topic_unchanged() {
    let from = Topic::new(1);
    let values: [&[u8]; 3] = ["two\nlines é".as_bytes(), b"", b"\xff\x00"];
    values.iter().for_each(|value| from.send(from.record(0).key(b"\xfe").payload(value)));
    for (format, passed) in [("bytes", 3), ("text", 2)] {
        let (to, sandbox) = (Topic::new(1), Sandbox::new());
        let stages = [
            from.stage("kafka_origin", json!({"format": format})),
            to.stage("kafka_destination", json!({"format": format, "key": "${record:attribute('key')}"})),
        ];
        sandbox.pipeline(json!({"errors": {"path": "bad/"}, "stages": stages})).run(&[]).succeeds();
        assert_eq!(
            (&to.messages()[..], sandbox.records("bad").len()),
            (&from.messages()[..passed], 3 - passed)
        );
    }
}

#[test]
#[ignore = "needs Kafka"]
fn extra_avro_is_read_by_each_messages_schema_and_written_by_the_subjects() {
    let (from, to, sandbox) = (Topic::new(1), Topic::new(1), Sandbox::new());
    let record = |name: &str, fields: Json| json!({"type": "record", "name": name, "fields": fields});
    let [id, day] = [
        json!({"name": "id", "type": "long"}),
        json!({"name": "day", "type": {"type": "int", "logicalType": "date"}}),
    ];
    let service = registry(&[
        ("a", json!({"schema": record("Order", json!([id, day]))})),
        ("colour", json!({"schema": {"type": "enum", "name": "Colour", "symbols": ["red", "blue"]}})),
        (
            "a",
            json!({"schema": record("Order", json!([id, {"name": "colour", "type": "Colour"}])), "references": [{"name": "Colour", "subject": "colour", "version": 1}]}),
        ),
    ]);
    let values: [&[u8]; 5] = [
        b"\0\0\0\0\x01\x02\x04",
        b"\0\0\0\0\x03\x04\x02",
        b"\0\0\0\0\x09\x02",
        b"\0\0\0\0\x01\x02\x04\x00",
        b"{}",
    ];
    values.iter().for_each(|value| from.send(from.record(0).payload(value)));
    let avro =
        json!({"format": "avro", "registry": {"url": service.url, "auth": {"user": "u", "password": "p"}}});
    let schema = record(
        "Short",
        json!([id, {"name": "day", "type": ["null", "string"]}, {"name": "colour", "type": "string", "default": "-"}]),
    );
    sandbox.pipeline(json!({"errors": {"path": "bad/"}, "stages": [
        from.stage("kafka_origin", avro.clone()),
        to.stage("kafka_destination", with(&avro, json!({"schema": schema, "key": "id", "key_format": "avro"}))),
        {"type": "file_destination", "path": "out/", "format": "jsonl", "input": "kafka_origin"},
    ]}));
    sandbox.subcommand(&["preview", "p.json"]).succeeds();
    assert!(
        service.requests().iter().all(|it| it.method == "GET" && it.headers["authorization"] == "Basic dTpw")
    );
    sandbox.run(&[]).succeeds();
    assert_eq!(
        sandbox.records("out"),
        [json!({"id": 1, "day": "1970-01-03"}), json!({"id": 2, "colour": "blue"})]
    );
    assert_eq!(
        Vec::from_iter(sandbox.records("bad").iter().map(|reject| reject["offset"].clone())),
        [2, 3, 4]
    );
    let sent: Vec<_> =
        to.messages().into_iter().map(|message| (message.key.unwrap(), message.value.unwrap())).collect();
    let expected: [(&[u8], &[u8]); 2] = [
        (b"\0\0\0\0\x04\x02", b"\0\0\0\0\x05\x02\x02\x141970-01-03\x02-"),
        (b"\0\0\0\0\x04\x04", b"\0\0\0\0\x05\x04\x00\x08blue"),
    ];
    assert_eq!(sent, expected.map(|(key, value)| (key.to_vec(), value.to_vec())));
}

#[test]
#[ignore = "needs Kafka"]
fn extra_debeziums_changes_are_applied_with_their_types() {
    let (topic, db) = (Topic::new(1), Database::sqlite());
    let named = |field: &str, kind: &str, name: &str| json!({"field": field, "type": kind, "name": name});
    let fields = json!([
        {"field": "id", "type": "int32"},
        with(&named("total", "bytes", "org.apache.kafka.connect.data.Decimal"), json!({"parameters": {"scale": "2", "connect.decimal.precision": "9"}})),
        named("day", "int32", "io.debezium.time.Date"),
        named("at", "int64", "io.debezium.time.MicroTimestamp"),
        {"field": "notes", "type": "string"},
    ]);
    let side = |name: &str| json!({"field": name, "type": "struct", "fields": fields});
    let row = |id: i32, total: &str, notes: &str| json!({"id": id, "total": total, "day": 19_000, "at": 1_500_000, "notes": notes});
    let changes = [
        ("r", row(1, "BNI=", "long")),
        ("c", row(2, "AQ==", "b")),
        ("u", row(1, "/w==", "__debezium_unavailable_value")),
        ("d", row(2, "AA==", "")),
    ];
    for (op, row) in changes {
        let payload = json!({if op == "d" { "before" } else { "after" }: row, "op": op, "source": {"db": "shop", "table": "orders", "ts_ms": 5}});
        let value = json!({"schema": {"type": "struct", "fields": [side("before"), side("after")]}, "payload": payload});
        let key = json!({"schema": {"type": "struct", "fields": [fields[0]]}, "payload": {"id": row["id"]}})
            .to_string();
        topic.send(topic.record(0).key(key.as_bytes()).payload(value.to_string().as_bytes()));
    }
    topic.send(topic.record(0).key(br#"{"id":2}"#));
    // Without its schema, a message's values stand for themselves.
    let bare = json!({"op": "c", "after": {"id": 3, "total": 1.5, "day": "2027-01-04"}, "source": {"db": "shop", "table": "orders"}});
    topic.send(topic.record(0).key(br#"{"id":3}"#).payload(bare.to_string().as_bytes()));
    let load = json!({"table": "${record:attribute('table')}", "strategy": "changes", "create": true});
    let stages =
        [topic.stage("kafka_origin", json!({"envelope": "debezium"})), db.stage("sql_destination", load)];
    db.sandbox.pipeline(json!({"stages": stages})).run(&[]).succeeds();
    let rows = db.rows("SELECT id, total, day, at, notes FROM orders ORDER BY id");
    assert_eq!(rows, ["1|-0.01|2022-01-08|1970-01-01 00:00:01.500|long", "3|1.5|2027-01-04|NULL|NULL"]);
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn extra_the_shipped_change_stream_is_masked_and_rebuilds_its_tables_in_json_and_avro() {
    let (source, service) = (Database::postgres(), registry(&[]));
    source.execute(
        "CREATE TABLE clients (id integer PRIMARY KEY, ssn text, due numeric(9, 2), ratio numeric, day date, at timestamp, zoned timestamptz, \
         hour time, score float8, ok boolean, raw bytea, doc jsonb, big text); ALTER TABLE clients ALTER big SET STORAGE EXTERNAL; \
         INSERT INTO clients SELECT n, '901-22-333' || n, -1.28 * n, 0.125, '1969-12-31', '2027-01-04 05:06:07.000008', \
         '2027-01-04 05:06:07+02', '23:59:59.5', 1e-7, true, '\\x00ff', '{\"a\": [1]}', repeat('x', 5000) FROM generate_series(1, 4) n",
    );
    let example = std::fs::read_to_string(repository("pipelines/replication/to-kafka.json")).unwrap();
    for settings in [json!({}), json!({"format": "avro", "registry": {"url": service.url}})] {
        let (prefix, target) = (unique_name(), Database::postgres());
        let (topic, sandbox) = (Topic::named(&format!("{prefix}.clients"), 2), &target.sandbox);
        let mut file = exact(&example);
        file["parameters"] = json!({"SOURCE": source.url, "BROKERS": topic.brokers, "PREFIX": prefix});
        file["stages"][2] = with(&file["stages"][2], settings.clone());
        let load = json!({"table": "${record:attribute('table')}", "strategy": "changes", "create": true});
        let read = with(&settings, json!({"envelope": "debezium", "topics": format!("{prefix}.*")}));
        sandbox.write("publish.json", file.to_string());
        sandbox.pipeline(
            json!({"stages": [topic.stage("kafka_origin", read), target.stage("sql_destination", load)]}),
        );
        sandbox.run_file("publish.json", &[]).succeeds();
        source.execute(
            "UPDATE clients SET due = due + 1, day = NULL WHERE id = 3; DELETE FROM clients WHERE id = (SELECT min(id) FROM clients); \
             UPDATE clients SET id = id + 10 WHERE id = (SELECT max(id) FROM clients)",
        );
        sandbox.run_file("publish.json", &[]).succeeds();
        sandbox.subcommand(&["reset", "publish.json"]).succeeds();
        let messages = topic.messages();
        let texts: Vec<String> = messages
            .iter()
            .map(|it| String::from_utf8_lossy(it.value.as_deref().unwrap_or_default()).into())
            .collect();
        assert!(texts.iter().all(|text| !text.contains("901-22") && !text.contains("unavailable")));
        assert_eq!(messages.iter().filter(|message| message.value.is_none()).count(), 2);
        sandbox.run(&[]).succeeds();
        let query = |ssn: &str| {
            format!(
                "SELECT (id, {ssn}, due, ratio, day, at, zoned, hour, score, ok, raw, doc::jsonb, big)::text FROM clients ORDER BY id"
            )
        };
        assert_eq!(target.rows(&query("ssn")), source.rows(&query("'xxx-xx-' || right(ssn, 4)")));
    }
}

//! Converted origins, lookups and destinations.

use super::exports::*;
use crate::harness::{
    database::{Database, Login},
    *,
};

/// A sandbox with the database `shop.db`.
fn shop(sql: &str) -> (Sandbox, rusqlite::Connection) {
    let sandbox = Sandbox::new();
    let database = rusqlite::Connection::open(sandbox.path("shop.db")).unwrap();
    database.execute_batch(sql).unwrap();
    (sandbox, database)
}

fn jdbc(kind: &str, label: &str, settings: Json) -> Json {
    stage(kind, label, with(&json!({"hikariConfigBean.connectionString": "jdbc:sqlite:shop.db"}), settings))
}

fn rows(database: &rusqlite::Connection, query: &str) -> Vec<String> {
    database.prepare(query).unwrap().query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
}

#[test]
fn files_are_read_in_their_dialect() {
    let format = |settings: Json| {
        let entries = settings.as_object().unwrap().iter();
        Json::from_iter(entries.map(|(key, value)| (format!("conf.dataFormatConfig.{key}"), value.clone())))
    };
    let custom = json!({
        "csvFileFormat": "CUSTOM", "csvCustomDelimiter": ";", "csvCustomQuote": "'", "csvEnableComments": true,
        "parseNull": true, "nullConstant": "NIL", "csvSkipStartLines": 1, "charset": "ISO-8859-1",
    });
    let cases: [(Json, &[u8], Json); 5] = [
        (format(custom), b"title\na;b\n#c\n'\xe9;';NIL\n", json!({"a": "é;", "b": null})),
        (format(json!({"csvHeader": "IGNORE_HEADER"})), b"a,b\n1;2,3\n", json!({"0": "1;2", "1": "3"})),
        (format(json!({"csvFileFormat": "MYSQL"})), b"a\tb\n\"x\t\\N\n", json!({"a": "\"x", "b": null})),
        (json!({"conf.dataFormat": "TEXT"}), b"\"a\", b\n", json!({"text": "\"a\", b"})),
        (
            json!({"conf.pathMatcherMode": "REGEX", "conf.filePattern": "a.*\\.csv"}),
            b"a\n1\n",
            json!({"a": "1"}),
        ),
    ];
    for (settings, content, record) in cases {
        let sandbox = Sandbox::new();
        sandbox
            .write("in/a.csv", content)
            .import(&export(json!({}), vec![directory(settings), local_fs("out")]));
        sandbox.run(&[]).succeeds();
        assert_eq!(sandbox.records("out"), [record]);
    }
}

#[test]
fn files_are_archived_and_written_to_a_folder_for_each_value() {
    let origin = directory(json!({"conf.postProcessing": "ARCHIVE", "conf.archiveDir": "done"}));
    let settings = json!({
        "configs.dirPathTemplate": "out/${record:value('/region')}", "configs.dataFormat": "DELIMITED",
        "configs.dataGeneratorFormatConfig.csvFileFormat": "CUSTOM",
    });
    let sandbox = Sandbox::new();
    let stages = vec![origin, stage("destination_localfilesystem_LocalFileSystemDTarget", "Write", settings)];
    sandbox.write("in/a.csv", "id,region\n1,EU\n").import(&export(json!({}), stages));
    sandbox.run(&[]).succeeds();
    assert_eq!(std::fs::read_to_string(&sandbox.files("out/region=EU")[0]).unwrap(), "1|EU\n");
    assert_eq!((sandbox.files("in").len(), sandbox.files("done").len()), (0, 1));
}

#[test]
fn an_incremental_query_goes_on_from_its_initial_offset_and_is_looked_up() {
    let (sandbox, database) = shop(
        "CREATE TABLE orders (id INTEGER PRIMARY KEY, who TEXT); INSERT INTO orders VALUES (1, 'a'), (2, 'a');
         CREATE TABLE people (code TEXT, name TEXT, tier INTEGER); INSERT INTO people VALUES ('a', 'Ann', 3)",
    );
    let query = json!({"query": "SELECT * FROM orders WHERE id > ${OFFSET} ORDER BY id", "initialOffset": "1", "offsetColumn": "id"});
    let lookup = json!({
        "query": "SELECT p.name, tier FROM people p WHERE code = '${record:value('/who')}'",
        "columnMappings": [{"columnName": "tier", "field": "/level", "dataType": "INTEGER", "defaultValue": "0"}],
        "cacheConfig.enabled": true, "cacheConfig.expirationTime": 2, "cacheConfig.timeUnit": "DAYS",
    });
    let origin = jdbc("origin_jdbc_JdbcDSource", "Orders", query);
    let stages =
        vec![origin, jdbc("processor_jdbclookup_JdbcLookupDProcessor", "Find", lookup), local_fs("out")];
    sandbox.import(&export(json!({}), stages));
    assert_eq!(sandbox.imported()["connections"], json!({"shop": "jdbc:sqlite:shop.db"}));
    sandbox.run(&[]).succeeds();
    database.execute_batch("INSERT INTO orders VALUES (3, 'it''s new')").unwrap();
    sandbox.run(&[]).succeeds();
    let mut records = sandbox.records("out");
    records.sort_by_key(|record| record["id"].as_u64());
    assert_eq!(
        records,
        [
            json!({"id": 2, "who": "a", "level": 3, "name": "Ann"}),
            json!({"id": 3, "who": "it's new", "level": 0})
        ]
    );
}

#[test]
fn an_incremental_query_with_a_limit_is_not_converted() {
    let query =
        json!({"query": "SELECT * FROM t WHERE id > ${OFFSET} ORDER BY id LIMIT 10", "offsetColumn": "id"});
    let sandbox = Sandbox::new();
    sandbox
        .import(&export(json!({}), vec![jdbc("origin_jdbc_JdbcDSource", "T", query), trash()]))
        .says(&["limits its rows"]);
    assert_eq!([&sandbox.imported()["parameters"], &sandbox.imported()["connections"]], [&Json::Null; 2]);
}

#[test]
fn tables_are_copied_by_pattern_with_their_columns_mapped() {
    let (sandbox, database) = shop(
        "CREATE TABLE src_a (id INTEGER PRIMARY KEY, v TEXT, extra TEXT); INSERT INTO src_a VALUES (1, 'old', ''), (2, 'new', '');
         CREATE TABLE src_tmp (id INTEGER PRIMARY KEY); INSERT INTO src_tmp VALUES (5);
         CREATE TABLE copy_src_a (id INTEGER, value TEXT)",
    );
    let tables = json!([{
        "tablePattern": "src_%", "tableExclusionPattern": ".*tmp", "overrideDefaultOffsetColumns": true,
        "offsetColumns": ["id"], "offsetColumnToInitialOffsetValue": [{"key": "id", "value": "1"}],
    }]);
    let write = json!({
        "tableNameTemplate": "copy_${record:attribute('jdbc.tables')}",
        "columnNames": [{"columnName": "value", "field": "/v", "paramValue": "?", "dataType": "USE_COLUMN_TYPE"}],
    });
    let origin = jdbc(
        "origin_jdbc_table_TableJdbcDSource",
        "Tables",
        json!({"tableJdbcConfigBean.tableConfigs": tables}),
    );
    sandbox.import(&export(json!({}), vec![origin, jdbc("destination_jdbc_JdbcDTarget", "Copy", write)]));
    sandbox.run(&[]).succeeds();
    sandbox.run(&[]).succeeds();
    assert_eq!(rows(&database, "SELECT id || value FROM copy_src_a"), ["2new"]);
}

#[test]
fn the_producer_follows_the_operation_that_a_stage_sets() {
    let (sandbox, database) =
        shop("CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT); INSERT INTO t VALUES (1, 'a'), (2, 'b')");
    let attribute = json!([{"attributeToSet": "sdc.operation.type", "headerAttributeExpression": "${record:value('/op')}"}]);
    let stages = vec![
        directory(json!({})),
        stage(
            "processor_expression_ExpressionDProcessor",
            "Op",
            json!({"headerAttributeConfigs": attribute}),
        ),
        jdbc(
            "destination_jdbc_JdbcDTarget",
            "Write",
            json!({"tableName": "t", "unsupportedAction": "SEND_TO_ERROR"}),
        ),
    ];
    sandbox
        .write("in/a.csv", "op,id,v\n2,1,\n3,2,B\n1,3,c\n,4,d\n4,5,e\n")
        .import(&export(json!({}), stages));
    sandbox.run(&[]).succeeds();
    assert_eq!(rows(&database, "SELECT id || v FROM t ORDER BY id"), ["2B", "3c", "4d"]);
    assert_eq!(sandbox.records("bad")[0]["line"], 6);
}

#[test]
fn generators_make_the_fields_that_were_asked_for() {
    let fields = json!([{"field": "n", "type": "LONG_SEQUENCE"}, {"field": "pet", "type": "POKEMON"}, {}]);
    let generator = stage(
        "devtest_RandomDataGeneratorSource",
        "Make",
        json!({"dataGenConfigs": fields, "numberOfRecords": 2}),
    );
    let random =
        stage("devtest_RandomSource", "Make", json!({"fields": "n, pet", "maxRecordsToGenerate": 2}));
    for origin in [generator, random] {
        let sandbox = Sandbox::new();
        sandbox.import(&export(json!({}), vec![origin, local_fs("out")]));
        sandbox.run(&[]).succeeds();
        let records = sandbox.records("out");
        assert!(
            records.len() == 2 && records.iter().all(|it| it["n"].is_i64() && !it["pet"].is_null()),
            "{records:?}"
        );
    }
}

#[test]
fn buckets_become_paths() {
    let origin = json!({
        "b.s3Config.bucket": "landing", "b.s3Config.commonPrefix": "/in", "b.s3Config.region": "EU_WEST_1", "b.dataFormat": "JSON",
        "b.s3FileConfig.prefixPattern": "**/*.json", "b.postProcessingConfig.postProcessing": "ARCHIVE",
        "b.postProcessingConfig.postProcessPrefix": "done",
    });
    let destination = json!({"b.s3Config.bucketTemplate": "lake", "b.partitionTemplate": "${YYYY()}", "b.compress": true, "dataFormat": "JSON"});
    let stages = vec![
        stage("origin_s3_AmazonS3DSource", "From", origin),
        expressions("Key", json!({"/key": "${record:attribute('Name')}"})),
        stage("destination_s3_AmazonS3DTarget", "To", destination),
    ];
    let sandbox = Sandbox::new();
    sandbox.import(&export(json!({}), stages)).says(&["set AWS_REGION to eu-west-1", "It is valid"]);
    let expected = json!([
        {"name": "from", "type": "file_origin", "path": "s3://landing/in/**/*.json", "format": "json", "incremental": true, "archive": "s3://landing/done/"},
        {"name": "key", "type": "expression_evaluator", "set": {"key": "${str:replaceAll(record:attribute('file'), '^s3://[^/]+/', '')}"}},
        {"name": "to", "type": "file_destination", "path": "s3://lake/${YYYY()}/", "format": "jsonl", "compression": "gzip"},
    ]);
    assert_eq!(sandbox.imported()["stages"], expected);
}

#[test]
fn a_change_log_is_applied_as_changes_and_its_old_layout_is_a_placeholder() {
    let postgres = json!({
        "hikariConf.connectionString": "jdbc:postgresql://127.0.0.1:1/crm", "hikariConf.useCredentials": false,
        "c.baseConfigBean.schemaTableConfigs": [{"schema": "public", "table": "order%"}], "c.postgresChangeTypes": ["INSERT"],
    });
    let write = jdbc("destination_jdbc_JdbcDTarget", "Write", json!({"tableNameTemplate": "orders"}));
    let sandbox = Sandbox::new();
    // Its name only starts like `/change`, a field of the old layout.
    let stamp = expressions("Stamp", json!({"/change_time": "${time:now()}"}));
    let stages = vec![stage("origin_jdbc_cdc_postgres_PostgresCDCDSource", "Log", postgres), stamp, write];
    sandbox.import(&export(json!({}), stages)).says(&["It is valid"]);
    assert_eq!(sandbox.imported_stage("log")["tables"], json!(["public.order*"]));
    assert_eq!(
        sandbox.imported_stage("log_operations")["when"],
        "${record:attribute('operation') == 'insert'}"
    );
    assert_eq!(sandbox.imported_stage("write")["strategy"], "changes");

    let mysql = json!({"config.hostname": "127.0.0.1", "config.port": 1, "config.includeTables": "crm.a, crm.b%", "config.useSsl": true});
    let stages = vec![
        stage("origin_mysql_MysqlDSource", "Log", mysql),
        expressions("Id", json!({"/id": "${record:value('/Data/id')}"})),
        trash(),
    ];
    let sandbox = Sandbox::new();
    sandbox.import(&export(json!({}), stages));
    assert_eq!(sandbox.imported_stage("log")["tables"], json!(["crm.a", "crm.b*"]));
    let said = sandbox.subcommand(&["validate", "p.json", "-p", "CRM_USER=u", "-p", "CRM_PASSWORD=p"]);
    assert_eq!(said.exits(2, &["stage `log_layout`", "adapt `id`"]).stderr.lines().count(), 1);
}

on_servers!(a_change_log_and_a_producer_log_in_with_their_parameters);

fn a_change_log_and_a_producer_log_in_with_their_parameters(source: Database) {
    let (target, sandbox) = (source.sibling(), &source.sandbox);
    let table = "CREATE TABLE orders (id integer PRIMARY KEY, v varchar(9))";
    source.execute(table).execute("INSERT INTO orders VALUES (1, 'a'), (2, 'b')");
    target.execute(table);
    let (Login { user, password, host, port }, name) = (source.login(), source.name());
    let at = |name: &str| {
        let scheme = per_database!(source, Postgres => "postgresql", MySql => "mysql");
        let url = format!("jdbc:{scheme}://{host}:{port}/{name}");
        json!({"h.connectionString": url, "h.username": "${who}", "h.password": "${word}"})
    };
    let postgres = with(&at(name), json!({"c.schemaTableConfigs": [{"schema": "public", "table": "ord%"}]}));
    let mysql = json!({
        "c.hostname": host, "c.port": port, "c.username": "${who}", "c.password": "${word}", "c.includeTables": format!("{name}.ord%"),
    });
    let origin = per_database!(
        source,
        Postgres => stage("origin_jdbc_cdc_postgres_PostgresCDCDSource", "Log", postgres),
        MySql => stage("origin_mysql_MysqlDSource", "Log", mysql),
    );
    let write = with(&at(target.name()), json!({"tableNameTemplate": "orders"}));
    let stages = vec![origin, stage("destination_jdbc_JdbcDTarget", "Write", write)];
    sandbox.import(&export(json!({"who": "", "word": ""}), stages));

    let flags = ["-p", &format!("who={user}"), "-p", &format!("word={password}")];
    sandbox.run(&flags).succeeds();
    source.execute("UPDATE orders SET v = 'A' WHERE id = 1").execute("DELETE FROM orders WHERE id = 2");
    sandbox.run(&flags).succeeds();
    // A server has only so many slots.
    sandbox.subcommand(&[&["reset", "p.json"], &flags[..]].concat()).succeeds();
    assert_eq!(target.rows("SELECT v FROM orders"), ["A"]);
}

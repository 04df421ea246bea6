//! No credential reaches the file or the report.

use super::exports::*;
use crate::harness::*;

/// Every secret in these exports holds `s3cr3t`.
#[track_caller]
fn imported_without_secrets(export: &Json) -> (Sandbox, Finished) {
    let sandbox = Sandbox::new();
    let finished = sandbox.import(export);
    let written = sandbox.read("p.json") + &finished.stderr;
    assert!(!written.to_lowercase().contains("s3cr3t"), "{written}");
    (sandbox, finished)
}

fn producer(connection: Json) -> Json {
    stage("destination_jdbc_JdbcDTarget", "Write", with(&json!({"tableNameTemplate": "t"}), connection))
}

fn required(sandbox: &Sandbox) -> Vec<String> {
    let parameters = sandbox.imported()["parameters"].as_object().cloned().unwrap_or_default();
    parameters.into_iter().filter(|(_, default)| default.is_null()).map(|(name, _)| name).collect()
}

#[test]
fn a_login_becomes_parameters_that_take_any_character() {
    let login =
        |url, user, password| json!({"h.connectionString": url, "h.username": user, "h.password": password});
    let (postgres, both) = ("jdbc:postgresql://127.0.0.1:1/crm", &["CRM_USER", "CRM_PASSWORD"][..]);
    let fetched = "${credential:get('jks', 'all', 'crm/login')}";
    let cases: [(Json, &[&str]); 10] = [
        (login(postgres, "s3cr3t-user", "s3cr3t"), both),
        (login(postgres, "", ""), both),
        (login("jdbc:mysql://127.0.0.1:1/crm?useSSL=false", "u", "a ${S3CR3T"), both),
        (login("jdbc:sqlserver://127.0.0.1:1;databaseName=crm;", "u", "s3cr3t"), both),
        (login(postgres, "${who}", "${word}"), &["who", "word"]),
        (login(postgres, "${who}", fetched), &["who", "CRM_LOGIN"]),
        (login("${url}", "", ""), &["URL_SECRET"]),
        (login("jdbc:mysql://u:s3cr3t@s3cr3t@127.0.0.1:1/crm", "", ""), &["DB_SECRET"]),
        (login("jdbc:mysql://127.0.0.1:1/crm?user=u&password=${word}", "", ""), &["word"]),
        (login("jdbc:sqlserver://127.0.0.1:1;user=u;password={s3cr3t;s3cr3t}", "", ""), &["DB_SECRET"]),
    ];
    for (connection, names) in cases {
        let all = json!({"who": "s3cr3t-user", "word": "s3cr3t", "url": format!("{postgres}?user=u&password=s3cr3t&s3cr3t")});
        let is_used = |(name, _): &(&String, _)| connection.to_string().contains(&format!("${{{name}}}"));
        let constants =
            all.as_object().unwrap().iter().filter(is_used).map(|(name, it)| (name.clone(), it.clone()));
        let stages = vec![directory(json!({})), producer(connection.clone())];
        let (sandbox, _) = imported_without_secrets(&export(Json::from_iter(constants), stages));
        assert_eq!(required(&sandbox), names, "{connection}");
        // What stood within a URL is given as it was spelt there.
        let value = if names.len() == 2 { "p@ss&w;o}r#d ?" } else { "word" };
        let mut validate = sandbox.command(&["validate", "p.json"]);
        let said =
            Finished::without_report(validate.envs(names.iter().map(|name| (name, value))).output().unwrap());
        assert!(said.succeeds().stdout.contains("://127.0.0.1:1/"), "{connection}");
    }
}

#[test]
fn a_connection_that_needs_another_driver_or_is_kept_elsewhere_is_one_parameter() {
    for (connection, phrase) in [
        (
            json!({"connectionString": "jdbc:oracle:thin:u/s3cr3t@127.0.0.1:1/x", "password": "s3cr3t"}),
            "odbc:DSN",
        ),
        (json!({"h.connectionSelection": "5c1f:acme", "h.connection.password": "s3cr3t"}), "Control Hub"),
    ] {
        let stages = vec![directory(json!({})), producer(connection)];
        let (sandbox, finished) = imported_without_secrets(&export(json!({}), stages));
        finished.says(&[phrase]);
        assert_eq!(required(&sandbox), ["DB_URL"]);
        sandbox.subcommand(&["validate", "p.json", "-p", "DB_URL=sqlite:a.db"]).succeeds();
    }
}

#[test]
fn placeholders_scripts_and_constants_keep_all_but_their_secrets() {
    let script = "db = connect(user='etl', password='s3cr3t-1')\nsign('s3cr3t-2')\nget('https://u:s3cr3t-3@h.example/x')";
    let client = json!({
        "conf.resourceUrl": "https://h.example/v1?api_key=s3cr3t-4&limit=10",
        "conf.client.basicAuth.password": "s3cr3t-2",
        "conf.headers": [{"key": "Authorization", "value": "Token ${phrase}"}, {"key": "Accept", "value": "text/csv"}],
        "conf.properties": [{"key": "sasl.jaas.config", "value": "Plain required s3cr3t-5;"}],
        "conf.client.oauth2.clientSecret": "${str:concat('s3cr3t', '-6')}",
    });
    let bucket = json!({"s3Config.bucket": "b", "prefixPattern": "*", "dataFormat": "JSON", "awsSecretAccessKey": "${AWS_SECRET}"});
    let mut stages = vec![
        stage("origin_s3_AmazonS3DSource", "Read", with(&bucket, json!({"proxyPassword": "S3CR3T"}))),
        stage("processor_groovy_GroovyDProcessor", "Script", json!({"script": script})),
        expressions("Sign", json!({"/a": "${str:concat('s3cr3t-2', 'x')}", "/b": "${'pwd=s3cr3t-7'}"})),
        stage("destination_http_HttpClientDTarget", "Post", client),
    ];
    stages[0]["uiInfo"]["description"] = "Log in with s3cr3t-2".into();
    let constants = json!({"AWS_SECRET": "s3cr3t-8", "phrase": "${inner}", "inner": "s3cr3t-9", "apiToken": "s3cr3t", "site": "eu"});
    let (sandbox, finished) = imported_without_secrets(&export(constants, stages));
    finished.says(&["nothing here uses them: `AWS_SECRET`", "AWS_SECRET_ACCESS_KEY", "`proxyPassword`"]);
    let source = sandbox.imported_stage("post")["source"].clone();
    assert_eq!(source["conf.resourceUrl"], "https://h.example/v1?api_key=${POST_SECRET}&limit=10");
    assert_eq!(source["conf.headers"][1], json!({"key": "Accept", "value": "text/csv"}));
    assert_eq!(sandbox.imported_stage("script")["source"]["script"][1], "sign('${POST_PASSWORD}')");
    assert_eq!(sandbox.imported_stage("sign")["set"]["a"], "${str:concat(POST_PASSWORD, 'x')}");
    assert_eq!(sandbox.imported()["parameters"]["site"], "eu");
}

#[test]
fn keys_dotted_properties_and_fields_set_to_a_secret_are_withheld() {
    let warehouse = json!({
        "config.snowflake.privateKeyPem": "MIIEs3cr3t",
        "config.properties": [
            {"key": "fs.azure.account.key.lake.example", "value": "s3cr3t-1"},
            {"key": "basic.auth.user.info", "value": "u:s3cr3t-2"},
            {"key": "key.serializer", "value": "Text"},
        ],
    });
    let set = json!({"/api_token": "s3cr3t-3", "/password": "${record:value('/word')}", "/sort_key": "1"});
    let stages = vec![
        directory(json!({})),
        expressions("Set", set),
        stage("destination_snowflake_SnowflakeDTarget", "Load", warehouse),
    ];
    let (sandbox, _) = imported_without_secrets(&export(json!({}), stages));
    let set =
        json!({"api_token": "${SET_API_TOKEN}", "password": "${record:value('/word')}", "sort_key": "1"});
    assert_eq!(sandbox.imported_stage("set")["set"], set);
    assert_eq!(sandbox.imported_stage("load")["source"]["config.properties"][2]["value"], "Text");
}

#[test]
fn a_password_that_is_also_a_name_leaves_the_name_alone() {
    let connection = json!({"connectionString": "jdbc:postgresql://127.0.0.1:1/postgres", "username": "u", "password": "postgres"});
    let sandbox = Sandbox::new();
    sandbox.import(&export(json!({}), vec![directory(json!({})), producer(connection)]));
    let url = "jdbc:postgresql://127.0.0.1:1/postgres?user=${str:urlEncode(POSTGRES_USER, 'UTF-8')}\
               &password=${str:urlEncode(POSTGRES_PASSWORD, 'UTF-8')}";
    assert_eq!(sandbox.imported()["connections"]["postgres"], url);
}

//! The pipelines that ship, and the reference job that the benchmark runs.

use std::process::Command;

use crate::harness::{bucket::Bucket, database::Database, *};

fn sqlite_at(sandbox: &Sandbox, path: &str) -> Database {
    Database { url: format!("sqlite:{}", sandbox.path(path).display()), ..Database::sqlite() }
}

pub fn check_refreshed(eu: &Database, us: &Database) {
    assert_eq!(
        eu.rows("SELECT id, email, ssn, credit_card, address, city, environment FROM customers WHERE id IN (1, 2, 7) ORDER BY id"),
        [
            "1|xxxxxxxxx@example.com|xxx-xx-4821|xxxx-xxxx-xxxx-1001|12 Mill Lane|Cork|DEV",
            "2|xxxxxxxxx@example.edu|xxx-xx-7730|xxxx-xxxx-xxxx-1002|3 Maple Street|Kraków|DEV",
            "7|xxxxxxx@example.edu|xxx-xx-3372|NULL|5 Mill Lane|Lyon|DEV",
        ]
    );
    let found = "SELECT client_no, street FROM clients WHERE member_since = '2024-01-22 08:00:05' AND amount_due = 9875.25";
    assert_eq!(us.rows(found), ["4|301 Harbour Road"]);
    assert_eq!((eu.count("customers"), us.count("clients")), (5, 6));
}

#[test]
fn every_example_runs_twice_in_every_environment() {
    let examples = std::fs::read_dir(repository("pipelines")).unwrap().map(|entry| entry.unwrap().path());
    let examples: Vec<_> = examples
        .filter(|path| {
            path.extension().is_some_and(|found| found == "json")
                && !path.to_string_lossy().ends_with(".test.json")
        })
        .collect();
    assert!(examples.len() >= 2);
    for example in examples {
        let sandbox = Sandbox::new();
        for environment in ["DEV", "DEV", "TEST", "PROD"] {
            let run = sandbox.run_file(example.to_str().unwrap(), &["--env", environment]).succeeds();
            assert!(
                run.report["delivered"].as_u64() > Some(0)
                    && !run.stderr.contains("warn")
                    && !run.stderr.contains("WARN"),
                "{}",
                run.stderr
            );
        }
    }
}

#[test]
fn each_strategy_has_an_example_that_does_what_it_says() {
    let sandbox = Sandbox::new();
    let db = sqlite_at(&sandbox, "out/dev/shop.db");
    let cases: [(&str, &[u8], &str, &str); 12] = [
        ("insert", &[1, 2], "SELECT count(*) FROM price_log", "8"),
        ("replace", &[1, 2], "SELECT sku FROM catalogue", "A-100 A-101 B-200 D-400"),
        ("replace_scope", &[1, 2, 1], "SELECT count(*) FROM prices GROUP BY source_file", "4 4"),
        ("upsert", &[1], "SELECT sku FROM products", "A-100 A-101 B-200 C-300"),
        ("update", &[2], "SELECT price FROM products", "24.9 27.5 18.5 9.95"),
        ("delete", &[], "SELECT sku FROM products", "A-100 A-101 B-200"),
        ("insert_missing", &[1, 2], "SELECT price FROM first_seen", "24.9 31 18.5 9.95 12"),
        ("changes", &[], "SELECT sku, price FROM replica", "A-100|22 E-500|0"),
        ("cdc_hash", &[1, 2], "SELECT price FROM synced", "24.9 27.5 18.5 9.95 12"),
        ("data_driven", &[], "SELECT sku, price FROM listed", "A-100|22"),
        ("diff", &[1, 2], "SELECT sku FROM mirror WHERE deleted_at IS NOT NULL", "C-300"),
        ("scd", &[1, 2], "SELECT sku, price FROM dim_product WHERE is_current = 'N'", "A-101|31 C-300|9.95"),
    ];
    assert_eq!(std::fs::read_dir(repository("pipelines/strategies")).unwrap().count(), cases.len());
    for (strategy, days, query, expected) in cases {
        let file = repository(&format!("pipelines/strategies/{strategy}.json"));
        days.iter().for_each(|day| drop(sandbox.run_file(&file, &["-p", &format!("DAY={day}")]).succeeds()));
        if days.is_empty() {
            sandbox.run_file(&file, &[]).succeeds();
        }
        assert_eq!(db.rows(query).join(" "), expected, "{strategy}");
    }
    assert_eq!(sandbox.read("out/dev/differences.jsonl").lines().count(), 4);
}

#[test]
fn init_writes_the_refresh_job_which_loads_two_databases() {
    let sandbox = Sandbox::new();
    sandbox.subcommand(&["init", "demo"]).succeeds();
    sandbox.subcommand(&["init", "demo"]).exits(2, &["exists already"]);
    let (eu, us) = (sqlite_at(&sandbox, "out/dev/eu.db"), sqlite_at(&sandbox, "out/dev/us.db"));
    for seen_before in ["0", "1"] {
        sandbox.run_file("demo/refresh.json", &[]).succeeds();
        check_refreshed(&eu, &us);
        assert_eq!(us.rows("SELECT DISTINCT seen_before FROM clients"), [seen_before]);
    }
    assert_eq!(
        eu.rows(
            "SELECT count(*) FROM customers WHERE loaded_by <> '' AND loaded_at > datetime('now', '-1 hour')"
        ),
        ["5"]
    );

    sandbox.run_file("demo/refresh.json", &["--env", "prod"]).succeeds();
    assert_eq!(
        sqlite_at(&sandbox, "out/prod/eu.db").rows("SELECT ssn, environment FROM customers WHERE id = 1"),
        ["901-00-4821|PROD"]
    );
}

#[test]
fn the_selector_example_masks_outside_production_only() {
    let sandbox = Sandbox::new();
    for (environment, ssn) in [("dev", "xxx-xx-4821"), ("test", "xxx-xx-4821"), ("prod", "901-00-4821")] {
        sandbox.run_file(&repository("pipelines/mask-by-selector.json"), &["--env", environment]).succeeds();
        assert_eq!(
            sandbox
                .read(&format!("out/{environment}/customers.csv"))
                .lines()
                .nth(1)
                .unwrap()
                .split(',')
                .nth(4),
            Some(ssn)
        );
    }
}

#[test]
#[ignore = "needs S3, PostgreSQL and MySQL"]
fn the_refresh_job_loads_from_s3_into_postgres_and_mysql() {
    let (bucket, eu, us) = (Bucket::new(), Database::postgres(), Database::mysql());
    let sandbox = Bucket::sandbox(&bucket.endpoint);
    let upload = |month: &str| {
        bucket.put(
            &format!("in/{month}.csv"),
            std::fs::read(repository(&format!("pipelines/data/customers/{month}.csv"))).unwrap(),
        )
    };
    let parameters = [
        format!("INPUT={}", bucket.url("in")),
        format!("EU_DB={}", eu.url),
        format!("US_DB={}", us.url),
        "INCREMENTAL=true".into(),
    ];
    let flags: Vec<&str> = parameters.iter().flat_map(|parameter| ["-p", parameter]).collect();
    let read = |more: &[&str]| {
        sandbox.run_file(&repository("pipelines/refresh.json"), &[&flags, more].concat()).succeeds().report["read"].clone()
    };

    upload("2024-01");
    upload("2024-02");
    assert_eq!(read(&[]), 8);
    upload("2024-03");
    assert_eq!([read(&[]), read(&[])], [4, 0]);
    check_refreshed(&eu, &us);
    assert_eq!(eu.rows("SELECT id FROM customers WHERE seen_before"), ["2"]);
    assert_eq!(read(&["--full"]), 12);
    check_refreshed(&eu, &us);
}

fn python(sandbox: &Sandbox, script: &str, arguments: &[&str]) -> String {
    let output = Command::new("python3")
        .arg(repository(script))
        .args(arguments)
        .current_dir(sandbox.path(""))
        .output();
    Finished::without_report(output.expect("the reference job's generator needs python3")).succeeds().stdout
}

#[test]
fn the_reference_job_matches_its_oracle_byte_for_byte() {
    let sandbox = Sandbox::new();
    python(&sandbox, "bench/generate.py", &["in", "--rows", "6000"]);
    for (environment, batch_rows) in [("DEV", "4096"), ("TEST", "7"), ("PROD", "1000")] {
        let flags = [
            "-p",
            "INPUT=in",
            "-p",
            "OUTPUT=out.csv",
            "--env",
            environment,
            "--batch-rows",
            batch_rows,
            "--commit-rows",
            "2500",
        ];
        sandbox.run_file(&repository("bench/to-csv.json"), &flags).succeeds();
        assert!(
            sandbox.read("out.csv") == python(&sandbox, "bench/expected.py", &["in", "--env", environment]),
            "{environment}"
        );
    }
}

on_every_database!(the_reference_job_loads_and_reads_back);

fn the_reference_job_loads_and_reads_back(db: Database) {
    let sandbox = &db.sandbox;
    python(sandbox, "bench/generate.py", &["in", "--rows", "3000"]);
    let stages = json!([db.stage("sql_origin", json!({"query": "SELECT * FROM customers ORDER BY id"})), {"type": "file_destination", "path": "back.csv"}]);
    sandbox.pipeline(json!({"stages": stages}));
    for (strategy, action) in [("insert", "inserted"), ("upsert", "updated")] {
        let flags = [
            "-p",
            "INPUT=in",
            "-p",
            &format!("DB={}", db.connection()),
            "-p",
            &format!("STRATEGY={strategy}"),
        ];
        assert_eq!(
            sandbox.run_file(&repository("bench/to-sql.json"), &flags).succeeds().stage("load")["details"],
            json!({action: 3000})
        );
        sandbox.run(&[]).succeeds();
        assert!(sandbox.read("back.csv") == python(sandbox, "bench/expected.py", &["in"]), "{strategy}");
    }
}

#[test]
#[ignore = "needs PostgreSQL and MySQL"]
fn the_replication_examples_do_what_they_say() {
    let (source, mysql) = (Database::postgres(), Database::mysql());
    source.execute(
        "CREATE TABLE clients (id int PRIMARY KEY, email text, ssn text, created_at timestamp, updated_at timestamp);
         INSERT INTO clients VALUES (1, 'one@example.edu', '901-00-6789', '2024-01-01', NULL), (2, 'two@example.com', NULL, '2024-01-02', NULL);
         CREATE TABLE transactions (id int PRIMARY KEY, booked_at timestamp); INSERT INTO transactions VALUES (1, '2023-06-01'), (8, NULL), (9, '9999-12-31')",
    );
    let (sandbox, from) = (&source.sandbox, format!("SOURCE={}", source.url));
    let file = |name: &str| repository(&format!("pipelines/replication/{name}.json"));
    let read = |name: &str, more: &[&str]| {
        sandbox.run_file(&file(name), &[&["-p", &from], more].concat()).succeeds().report["read"].clone()
    };

    let to = format!("MYSQL={}", mysql.url);
    assert_eq!(read("clients", &["-p", &to]), 2);
    source.execute("UPDATE clients SET ssn = '901-00-0002', updated_at = now() WHERE id = 2");
    assert_eq!([read("clients", &["-p", &to]), read("clients", &["-p", &to])], [1, 0]);
    assert_eq!(
        mysql.rows("SELECT email, ssn FROM clients"),
        ["xxxxxxxxxx|***-**-6789", "two@example.com|***-**-0002"]
    );

    assert_eq!(read("transactions", &[]), 3);
    source.execute("INSERT INTO transactions VALUES (2, '2024-01-31 23:59:59.9'), (3, '2024-02-01'), (4, '2024-02-29 23:00'), (5, '2024-03-01')");
    assert_eq!(["MONTH=2024-01", "MONTH=2024-02"].map(|month| read("transactions", &["-p", month])), [1, 2]);
    assert_eq!(sqlite_at(sandbox, "out/dev/ledger.db").count("transactions"), 6);

    assert_eq!(read("changes", &[]), 9);
    source.execute("DELETE FROM clients WHERE id = 1");
    assert_eq!(read("changes", &[]), 1);
    assert_eq!(sqlite_at(sandbox, "out/dev/crm.db").rows("SELECT ssn FROM clients"), ["xxx-xx-0002"]);
    sandbox.subcommand(&["reset", &file("changes"), "-p", &from]).succeeds();
}

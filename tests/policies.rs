//! Policies, `scan`, and refreshing a whole database with `copy --policy`.

use crate::harness::{
    database::{Database, Kind},
    *,
};

const SCHEMA: &str = "
    CREATE TABLE countries (code char(2) PRIMARY KEY, label varchar(40) NOT NULL);
    CREATE TABLE settings (item varchar(20) PRIMARY KEY, amount integer);
    CREATE TABLE departments (id integer PRIMARY KEY, title varchar(30) NOT NULL UNIQUE, head integer);
    CREATE TABLE employees (id integer PRIMARY KEY, department integer NOT NULL, boss integer, name varchar(40) NOT NULL, changed TOUCHED,
        FOREIGN KEY (department) REFERENCES departments (id), FOREIGN KEY (boss) REFERENCES employees (id));
    CREATE TABLE customers (ssn char(11) PRIMARY KEY, number integer NOT NULL UNIQUE, first_name varchar(20) NOT NULL, last_name varchar(20),
        contact varchar(40) NOT NULL UNIQUE, phone varchar(16), address varchar(40), dob date, country char(2), adviser integer, profile DOCUMENT,
        FOREIGN KEY (country) REFERENCES countries (code), FOREIGN KEY (adviser) REFERENCES employees (id));
    CREATE TABLE cards (digits bigint PRIMARY KEY, owner char(11) NOT NULL, bank varchar(34) UNIQUE, FOREIGN KEY (owner) REFERENCES customers (ssn));
    CREATE TABLE products (sku varchar(8) PRIMARY KEY, name varchar(30), price decimal(8,2));
    CREATE TABLE orders (buyer char(11), place integer, paid_by bigint, remark text, PRIMARY KEY (buyer, place),
        FOREIGN KEY (buyer) REFERENCES customers (ssn), FOREIGN KEY (paid_by) REFERENCES cards (digits));
    CREATE TABLE items (id integer PRIMARY KEY, who char(11) NOT NULL, place integer NOT NULL, sku varchar(8) NOT NULL,
        FOREIGN KEY (who, place) REFERENCES orders (buyer, place), FOREIGN KEY (sku) REFERENCES products (sku));
    CREATE TABLE visits (visitor char(11), origin ADDRESS, FOREIGN KEY (visitor) REFERENCES customers (ssn))";
const TABLES: [&str; 10] = [
    "countries",
    "settings",
    "departments",
    "employees",
    "customers",
    "cards",
    "products",
    "orders",
    "items",
    "visits",
];
/// More than one statement of a subset can name.
const CUSTOMERS: usize = 1200;

fn make_tables(db: &Database) {
    let document = per_database!(db, Sqlite => "text", Postgres => "jsonb", MySql => "json");
    let address = per_database!(db, Sqlite => "text", Postgres => "inet", MySql => "varchar(45)");
    let touched = per_database!(
        db,
        Sqlite => "datetime",
        Postgres => "timestamp",
        MySql => "datetime ON UPDATE current_timestamp",
    );
    let schema = SCHEMA.replace("DOCUMENT", document).replace("ADDRESS", address).replace("TOUCHED", touched);
    match db.kind {
        Kind::Sqlite => db.execute(&schema.replace("head integer", "head integer REFERENCES employees")),
        _ => db.execute(&format!(
            "{schema}; ALTER TABLE departments ADD FOREIGN KEY (head) REFERENCES employees (id)"
        )),
    };
}

fn luhn_sum(number: &str) -> u32 {
    let digits = number.chars().rev().map(|digit| digit.to_digit(10).unwrap()).enumerate();
    digits.map(|(place, digit)| if place % 2 == 1 { digit * 2 % 10 + digit / 5 } else { digit }).sum::<u32>()
        % 10
}

/// Returns the values that must not be found anywhere else. Most hold `canary`.
fn fill(db: &Database) -> Vec<String> {
    let (mut marked, mut rows) = (vec!["canary".to_owned(), "198.18.".into()], <[Vec<String>; 5]>::default());
    for number in 0..CUSTOMERS {
        let (ssn, phone, start) = (
            format!("9{:02}-00-{number:04}", number % 100),
            format!("212-555-{number:04}"),
            format!("400000{number:09}"),
        );
        let card = format!("{start}{}", (10 - luhn_sum(&format!("{start}0"))) % 10);
        let account = format!("37040044{number:010}");
        let iban = format!("DE{:02}{account}", 98 - format!("{account}131400").parse::<u128>().unwrap() % 97);
        let (mail, adviser) = (format!("canary{number}@mail.example"), ["1", "4", "NULL"][number % 3]);
        rows[0].push(format!(
            "('{ssn}', {number}, 'Canary{number}', 'Canaryson', '{mail}', '{phone}', '{} Canary Road', '19{}-03-04', '{}', {adviser}, \
             '{{\"plan\": \"gold\", \"kin\": [{{\"reach\": \"kin.{mail}\"}}]}}')",
            number + 1,
            50 + number % 40,
            ["IE", "DE"][number % 2]
        ));
        rows[1].push(format!("({card}, '{ssn}', '{iban}')"));
        rows[2].push(format!(
            "('{ssn}', 1, {card}, 'leave at the door'), ('{ssn}', 2, NULL, 'ring {phone} or write to {mail}')"
        ));
        rows[3].push(format!("({number}, '{ssn}', {}, 'P{}')", 1 + number % 2, number % 2));
        rows[4].push(format!("('{ssn}', '198.18.{}.{}')", number / 250, number % 250));
        marked.extend([ssn, phone, card, iban].into_iter().filter(|_| number % 97 == 1));
    }
    let [customers, cards, orders, items, visits] = rows.map(|rows| rows.join(", "));
    db.execute(&format!(
        "INSERT INTO countries VALUES ('IE', 'Ireland'), ('DE', 'Germany'), ('FR', 'France'); INSERT INTO settings VALUES ('limit', 5);
         INSERT INTO departments VALUES (1, 'Sales', NULL), (2, 'Board', NULL), (3, 'Stores', NULL);
         INSERT INTO employees VALUES (3, 2, NULL, 'Canary Three', NULL), (2, 1, 3, 'Canary Two', NULL), (1, 1, 2, 'Canary One', '2020-01-02 03:04:05'),
            (4, 3, 3, 'Canary Four', NULL), (5, 1, 3, 'Canary Five', NULL), (6, 1, 3, 'Canary Six', NULL);
         UPDATE departments SET head = 5 WHERE id = 1; INSERT INTO products VALUES ('P0', 'Kettle', 9.5), ('P1', 'Lamp', 20), ('P2', 'Rug', 30);
         INSERT INTO customers VALUES {customers}; INSERT INTO cards VALUES {cards}; INSERT INTO orders VALUES {orders};
         INSERT INTO items VALUES {items}; INSERT INTO visits VALUES {visits}, (NULL, '198.18.9.9')"
    ));
    marked
}

fn counts(db: &Database) -> [usize; 10] {
    TABLES.map(|table| db.count(table))
}

#[track_caller]
fn assert_clean(place: &str, text: &str, marked: &[String]) {
    let text = text.to_lowercase();
    assert_eq!(marked.iter().find(|value| text.contains(&value.to_lowercase())), None, "in {place}");
}

on_every_database!(
    a_database_goes_through_scan_and_copy,
    a_subset_has_its_children_and_all_their_parents,
    a_rule_on_a_key_follows_foreign_keys,
    caseless_keys_still_join_and_a_subset_has_each_row_once,
    a_path_must_be_found_in_each_table,
);
on_servers!(changes_are_masked_by_the_policy_as_the_snapshot_was);

fn a_database_goes_through_scan_and_copy(db: Database) {
    let (target, fresh, sandbox) = (db.sibling(), db.sibling(), &db.sandbox);
    [&db, &target].into_iter().for_each(make_tables);
    let marked = fill(&db);
    let scan = sandbox.subcommand(&["scan", db.connection()]).succeeds();
    let findings = scan.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    for finding in [
        "customers.contact e-mail 1200 of 1200 values",
        "customers.ssn SSN its name; 1200 of 1200",
        "cards.digits card number",
        "cards.bank IBAN",
        "visits.origin IP address",
        "customers.dob birth date",
        "customers.address street address",
        "employees.name name",
        "customers.profile/kin[*]/reach e-mail",
        "orders.remark free text 1200 of 2400",
        "items.who foreign key refers to customers.ssn",
    ] {
        assert!(findings.contains(finding), "no `{finding}` in:\n{}", scan.stdout);
    }
    assert!(
        findings.contains("products.name harmless") && !findings.contains("products.price"),
        "{findings}"
    );
    assert_clean("the scan", &(scan.stdout + &scan.stderr), &marked);
    sandbox.subcommand(&["scan", db.connection()]).exits(2, &["exists already"]);

    // The second run replaces rows that refer to one another, and the third makes its tables.
    for (to, environment) in [(&target, "DEV"), (&target, "DEV"), (&fresh, "PROD")] {
        let files = [
            "--audit",
            "told/audit.json",
            "--report",
            "told/report.json",
            "--metrics-file",
            "told/metrics",
            "--env",
            environment,
        ];
        let copy = sandbox
            .subcommand_with_key(
                &[&["copy", db.connection(), to.connection(), "--policy", "policy.json", "-v"], &files[..]]
                    .concat(),
            )
            .succeeds();
        assert!(!copy.stderr.contains("warn"), "{}", copy.stderr);
        assert_clean("the log", &copy.stderr, &marked);
        assert_eq!(counts(to), counts(&db));
        for query in [
            "SELECT c.number, count(*), sum(p.price) * 10 = 95 FROM customers c JOIN orders o ON o.buyer = c.ssn JOIN items i ON i.who = o.buyer AND i.place = o.place
             JOIN products p ON p.sku = i.sku JOIN cards k ON k.owner = c.ssn JOIN visits v ON v.visitor = c.ssn GROUP BY 1 ORDER BY 1",
            "SELECT count(*) FROM orders JOIN cards ON digits = paid_by AND owner = buyer",
            "SELECT e.id, e.boss, d.head FROM employees e JOIN departments d ON d.id = e.department ORDER BY 1",
            "SELECT id FROM employees WHERE changed < '2021-01-01'",
            "SELECT count(DISTINCT contact), count(dob), count(adviser) FROM customers",
        ] {
            assert_eq!(to.rows(query), db.rows(query));
        }
        for table in TABLES.iter().chain(&["_pipeline_ledger"]) {
            assert_clean(table, &to.rows(&format!("SELECT * FROM {table}")).concat(), &marked);
        }
        let (cards, profiles) =
            (to.rows("SELECT digits FROM cards"), to.rows("SELECT profile FROM customers"));
        assert_eq!([cards.len(), profiles.len()], [CUSTOMERS; 2]);
        assert!(cards.iter().all(|card| card.len() == 16 && luhn_sum(card) == 0));
        assert!(profiles.iter().all(|profile| exact(profile)["plan"] == "gold"));
    }
    for file in
        [sandbox.files("told"), sandbox.files(".pipeline"), vec![sandbox.path("policy.json")]].concat()
    {
        assert_clean(
            &file.to_string_lossy(),
            &String::from_utf8_lossy(&std::fs::read(&file).unwrap()),
            &marked,
        );
    }
    let audit = exact(&sandbox.read("told/audit.json"))["columns"].as_array().cloned().unwrap();
    for entry in [
        json!({"table": "orders", "column": "paid_by", "rule": "cards.digits", "method": "fpe", "masked": CUSTOMERS, "kept": 0, "stage": "mask"}),
        json!({"table": "products", "column": "name", "rule": "products.name", "method": "safe", "masked": 0, "kept": 3, "stage": "mask"}),
    ] {
        assert!(audit.contains(&entry), "{audit:?}");
    }

    db.execute(
        "ALTER TABLE customers ADD alt_phone varchar(20); UPDATE customers SET alt_phone = 'CANARY-1'",
    );
    for (environment, phrase) in
        [("TEST", "doesn't classify `customers.alt_phone`"), ("PROD", "not production: `alt_phone`")]
    {
        let to = db.sibling();
        sandbox
            .subcommand_with_key(&[
                "copy",
                db.connection(),
                &to.url,
                "--policy",
                "policy.json",
                "--env",
                environment,
            ])
            .fails(&[phrase]);
        assert!(!to.has_table("customers"));
    }
    sandbox.subcommand(&["scan", db.connection(), "-o", "next.json"]).succeeds();
    sandbox
        .subcommand_with_key(&["copy", db.connection(), target.connection(), "--policy", "next.json"])
        .succeeds();
    assert_eq!(target.count("customers WHERE alt_phone <> 'CANARY-1'"), CUSTOMERS);
}

fn a_subset_has_its_children_and_all_their_parents(db: Database) {
    let target = db.sibling();
    [&db, &target].into_iter().for_each(make_tables);
    fill(&db);
    db.sandbox.subcommand(&["scan", db.connection()]).succeeds();
    let copy = |root: &str| {
        db.sandbox.subcommand_with_key(&[
            "copy",
            db.connection(),
            target.connection(),
            "--policy",
            "policy.json",
            "--where",
            root,
        ])
    };
    // Customer 0 has adviser 1, who has bosses 2 and 3, and a department whose head is 5.
    copy("customers: number = 0").succeeds();
    assert_eq!(counts(&target), [1, 1, 2, 4, 1, 1, 1, 2, 1, 1]);
    assert_eq!(target.rows("SELECT id, boss FROM employees ORDER BY 1"), ["1|2", "2|3", "3|NULL", "5|3"]);
    copy("customers: country = 'DE' -- half").succeeds();
    assert_eq!(counts(&target), [1, 1, 3, 5, 600, 600, 1, 1200, 600, 600]);
    // Employee 1 reports to 2, and advises a third of the customers.
    copy("employees: id = 2").succeeds();
    assert_eq!(counts(&target), [2, 1, 2, 4, 400, 400, 2, 800, 400, 400]);
    copy("custmers: 1 = 1").fails(&["did you mean `customers`"]);
    copy("visits: 1 = 1").fails(&["no primary key"]);
    copy("number = 0").exits(2, &["a table and its one condition"]);
    copy("customers: 1 = 0").succeeds();
    assert_eq!(counts(&target), [0, 1, 0, 0, 0, 0, 0, 0, 0, 0]);
}

const UNITS: &str =
    "CREATE TABLE unit (id integer PRIMARY KEY, parent integer, FOREIGN KEY (parent) REFERENCES unit (id));
    CREATE TABLE desk (id integer PRIMARY KEY, unit integer, FOREIGN KEY (unit) REFERENCES unit (id))";

fn a_rule_on_a_key_follows_foreign_keys(db: Database) {
    let (target, sandbox) = (db.sibling(), &db.sandbox);
    [&db, &target].iter().for_each(|side| _ = side.execute(UNITS));
    db.execute("INSERT INTO unit VALUES (1, NULL), (20, 1), (3000, 20); INSERT INTO desk VALUES (1, 3000)");
    let rule = json!({"method": "fpe", "except": [1]});
    let copy = |columns: Json, tables| {
        sandbox.write("policy.json", json!({"columns": columns}).to_string());
        sandbox.subcommand_with_key(&[
            "copy",
            db.connection(),
            target.connection(),
            "--policy",
            "policy.json",
            "--tables",
            tables,
        ])
    };
    copy(json!({"*.*": "safe", "desk.unit": rule}), "*")
        .fails(&["`desk.unit` and `*.*` differently", "foreign key"]);
    copy(json!({"*.*": "safe", "unit.id": rule, "desk.unit": {"method": "hash"}}), "*")
        .fails(&["`desk.unit` and `unit.id`"]);
    copy(json!({"*.*": "safe", "unit.idd": rule}), "*").fails(&["`unit.idd`", "did you mean `id`"]);
    copy(json!({"*.*": "safe", "unit.id": {"method": "noise"}}), "*").fails(&["can merge"]);
    assert_eq!(target.count("unit"), 0);
    let columns = json!({"unit.id": rule, "desk.id": "safe", "desk.unit": "safe", "staff.unit": rule});
    for tables in ["*", "desk"] {
        copy(columns.clone(), tables).succeeds();
        let chain = "SELECT a.id, a.parent FROM unit a JOIN unit b ON b.parent = a.id JOIN unit c ON c.parent = b.id JOIN desk d ON d.unit = c.id WHERE c.id <> 3000";
        assert_eq!(target.rows(chain), ["1|NULL"]);
    }
    // A parent may be replaced alone, for as long as its children in the target keep theirs.
    if !db.is_odbc() {
        copy(columns.clone(), "unit").succeeds();
    }
    db.execute("UPDATE desk SET unit = 20; UPDATE unit SET id = 3001 WHERE id = 3000");
    copy(columns, "unit").fails(&["desk"]);
    assert_eq!(target.count("desk JOIN unit ON unit.id = desk.unit"), 1);
    db.execute("UPDATE unit SET id = 3000 WHERE id = 3001; UPDATE desk SET unit = 3000");
    // A file refers to the same key as text, and a lookup fetches it.
    sandbox.write("staff.csv", "unit\n3000\n").pipeline(json!({"policy": "policy.json", "stages": [
        {"type": "file_origin", "path": "staff.csv"},
        db.stage("lookup", json!({"table": "desk", "match": {"unit": "unit"}, "fetch": {"again": "unit"}})),
        {"type": "policy_masker"},
        {"type": "file_destination", "path": "out.csv"},
    ]}));
    sandbox.run_with_key(&[]).succeeds();
    assert_eq!(
        sandbox.read("out.csv"),
        format!("unit,again\n{0},{0}\n", target.rows("SELECT unit FROM desk")[0])
    );
}

fn changes_are_masked_by_the_policy_as_the_snapshot_was(db: Database) {
    let (target, sandbox) = (db.sibling(), &db.sandbox);
    db.execute(UNITS).execute("INSERT INTO unit VALUES (123456, NULL)");
    sandbox.write(
        "policy.json",
        json!({"columns": {"unit.id": {"method": "fpe"}, "desk.*": "safe"}}).to_string(),
    );
    sandbox
        .subcommand(&[
            "copy",
            &db.url,
            &target.url,
            "--policy",
            "policy.json",
            "--changes",
            "--save",
            "p.json",
        ])
        .succeeds();
    let (from, to) = (format!("FROM={}", db.url), format!("TO={}", target.url));
    let parameters = ["-p", from.as_str(), "-p", to.as_str()];
    sandbox.run_with_key(&parameters).succeeds();
    db.execute("INSERT INTO desk VALUES (1, 123456); INSERT INTO unit VALUES (7, 123456); UPDATE unit SET id = 8 WHERE id = 7");
    sandbox.run_with_key(&parameters).succeeds();
    assert_eq!(target.rows("SELECT count(*) FROM unit a JOIN desk d ON d.unit = a.id JOIN unit b ON b.parent = a.id WHERE a.id <> 123456"), ["1"]);
    for name in ["verify", "reset"] {
        sandbox.subcommand_with_key(&[&[name, "p.json"], &parameters[..]].concat()).succeeds();
    }
}

fn governed(policy: Json, middle: Json) -> Sandbox {
    let sandbox = Sandbox::new().with_variable("PIPELINE_MASK_KEY", MASK_KEY);
    let ends = [
        json!({"type": "file_origin", "path": "people*"}),
        json!({"type": "file_destination", "path": "out/all.jsonl"}),
    ];
    let stages = [&ends[..1], middle.as_array().unwrap(), &ends[1..]].concat();
    sandbox
        .write("policy.json", format!("{policy:#}"))
        .pipeline(json!({"policy": "policy.json", "errors": {"path": "bad/"}, "stages": stages}));
    sandbox
}

#[test]
fn a_policy_governs_files_too() {
    let (policy, mask) = (
        json!({"columns": {"people*.id": "safe", "people*.ssn": {"method": "variable"}}}),
        json!({"type": "policy_masker"}),
    );
    let csv = "id,ssn\n1,CANARY\n2,CANARY,too many\n";
    let sandbox =
        governed(policy.clone(), json!([{"type": "field_renamer", "fields": {"ssn": "code"}}, mask]));
    sandbox.write("people-1.csv", csv).run(&[]).succeeds();
    assert_eq!(sandbox.records("out"), [json!({"id": "1", "code": "xxxxxx"})]);
    assert!(!sandbox.records("bad")[0].to_string().contains("CANARY"));
    sandbox
        .write("people-1.csv", "id,ssn,alt_phone\n1,CANARY,CANARY-1\n")
        .run(&[])
        .fails(&["strict", "`people-1.alt_phone`"]);
    sandbox.run(&["--env", "PROD"]).succeeds();

    governed(policy.clone(), json!([]))
        .write("people.csv", csv)
        .run(&[])
        .fails(&["unmasked", "policy_masker"]);
    let derive = json!({"type": "expression_evaluator", "set": {"id": "${record:value('/ssn')}"}});
    governed(policy.clone(), json!([derive, mask]))
        .write("people.csv", csv)
        .run(&[])
        .fails(&["`id` (derived from `ssn`)"]);
    let late = "{\"id\": 1, \"ssn\": \"a\"}\n{\"id\": 2, \"new\": \"CANARY\"}\n";
    governed(policy.clone(), json!([mask]))
        .write("people.jsonl", late)
        .run(&["--batch-rows", "1"])
        .fails(&["`new`"]);
    governed(with(&policy, json!({"strict": false})), json!([mask]))
        .write("people.jsonl", late)
        .run(&[])
        .succeeds();
    let elsewhere = json!({"strict": false, "columns": {"peeple.ssn": {"method": "null"}}});
    governed(elsewhere, json!([mask]))
        .write("people.csv", csv)
        .run(&[])
        .succeeds()
        .says(&["covers no field"]);
}

#[test]
fn faults_in_a_policy_are_shown_at_its_lines() {
    for (columns, phrases) in [
        (json!({"ssn": "safe"}), ["policy.json:3", "`table.column`"]),
        (json!({"t.a": "save"}), ["policy.json:3", "must be \"safe\""]),
        (json!({"t.a": "safe", "t.b": {"method": "fep"}}), ["policy.json:5", "did you mean `fpe`"]),
        (json!({"t.a": [{"method": "fake"}]}), ["policy.json:4", "needs a `kind`"]),
    ] {
        governed(json!({"columns": columns}), json!([{"type": "policy_masker"}])).run(&[]).exits(2, &phrases);
    }
}

#[test]
fn a_connection_that_is_not_production_gets_no_clear_data_even_in_prod() {
    let db = Database::sqlite();
    db.execute("CREATE TABLE t (ssn text)");
    let lookup = db.stage("lookup", json!({"match": {"ssn": "ssn"}, "found": "known"}));
    for (production, rest) in [
        (false, json!([db.stage("sql_destination", json!({}))])),
        (false, json!([lookup, {"type": "trash"}])),
        (true, json!([db.stage("sql_destination", json!({}))])),
    ] {
        assert_eq!(db.count("t"), 0);
        let start = [
            json!({"type": "file_origin", "path": "in.csv", "sensitive": "ssn"}),
            json!({"type": "field_masker", "skip_in": "PROD", "rules": [{"fields": "ssn", "method": "fixed"}]}),
        ];
        let stages = [&start[..], rest.as_array().unwrap()].concat();
        db.sandbox.write("in.csv", "ssn\nCANARY\n").pipeline(
            json!({"connections": {"db": {"url": db.url, "production": production}}, "stages": stages}),
        );
        let run = db.sandbox.run(&["--env", "PROD"]);
        if production {
            run.succeeds()
        } else {
            run.fails(&["not production", "`ssn`"])
        };
    }
    assert_eq!(db.rows("SELECT * FROM t"), ["CANARY"]);
}

#[test]
fn a_file_is_scanned_by_its_content_and_its_draft_runs() {
    let sandbox = governed(json!({}), json!([{"type": "policy_masker"}]));
    std::fs::remove_file(sandbox.path("policy.json")).unwrap();
    let names = ["Mary Smith", "James Miller", "Anna Weber", "John Davis", "Laura Wilson", "Peter Moore"];
    let rows: String = names
        .iter()
        .enumerate()
        .map(|(id, name)| {
            format!("{id},{name},198{id}-01-02,+353 1 555 010{id},2024-05-0{},Red Kettle\n", id + 1)
        })
        .collect();
    let scan = sandbox
        .write("people.csv", format!("id,a,b,c,d,e\n{rows}"))
        .subcommand(&["scan", "people.csv"])
        .succeeds()
        .says(&["4 of 6 columns"]);
    let findings = scan.stdout.split_whitespace().skip(4).collect::<Vec<_>>().join(" ");
    assert_eq!(
        findings,
        "people.a name review: 6 of 6 values fake people.b birth date review: 6 of 6 values generalize \
         people.e unknown review: nothing shows that it is safe scramble people.c phone 6 of 6 values fpe"
    );
    sandbox.run(&[]).succeeds();
    assert_clean(
        "the output",
        &sandbox.read("out/all.jsonl"),
        &["Mary Smith", "1980-01-02", "555 0100"].map(String::from),
    );
    let headless = sandbox
        .write("raw.csv", "1,canary@mail.example\n")
        .subcommand(&["scan", "raw.csv", "-o", "raw.json"])
        .fails(&["header"]);
    assert_clean("the message", &headless.stderr, &["canary".into()]);
}

fn caseless_keys_still_join_and_a_subset_has_each_row_once(db: Database) {
    let target = db.sibling();
    for side in [&db, &target] {
        let text = side.caseless_text();
        side.execute(&format!("CREATE TABLE users (email {text} PRIMARY KEY); CREATE TABLE logins (who {text}, FOREIGN KEY (who) REFERENCES users (email))"));
    }
    let rows = |start: &str| {
        (0..400).map(|number| format!("('{start}{number}@a.b')")).collect::<Vec<_>>().join(", ")
    };
    db.execute(&format!(
        "INSERT INTO users VALUES {0}; INSERT INTO logins VALUES {0}, {1}",
        rows("ka"),
        rows("KA")
    ));
    db.sandbox.subcommand(&["scan", db.connection()]).succeeds();
    db.sandbox
        .subcommand_with_key(&[
            "copy",
            db.connection(),
            target.connection(),
            "--policy",
            "policy.json",
            "--where",
            "users: 1 = 1",
        ])
        .succeeds();
    assert_eq!(target.count("logins JOIN users ON email = who"), 800);
}

fn a_path_must_be_found_in_each_table(db: Database) {
    db.execute(r#"CREATE TABLE a (p text); CREATE TABLE b (p text); INSERT INTO a VALUES ('{"email": "x"}'); INSERT INTO b VALUES ('{"mail": "x"}')"#);
    db.sandbox
        .write("policy.json", json!({"columns": {"*.p": {"path": "/email", "method": "null"}}}).to_string());
    db.sandbox
        .subcommand(&["copy", db.connection(), "sqlite:to.db", "--policy", "policy.json"])
        .fails(&["`/p/email`", "table b"]);
}

#[test]
fn a_subset_refuses_keys_that_cannot_be_found_again() {
    let db = Database::sqlite();
    db.execute("CREATE TABLE t (at datetime PRIMARY KEY); INSERT INTO t VALUES ('2024-01-01T10:00:00')");
    db.sandbox
        .subcommand(&["copy", &db.url, "sqlite:to.db", "--rows-only", "--where", "t: 1 = 1"])
        .fails(&["cannot be found again"]);
}

#[test]
fn a_policy_for_parts_does_not_overrule_sensitive() {
    let sandbox = governed(
        json!({"columns": {"people.u": {"path": "/phone", "method": "null"}}}),
        json!([{"type": "policy_masker"}]),
    );
    let mut file = exact(&sandbox.read("p.json"));
    file["stages"][0]["sensitive"] = "/u/ssn".into();
    sandbox
        .write("people.jsonl", r#"{"u": {"phone": 1, "ssn": "CANARY"}}"#)
        .pipeline(file)
        .run(&[])
        .fails(&["`sensitive` names `u`"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_draft_covers_awkward_columns_and_keeps_them_valid() {
    let (db, target) = (Database::postgres(), Database::postgres());
    let table = r#"CREATE TABLE t (id uuid PRIMARY KEY, ssn jsonb, empssn text, kin jsonb, emails text[], ip inet UNIQUE, net cidr, dob text,
        birth_month integer CHECK (birth_month <= 12), "Phone?" text, tenant integer, line integer, boss integer, UNIQUE (tenant, line),
        FOREIGN KEY (tenant, boss) REFERENCES t (tenant, line));
        CREATE TABLE u (tenant integer, line integer, FOREIGN KEY (tenant, line) REFERENCES t (tenant, line))"#;
    target.execute(table);
    db.execute(table).execute(
        r#"INSERT INTO t SELECT gen_random_uuid(), '{"value": "901223333"}', '901223333', '{"canary@mail.example": 1}', '{canary@mail.example}',
           '198.18.0.0'::inet + n, '198.18.0.0/16', '31/12/1980', 12, '212-555-0100', 1, n, 300 FROM generate_series(1, 300) n; INSERT INTO u VALUES (1, 1)"#,
    );
    db.sandbox.subcommand(&["scan", &db.url]).succeeds();
    db.sandbox.subcommand_with_key(&["copy", &db.url, &target.url, "--policy", "policy.json"]).succeeds();
    assert_clean(
        "the copy",
        &target.rows("SELECT * FROM t").concat(),
        &["901223333", "canary", "198.18.", "555-0100"].map(String::from),
    );
    assert_eq!(target.rows("SELECT dob, count(boss) FROM t GROUP BY 1"), ["01/01/1980|300"]);
}

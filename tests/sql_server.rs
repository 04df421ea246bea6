//! SQL Server, as near as it can be had: Microsoft's parser, and an independent engine that speaks its protocol.
//! `docs/sql-server.md` lists what that engine lacks, and so is not run here.

use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::{
    harness::{
        proxy::{Fault, Proxy},
        *,
    },
    portable::{Remote, named, sorted_rows},
};

#[test]
#[ignore = "needs ScriptDom"]
fn extra_every_statement_parses_with_microsofts_parser() {
    let sandbox = Sandbox::new();
    let statements = std::fs::read_to_string(repository("connectors/golden/sqlserver.sql")).unwrap();
    // The first line shows that the parser can refuse.
    sandbox.write("all.sql", format!("SELECT a FROM t LIMIT 1;\n{statements}"));
    let parsed = std::process::Command::new(server_setting("PIPELINE_TEST_PYTHON"))
        .args([repository("tests/parse_tsql.py"), server_setting("PIPELINE_TEST_SCRIPTDOM")])
        .arg(sandbox.path("all.sql"))
        .output();
    let errors = Finished::without_report(parsed.unwrap()).succeeds().stdout;
    assert!(!errors.is_empty() && errors.lines().all(|error| error.starts_with("1: ")), "{errors}");
}

/// Returns whether it found any.
fn replace(bytes: &mut Vec<u8>, from: &[u8], to: &[u8]) -> bool {
    let starts: Vec<_> = (0..bytes.len()).filter(|start| bytes[*start..].starts_with(from)).collect();
    starts.iter().rev().for_each(|start| _ = bytes.splice(*start..start + from.len(), to.iter().copied()));
    !starts.is_empty()
}

fn wide(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

/// Makes up for the gaps in iridium's bulk insert. It finds no temporary table, so ours is made an ordinary one.
/// It cannot tell the driver an empty table's types, so it is asked for those of a key and one value.
/// And it calls every column read-only, so that flag is set as SQL Server sets it.
const ALLOW_BULK: Fault = Fault::Amend {
    request: |request| {
        let shape = wide("CAST(0 AS bigint) AS c0, CAST(N'x' AS nvarchar(2000)) AS c1");
        let is_asking = replace(request, &wide("TOP 0 * FROM #_pipeline_carrier"), &shape);
        if is_asking || replace(request, &wide("tempdb.."), &[]) {
            let length = (request.len() as u16).to_be_bytes();
            request[2..4].copy_from_slice(&length);
        }
        replace(request, &wide("#_pipeline_carrier"), &wide("__pipeline_carrier"));
        is_asking
    },
    answer: |answer| {
        for kind in [0x26, 0xe7] {
            replace(answer, &[0, 0, 0, 0, 1, 0, kind], &[0, 0, 0, 0, 9, 0, kind]);
        }
    },
};

/// iridium refuses a statement where SQL Server would make it wait for a lock.
fn iridium() -> (MutexGuard<'static, ()>, Remote) {
    static TURN: Mutex<()> = Mutex::new(());
    let proxy = Proxy::new(&server_setting("PIPELINE_TEST_SQLSERVER"), ALLOW_BULK, usize::MAX);
    (TURN.lock().unwrap_or_else(PoisonError::into_inner), Remote::new(&proxy.url))
}

#[test]
#[ignore = "needs iridium"]
fn extra_text_in_any_script_goes_by_rows_and_in_bulk() {
    let (_turn, remote) = iridium();
    let text = "\"Ω\"\"π 雪 😀 '; --\"";
    // As part of the key it is no `nvarchar(max)`, which iridium cannot send.
    let settings = json!({"ledger": false, "key": ["id", "name"]});
    for ids in [1..=2, 3..=100] {
        remote.run_csv_load(&format!("id,name\n{}", named(ids, text)), json!({}), settings.clone());
    }
    assert_eq!(remote.read("id,name", json!({})), sorted_rows(&format!("\n{}", named(1..=100, text))));
}

#[test]
#[ignore = "needs iridium"]
fn extra_numbers_and_instants_come_back_at_their_limits() {
    for (kind, values) in [
        ("decimal(38,4)", ["9999999999999999999999999999999999.9999", "-0.0001", ""]),
        ("boolean", ["true", "false", ""]),
        ("zoned_datetime", ["2024-01-31 09:05:00+02:00", "1900-01-01 00:00:00-03:30", ""]),
    ] {
        let ((_turn, remote), types) = (iridium(), json!({"v": kind}));
        let rows = |ids: std::ops::Range<usize>| {
            ids.map(|id| format!("{id},{}\n", values[id % 3])).collect::<String>()
        };
        for ids in [0..3, 3..30] {
            remote.run_csv_load(&format!("id,v\n{}", rows(ids)), types.clone(), json!({"ledger": false}));
        }
        assert_eq!(remote.read("id,v", types), sorted_rows(&format!("\n{}", rows(0..30))), "{kind}");
    }
}

#[test]
#[ignore = "needs iridium"]
fn extra_a_refused_row_costs_only_itself_although_it_ends_the_transaction() {
    let (_turn, remote) = iridium();
    let load = |ids: &[usize], strategy: &str| {
        let csv = format!("id,n\n{}", named(ids.iter().copied(), "7"));
        remote.run_csv_load(
            &csv,
            json!({"n": "decimal(9,0)"}),
            json!({"ledger": false, "strategy": strategy}),
        )
    };
    load(&[3, 9], "insert");
    assert_eq!(load(&[1, 2, 3, 4, 5, 6, 7, 8], "insert")["inserted"], 7);
    assert_eq!(load(&[7, 8, 9, 10, 11, 12], "insert_missing"), json!({"inserted": 3, "skipped": 3}));
    assert_eq!(remote.read("id,n", json!({})), sorted_rows(&format!("\n{}", named(1..=12, "7"))));
}

/// Asks for a table that isn't there, which only a session that has logged in can learn.
fn connect(connection: &str) -> Finished {
    let origin = json!({"type": "sql_origin", "connection": connection, "table": "nowhere"});
    Sandbox::new()
        .pipeline(json!({"network": {"retries": 1}, "stages": [origin, {"type": "trash"}]}))
        .run(&["-v"])
}

#[test]
#[ignore = "needs iridium"]
fn extra_ado_and_jdbc_strings_log_in() {
    let (_turn, url) = (iridium(), server_setting("PIPELINE_TEST_SQLSERVER"));
    let parts: Vec<&str> = url.split([':', '/', '@']).collect();
    let [.., user, password, _, port, _] = parts[..] else { panic!("the URL needs a password and a port") };
    for connection in [
        format!("Server=tcp:127.0.0.1,{port};User Id={user};Password={password};sslmode=disable"),
        format!("jdbc:sqlserver://127.0.0.1:{port};user={user};password={password};sslmode=disable"),
    ] {
        connect(&connection).fails(&["there is no table nowhere"]);
    }
    let refused = connect(&url.replace(password, "CANARY")).fails(&[port, "Login failed"]);
    assert!(!refused.stderr.contains("CANARY") && !refused.stderr.contains("trying again"));
    // With no word from the user, a server that cannot encrypt is not told the password.
    assert!(!connect(&url.replace("?sslmode=disable", "")).fails(&[port]).stderr.contains("no table"));
}

/// No session gets further than the handshake, after which iridium garbles its TLS records.
#[test]
#[ignore = "needs iridium"]
fn extra_the_certificate_is_checked_unless_the_user_says_otherwise() {
    let url = server_setting("PIPELINE_TEST_SQLSERVER_TLS");
    let (authority, stranger) =
        (server_setting("PIPELINE_TEST_CA"), server_setting("PIPELINE_TEST_OTHER_CA"));
    let by_name = url.replace("127.0.0.1", "localhost");
    for trusting in [format!("{by_name}?sslrootcert={authority}"), format!("{url}?sslmode=require")] {
        connect(&trusting).fails(&["corrupt message"]);
    }
    for doubting in [
        by_name.clone(),
        format!("{url}?sslrootcert={authority}"),
        format!("{by_name}?sslrootcert={stranger}"),
    ] {
        assert!(!connect(&doubting).fails(&["certificate"]).stderr.contains("trying again"));
    }
}

#[test]
#[ignore = "needs iridium"]
fn extra_a_value_too_large_for_a_bulk_insert_goes_by_itself() {
    let (_turn, remote) = iridium();
    let csv = format!("id,name\n{}7,{}\n{}", named(1..=6, "a"), "b".repeat(40_000), named(8..=13, "c"));
    assert_eq!(remote.run_csv_load(&csv, json!({}), json!({"ledger": false}))["inserted"], 13);
}

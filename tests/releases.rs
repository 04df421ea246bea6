//! What a release promises: its archive works, and what an earlier one stored still opens.

use std::{fs, process::Command};

use crate::harness::{database::Database, *};

/// Paths are part of what is stored, so the sandbox stands in for the folder in which the fixture was made.
fn in_place(sandbox: &Sandbox, arguments: &[&str]) -> Command {
    let mut command = Command::new("unshare");
    command
        .args(["-rm", "sh", "-c", r#"mount --bind "$0" /srv && cd /srv && exec "$@""#])
        .arg(sandbox.path(""));
    command.arg(env!("CARGO_BIN_EXE_pipeline")).args(arguments);
    command.env_clear().envs([("PATH", "/usr/bin:/bin"), ("PIPELINE_MASK_KEY", MASK_KEY)]);
    command
}

fn unpack(archive: &str, sandbox: &Sandbox, flags: &[&str]) {
    let mut tar = Command::new("tar");
    tar.args(["--extract", "--no-same-owner", "--file", archive]).args(flags).current_dir(sandbox.path(""));
    Finished::without_report(tar.output().unwrap()).succeeds();
}

#[test]
#[ignore = "needs user namespaces"]
fn an_interrupted_run_of_format_1_is_finished_and_its_hashes_and_rejects_still_count() {
    let db = Database::sqlite();
    let sandbox = &db.sandbox;
    unpack(&repository("tests/cases/format-1.tar.gz"), sandbox, &[]);
    let printed_by = |subcommand: &str| {
        Finished::without_report(in_place(sandbox, &[subcommand, "p.json"]).output().unwrap())
            .succeeds()
            .stdout
    };
    let run = || sandbox.run_command(&mut in_place(sandbox, &["run", "p.json"])).succeeds();
    let status = printed_by("status");
    assert!(status.contains("succeeded") && status.contains("sealed and wait for delivery"), "{status}");
    assert_eq!([db.count("events"), db.count("people"), sandbox.records("out").len()], [5, 5, 5]);

    // Of the sealed commit, the table has taken two rows that it must not take again, and the next two wait.
    run();
    assert_eq!(db.rows("SELECT id FROM events ORDER BY id"), ["1", "2", "3", "5", "6", "7", "8"]);
    let typed = "SELECT amount, seen, note FROM events WHERE id = 8";
    assert_eq!(db.rows(typed), ["8.25|2026-01-08 10:00:00|Zoë, \"8\""]);
    assert_eq!(sandbox.records("out").len(), 7);

    // The same people again: a hash is equal only if the mask and the encoding are as they were.
    sandbox.write("in/c.csv", sandbox.read("in/a.csv").replace("4,x,", "4,4.25,"));
    let finished = run();
    let people = finished.stage("people");
    assert_eq!([&people["details"]["skipped"], &people["details"]["inserted"]], [3, 1], "{people}");
    // The tables have gained their provenance with these loads.
    let remembered =
        "SELECT table_name FROM _pipeline_ledger WHERE format_version = 2 AND outcomes LIKE '%\"masks\"%'";
    assert_eq!(db.rows(&format!("{remembered} ORDER BY 1")), ["events", "people"]);
    let rejects = printed_by("errors");
    assert!(rejects.contains("amount") && rejects.contains("a.csv"), "{rejects}");
}

on_every_database!(a_copy_in_a_ledger_of_format_1_counts_as_ours);

fn a_copy_in_a_ledger_of_format_1_counts_as_ours(db: Database) {
    let (other, target) = (db.sibling(), db.sibling());
    for source in [&db, &other] {
        source.execute("CREATE TABLE t (id integer PRIMARY KEY); INSERT INTO t VALUES (1)");
    }
    let copy = |source: &Database| db.sandbox.subcommand(&["copy", source.connection(), target.connection()]);
    copy(&db).succeeds();
    // The two formats have the same columns, and differ only in these values.
    target.execute(
        "UPDATE _pipeline_ledger SET format_version = 1; UPDATE _pipeline_ledger SET outcomes = '[]' WHERE lineage = '(lock)'",
    );
    copy(&other).fails(&["t: 1 row"]);
    db.execute("INSERT INTO t VALUES (2)");
    copy(&db).succeeds();
    assert_eq!(target.count("t"), 2);
    assert_eq!(
        target.count("_pipeline_ledger WHERE format_version = 2 AND outcomes LIKE '%\"source\":{%'"),
        1
    );
}

#[test]
fn each_newer_format_is_refused_and_left_alone() {
    fn progress(sandbox: &Sandbox, name: &str) -> std::path::PathBuf {
        sandbox.files(".pipeline").into_iter().find(|path| path.to_string_lossy().ends_with(name)).unwrap()
    }
    fn store(db: &Database) {
        let store = rusqlite::Connection::open(progress(&db.sandbox, "state.db")).unwrap();
        store.execute_batch("UPDATE _pipeline_stores SET format_version = 2").unwrap();
    }
    fn chunk(db: &Database) {
        let path = progress(&db.sandbox, ".tmp");
        let mut bytes = fs::read(&path).unwrap();
        // Arrow writes a text as its length, itself and a zero.
        let version = bytes.windows(6).position(|window| window == b"\x01\0\0\x001\0").unwrap();
        bytes[version + 4] = b'2';
        fs::write(path, bytes).unwrap();
    }
    fn ledger(db: &Database) {
        db.execute("UPDATE _pipeline_ledger SET format_version = 3");
    }
    fn hashes(db: &Database) {
        let table = &db.rows("SELECT name FROM sqlite_master WHERE name LIKE '_pipeline_hashes%'")[0];
        db.execute(&format!("ALTER TABLE {table} RENAME hash_v1 TO hash_v2"));
    }
    for (what, advance) in [
        ("the state store", store as fn(&Database)),
        ("the sealed chunk", chunk),
        ("the ledger", ledger),
        ("the table of hashes", hashes),
    ] {
        let (db, settings) =
            (Database::sqlite(), json!({"strategy": "cdc_hash", "create": true, "key": "id"}));
        db.run_csv_load(numbered_csv(1..=3), &settings);
        let sandbox = db.prepare_csv_load(numbered_csv(1..=5), settings);
        assert_eq!(sandbox.spawn_run_crashing_at("written:1", &[]).exit_status(), None);
        advance(&db);
        for _ in 0..2 {
            let format = if what == "the ledger" { "has format 3" } else { "has format 2" };
            sandbox.run(&[]).fails(&[what, format, "use the newer release"]);
        }
        assert_eq!(db.count("t"), 3);
    }
}

#[test]
fn the_archive_holds_a_working_binary_its_completions_and_its_man_pages() {
    let (work, prefix) = (Sandbox::new(), Sandbox::new());
    // A test build is too large to compress for this, so a script stands for it.
    let stand_in = work.write("pipeline", "#!/bin/sh\nexec \"$REAL\" \"$@\"\n").path("pipeline");
    fs::set_permissions(&stand_in, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let real = ("REAL", env!("CARGO_BIN_EXE_pipeline"));
    let mut package = Command::new(repository("scripts/package"));
    package.env("PIPELINE_BIN", stand_in).env("CARGO_TARGET_DIR", work.path("target")).envs([real]);
    unpack(
        Finished::without_report(package.output().unwrap()).succeeds().stdout.trim(),
        &prefix,
        &["--strip-components=1"],
    );

    assert!(prefix.read("share/man/man1/pipeline-run.1").contains("shard"));
    assert!(prefix.read("share/doc/pipeline/LICENSE").contains("Apache License"));
    let complete = r#"source share/bash-completion/completions/pipeline
        COMP_WORDS=(pipeline run --fol) COMP_CWORD=2; _pipeline pipeline --fol run; echo "${COMPREPLY[@]}""#;
    let offered = Command::new("bash").args(["-c", complete]).current_dir(prefix.path("")).output().unwrap();
    assert_eq!(Finished::without_report(offered).succeeds().stdout, "--follow\n");
    let installed = |arguments: [&str; 2]| {
        let mut command = Command::new(prefix.path("bin/pipeline"));
        command.args(arguments).env_clear().envs([real]).current_dir(work.path(""));
        command
    };
    Finished::without_report(installed(["init", "demo"]).output().unwrap()).succeeds();
    work.run_command(&mut installed(["run", "demo/refresh.json"])).succeeds();
}

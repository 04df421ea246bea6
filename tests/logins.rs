//! Passwords that come from a command, and servers behind a bastion.

use std::{
    net::{TcpListener, TcpStream},
    process::{Child, Command, Stdio},
};

use crate::{
    deployments::{ask, asking},
    harness::{database::Database, *},
};

on_servers!(a_password_comes_from_a_command_that_no_shell_reads);

fn a_password_comes_from_a_command_that_no_shell_reads(db: Database) {
    let password = db.login().password;
    let url =
        |command: Json| format!("{}?password_command={command}", db.url.replace(&format!(":{password}"), ""));
    let sandbox = Sandbox::new();
    sandbox.write("my $(vault); a@b", format!("{password}\n"));
    let run = asking(&sandbox, &url(json!(["/bin/cat", "my $(vault); a@b"])), "SELECT 1 AS a")
        .run(&["-v"])
        .succeeds();
    assert!(!run.stderr.contains(password));
    for (command, cause) in [
        (json!(["/bin/cat", "absent"]), "No such file"),
        (json!(["/bin/echo CANARY"]), "no shell"),
        (json!(["/bin/true", "CANARY"]), "one line"),
        (json!(["/usr/bin/printf", "CANARY\nCANARY"]), "one line"),
    ] {
        assert!(
            !ask(&url(command), "SELECT 1 AS a")
                .fails(&["password_command", cause])
                .stderr
                .contains("CANARY")
        );
    }
    ask(&url(json!("vault read")), "SELECT 1 AS a").exits(2, &["JSON list"]);
}

/// An SSH server on loopback, which lets the present user in with one key.
struct Bastion {
    server: Child,
    port: u16,
    files: Sandbox,
}

impl Bastion {
    fn start() -> Self {
        let files = Sandbox::new();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        for name in ["host", "user", "other"] {
            let made = Command::new("ssh-keygen")
                .args(["-q", "-t", "ed25519", "-N", "", "-f"])
                .arg(files.path(name))
                .status();
            assert!(made.unwrap().success());
            files.write(
                &format!("knows {name}"),
                format!("[127.0.0.1]:{port} {}", files.read(&format!("{name}.pub"))),
            );
        }
        let [host, user] = ["host", "user.pub"].map(|name| files.path(name).display().to_string());
        files.write("config", format!("ListenAddress 127.0.0.1:{port}\nHostKey {host}\nAuthorizedKeysFile {user}\nStrictModes no\nPidFile none\nPasswordAuthentication no\n"));
        // Under root the server needs this folder, which only its system service would make.
        _ = std::fs::create_dir("/run/sshd");
        let server = Command::new("/usr/sbin/sshd")
            .args(["-D", "-e", "-f"])
            .arg(files.path("config"))
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        wait_until("the SSH server listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        Self { server, port, files }
    }

    fn url(&self, db: &Database, key: &str, known: &str) -> String {
        let [key, known] =
            [key, &format!("knows {known}")].map(|name| self.files.path(name).display().to_string());
        format!("{}?ssh=127.0.0.1:{}&ssh_key={key}&ssh_known_hosts={known}", db.url, self.port)
    }
}

impl Drop for Bastion {
    fn drop(&mut self) {
        _ = self.server.kill().and_then(|()| self.server.wait());
    }
}

#[test]
#[ignore = "needs PostgreSQL, MariaDB and OpenSSH"]
fn extra_a_database_is_copied_and_followed_through_a_bastion_whose_key_is_known() {
    let bastion = Bastion::start();
    for db in [Database::postgres(), Database::mysql()] {
        let (target, sandbox) = (db.sibling(), Sandbox::new().with_variable("PATH", &server_setting("PATH")));
        db.execute("CREATE TABLE t (id integer PRIMARY KEY); INSERT INTO t VALUES (1)");
        let [from, to] = [&db, &target].map(|db| bastion.url(db, "user", "host"));
        sandbox.subcommand(&["copy", &from, &to, "--env", "PROD"]).succeeds();
        assert_eq!(target.count("t"), 1);
        let origin = json!({"type": "cdc_origin", "connection": from, "tables": "t"});
        sandbox.pipeline(
            json!({"stages": [origin, {"type": "file_destination", "path": "out/", "format": "jsonl"}]}),
        );
        sandbox.run(&[]).succeeds();
        db.execute("INSERT INTO t VALUES (2)");
        assert_eq!(sandbox.run(&[]).succeeds().report["read"], 1);
        sandbox.subcommand(&["reset", "p.json"]).succeeds();

        for (key, known, cause) in [
            ("user", "other", "Host key verification"),
            ("user", "none", "Host key verification"),
            ("other", "host", "Permission denied"),
        ] {
            let refused = asking(&sandbox, &bastion.url(&db, key, known), "SELECT 1 AS a")
                .run(&[])
                .fails(&["SSH tunnel", cause]);
            assert!(!refused.stderr.contains("gave up"));
        }
    }
    ask("postgres://etl@127.0.0.1:1/db?ssh=-oProxyCommand", "SELECT 1 AS a").exits(2, &["user@bastion"]);
}

//! Servers that belong to a single test, so that the test may restart or damage them.

use std::process::Command;

use super::{
    Finished,
    database::{Database, Kind, Login},
    repository, wait_until,
};

pub struct OwnServers(tempfile::TempDir);

impl OwnServers {
    /// Starts the servers, and creates one database on PostgreSQL and one on MariaDB.
    pub fn start() -> (Self, [Database; 2]) {
        let servers = Self(tempfile::tempdir().unwrap());
        servers.services(&["start"]);
        let databases = [(Kind::Postgres, "TEST_POSTGRES="), (Kind::MySql, "TEST_MYSQL=")]
            .map(|(kind, name)| Database::on_server(kind, servers.url(name)));
        (servers, databases)
    }

    /// Starts only a Kafka broker, and returns its address.
    pub fn kafka() -> (Self, String) {
        let servers = Self(tempfile::tempdir().unwrap());
        servers.services(&["kafka"]);
        let address = servers.url("TEST_KAFKA=");
        (servers, address)
    }

    /// Kills both database servers, or the broker, and starts them again on their data.
    pub fn restart(&self) {
        self.services(&["restart"]);
    }

    /// Executes `scripts/services` for these servers, and returns what the script prints.
    fn services(&self, arguments: &[&str]) -> String {
        let output = Command::new(repository("scripts/services"))
            .args(arguments)
            .env("PIPELINE_SERVICES_DIR", self.0.path())
            .output();
        Finished::without_report(output.unwrap()).succeeds().stdout
    }

    fn url(&self, name: &str) -> String {
        self.services(&["env"]).lines().find_map(|line| line.split_once(name)).unwrap().1.to_owned()
    }
}

impl Drop for OwnServers {
    fn drop(&mut self) {
        self.services(&["stop"]);
    }
}

/// One database, on a primary server and on a replica of that server.
pub struct ServerPair {
    pub primary: Database,
    pub replica: Database,
    _servers: OwnServers,
}

impl ServerPair {
    /// Starts PostgreSQL with a streaming standby, or MariaDB with a replica. Both servers get the options,
    /// which are written as `--name=value`.
    pub fn start(kind: Kind, options: &[&str]) -> Self {
        Self::of(if kind == Kind::Postgres { "postgres" } else { "mariadb" }, options)
    }

    /// Like [`Self::start`], for any kind that `scripts/services pair` takes.
    pub fn of(program: &str, options: &[&str]) -> Self {
        let servers = OwnServers(tempfile::tempdir().unwrap());
        let kind = if program.starts_with("postgres") { Kind::Postgres } else { Kind::MySql };
        servers.services(&[&["pair", program], options].concat());
        let primary = Database::on_server(kind, servers.url("TEST_PRIMARY="));
        let replica = primary.reached_through(&servers.url("TEST_REPLICA="));
        if program == "mysql" {
            let Login { user, password, host, port } = primary.login();
            Database { url: servers.url("TEST_REPLICA="), ..primary.reached_through(&primary.url) }.execute(&format!(
                "CHANGE REPLICATION SOURCE TO source_host = '{host}', source_port = {port}, source_user = '{user}',
                 source_password = '{password}', source_auto_position = 1, source_ssl = 1; START REPLICA"
            ));
        }
        let pair = Self { primary, replica, _servers: servers };
        pair.catch_up();
        pair
    }

    /// Waits until the replica has applied all that the primary has committed.
    pub fn catch_up(&self) {
        let question = if self.primary.kind == Kind::Postgres {
            let position = self.primary.rows("SELECT pg_current_wal_lsn()").remove(0);
            format!("SELECT (pg_last_wal_replay_lsn() >= '{position}')::int")
        } else if let Ok(executed) = self.primary.try_rows("SELECT @@global.gtid_executed") {
            format!("SELECT wait_for_executed_gtid_set('{}', 1) = 0", executed[0])
        } else {
            let position = self.primary.rows("SELECT @@gtid_binlog_pos").remove(0);
            format!("SELECT master_gtid_wait('{position}', 1) = 0")
        };
        // The query fails until the database itself has arrived.
        wait_until("the replica catches up", || {
            self.replica.try_rows(&question).is_ok_and(|answer| answer == ["1"])
        });
    }
}

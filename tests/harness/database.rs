//! A fresh database for one test. The test queries it with the driver's own client, not through the product.

use mysql::prelude::Queryable;

use super::{Json, Sandbox, json, server_setting, unique_name};

/// Makes tests of each `fn name(Database)`: one on SQLite, and one for each server and each way of reaching it. These
/// are the conformance suite, whose pipelines have only the rights that the manual lists. Only `scripts/test` runs the
/// tests that need a server.
macro_rules! on_every_database {
    (@test $name:ident $variant:ident $reason:literal $($database:tt)+) => {
        #[test]
        #[ignore = $reason]
        fn $variant() {
            super::$name(crate::harness::database::Database::$($database)+);
        }
    };
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[test]
            fn sqlite() {
                super::$name(crate::harness::database::Database::sqlite());
            }
            on_every_database!(@test $name postgres "needs PostgreSQL" postgres().with_narrow_role());
            on_every_database!(@test $name mysql "needs MySQL or MariaDB" mysql().with_narrow_role());
            on_every_database!(@test $name extra_mysql9 "needs MySQL 9" mysql9().with_narrow_role());
            on_every_database!(@test $name extra_pooled_postgres18 "needs PgBouncer and PostgreSQL 18"
                postgres18().with_narrow_role().through_pooler());
            #[cfg(feature = "odbc")]
            on_every_database!(@test $name odbc_postgres "needs PostgreSQL and its ODBC driver" postgres().through_odbc());
            #[cfg(feature = "odbc")]
            on_every_database!(@test $name odbc_mariadb "needs MariaDB and its ODBC driver" mysql().through_odbc());
        }
    )*};
}

/// Like `on_every_database!`, but only on the servers, and only through their native drivers.
macro_rules! on_servers {
    (@tests $name:ident) => {
        #[test]
        #[ignore = "needs PostgreSQL"]
        fn postgres() {
            super::$name(crate::harness::database::Database::postgres());
        }

        #[test]
        #[ignore = "needs MySQL or MariaDB"]
        fn mysql() {
            super::$name(crate::harness::database::Database::mysql());
        }

        #[test]
        #[ignore = "needs MySQL 9"]
        fn extra_mysql9() {
            super::$name(crate::harness::database::Database::mysql9());
        }
    };
    ($($name:ident),* $(,)?) => {$( mod $name { on_servers!(@tests $name); } )*};
}

/// Like `on_every_database!`, but without ODBC.
macro_rules! on_native_databases {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[test]
            fn sqlite() {
                super::$name(crate::harness::database::Database::sqlite());
            }
            on_servers!(@tests $name);
        }
    )*};
}

/// Chooses the alternative that names the kind of this database:
/// `per_database!(db, Sqlite | MySql => "datetime", Postgres => "timestamp")`.
///
/// A test lists only the kinds that it runs on, so a new kind needs no change to the tests that do not run on
/// it. A test that does run on a kind that it has not listed fails, and names that kind.
macro_rules! per_database {
    ($db:expr, $($($kind:ident)|+ => $value:expr),+ $(,)?) => {
        match $db.kind {
            $($($crate::harness::database::Kind::$kind)|+ => $value,)+
            #[allow(unreachable_patterns)]
            other => panic!("this test has no alternative for {:?}", other),
        }
    };
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Sqlite,
    Postgres,
    MySql,
}

pub struct Database {
    pub kind: Kind,
    pub url: String,
    /// What pipelines use in place of `url`, if they come as another role, through a pooler or through ODBC.
    pub own_connection: Option<String>,
    /// The folder for the test's files. A SQLite database is stored there too.
    pub sandbox: Sandbox,
}

/// The parts of a server's URL that a client logs in with.
pub struct Login<'a> {
    pub user: &'a str,
    pub password: &'a str,
    pub host: &'a str,
    pub port: &'a str,
}

/// Returns the URL of the database `name`, on the server that `server_url` reaches.
fn database_url(server_url: &str, name: &str) -> String {
    format!("{}/{name}", server_url.rsplit_once('/').unwrap().0)
}

impl Database {
    pub fn sqlite() -> Self {
        let sandbox = Sandbox::new();
        Self {
            kind: Kind::Sqlite,
            url: format!("sqlite:{}", sandbox.path("test.db").display()),
            own_connection: None,
            sandbox,
        }
    }

    pub fn postgres() -> Self {
        Self::on_server(Kind::Postgres, server_setting("PIPELINE_TEST_POSTGRES"))
    }

    pub fn mysql() -> Self {
        Self::on_server(Kind::MySql, server_setting("PIPELINE_TEST_MYSQL"))
    }

    pub fn postgres18() -> Self {
        Self::on_server(Kind::Postgres, server_setting("PIPELINE_TEST_POSTGRES18"))
    }

    pub fn mysql9() -> Self {
        Self::on_server(Kind::MySql, server_setting("PIPELINE_TEST_MYSQL9"))
    }

    /// Makes pipelines log in as a role that has only what `docs/rights.md` lists for reading and loading. It has that
    /// on every table that the test goes on to make.
    pub fn with_narrow_role(self) -> Self {
        let grants = per_database!(self,
            Postgres => "REVOKE ALL ON DATABASE {db} FROM PUBLIC; REVOKE ALL ON SCHEMA public FROM PUBLIC;
                GRANT CONNECT, TEMPORARY ON DATABASE {db} TO {user}; GRANT USAGE, CREATE ON SCHEMA public TO {user};
                ALTER DEFAULT PRIVILEGES GRANT USAGE, CREATE ON SCHEMAS TO {user};
                ALTER DEFAULT PRIVILEGES GRANT SELECT, INSERT, UPDATE, DELETE ON TABLES TO {user};
                ALTER DEFAULT PRIVILEGES GRANT USAGE, UPDATE ON SEQUENCES TO {user};
                GRANT pg_read_all_stats TO {user}",
            MySql => "GRANT SELECT, INSERT, UPDATE, DELETE, CREATE, INDEX, CREATE TEMPORARY TABLES ON {db}.* TO {user};
                GRANT PROCESS ON *.* TO {user}",
        );
        Self { own_connection: Some(new_user(&self, &grants.replace("{db}", self.name()))), ..self }
    }

    /// Runs a statement about the narrow role, which stands in it as `{user}`. Without such a role it does nothing.
    pub fn grant(&self, sql: &str) -> &Self {
        let role = self.own_connection.as_ref().and_then(|url| url.split_once("://")?.1.split(':').next());
        role.map_or(self, |role| self.execute(&sql.replace("{user}", role).replace("{db}", self.name())))
    }

    /// Gives a narrow role the right to change a table's columns.
    pub fn allow_altering(&self, table: &str) -> &Self {
        self.grant(&per_database!(self,
            Postgres | Sqlite => format!("ALTER TABLE {table} OWNER TO {{user}}"),
            MySql => format!("GRANT ALTER ON {table} TO {{user}}"),
        ))
    }

    /// Makes pipelines reach a database of [`Self::postgres18`] through PgBouncer, in transaction mode.
    pub fn through_pooler(self) -> Self {
        let pooler = self.reached_through(&server_setting("PIPELINE_TEST_PGBOUNCER"));
        let [direct, pooled] = [&self, &pooler].map(|db| format!(":{}/", db.login().port));
        Self { own_connection: Some(self.connection().replace(&direct, &pooled)), ..self }
    }

    pub fn is_odbc(&self) -> bool {
        self.connection().starts_with("odbc:")
    }

    /// Creates a database with a unique name on the server that `url` reaches.
    pub fn on_server(kind: Kind, url: String) -> Self {
        let (server, name) =
            (Self { kind, url, own_connection: None, sandbox: Sandbox::new() }, unique_name());
        let options = per_database!(server, Postgres => "", MySql => "CHARACTER SET utf8mb4");
        server.execute(&format!("CREATE DATABASE {name} {options}"));
        // A server that is newer than the system's programs comes with a `pg_dump` of its own.
        let own_dump = ["", "18"].into_iter().find_map(|version| {
            let url = std::env::var(format!("PIPELINE_TEST_POSTGRES{version}")).ok()?;
            let is_this_server = database_url(&url, &name) == database_url(&server.url, &name);
            std::env::var(format!("PIPELINE_TEST_PG_DUMP{version}")).ok().filter(|_| is_this_server)
        });
        let sandbox = own_dump
            .iter()
            .fold(Sandbox::new(), |sandbox, path| sandbox.with_variable("PIPELINE_PG_DUMP", path));
        Self { url: database_url(&server.url, &name), sandbox, ..server }
    }

    /// Returns this same database at another address, such as a replica's or a pooler's, with a sandbox of
    /// its own.
    pub fn reached_through(&self, server_url: &str) -> Self {
        let url = database_url(server_url, self.name());
        Self { kind: self.kind, url, own_connection: None, sandbox: Sandbox::new() }
    }

    /// Returns the name of the database on its server.
    pub fn name(&self) -> &str {
        self.url.rsplit_once('/').unwrap().1
    }

    pub fn login(&self) -> Login<'_> {
        let parts: Vec<&str> = self.url.split([':', '/', '@']).collect();
        let [.., user, password, host, port, _] = parts[..] else {
            panic!("the URL needs a password and a port")
        };
        Login { user, password, host, port }
    }

    /// Makes pipelines connect through ODBC. The test's own queries still use the native driver.
    #[cfg(feature = "odbc")]
    pub fn through_odbc(self) -> Self {
        let (Login { user, password, host, port }, database) = (self.login(), self.name());
        let driver = per_database!(self, Postgres => "PostgreSQL Unicode", MySql => "MariaDB Unicode");
        let odbc = format!(
            "odbc:Driver={{{driver}}};Server={host};Port={port};Database={database};UID={user};PWD={password};CommLog=0"
        );
        Self { own_connection: Some(odbc), ..self }
    }

    /// Returns the connection string that pipelines use.
    pub fn connection(&self) -> &str {
        self.own_connection.as_ref().unwrap_or(&self.url)
    }

    #[track_caller]
    pub fn execute(&self, sql: &str) -> &Self {
        match self.kind {
            Kind::Sqlite => self.sqlite_connection().execute_batch(sql).unwrap(),
            _ => drop(self.rows(sql)),
        }
        self
    }

    fn sqlite_connection(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.url.strip_prefix("sqlite:").unwrap()).unwrap()
    }

    /// Runs a query, and returns each row as its values joined by `|`, with `NULL` for a null.
    /// The query may quote names with `"` on every database.
    #[track_caller]
    pub fn rows(&self, sql: &str) -> Vec<String> {
        self.try_rows(sql).unwrap()
    }

    /// Like [`Self::rows`], but returns an error instead of failing the test.
    pub fn try_rows(&self, sql: &str) -> Result<Vec<String>, Box<dyn std::error::Error>> {
        let join = |cells: Vec<Option<String>>| {
            cells.into_iter().map(|cell| cell.unwrap_or("NULL".into())).collect::<Vec<_>>().join("|")
        };
        Ok(match self.kind {
            Kind::Sqlite => {
                use rusqlite::types::Value;
                let connection = self.sqlite_connection();
                let mut statement = connection.prepare(sql)?;
                let width = statement.column_count();
                let cell = |value| match value {
                    Value::Null => None,
                    Value::Integer(number) => Some(number.to_string()),
                    Value::Real(number) => Some(number.to_string()),
                    Value::Text(text) => Some(text),
                    Value::Blob(bytes) => Some(String::from_utf8_lossy(&bytes).into()),
                };
                let rows = statement.query_map([], |row| {
                    Ok(join((0..width).map(|index| cell(row.get_unwrap(index))).collect()))
                })?;
                rows.collect::<Result<_, _>>()?
            }
            Kind::Postgres => {
                let answers = postgres::Client::connect(&self.url, postgres::NoTls)?.simple_query(sql)?;
                let rows = answers.iter().filter_map(|answer| {
                    if let postgres::SimpleQueryMessage::Row(row) = answer { Some(row) } else { None }
                });
                rows.map(|row| join((0..row.len()).map(|index| row.get(index).map(str::to_owned)).collect()))
                    .collect()
            }
            Kind::MySql => {
                let options =
                    mysql::OptsBuilder::from_opts(mysql::Opts::from_url(&self.url)?).prefer_socket(false);
                let mut connection = mysql::Conn::new(
                    options.init(vec!["SET sql_mode = 'ANSI_QUOTES', time_zone = '+00:00'"]),
                )?;
                let (mut result, mut rows) = (connection.query_iter(sql)?, Vec::new());
                while let Some(set) = result.iter() {
                    for row in set {
                        let cells = row?.unwrap().into_iter().map(mysql::from_value::<Option<Vec<u8>>>);
                        rows.push(join(
                            cells.map(|cell| Some(String::from_utf8_lossy(&cell?).into())).collect(),
                        ));
                    }
                }
                rows
            }
        })
    }

    /// Opens a connection to the server, and returns a function that executes statements on that connection.
    pub fn session(&self) -> Box<dyn FnMut(&str) + Send> {
        if self.kind == Kind::Postgres {
            let mut client = postgres::Client::connect(&self.url, postgres::NoTls).unwrap();
            return Box::new(move |sql| client.batch_execute(sql).unwrap());
        }
        let options =
            mysql::OptsBuilder::from_opts(mysql::Opts::from_url(&self.url).unwrap()).prefer_socket(false);
        let mut connection = mysql::Conn::new(options.init(vec!["SET time_zone = '+00:00'"])).unwrap();
        Box::new(move |sql| connection.query_drop(sql).unwrap())
    }

    /// Creates another fresh database on the same server.
    pub fn sibling(&self) -> Self {
        if self.kind == Kind::Sqlite { Self::sqlite() } else { Self::on_server(self.kind, self.url.clone()) }
    }

    /// Returns a column type for text that compares case-insensitively.
    pub fn caseless_text(&self) -> String {
        if self.kind == Kind::Postgres {
            self.execute("CREATE COLLATION IF NOT EXISTS nocase (provider = icu, locale = 'und-u-ks-level2', deterministic = false)");
        }
        let collation = per_database!(self, Sqlite | Postgres => "nocase", MySql => "utf8mb4_general_ci");
        format!("varchar(9) COLLATE {collation}")
    }

    /// Counts the rows of a table, which may be followed by a join or a `WHERE` clause.
    /// Any error fails the test, and so does a missing table.
    #[track_caller]
    pub fn count(&self, table: &str) -> usize {
        self.rows(&format!("SELECT count(*) FROM {table}"))[0].parse().unwrap()
    }

    /// Counts the rows of a table, or returns `None` if the table does not exist. Any other error fails the
    /// test.
    #[track_caller]
    pub fn count_if_exists(&self, table: &str) -> Option<usize> {
        match self.try_rows(&format!("SELECT count(*) FROM {table}")) {
            Ok(rows) => Some(rows[0].parse().unwrap()),
            Err(error) if self.is_missing_table(&*error) => None,
            Err(error) => panic!("cannot count the rows of {table}: {error:?}"),
        }
    }

    /// Tells whether the table exists. Any other error than a missing table fails the test.
    #[track_caller]
    pub fn has_table(&self, table: &str) -> bool {
        self.count_if_exists(table).is_some()
    }

    fn is_missing_table(&self, error: &(dyn std::error::Error + 'static)) -> bool {
        const ER_NO_SUCH_TABLE: u16 = 1146;
        match self.kind {
            // SQLite has no error code for a missing table.
            Kind::Sqlite => error.to_string().starts_with("no such table"),
            Kind::Postgres => {
                let code = error.downcast_ref::<postgres::Error>().and_then(|error| error.code());
                code == Some(&postgres::error::SqlState::UNDEFINED_TABLE)
            }
            Kind::MySql => matches!(
                error.downcast_ref::<mysql::Error>(),
                Some(mysql::Error::MySqlError(error)) if error.code == ER_NO_SUCH_TABLE
            ),
        }
    }

    /// Returns a stage of type `kind` with these settings. It uses the table `t` of this database by default.
    pub fn stage(&self, kind: &str, settings: Json) -> Json {
        let mut stage = json!({"type": kind, "connection": self.connection()});
        if settings.get("query").is_none() {
            stage["table"] = "t".into();
        }
        stage.as_object_mut().unwrap().extend(settings.as_object().cloned().unwrap());
        stage
    }

    /// Writes `in.csv`, and a pipeline that loads it into `t` and keeps rejected records in `bad/`. Nothing
    /// is run. The file may have other columns than the last one.
    pub fn prepare_csv_load(&self, csv: impl AsRef<[u8]>, settings: Json) -> &Sandbox {
        let stages = json!([{"type": "file_origin", "path": "in.csv", "expect": {"columns": "*?"}}, self.stage("sql_destination", settings)]);
        self.sandbox.write("in.csv", csv).pipeline(json!({"errors": {"path": "bad/"}, "stages": stages}))
    }

    /// Empties `bad/`, then prepares the load and runs it. The run must succeed.
    /// Returns the destination's row counts, such as `inserted` and `updated`.
    #[track_caller]
    pub fn run_csv_load(&self, csv: impl AsRef<[u8]>, settings: &Json) -> Json {
        _ = std::fs::remove_dir_all(self.sandbox.path("bad"));
        self.prepare_csv_load(csv, settings.clone()).run(&[]).succeeds().stage("sql_destination")["details"]
            .clone()
    }

    /// Returns each rejected record in `bad/` as `line code field`.
    pub fn rejects(&self) -> Vec<String> {
        let mut rejects = self.sandbox.records("bad");
        rejects.sort_by_key(|reject| reject["line"].as_u64());
        let describe = |reject: &Json| {
            format!(
                "{} {} {}",
                reject["line"],
                reject["code"].as_str().unwrap(),
                reject["field"].as_str().unwrap_or("-")
            )
        };
        rejects.iter().map(describe).collect()
    }
}

/// Makes a user, runs the grants with its name for `{user}`, and returns its URL.
pub fn new_user(db: &Database, grants: &str) -> String {
    let user = super::unique_name();
    let with_password = per_database!(db, Postgres => "PASSWORD", MySql => "IDENTIFIED BY");
    db.execute(&format!("CREATE USER {user} {with_password} 'secret'"));
    db.execute(&grants.replace("{user}", &user));
    let scheme = per_database!(db, Postgres => "postgres", MySql => "mysql");
    format!("{scheme}://{user}:secret@{}", db.url.split_once('@').unwrap().1)
}

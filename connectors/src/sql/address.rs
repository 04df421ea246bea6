//! Where a database is, from a URL or a connection string. Nothing here prints a password.

use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use pipeline_api::RunError;
use pipeline_data::did_you_mean;
use pipeline_storage::absolute;

use super::{keywords, postgres};

/// Options of JDBC drivers that tune what we do in a way of our own, in lower case.
const JDBC_TUNING: [&str; 16] = [
    "allowpublickeyretrieval",
    "autoreconnect",
    "characterencoding",
    "connecttimeout",
    "defaultfetchsize",
    "defaultrowfetchsize",
    "logintimeout",
    "rewritebatchedinserts",
    "rewritebatchedstatements",
    "servertimezone",
    "sockettimeout",
    "stringtype",
    "tcpkeepalive",
    "usecursorfetch",
    "useserverprepstmts",
    "useunicode",
];

#[derive(Clone)]
pub(crate) enum Address {
    Sqlite(PathBuf),
    Postgres(Server),
    MySql(Server),
    SqlServer(Server),
    #[cfg(feature = "odbc")]
    Odbc(super::odbc::DataSource),
}

#[derive(Clone, Default)]
pub(crate) struct Server {
    pub host: String,
    pub port: u16,
    pub user: Option<String>,
    pub password: Option<String>,
    pub password_source: Option<PasswordSource>,
    pub database: Option<String>,
    pub tls: Tls,
    /// The certificates to trust instead of the usual ones.
    pub authority: Option<PathBuf>,
    /// Reads may leave out the rows, tables and columns that the role's rights hide.
    pub visible_only: bool,
    /// The options that only its kind of database has.
    pub extra: Vec<(String, String)>,
}

/// Read at each connection, so that a password can be changed under a running pipeline.
#[derive(Clone)]
pub(crate) enum PasswordSource {
    Variable(String),
    File(PathBuf),
}

impl PasswordSource {
    pub(crate) fn named(option: &str, value: &str) -> Option<Self> {
        match option {
            "password_env" => Some(Self::Variable(value.into())),
            "password_file" => Some(Self::File(value.into())),
            _ => None,
        }
    }

    fn read(&self) -> Result<String, RunError> {
        match self {
            Self::Variable(name) => std::env::var(name).map_err(|_| {
                RunError::new(format!("`password_env` names the variable {name}, which is not set"))
            }),
            Self::File(path) => std::fs::read_to_string(path)
                .map(|text| text.trim_end_matches(['\r', '\n']).to_owned())
                .map_err(RunError::io("read the password in", path)),
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Tls {
    Disable,
    #[default]
    Prefer,
    Require,
    VerifyAuthority,
    VerifyHost,
}

/// What can be said aloud of a connection.
pub struct Endpoint {
    /// Which database it is.
    pub identity: String,
    pub may_hold_password: bool,
    /// A database of its kind is divided into schemas.
    pub has_schemas: bool,
}

pub fn endpoint(connection: &str) -> Result<Endpoint, String> {
    let address = Address::parse(connection)?;
    let may_hold_password = match &address {
        Address::Sqlite(_) => false,
        Address::Postgres(server) | Address::MySql(server) | Address::SqlServer(server) => {
            server.password.is_some()
        }
        #[cfg(feature = "odbc")]
        Address::Odbc(_) => true,
    };
    let has_schemas = matches!(address, Address::Postgres(_) | Address::SqlServer(_));
    Ok(Endpoint { identity: address.identity(), may_hold_password, has_schemas })
}

impl Address {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let url =
            text.get(..5).filter(|start| start.eq_ignore_ascii_case("jdbc:")).map_or(text, |_| &text[5..]);
        let (scheme, rest) = url.split_once(':').unwrap_or_default();
        match scheme.to_ascii_lowercase().as_str() {
            "sqlite" => match rest.strip_prefix("//").unwrap_or(rest) {
                "" | ":memory:" => Err("a SQLite URL names a file, as in sqlite:out/dev.db".into()),
                path => Ok(Self::Sqlite(absolute(path))),
            },
            "postgres" | "postgresql" => {
                Server::parse(url, postgres::defaults()?, &["options", "application_name"]).map(Self::Postgres)
            }
            "mysql" | "mariadb" => {
                Server::parse(url, Server { port: 3306, ..Server::default() }, &[]).map(Self::MySql)
            }
            // A JDBC string has its first `;` before any user.
            "sqlserver" if url != text || rest.split_once(';').is_some_and(|(host, rest)| !host.contains(['@', '?']) && rest.contains('=')) => {
                keywords::jdbc_server(rest).map(Self::SqlServer)
            }
            "sqlserver" | "mssql" => {
                let own = ["instance", "application_name", "hostname_in_certificate"];
                Server::parse(url, Server { port: 1433, tls: Tls::VerifyHost, ..Server::default() }, &own).map(Self::SqlServer)
            }
            #[cfg(feature = "odbc")]
            "odbc" => super::odbc::DataSource::parse(rest).map(Self::Odbc),
            #[cfg(not(feature = "odbc"))]
            "odbc" => Err("this build has no ODBC; install unixODBC (on Debian, `apt install unixodbc-dev`), \
                           then run `cargo install --path . --features odbc` in pipeline's source folder"
                .into()),
            "oracle" | "teradata" | "vdb" | "denodo" => Err("this database is reached through its ODBC driver, with a URL \
                                                             such as odbc:DSN=warehouse;UID=etl;password_env=DB_PASSWORD"
                .into()),
            _ if keywords::is_ado(text) => keywords::ado_server(text).map(Self::SqlServer),
            _ => Err("a connection URL starts with sqlite:, postgres://, mysql://, sqlserver:// or odbc:".into()),
        }
    }

    /// Which database this is, without the user or the password.
    pub(crate) fn identity(&self) -> String {
        let (scheme, server @ Server { host, port, database, .. }) = match self {
            Self::Sqlite(path) => return format!("sqlite:{}", path.display()),
            Self::Postgres(server) => ("postgres", server),
            Self::MySql(server) => ("mysql", server),
            Self::SqlServer(server) => ("sqlserver", server),
            #[cfg(feature = "odbc")]
            Self::Odbc(source) => return source.identity(),
        };
        let place = server.option("instance").map_or_else(|| format!(":{port}"), |name| format!("\\{name}"));
        format!("{scheme}://{host}{place}/{}", database.as_deref().unwrap_or_default())
    }

    /// See [`Server::visible_only`].
    pub(crate) fn is_visible_only(&self) -> bool {
        match self {
            Self::Sqlite(_) => false,
            Self::Postgres(server) | Self::MySql(server) | Self::SqlServer(server) => server.visible_only,
            #[cfg(feature = "odbc")]
            Self::Odbc(source) => source.visible_only,
        }
    }

    pub(crate) fn with_password(&self) -> Result<Self, RunError> {
        let mut address = self.clone();
        let (password, source) = match &mut address {
            Self::Sqlite(_) => return Ok(address),
            Self::Postgres(server) | Self::MySql(server) | Self::SqlServer(server) => {
                (&mut server.password, &server.password_source)
            }
            #[cfg(feature = "odbc")]
            Self::Odbc(source) => (&mut source.password, &source.password_source),
        };
        if let Some(source) = source {
            *password = Some(source.read()?);
        }
        Ok(address)
    }
}

impl Server {
    pub(crate) fn option(&self, name: &str) -> Option<&str> {
        self.extra.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// `defaults` has what applies where the URL says nothing.
    fn parse(url: &str, defaults: Self, extra_keys: &[&str]) -> Result<Self, String> {
        // With such a character unescaped, part of the password would be taken for the host or the database.
        let malformed = "the connection URL is malformed; it looks like scheme://user:password@host:port/database, \
                         with any of @ : / ? # % in the password percent-encoded";
        let parsed = url::Url::parse(url).map_err(|_| malformed)?;
        let in_query = |(key, value): (std::borrow::Cow<'_, str>, std::borrow::Cow<'_, str>)| {
            key.contains('@') || (value.contains('@') && !matches!(&*key, "user" | "password"))
        };
        if parsed.path().contains('@') || parsed.fragment().is_some() || parsed.query_pairs().any(in_query) {
            return Err(malformed.into());
        }
        let decode = |text: &str| {
            Some(percent_decode_str(text).decode_utf8_lossy().into_owned()).filter(|text| !text.is_empty())
        };
        let mut server = Self {
            host: parsed
                .host_str()
                .and_then(|host| decode(host.trim_matches(['[', ']'])))
                .ok_or(malformed)?,
            port: parsed.port().unwrap_or(defaults.port),
            user: decode(parsed.username()).or(defaults.user.clone()),
            password: parsed.password().and_then(decode),
            database: decode(parsed.path().trim_start_matches('/')).or(defaults.database.clone()),
            ..Self::default()
        };
        let (mut tls, mut options, mut search_path) = (None, Vec::new(), None);
        for (key, value) in parsed.query_pairs() {
            let is_on = value.eq_ignore_ascii_case("true");
            match (key.to_ascii_lowercase().as_str(), extra_keys.first().copied()) {
                ("user", _) => server.user = Some(value.into()),
                ("password", _) => server.password = Some(value.into()),
                ("database", _) => server.database = Some(value.into()),
                (key, _) if let Some(source) = PasswordSource::named(key, &value) => {
                    server.password_source = Some(source)
                }
                ("sslmode" | "ssl-mode", _) => tls = Some(Tls::named(&value)?),
                ("sslrootcert" | "ssl-ca", _) => server.authority = Some((&*value).into()),
                ("visible_only", _) if is_on || value.eq_ignore_ascii_case("false") => {
                    server.visible_only = is_on
                }
                ("visible_only", _) => return Err("`visible_only` is true or false".into()),
                ("options", Some("options")) => options.push(value.into_owned()),
                (key, _) if extra_keys.contains(&key) => server.extra.push((key.into(), value.into())),
                // As the JDBC drivers have them.
                ("ssl", _) => tls = tls.or(Some(if is_on { Tls::VerifyHost } else { Tls::Disable })),
                ("usessl", _) => tls = tls.or(Some(if is_on { Tls::Require } else { Tls::Disable })),
                ("verifyservercertificate", _) if is_on => tls = Some(Tls::VerifyAuthority),
                ("applicationname", Some(_)) => server.extra.push(("application_name".into(), value.into())),
                ("currentschema", Some("options")) => {
                    let path = value.replace('\\', "\\\\").replace(' ', "\\ ");
                    search_path = Some(format!("-c search_path={path}"));
                }
                (key, _) if JDBC_TUNING.contains(&key) || key == "verifyservercertificate" => {}
                _ => {
                    let known = [
                        "user",
                        "password",
                        "password_env",
                        "password_file",
                        "database",
                        "sslmode",
                        "sslrootcert",
                        "visible_only",
                    ];
                    let hint = did_you_mean(&key, known.into_iter().chain(extra_keys.iter().copied()));
                    return Err(format!("the connection URL has an unknown option{hint}"));
                }
            }
        }
        // The server takes `options` only once.
        if options.is_empty() {
            options.extend(defaults.option("options").map(str::to_owned));
        }
        options.extend(search_path);
        server.extra.extend((!options.is_empty()).then(|| ("options".into(), options.join(" "))));
        // Whoever names an authority in the URL means the certificate to be checked. An authority among the defaults
        // is there for every server, so it counts only where TLS is demanded.
        let is_named = server.authority.is_some();
        server.authority = server.authority.or(defaults.authority);
        server.tls = match tls.unwrap_or(defaults.tls) {
            Tls::Disable | Tls::Prefer | Tls::Require if is_named && tls.is_none() => Tls::VerifyHost,
            Tls::Prefer if is_named => Tls::VerifyAuthority,
            Tls::Require if server.authority.is_some() => Tls::VerifyAuthority,
            mode => mode,
        };
        Ok(server)
    }
}

impl Tls {
    /// Takes PostgreSQL's words and MySQL's.
    pub(super) fn named(name: &str) -> Result<Self, String> {
        Ok(match name.to_ascii_lowercase().replace('_', "-").as_str() {
            "disable" | "disabled" => Self::Disable,
            "allow" | "prefer" | "preferred" => Self::Prefer,
            "require" | "required" => Self::Require,
            "verify-ca" => Self::VerifyAuthority,
            "verify-full" | "verify-identity" => Self::VerifyHost,
            _ => return Err("`sslmode` is disable, prefer, require, verify-ca or verify-full".into()),
        })
    }
}

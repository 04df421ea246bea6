//! The URL of a database server, with the options that all servers share. Nothing here prints a password.

use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use pipeline_api::Secret;
use pipeline_data::did_you_mean;

use super::password::{Password, PasswordSource};

/// Options of libpq and of JDBC drivers, in lower case, that are accepted and ignored, since we tune such things ourselves.
const TUNING: &[&str] = &[
    "client_encoding",
    "connect_timeout",
    "fallback_application_name",
    "keepalives",
    "keepalives_count",
    "keepalives_idle",
    "keepalives_interval",
    "sslcompression",
    "sslsni",
    "tcp_user_timeout",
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

/// Among a driver's own options, says that it can show a client's certificate.
pub(crate) const CLIENT_CERTIFICATES: &str = "sslcert";

#[derive(Clone, Default)]
pub(crate) struct Server {
    pub host: String,
    pub port: u16,
    pub user: Option<String>,
    pub password: Password,
    pub database: Option<String>,
    pub tls: Tls,
    /// The certificates to trust instead of the usual ones.
    pub authority: Option<PathBuf>,
    /// The files of the client's own certificate and of its private key.
    pub certificate: Option<PathBuf>,
    pub private_key: Option<PathBuf>,
    /// Reads may leave out the rows, tables and columns that the role's rights hide.
    pub visible_only: bool,
    /// The options that only this kind of database has.
    pub extra: Vec<(String, String)>,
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

impl Server {
    /// See [`Address::identity`].
    pub(crate) fn identity(&self, scheme: &str) -> String {
        let listener = match self.option("instance") {
            Some(name) => format!("\\{name}"),
            None => format!(":{}", self.port),
        };
        format!("{scheme}://{}{listener}/{}", self.host, self.database.as_deref().unwrap_or_default())
    }

    /// The client's certificate and its key, which is in the same file unless another is named.
    pub(crate) fn client_files(&self) -> Option<[&PathBuf; 2]> {
        self.certificate
            .as_ref()
            .map(|certificate| [certificate, self.private_key.as_ref().unwrap_or(certificate)])
    }

    pub(crate) fn option(&self, name: &str) -> Option<&str> {
        self.extra.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// `defaults` applies where the URL says nothing. `extra_keys` are the options that only this driver accepts.
    pub(crate) fn parse(url: &str, defaults: Self, extra_keys: &[&str]) -> Result<Self, String> {
        // If the password has one of these characters unescaped, a part of it would be taken for the host or the
        // database.
        let malformed = "the connection URL is malformed; it looks like scheme://user:password@host:port/database, \
                         with any of @ : / ? # % in the password percent-encoded";
        if regex::regex!(r"^[^/]*//([^/?@]*@)?[^/?@]*,[^/?@]*([/?][^@]*)?$").is_match(url) {
            return Err(
                "the connection URL names several hosts; give one, such as the name that follows the primary"
                    .into(),
            );
        }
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
            password: Password { given: parsed.password().and_then(decode).map(Secret::from), source: None },
            database: decode(parsed.path().trim_start_matches('/')).or(defaults.database.clone()),
            certificate: defaults.certificate.clone(),
            private_key: defaults.private_key.clone(),
            ..Self::default()
        };
        let mut trusts_system = false;
        let (mut tls, mut options, mut search_path) = (None, Vec::new(), None);
        let takes_options = extra_keys.contains(&"options");
        for (key, value) in parsed.query_pairs() {
            let is_on = value.eq_ignore_ascii_case("true");
            match key.to_ascii_lowercase().as_str() {
                "user" => server.user = Some(value.into()),
                "password" => server.password.given = Some(value.into_owned().into()),
                "database" | "dbname" => server.database = Some(value.into()),
                key if let Some(source) = PasswordSource::named(key, &value) => {
                    server.password.source = Some(source)
                }
                "sslmode" | "ssl-mode" => tls = Some(Tls::named(&value)?),
                "sslrootcert" if value == "system" => trusts_system = true,
                "sslcert" | "ssl-cert" if extra_keys.contains(&CLIENT_CERTIFICATES) => {
                    server.certificate = Some((&*value).into())
                }
                "sslkey" | "ssl-key" if extra_keys.contains(&CLIENT_CERTIFICATES) => {
                    server.private_key = Some((&*value).into())
                }
                "sslrootcert" | "ssl-ca" => server.authority = Some((&*value).into()),
                "visible_only" if is_on || value.eq_ignore_ascii_case("false") => server.visible_only = is_on,
                "visible_only" => return Err("`visible_only` is true or false".into()),
                "options" if takes_options => options.push(value.into_owned()),
                key if extra_keys.contains(&key) => server.extra.push((key.into(), value.into())),
                // The spellings of JDBC drivers.
                "ssl" => tls = tls.or(Some(if is_on { Tls::VerifyHost } else { Tls::Disable })),
                "usessl" => tls = tls.or(Some(if is_on { Tls::Require } else { Tls::Disable })),
                "verifyservercertificate" if is_on => tls = Some(Tls::VerifyAuthority),
                "applicationname" if extra_keys.contains(&"application_name") => {
                    server.extra.push(("application_name".into(), value.into()))
                }
                "currentschema" if takes_options => {
                    let path = value.replace('\\', "\\\\").replace(' ', "\\ ");
                    search_path = Some(format!("-c search_path={path}"));
                }
                key if TUNING.contains(&key) || key == "verifyservercertificate" => {}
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
        if !options.is_empty() {
            server.extra.push(("options".into(), options.join(" ")));
        }
        let unset = defaults
            .extra
            .iter()
            .filter(|(key, _)| server.option(key).is_none())
            .cloned()
            .collect::<Vec<_>>();
        server.extra.extend(unset);
        // Whoever names an authority in the URL means the certificate to be checked. An authority among the defaults
        // is there for every server, so it counts only where TLS is demanded.
        let is_named = server.authority.is_some() || trusts_system;
        server.authority = server.authority.or(defaults.authority).filter(|_| !trusts_system);
        server.tls = match tls.unwrap_or(defaults.tls) {
            // The system's authorities sign for anybody, so only the name proves anything.
            _ if trusts_system => Tls::VerifyHost,
            Tls::Disable | Tls::Prefer | Tls::Require if is_named && tls.is_none() => Tls::VerifyHost,
            Tls::Prefer if is_named => Tls::VerifyAuthority,
            Tls::Require if server.authority.is_some() => Tls::VerifyAuthority,
            mode => mode,
        };
        Ok(server)
    }
}

impl Tls {
    /// Accepts the names that PostgreSQL and MySQL use.
    pub(crate) fn named(name: &str) -> Result<Self, String> {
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

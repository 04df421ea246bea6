//! The URL of a database server, with the options that all servers share. Nothing here prints a password.

use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use pipeline_api::Secret;
use pipeline_data::did_you_mean;

use super::{password::Password, tunnel::Tunnel};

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

/// Among a driver's own options, says that it can choose among several hosts, and that a host may be a socket's folder.
pub(crate) const HOST_LISTS: &str = "host";

/// If a password has one of these characters unescaped, a part of it would be taken for the host or the database.
const MALFORMED: &str = "the connection URL is malformed; it looks like scheme://user:password@host:port/database?option=value&option=value, \
                         with any of @ : / ? # % in the password percent-encoded";

#[derive(Clone, Default)]
pub(crate) struct Server {
    pub host: String,
    pub port: u16,
    /// The hosts to try after the first, each with its port.
    pub other_hosts: Vec<(String, u16)>,
    pub tunnel: Tunnel,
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

/// `None` for empty text.
fn decode(text: &str) -> Option<String> {
    Some(percent_decode_str(text).decode_utf8_lossy().into_owned()).filter(|text| !text.is_empty())
}

fn host_and_port(text: &str, default_port: u16) -> Option<(String, u16)> {
    let parsed = url::Url::parse(&format!("x://{text}")).ok()?;
    Some((decode(parsed.host_str()?.trim_matches(['[', ']']))?, parsed.port().unwrap_or(default_port)))
}

impl Server {
    /// See [`Address::identity`].
    pub(crate) fn identity(&self, scheme: &str) -> String {
        let listener = match self.option("instance") {
            Some(name) => format!("\\{name}"),
            None => format!(":{}", self.port),
        };
        // Every bastion has a `localhost` of its own.
        let bastion = self.tunnel.bastion().map(|bastion| format!("?ssh={bastion}")).unwrap_or_default();
        format!(
            "{scheme}://{}{listener}/{}{bastion}",
            self.host,
            self.database.as_deref().unwrap_or_default()
        )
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

    /// Takes one of our own options that every spelling of an address has. Returns false for any other.
    pub(crate) fn take_login_option(&mut self, key: &str, value: &str) -> Result<bool, String> {
        Ok(self.password.take_option(key, value)? || self.tunnel.take_option(key, value))
    }

    /// `defaults` applies where the URL says nothing. `extra_keys` are the options that only this driver accepts.
    pub(crate) fn parse(url: &str, defaults: Self, extra_keys: &[&str]) -> Result<Self, String> {
        // The library takes exactly one host, so the hosts are parsed apart from the rest.
        let parts = regex::regex!(r"(?s)^([^/]*//(?:[^/?#]*@)?)([^/?#@]*)(.*)$").captures(url);
        let (_, [before, hosts, after]) = parts.ok_or(MALFORMED)?.extract();
        let parsed = url::Url::parse(&format!("{before}host{after}")).map_err(|_| MALFORMED)?;
        let in_query = |(key, value): (std::borrow::Cow<'_, str>, std::borrow::Cow<'_, str>)| {
            key.contains('@')
                || (regex::regex!(r"[;?]\s*\w+=").is_match(&value)
                    && !matches!(&*key, "password" | "password_command"))
                || (value.contains('@') && !matches!(&*key, "user" | "password" | "password_command" | "ssh"))
        };
        // An option after a wrong separator would become part of a name, which messages show.
        if hosts.contains('=')
            || parsed.path().contains(['@', '='])
            || parsed.fragment().is_some()
            || parsed.query_pairs().any(in_query)
        {
            return Err(MALFORMED.into());
        }
        let (mut named_hosts, mut port) =
            (Some(defaults.host.clone()).filter(|_| hosts.is_empty()), defaults.port);
        let mut server = Self {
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
                key if server.take_login_option(key, &value)? => {}
                "host" if extra_keys.contains(&HOST_LISTS) => named_hosts = Some(value.into()),
                "port" => port = value.parse().map_err(|_| "`port` is not the number of a port")?,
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
                        "password_command",
                        "ssh",
                        "ssh_key",
                        "ssh_known_hosts",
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
        let mut hosts = match named_hosts {
            Some(names) => {
                let port = host_and_port(hosts, port).map_or(port, |(_, own)| own);
                names.split(',').map(|name| (name.to_owned(), port)).collect()
            }
            None => hosts
                .split(',')
                .map(|host| host_and_port(host, port))
                .collect::<Option<Vec<_>>>()
                .ok_or(MALFORMED)?,
        };
        if hosts.iter().any(|(host, _)| host.is_empty()) {
            return Err(MALFORMED.into());
        } else if hosts.len() > 1 && !extra_keys.contains(&HOST_LISTS) {
            return Err(
                "the connection URL names several hosts; give one, such as the name that follows the primary"
                    .into(),
            );
        }
        ((server.host, server.port), server.other_hosts) = (hosts.remove(0), hosts);
        server.tunnel.check()?;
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

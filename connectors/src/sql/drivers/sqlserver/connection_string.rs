//! SQL Server's three spellings of an address: a URL, a JDBC string and an ADO string.

use pipeline_data::did_you_mean;

use crate::sql::core::{ConnectionText, Server, Tls, keywords};

/// These keys are accepted and ignored, since we tune such things ourselves.
const IGNORED: [&str; 15] = [
    "commandtimeout",
    "connectretrycount",
    "connectretryinterval",
    "connectiontimeout",
    "connecttimeout",
    "logintimeout",
    "maxpoolsize",
    "minpoolsize",
    "multipleactiveresultsets",
    "persistsecurityinfo",
    "pooling",
    "responsebuffering",
    "selectmethod",
    "sendstringparametersasunicode",
    "timeout",
];

const URL_OPTIONS: &[&str] = &[
    "instance",
    "application_name",
    "hostname_in_certificate",
    "authentication",
    "applicationintent",
    "multisubnetfailover",
];
/// The `Authentication` under which the password is a token of Microsoft Entra ID.
const ACCESS_TOKEN: &str = "activedirectoryaccesstoken";
const OTHER_LOGINS: &str = "Windows logins, and Entra's other than `Authentication=ActiveDirectoryAccessToken`, need Microsoft's driver: \
                            use odbc:Driver={ODBC Driver 18 for SQL Server};Server=…";

pub(super) fn has_token(server: &Server) -> bool {
    server.option("authentication").is_some_and(|kind| keywords::normal_key(kind) == ACCESS_TOKEN)
}

pub(super) fn is_on(value: &str) -> bool {
    ["true", "yes", "sspi", "mandatory", "strict"].contains(&value.to_ascii_lowercase().as_str())
}

/// The name that the certificate must have, if it is not the host's own. Azure's strings give `*.database.windows.net`,
/// which the certificate of such a host has as well as any.
pub(super) fn certified_name(server: &Server) -> Option<&str> {
    let covers_host = |name: &str| {
        name.strip_prefix('*')
            .is_some_and(|domain| server.host.to_lowercase().ends_with(&domain.to_lowercase()))
    };
    server.option("hostname_in_certificate").filter(|name| !covers_host(name))
}

pub(super) fn parse(text: &ConnectionText<'_>) -> Result<Server, String> {
    let server = parse_spelling(text)?;
    server.tunnel.check()?;
    let is_sql_login =
        server.option("authentication").is_none_or(|kind| keywords::normal_key(kind) == "sqlpassword");
    if !is_sql_login && !has_token(&server) {
        Err(OTHER_LOGINS.into())
    } else if has_token(&server) && matches!(server.tls, Tls::Disable | Tls::Prefer) {
        Err("an access token is sent only over an encrypted connection; set Encrypt=True".into())
    } else if server.tunnel.bastion().is_some() && server.option("instance").is_some() {
        Err("an instance cannot be found by its name through `ssh`; give its port".into())
    } else {
        Ok(server)
    }
}

fn parse_spelling(text: &ConnectionText<'_>) -> Result<Server, String> {
    // A JDBC string has its first `;` before any user.
    let has_jdbc_options = text
        .rest
        .split_once(';')
        .is_some_and(|(host, rest)| !host.contains(['@', '?']) && rest.contains('='));
    match text.scheme.as_str() {
        "sqlserver" if text.url != text.whole || has_jdbc_options => jdbc_server(text.rest),
        "sqlserver" | "mssql" => {
            let defaults = Server { port: 1433, tls: Tls::VerifyHost, ..Server::default() };
            Server::parse(text.url, defaults, URL_OPTIONS)
        }
        _ => sql_server(keywords::pairs(text.whole)?),
    }
}

/// `rest` is `//host\instance:port;key=value`.
fn jdbc_server(rest: &str) -> Result<Server, String> {
    let (host, options) =
        rest.trim_start_matches('/').split_once(';').unwrap_or((rest.trim_start_matches('/'), ""));
    let host = host
        .rsplit_once(':')
        .filter(|(_, port)| !port.ends_with(']'))
        .map_or(host.to_owned(), |(name, port)| format!("{name},{port}"));
    sql_server([vec![("server".into(), host)], keywords::pairs(options)?].concat())
}

/// Unlike Microsoft's older drivers, this encrypts and checks the certificate unless it is told not to.
fn sql_server(pairs: Vec<(String, String)>) -> Result<Server, String> {
    let mut server = Server { tls: Tls::VerifyHost, ..Server::default() };
    let (mut port, mut instance) = (None, None);
    for (key, value) in pairs {
        let is_on = is_on(&value);
        match keywords::normal_key(&key).as_str() {
            key if keywords::HOST_KEYS.contains(&key) => {
                let mut parts = value.strip_prefix("tcp:").unwrap_or(&value).split(',');
                let mut names = parts.next().unwrap_or_default().split('\\');
                server.host = match names.next().unwrap_or_default().trim().trim_matches(['[', ']']) {
                    "." | "(local)" => "localhost".into(),
                    host => host.into(),
                };
                instance = names.next().map(str::to_owned);
                port = parts.next().map(str::to_owned);
            }
            "port" | "portnumber" => port = Some(value),
            "instancename" => instance = Some(value),
            "database" | "databasename" | "initialcatalog" => server.database = Some(value),
            "user" | "userid" | "uid" | "username" => server.user = Some(value),
            "password" | "pwd" => server.password.given = Some(value.into()),
            key if server.take_login_option(key, &value)? => {}
            "encrypt" if value.eq_ignore_ascii_case("strict") => server.extra.push(("strict".into(), value)),
            "encrypt" if is_on => {}
            "encrypt" if ["false", "no", "optional"].contains(&value.to_ascii_lowercase().as_str()) => {
                server.tls = Tls::Prefer
            }
            "encrypt" => return Err("`Encrypt` is true, false or strict".into()),
            "trustservercertificate" if is_on && server.tls == Tls::VerifyHost => server.tls = Tls::Require,
            "sslmode" => server.tls = Tls::named(&value)?,
            "sslrootcert" | "trustservercertificateca" => server.authority = Some(value.into()),
            "hostnameincertificate" => server.extra.push(("hostname_in_certificate".into(), value)),
            "applicationname" | "app" => server.extra.push(("application_name".into(), value)),
            key @ ("authentication" | "applicationintent" | "multisubnetfailover") => {
                server.extra.push((key.into(), value))
            }
            "integratedsecurity" | "trusted_connection" if is_on => return Err(OTHER_LOGINS.into()),
            "integratedsecurity" | "trusted_connection" | "trustservercertificate" => {}
            key if IGNORED.contains(&key) => {}
            // The key is not quoted, since it may be a part of a password that lacks its braces.
            _ => {
                let known =
                    ["Server", "Database", "User Id", "Password", "Encrypt", "TrustServerCertificate"];
                return Err(format!("the connection string has an unknown key{}", did_you_mean(&key, known)));
            }
        }
    }
    if server.host.is_empty() || server.host.contains('@') {
        return Err("the connection string names no server".into());
    }
    // As with Microsoft's drivers, a port makes the instance's name needless.
    if let (Some(name), None) = (instance, &port) {
        server.extra.push(("instance".into(), name));
    }
    server.port = port
        .map_or(Ok(1433), |port| port.trim().parse())
        .map_err(|_| "the connection string's port is not a number")?;
    Ok(server)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn server(text: &str) -> Result<Server, String> {
        parse(&ConnectionText::new(text))
    }

    #[test]
    fn every_spelling_of_one_server_means_the_same() {
        for text in [
            "sqlserver://etl:a%3Bb%7Dc@db.example.com:14330/sales",
            "sqlserver://db.example.com:14330?database=sales&user=etl&password=a%3Bb%7Dc",
            "jdbc:sqlserver://db.example.com:14330;databaseName=sales;user=etl;password={a;b}}c};encrypt=true;",
            "sqlserver://db.example.com;port=14330;database=sales;user=etl;password={a;b}}c}",
            "Data Source=tcp:db.example.com\\ignored,14330; Initial Catalog = sales;User ID=etl;Password=\"a;b}c\"",
        ] {
            let server = server(text).unwrap();
            assert_eq!(server.identity("sqlserver"), "sqlserver://db.example.com:14330/sales");
            assert_eq!(server.user.as_deref(), Some("etl"));
            assert_eq!(server.password.given.unwrap().expose(), "a;b}c");
            assert!(server.tls == Tls::VerifyHost);
        }
    }

    #[test]
    fn the_strings_that_azure_shows_are_taken() {
        let jdbc = "jdbc:sqlserver://a.database.windows.net:1433;database=d;user=u@a;password=p;encrypt=true;\
                    trustServerCertificate=false;hostNameInCertificate=*.database.windows.net;loginTimeout=30;";
        assert_eq!(certified_name(&server(jdbc).unwrap()), None);
        let elsewhere = server(&jdbc.replace("a.database.windows.net", "alias.example.com")).unwrap();
        assert_eq!(certified_name(&elsewhere), Some("*.database.windows.net"));
        let ado = "Server=tcp:a.database.windows.net,1433;Initial Catalog=d;Persist Security Info=False;\
                   MultipleActiveResultSets=False;Encrypt=True;TrustServerCertificate=False;Connection Timeout=30;Authentication=";
        assert!(has_token(&server(&format!("{ado}\"Active Directory Access Token\"")).unwrap()));
        assert_eq!(server(&format!("{ado}\"Active Directory Default\"")).err().unwrap(), OTHER_LOGINS);
    }

    #[test]
    fn only_the_user_can_weaken_tls() {
        for (options, tls) in [
            ("", Tls::VerifyHost),
            ("TrustServerCertificate=false", Tls::VerifyHost),
            ("TrustServerCertificate=True", Tls::Require),
            ("Encrypt=False;TrustServerCertificate=True", Tls::Prefer),
        ] {
            let server = server(&format!("Server=h\\one;{options}")).unwrap();
            assert!(server.tls == tls && server.identity("sqlserver") == "sqlserver://h\\one/", "{options}");
        }
        assert!(server("Server=h;Encrypt=ture").is_err());
    }
}

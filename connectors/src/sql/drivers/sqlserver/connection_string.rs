//! SQL Server's three spellings of an address: a URL, a JDBC string and an ADO string.

use pipeline_data::did_you_mean;

use crate::sql::core::{ConnectionText, PasswordSource, Server, Tls, keywords};

/// These keys are accepted and ignored, since we tune such things ourselves.
const IGNORED: [&str; 14] = [
    "applicationintent",
    "connectiontimeout",
    "connecttimeout",
    "logintimeout",
    "maxpoolsize",
    "minpoolsize",
    "multipleactiveresultsets",
    "multisubnetfailover",
    "persistsecurityinfo",
    "pooling",
    "responsebuffering",
    "selectmethod",
    "sendstringparametersasunicode",
    "timeout",
];

pub(super) fn parse(text: &ConnectionText<'_>) -> Result<Server, String> {
    // A JDBC string has its first `;` before any user.
    let has_jdbc_options = text
        .rest
        .split_once(';')
        .is_some_and(|(host, rest)| !host.contains(['@', '?']) && rest.contains('='));
    match text.scheme.as_str() {
        "sqlserver" if text.url != text.whole || has_jdbc_options => jdbc_server(text.rest),
        "sqlserver" | "mssql" => {
            let defaults = Server { port: 1433, tls: Tls::VerifyHost, ..Server::default() };
            Server::parse(text.url, defaults, &["instance", "application_name", "hostname_in_certificate"])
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
        let is_on =
            ["true", "yes", "sspi", "mandatory", "strict"].contains(&value.to_ascii_lowercase().as_str());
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
            key if let Some(source) = PasswordSource::named(key, &value) => {
                server.password.source = Some(source)
            }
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
            "integratedsecurity" | "trusted_connection" if is_on => {
                return Err("Windows authentication needs Microsoft's driver, through odbc:; otherwise give a SQL login".into());
            }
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

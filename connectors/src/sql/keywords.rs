//! Connection strings of the form `key=value;key=value`: ADO's, JDBC's for SQL Server, and ODBC's.

use pipeline_data::did_you_mean;
use regex::regex;

use super::address::{PasswordSource, Server, Tls};

const HOST_KEYS: [&str; 6] = ["server", "datasource", "address", "addr", "networkaddress", "servername"];
/// These tune what we do in a way of our own.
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

/// Each key as it is written, with its value out of any quotes or braces.
pub(super) fn pairs(mut text: &str) -> Result<Vec<(String, String)>, String> {
    let pair = regex!(
        r#"^[\s;]*([^=;]*[^=;\s])\s*=\s*(\{(?:[^}]|\}\})*\}|"(?:[^"]|"")*"|'(?:[^']|'')*'|[^;]*?)\s*(?:;[\s;]*|$)"#
    );
    let mut pairs = Vec::new();
    while !text.is_empty() {
        let malformed = "the connection string is malformed; it is `key=value;key=value`, with braces around a value that holds a `;`";
        let (whole, [key, value]) = pair.captures(text).ok_or(malformed)?.extract();
        let unquoted = [('{', '}'), ('"', '"'), ('\'', '\'')].into_iter().find_map(|(open, close)| {
            Some(
                value
                    .strip_prefix(open)?
                    .strip_suffix(close)?
                    .replace(&format!("{close}{close}"), &close.to_string()),
            )
        });
        pairs.push((key.to_owned(), unquoted.unwrap_or_else(|| value.to_owned())));
        text = &text[whole.len()..];
    }
    Ok(pairs)
}

fn plain(key: &str) -> String {
    key.replace(' ', "").to_ascii_lowercase()
}

pub(super) fn is_ado(text: &str) -> bool {
    text.split(';')
        .filter_map(|pair| pair.split_once('='))
        .any(|(key, _)| HOST_KEYS.contains(&plain(key).as_str()))
}

pub(super) fn ado_server(text: &str) -> Result<Server, String> {
    sql_server(pairs(text)?)
}

/// `rest` is `//host\instance:port;key=value`.
pub(super) fn jdbc_server(rest: &str) -> Result<Server, String> {
    let (host, options) =
        rest.trim_start_matches('/').split_once(';').unwrap_or((rest.trim_start_matches('/'), ""));
    let host = host
        .rsplit_once(':')
        .filter(|(_, port)| !port.ends_with(']'))
        .map_or(host.to_owned(), |(name, port)| format!("{name},{port}"));
    sql_server([vec![("server".into(), host)], pairs(options)?].concat())
}

/// Unlike Microsoft's older drivers, this encrypts and checks the certificate unless it is told not to.
fn sql_server(pairs: Vec<(String, String)>) -> Result<Server, String> {
    let (mut server, mut port, mut instance) =
        (Server { tls: Tls::VerifyHost, ..Server::default() }, None, None);
    for (key, value) in pairs {
        let is_on =
            ["true", "yes", "sspi", "mandatory", "strict"].contains(&value.to_ascii_lowercase().as_str());
        match plain(&key).as_str() {
            key if HOST_KEYS.contains(&key) => {
                let mut parts = value.strip_prefix("tcp:").unwrap_or(&value).split(',');
                let mut names = parts.next().unwrap_or_default().split('\\');
                server.host = match names.next().unwrap_or_default().trim().trim_matches(['[', ']']) {
                    "." | "(local)" => "localhost".into(),
                    host => host.into(),
                };
                (instance, port) = (names.next().map(str::to_owned), parts.next().map(str::to_owned));
            }
            "port" | "portnumber" => port = Some(value),
            "instancename" => instance = Some(value),
            "database" | "databasename" | "initialcatalog" => server.database = Some(value),
            "user" | "userid" | "uid" | "username" => server.user = Some(value),
            "password" | "pwd" => server.password = Some(value),
            key if let Some(source) = PasswordSource::named(key, &value) => {
                server.password_source = Some(source)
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
            // Not quoted, since it may be part of a password that lacks its braces.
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
    server.extra.extend(instance.filter(|_| port.is_none()).map(|name| ("instance".into(), name)));
    server.port = port
        .map_or(Ok(1433), |port| port.trim().parse())
        .map_err(|_| "the connection string's port is not a number")?;
    Ok(server)
}

#[cfg(test)]
mod tests {
    use crate::sql::address::{Address, Tls};

    #[test]
    fn every_spelling_of_one_server_means_the_same() {
        for text in [
            "sqlserver://etl:a%3Bb%7Dc@db.example.com:14330/sales",
            "sqlserver://db.example.com:14330?database=sales&user=etl&password=a%3Bb%7Dc",
            "jdbc:sqlserver://db.example.com:14330;databaseName=sales;user=etl;password={a;b}}c};encrypt=true;",
            "sqlserver://db.example.com;port=14330;database=sales;user=etl;password={a;b}}c}",
            "Data Source=tcp:db.example.com\\ignored,14330; Initial Catalog = sales;User ID=etl;Password=\"a;b}c\"",
        ] {
            let Ok(address @ Address::SqlServer(server)) = &Address::parse(text) else { panic!("{text}") };
            assert_eq!(address.identity(), "sqlserver://db.example.com:14330/sales");
            assert_eq!((server.user.as_deref(), server.password.as_deref()), (Some("etl"), Some("a;b}c")));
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
            let Ok(address @ Address::SqlServer(server)) =
                &Address::parse(&format!("Server=h\\one;{options}"))
            else {
                panic!()
            };
            assert!(server.tls == tls && address.identity() == "sqlserver://h\\one/", "{options}");
        }
        assert!(Address::parse("Server=h;Encrypt=ture").is_err());
    }
}

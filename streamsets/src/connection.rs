//! A stage's JDBC settings, as one of the pipeline's `connections`.

use regex::regex;

use crate::{
    Obstacle,
    context::StageContext,
    expressions::{as_operand, only_name},
    names,
    settings::Settings,
};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Database {
    Sqlite,
    /// PostgreSQL, MySQL or MariaDB, whose options follow a `?`.
    WithUrl,
    SqlServer,
    /// The whole connection is a parameter.
    Unknown,
}

/// A name for the connection: its database's name if the URL shows that, or else `db`.
pub(crate) fn name_for(url: &str) -> String {
    let name_pattern = regex!(
        r"(?i)^[\w:]+//[\w.:,-]*/([a-z]\w*)(?:\?|$)|;database(?:name)?=([a-z]\w*)(?:;|$)|sqlite:(?:.*/)?([a-z]\w*)[.\w]*$"
    );
    // With a login before the host, what looks like a path may be part of the password.
    let found = if url.contains('@') { None } else { name_pattern.captures(url) };
    let name = found.and_then(|groups| groups.iter().skip(1).flatten().next());
    name.and_then(|name| names::from_label(name.as_str())).unwrap_or("db".into())
}

fn database_of(url: &str) -> Database {
    let url = url.to_lowercase();
    match url.strip_prefix("jdbc:").unwrap_or(&url).split_once(':') {
        Some(("sqlite", _)) => Database::Sqlite,
        Some(("postgres" | "postgresql" | "mysql" | "mariadb", rest)) if rest.starts_with("//") => {
            Database::WithUrl
        }
        Some(("sqlserver", _)) => Database::SqlServer,
        _ => Database::Unknown,
    }
}

/// Registers the stage's JDBC connection, and returns its name.
pub(crate) fn jdbc(
    settings: &Settings<'_>,
    context: &mut StageContext<'_>,
) -> Result<(String, Database), Obstacle> {
    const WHOLE: &str = "a whole connection URL, with its user and password";
    settings.ignore(&["driverClassName", "connectionTestQuery"]);
    let selection = settings.text("connectionSelection").filter(|selection| selection != "MANUAL");
    let manual_url = settings.text("connectionString").unwrap_or_default();
    let url = if selection.is_none() { manual_url } else { String::new() };
    let known = context.shared.parameters.constants().expand(&url);
    let database = database_of(&known);
    let url = match (database, only_name(&known)) {
        (Database::Sqlite, _) => url,
        (Database::WithUrl | Database::SqlServer, _) => with_options(url, settings, context)?,
        (Database::Unknown, Some(name)) => {
            context.note(format!("`{name}` must be {WHOLE}"));
            known.clone()
        }
        (Database::Unknown, None) => {
            let why = match &selection {
                Some(_) => "in the place of a Control Hub connection".into(),
                None if known.is_empty() => "which the export lacks".into(),
                None => format!("such as odbc:DSN=..., in the place of {known}"),
            };
            let identity = format!("url {selection:?} {known} {:?}", settings.peek("username"));
            let words = format!("{} url", name_for(&known));
            format!(
                "${{{}}}",
                context.shared.parameters.require(&words, &identity, format!("{WHOLE}, {why}"))
            )
        }
    };
    if database == Database::SqlServer && !known.to_lowercase().contains("encrypt=") {
        context.note(
            "the connection is encrypted and the server's certificate checked, unless the URL says otherwise",
        );
    }
    settings.ignore(&["useCredentials", "username", "password"]);
    Ok((register(url, &name_for(&known), context), database))
}

/// Adds the login and the driver's properties to the URL.
pub(crate) fn with_options(
    url: String,
    settings: &Settings<'_>,
    context: &mut StageContext<'_>,
) -> Result<String, Obstacle> {
    let login = regex!(r"(?i)[?&;](?:user|username)=|//[^/?;]*@");
    let known = context.shared.parameters.constants().expand(&url);
    let mut options = Vec::new();
    for row in settings.rows("driverProperties", "key")? {
        options.push((row.needed("key")?, row.text("value").unwrap_or_default()));
    }
    let has_login = login.is_match(&known) || options.iter().any(|(key, _)| key == "user");
    if settings.flag("useCredentials", true)? {
        for (option, key) in [("user", "username"), ("password", "password")] {
            // An export usually leaves its credentials out.
            let mut parameter = || {
                let (words, identity) =
                    (format!("{} {option}", name_for(&known)), format!("{option} {known}"));
                let purpose = format!("the `{key}` of `{}`", context.stage.name);
                format!("${{{}}}", context.shared.parameters.require(&words, &identity, purpose))
            };
            let value = settings.text(key).or_else(|| (!has_login).then(&mut parameter));
            options.extend(value.map(|value| (option.to_owned(), value)));
        }
    }
    let is_sql_server = database_of(&known) == Database::SqlServer;
    let mut url = url.trim_end_matches(';').to_owned();
    for (index, (key, value)) in options.into_iter().enumerate() {
        let is_plain =
            value.chars().all(|character| character.is_ascii_alphanumeric() || "._-".contains(character));
        let separator = if index == 0 && !known.contains('?') { '?' } else { '&' };
        url += &match (is_sql_server, is_plain) {
            (true, true) => format!(";{key}={value}"),
            (true, false) => format!(";{key}={{${{str:replace({}, '}}', '}}}}')}}}}", as_operand(&value)),
            (false, true) => format!("{separator}{key}={value}"),
            (false, false) => format!("{separator}{key}=${{str:urlEncode({}, 'UTF-8')}}", as_operand(&value)),
        };
    }
    Ok(url)
}

/// Adds the URL to the pipeline's `connections`, and returns its name. Stages with the same URL share one name.
pub(crate) fn register(url: String, wanted: &str, context: &mut StageContext<'_>) -> String {
    let connections = &mut context.shared.connections;
    let name = names::unique(wanted, |name| connections.values().any(|known| known == name));
    connections.entry(url).or_insert(name).clone()
}

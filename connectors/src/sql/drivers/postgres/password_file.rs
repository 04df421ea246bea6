//! libpq's password file, whose lines are `host:port:database:user:password`.

use std::path::PathBuf;

use pipeline_api::Secret;

use crate::sql::core::Server;

/// The password of the first line that matches. As in libpq, a file that is missing, or that others may read, has none.
pub(super) fn password(server: &Server) -> Option<Secret> {
    let path = server
        .option("passfile")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".pgpass")))?;
    if !pipeline_platform::is_private(&path).ok()? {
        tracing::warn!("{} is not used, since others may read it; give it the mode 0600", path.display());
        return None;
    }
    let (port, user) = (server.port.to_string(), super::wire::user(server));
    let wanted = [&server.host, &port, server.database.as_ref().unwrap_or(&user), &user];
    std::fs::read_to_string(path).ok()?.lines().filter(|line| !line.starts_with('#')).find_map(|line| {
        let mut fields =
            regex::regex!(r"((?:\\.|[^\\:])*):?").captures_iter(line).filter_map(|found| found.get(1));
        let plain = |field: &str| regex::regex!(r"\\(.)").replace_all(field, "$1").into_owned();
        let mut matches = |wanted: &&String| {
            fields.next().is_some_and(|it| it.as_str() == "*" || plain(it.as_str()) == **wanted)
        };
        wanted
            .iter()
            .all(&mut matches)
            .then(|| fields.next())
            .flatten()
            .map(|field| plain(field.as_str()).into())
    })
}

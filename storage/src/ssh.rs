//! The system's `ssh`, as SFTP and the tunnels to databases run it.

use std::process::Command;

use pipeline_api::Secret;

/// Holds the password for `ssh`, which runs this program to ask for it.
const ANSWER_VARIABLE: &str = "PIPELINE_SSH_ANSWER";

/// A command that asks the user nothing, and trusts only a host key that is known already, whatever the user's
/// configuration says. `password` also serves as the passphrase of a key.
pub fn command(key: Option<&str>, known_hosts: Option<&str>, password: Option<&Secret>) -> Command {
    let mut command = Command::new("ssh");
    let batch_mode = if password.is_some() { "BatchMode=no" } else { "BatchMode=yes" };
    for option in [
        batch_mode,
        "NumberOfPasswordPrompts=1",
        "StrictHostKeyChecking=yes",
        "NoHostAuthenticationForLocalhost=no",
        "ServerAliveInterval=30",
        "LogLevel=INFO",
    ] {
        command.args(["-o", option]);
    }
    if let Some(key) = key {
        command.args(["-o", "IdentitiesOnly=yes", "-i", key]);
    }
    if let Some(path) = known_hosts {
        let path = path.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%");
        command.args(["-o", &format!("UserKnownHostsFile=\"{path}\"")]);
    }
    if let Some(password) = password {
        let program = std::env::current_exe().unwrap_or_else(|_| "pipeline".into());
        command
            .env("SSH_ASKPASS", program)
            .env("SSH_ASKPASS_REQUIRE", "force")
            .env(ANSWER_VARIABLE, password.expose());
    }
    command
}

/// What this program must print and do no more, if it is `ssh` that has started it.
pub fn answer_to_prompt() -> Option<String> {
    std::env::var(ANSWER_VARIABLE).ok()
}

/// The cause of a failure, among all that `ssh` has written to its standard error.
pub fn last_words(words: &str) -> String {
    let lines: Vec<_> = words.lines().map(str::trim).collect();
    lines[lines.len().saturating_sub(2)..].join(" ")
}

//! Runs the system's `ssh` as the transport, so that its configuration, its agent and its known hosts apply.

use std::process::{Command, Stdio};

use pipeline_api::RunError;

use crate::{file_server::address::Address, runtime::variable, ssh};

/// The command whose input and output are the server's SFTP subsystem.
pub(super) fn command(address: &Address) -> Command {
    let (key, known_hosts) = (variable("PIPELINE_SFTP_KEY"), variable("PIPELINE_SFTP_KNOWN_HOSTS"));
    let mut command = ssh::command(key.as_deref(), known_hosts.as_deref(), address.password.as_ref());
    let seconds = address.network.connect_timeout.as_secs().max(1);
    command.args([
        "-o",
        &format!("ConnectTimeout={seconds}"),
        "-o",
        "ClearAllForwardings=yes",
        "-a",
        "-x",
        "-T",
    ]);
    command.args(address.user.iter().flat_map(|user| ["-l", user]));
    command.args(address.port.iter().flat_map(|port| ["-p".into(), port.to_string()]));
    command.args(["-s", "--", &address.host, "sftp"]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    pipeline_platform::shield_from_interrupts(&mut command);
    command
}

/// The error for an `ssh` that has ended with these words on its standard error.
pub(super) fn explain(words: &str) -> RunError {
    let cause = ssh::last_words(words);
    let advice = if words.contains("Host key verification failed") {
        "check the server's key with its owner, and put it in ~/.ssh/known_hosts or in the file that \
         PIPELINE_SFTP_KNOWN_HOSTS names; `ssh-keyscan HOST` prints it"
    } else if words.contains("Permission denied") || words.contains("authentication failures") {
        "check the user; name a key in PIPELINE_SFTP_KEY or add it to an agent, or give the password or the key's passphrase in PIPELINE_SFTP_PASSWORD"
    } else if words.contains("Unable to negotiate") || words.contains("Bad configuration") {
        "see what `sftp -v` says, and set what the server needs in ~/.ssh/config"
    } else if words.contains("subsystem request failed") {
        "the server offers SSH, but no SFTP"
    } else {
        return RunError::transient(cause);
    };
    RunError::new(cause).advise(advice)
}

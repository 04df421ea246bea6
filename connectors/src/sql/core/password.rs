//! Where a connection's password comes from.

use std::path::PathBuf;

use pipeline_api::{Result, RunError, Secret};
use pipeline_platform::SecretCommand;

#[derive(Clone, Default)]
pub(crate) struct Password {
    /// The password in the connection's own text.
    pub given: Option<Secret>,
    /// It takes precedence over `given`.
    pub source: Option<PasswordSource>,
}

#[derive(Clone)]
pub(crate) enum PasswordSource {
    Variable(String),
    File(PathBuf),
    Command(SecretCommand),
}

impl Password {
    /// Takes an option that says where the password is kept. Returns false for any other.
    pub(crate) fn take_option(&mut self, key: &str, value: &str) -> Result<bool, String> {
        self.source = Some(match key {
            "password_env" => PasswordSource::Variable(value.into()),
            "password_file" => PasswordSource::File(value.into()),
            "password_command" => PasswordSource::Command(SecretCommand::parse("`password_command`", value)?),
            _ => return Ok(false),
        });
        Ok(true)
    }

    /// A driver calls this each time that it connects, so that a password can be changed under a running pipeline.
    pub(crate) fn read(&self) -> Result<Option<Secret>> {
        let text = match &self.source {
            None => return Ok(self.given.clone()),
            Some(PasswordSource::Variable(name)) => std::env::var(name).map_err(|_| {
                RunError::new(format!("`password_env` names the variable {name}, which is not set"))
            })?,
            Some(PasswordSource::File(path)) => std::fs::read_to_string(path)
                .map_err(RunError::io("read the password in", path))?
                .trim_end_matches(['\r', '\n'])
                .to_owned(),
            Some(PasswordSource::Command(command)) => command.run().map_err(RunError::new)?,
        };
        Ok(Some(text.into()))
    }

    /// [`Self::read`], or else the variable in which the database's own client looks for a password.
    pub(crate) fn read_or_variable(&self, variable: &str) -> Result<Option<Secret>> {
        Ok(self.read()?.or_else(|| std::env::var(variable).ok().map(Secret::from)))
    }
}

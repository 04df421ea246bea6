//! Where a connection's password comes from.

use std::path::PathBuf;

use pipeline_api::{Result, RunError, Secret, unset_password_variable};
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

    /// Whether the connection's text may hold a secret. A command's arguments may.
    pub(crate) fn may_be_in_text(&self) -> bool {
        self.given.is_some() || matches!(self.source, Some(PasswordSource::Command(_)))
    }

    /// A driver calls this each time that it connects, so that a password can be changed under a running pipeline.
    pub(crate) fn read(&self) -> Result<Option<Secret>> {
        let text = match &self.source {
            None => return Ok(self.given.clone()),
            Some(PasswordSource::Variable(name)) => {
                std::env::var(name).map_err(|_| RunError::new(unset_password_variable(name)))?
            }
            // The message does not quote the path, in case the option was given the password itself by mistake.
            Some(PasswordSource::File(path)) => std::fs::read_to_string(path)
                .map_err(|error| {
                    RunError::new(format!("cannot read the file that `password_file` names: {error}"))
                })?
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

//! The environments that a pipeline file or a job file may run in.

use pipeline_api::Environment;
use pipeline_config::{Findings, Pointer};
use serde_json::Value as Json;

use crate::config::invocation::Invocation;

impl Invocation {
    /// The built-in environments, and those that the file declares. A step's pipeline that has no `environments` has
    /// those of its job. One that has them must list each itself, or it would run with the defaults that suit DEV.
    pub fn environments_of(&self, file: &Json) -> Vec<Environment> {
        let declared: Vec<Environment> = match file["environments"].as_object() {
            Some(own) => own.keys().filter_map(|name| name.parse().ok()).collect(),
            None => self.job_environments.clone(),
        };
        let further = declared.into_iter().filter(|declared| !Environment::BUILT_IN.contains(declared));
        Environment::BUILT_IN.into_iter().chain(further).collect()
    }
}

/// Reports faulty declarations, and an undeclared environment. Returns the key of the current environment's entry.
pub(super) fn check_environments<'a>(
    file: &'a Json,
    invocation: &Invocation,
    findings: &mut Findings,
) -> Option<&'a str> {
    let at = Pointer::default().join("environments");
    let current = invocation.environment;
    if let Err(cause) = current.among(&invocation.environments_of(file)) {
        findings.error(&at, format!(r#"{cause}, or be declared: "environments": {{"{current}": {{}}}}"#));
    }
    let mut seen: Vec<(Environment, &str)> = Vec::new();
    for name in file["environments"].as_object()?.keys() {
        match name.parse::<Environment>() {
            Ok(environment)
                if let Some((_, first)) = seen.iter().find(|(known, _)| *known == environment) =>
            {
                let message =
                    format!("`{name}` is `{first}` again, since letter case does not count; remove one");
                findings.error(&at.join(name), message);
            }
            Ok(environment) => seen.push((environment, name)),
            Err(cause) => findings.error(&at.join(name), cause),
        }
    }
    seen.into_iter().find(|(known, _)| *known == current).map(|(_, name)| name)
}

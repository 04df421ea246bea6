//! Reads what pipeline files and job files have in common.

use std::{collections::BTreeMap, sync::Arc};

use pipeline_api::{BuildContext, Builder, Network};
use pipeline_config::{Checker, Findings, Interval, Pointer, schema_of};
use pipeline_expression::Scope;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use crate::config::{
    catalog::Catalog,
    invocation::Invocation,
    parameters::bind_parameters,
    settings::{Connection, MarkedConnection, NetworkSettings, NotifySettings},
};

pub struct SettingsReader<'a> {
    pub file: &'a Json,
    schema: Json,
    pub catalog: &'static Catalog,
    pub findings: &'a mut Findings,
    /// The required parameters that have no value, and the parameters that are made from them.
    pub unset: Vec<String>,
    pub context: BuildContext,
}

impl<'a> SettingsReader<'a> {
    /// Checks the file's top level against `schema`, and reads its parameters, `network` and `connections`.
    pub fn new(
        file: &'a Json,
        schema: Json,
        invocation: &Invocation,
        mut scope: Scope,
        catalog: &'static Catalog,
        findings: &'a mut Findings,
    ) -> Self {
        let unset = bind_parameters(file, invocation, &mut scope, findings).all;
        let network =
            Network { stop: invocation.stop.clone(), timeout: invocation.timeout, ..Network::default() };
        let context = BuildContext {
            scope: Arc::new(scope),
            environment: invocation.environment,
            environments: invocation.environments_of(file),
            requires_secrets: invocation.requires_secrets,
            network,
            connections: Default::default(),
            non_production: Vec::new(),
            policy: None,
            error_path: None,
            stages: String::new(),
            given: invocation.given.clone(),
            files: invocation.files.clone(),
            shared: Vec::new(),
        };
        let mut reader = Self { file, schema, catalog, findings, unset, context };
        let whole = reader.schema.clone();
        reader.check(file, &whole, &Pointer::default());
        reader.read_network();
        reader.read_connections();
        reader
    }

    /// A builder for the stage or the step at `pointer`. `noun` says which of the two, in messages.
    pub fn builder<'b>(&'b mut self, noun: &'static str, name: &'b str, pointer: Pointer) -> Builder<'b> {
        Builder {
            noun,
            stage: name,
            inputs: Vec::new(),
            pointer,
            context: &mut self.context,
            findings: self.findings,
            simulator: None,
            fingerprint: BTreeMap::new(),
        }
    }

    /// Returns the value with its `${...}` evaluated, or reports where it does not fit the schema.
    pub fn check(&mut self, value: &Json, schema: &Json, at: &Pointer) -> Option<Json> {
        Checker { scope: &self.context.scope, unset: &self.unset, findings: self.findings }
            .check(value, schema, at)
    }

    /// Reads one top-level setting, even if another is faulty. `None` if the setting is absent or faulty.
    pub fn section<T: DeserializeOwned>(&mut self, key: &str) -> Option<T> {
        let (schema, at) = (self.schema["properties"][key].clone(), Pointer::default().join(key));
        let checked = self.check(self.file.get(key).filter(|value| !value.is_null())?, &schema, &at)?;
        serde_json::from_value(checked).map_err(|error| self.findings.error(&at, error.to_string())).ok()
    }

    /// `None` if no address is to be told.
    pub fn notify(&mut self) -> Option<NotifySettings> {
        let settings =
            self.section::<NotifySettings>("notify").filter(|settings| !settings.url.expose().is_empty())?;
        if !pipeline_api::Location::parse(settings.url.expose()).is_web() {
            self.findings.error(
                &Pointer::default().join("notify").join("url"),
                "`url` starts with https:// or http://",
            );
        }
        Some(settings)
    }

    fn read_network(&mut self) {
        let settings: NetworkSettings = self.section("network").unwrap_or_default();
        let mut duration = |key, interval: Option<Interval>| {
            interval?
                .duration()
                .map_err(|cause| self.findings.error(&Pointer::default().join("network").join(key), cause))
                .ok()
        };
        let network = &mut self.context.network;
        network.retries = settings.retries.unwrap_or(network.retries);
        network.connect_timeout =
            duration("connect_timeout", settings.connect_timeout).unwrap_or(network.connect_timeout);
        network.timeout = duration("timeout", settings.timeout).or(network.timeout);
    }

    fn read_connections(&mut self) {
        for (name, given) in self.file["connections"].as_object().into_iter().flatten() {
            let checked = self.check(
                given,
                &schema_of::<Connection>(),
                &Pointer::default().join("connections").join(name),
            );
            let url = checked.and_then(|checked| serde_json::from_value(checked).ok()).map(|connection| {
                match connection {
                    Connection::Url(url) => url,
                    Connection::Marked(MarkedConnection { url, production }) => {
                        if production == Some(false) {
                            self.context.non_production.push(url.clone());
                        }
                        url
                    }
                }
            });
            self.context.connections.insert(name.clone(), url);
        }
    }
}

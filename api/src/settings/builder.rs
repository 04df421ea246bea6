//! What a stage's settings use to check themselves and to build the stage.

use std::{
    any::Any,
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    path::PathBuf,
    sync::Arc,
};

use indexmap::IndexMap;
use parking_lot::Mutex;
use pipeline_config::{ConnectionRef, Findings, Formula, OneOrMany, PipelineFiles, Pointer, Policy, Secret};
use pipeline_data::{FieldPath, Value, did_you_mean};
use pipeline_expression::{Function, Scope, Template, functions};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use super::{Simulator, digest};
use crate::{Batch, Environment, FieldList, Network};

/// The message shows only a name of the usual form, since the option may have been given the password itself.
pub fn unset_password_variable(name: &str) -> String {
    match regex::regex!(r"^[A-Z][A-Z\d]*_[A-Z\d_]+$|^[A-Z]+$").is_match(name) {
        true => format!("`password_env` names the variable {name}, which is not set"),
        false => {
            "`password_env` names a variable that is not set; it takes a name, and not the password".into()
        }
    }
}

/// What the stages of one pipeline have in common. The engine fills it from the file.
pub struct BuildContext {
    pub scope: Arc<Scope>,
    pub environment: Environment,
    /// The built-in environments, and those that are declared.
    pub environments: Vec<Environment>,
    /// See [`Builder::lacks_secret`].
    pub requires_secrets: bool,
    pub network: Network,
    /// Each connection's URL by its name. A connection whose fault has been reported has `None`.
    pub connections: IndexMap<String, Option<Secret>>,
    pub non_production: Vec<Secret>,
    pub policy: Option<Arc<Policy>>,
    pub error_path: Option<String>,
    /// The stages as the file spells them, without their connections.
    pub stages: String,
    pub given: Option<Arc<BTreeMap<String, Batch>>>,
    pub files: PipelineFiles,
    pub shared: Vec<(String, Arc<dyn Any + Send + Sync>)>,
}

/// The settings of all the pipeline's stages that mask. It is complete once every stage has been built.
#[derive(Default)]
pub struct MaskSetup(Mutex<BTreeSet<String>>);

impl MaskSetup {
    /// The digest changes with the policy, and with any edit of the stages, since an edit may let records bypass a
    /// mask. It is empty if nothing masks, and does not depend on the mask key.
    pub fn digest(&self) -> String {
        let stages = self.0.lock();
        if stages.is_empty() { String::new() } else { digest(&format!("{stages:?}"))[..12].into() }
    }
}

/// A stage calls the methods; the fields are for the engine, which makes a builder for each stage.
/// Wherever a method takes `at`, that is the keys from the stage down to the setting concerned.
pub struct Builder<'a> {
    /// What messages call the thing being built: "stage" or "step".
    pub noun: &'static str,
    pub stage: &'a str,
    pub inputs: Vec<String>,
    pub pointer: Pointer,
    pub context: &'a mut BuildContext,
    pub findings: &'a mut Findings,
    /// What the stage has given to [`Self::simulate_with`].
    pub simulator: Option<Box<dyn Simulator>>,
    /// By setting, what must stay the same for an interrupted run to resume.
    pub fingerprint: BTreeMap<String, String>,
}

impl Builder<'_> {
    pub fn stage_name(&self) -> &str {
        self.stage
    }

    /// Whether this is for a test case, which may reach no server.
    pub fn is_case(&self) -> bool {
        self.context.given.is_some()
    }

    /// The records that a test case has for this stage.
    pub fn given(&self) -> Option<Batch> {
        self.context.given.as_ref()?.get(self.stage).cloned()
    }

    /// For an origin: says how it would label its records. In a test case the origin is never opened, and the engine
    /// gives the case's records to this simulator instead.
    pub fn simulate_with(&mut self, simulator: impl Simulator + 'static) {
        self.simulator = Some(Box::new(simulator));
    }

    /// The names of the stage's inputs, in the order in which `input` lists them.
    pub fn inputs(&self) -> Vec<String> {
        self.inputs.clone()
    }

    pub fn scope(&self) -> &Arc<Scope> {
        &self.context.scope
    }

    pub fn environment(&self) -> Environment {
        self.context.environment
    }

    /// The environments that a setting may name.
    pub fn environments(&self) -> &[Environment] {
        &self.context.environments
    }

    /// Says that the stage will not open, for lack of a variable. That is an error only for a job that is about to
    /// start: `validate` and `status` need no secret, and a lone pipeline finds out before it has done anything.
    pub fn lacks_secret(&mut self, at: &[&str], cause: impl Display) {
        if self.context.requires_secrets {
            self.report_error(at, cause);
        }
    }

    pub fn network(&self) -> Network {
        self.context.network.clone()
    }

    /// Reports an error. It returns `None`, so that `return builder.error(..)` gives up on the stage.
    pub fn error<T>(&mut self, at: &[&str], message: impl Display) -> Option<T> {
        self.findings.error(&self.pointer_to(at), format!("{} `{}`: {message}", self.noun, self.stage));
        None
    }

    /// Reports an error and goes on, so that further ones are found too. The pipeline will not run.
    pub fn report_error(&mut self, at: &[&str], message: impl Display) {
        self.error::<()>(at, message);
    }

    pub fn warn(&mut self, at: &[&str], message: impl Display) {
        self.findings.warning(&self.pointer_to(at), format!("{} `{}`: {message}", self.noun, self.stage));
    }

    fn pointer_to(&self, at: &[&str]) -> Pointer {
        at.iter().fold(self.pointer.clone(), |pointer, step| pointer.join(step))
    }

    pub fn check<T>(&mut self, at: &[&str], result: Result<T, impl Display>) -> Option<T> {
        result.map_or_else(|cause| self.error(at, cause), Some)
    }

    pub fn formula(&mut self, at: &[&str], formula: &Formula) -> Option<Template> {
        match &formula.0 {
            Json::String(source) => {
                let calls = |function: &Function| {
                    function.name.contains(':') && source.contains(&format!("{}(", function.name))
                };
                if !source.contains("${") && functions().any(calls) {
                    self.warn(at, "this is plain text; to work it out, put it in ${...}");
                }
                self.template(at, source)
            }
            constant => Some(Template::literal(Value::from_json(constant.clone()), self.scope())),
        }
    }

    pub fn template(&mut self, at: &[&str], source: &str) -> Option<Template> {
        let template = self.check(at, Template::compile(source, self.scope()))?;
        template.names().iter().for_each(|name| self.depends_on_parameter(name));
        Some(template)
    }

    /// Compiles a condition. Plain text would silently count as false, so it is refused.
    pub fn condition(&mut self, at: &[&str], formula: &Formula) -> Option<Template> {
        let is_one_expression = |source| {
            matches!(
                pipeline_expression::pieces(source).as_deref(),
                Err(_) | Ok([pipeline_expression::Piece::Expression(_)])
            )
        };
        match &formula.0 {
            Json::Bool(_) => self.formula(at, formula),
            Json::String(source) if is_one_expression(source.trim()) => self.template(at, source.trim()),
            _ => self.error(at, "a condition is one expression, such as ${record:value('/region') == 'EU'}"),
        }
    }

    /// A field that the stage reads. It may end in `?` if it may be missing.
    pub fn field(&mut self, at: &[&str], path: &str) -> Option<FieldPath> {
        self.check(at, FieldPath::parse_input(path))
    }

    /// A field in whose name a final `?` is a character like any other, such as one that the stage writes.
    pub fn literal_field(&mut self, at: &[&str], path: &str) -> Option<FieldPath> {
        self.check(at, FieldPath::parse(path))
    }

    /// Parses a list of fields. A field may be nested, hold `*`, or end in `?` if it may be missing.
    pub fn fields(&mut self, at: &[&str], names: &[String]) -> FieldList {
        if names.is_empty() {
            self.report_error(at, "no field is named");
        }
        FieldList(names.iter().filter_map(|name| self.field(at, name)).collect())
    }

    /// Like [`Self::fields`], for a setting whose default is every field.
    pub fn fields_or_all(&mut self, at: &[&str], names: Option<&OneOrMany<String>>) -> FieldList {
        names.map_or_else(FieldList::everything, |names| self.fields(at, names.items()))
    }

    /// An optional condition; the outer `None` means that it is faulty.
    pub fn optional_condition(&mut self, at: &[&str], formula: Option<&Formula>) -> Option<Option<Template>> {
        formula.map_or(Some(None), |formula| self.condition(at, formula).map(Some))
    }

    /// The name of a top-level field, given as `name` or `/name`.
    pub fn field_name(&mut self, at: &[&str], path: &str) -> Option<String> {
        match self.literal_field(at, path)? {
            path if path.is_nested() => {
                self.error(at, format!("`{path}` is nested, and a top-level field is needed here"))
            }
            path => Some(path.name().to_owned()),
        }
    }

    /// A path relative to the pipeline file.
    pub fn beside_pipeline(&self, path: &str) -> PathBuf {
        self.scope().folder.join(path)
    }

    /// The text of a file that is part of the pipeline, and named relative to it.
    pub fn read_file(&self, path: &str) -> Result<String, String> {
        let path = self.beside_pipeline(path);
        self.context.files.read(&path).map_err(|error| format!("cannot read {}: {error}", path.display()))
    }

    /// The URL that a `connection` setting gives, by name or directly.
    pub fn connection(&mut self, given: &ConnectionRef) -> Option<Secret> {
        let url = self.url_of(given)?;
        if let Some(found) =
            regex::regex!(r"(?i)[?&;:]\s*password_env=(\w+)\s*(?:[&;]|$)").captures(url.expose())
            && std::env::var_os(&found[1]).is_none()
        {
            self.lacks_secret(&["connection"], unset_password_variable(&found[1]));
        }
        Some(url)
    }

    fn url_of(&mut self, ConnectionRef(given): &ConnectionRef) -> Option<Secret> {
        let (connections, setting) = (&self.context.connections, given.expose());
        match connections.get(setting) {
            Some(url) => url.clone(),
            None if setting.contains([':', '=']) => Some(given.clone()),
            // The message does not quote the setting, in case it is a mistyped URL with a password.
            None => {
                let hint = did_you_mean(setting, connections.keys().map(String::as_str));
                self.error(
                    &["connection"],
                    format!("`connection` is neither a URL nor a name under `connections`{hint}"),
                )
            }
        }
    }

    /// The URLs of the connections that are marked as not production, or that a run outside PROD writes to.
    pub fn non_production(&self) -> &[Secret] {
        &self.context.non_production
    }

    /// The file that takes the pipeline's rejects, or the folder if it ends in `/`.
    pub fn error_path(&self) -> Option<String> {
        self.context.error_path.clone()
    }

    pub fn policy(&self) -> Option<Arc<Policy>> {
        self.context.policy.clone()
    }

    /// Calls `make` with each rule of the policy, and returns the results by entry. Faults are reported at the policy's lines.
    pub fn policy_rules<R: DeserializeOwned + JsonSchema, T>(
        &mut self,
        make: impl FnMut(R) -> Result<T, String>,
    ) -> Option<IndexMap<String, Vec<T>>> {
        let policy = match self.policy() {
            Some(policy) => policy,
            // An earlier error may be the reason why the policy did not load.
            None if self.findings.error_count() > 0 => return None,
            None => {
                return self
                    .error(&[], "there is no policy to apply; name its file under the pipeline's `policy`");
            }
        };
        self.depends_on("policy", &policy.fingerprint());
        let made = policy.rules(make);
        made.map_err(|faults| self.findings.include(&Pointer::default().join("policy"), &faults)).ok()
    }

    /// Returns one shared value to all the stages that ask with the same key and type.
    pub fn shared<T: Send + Sync + 'static>(&mut self, key: &str, make: impl FnOnce() -> T) -> Arc<T> {
        let shared = &mut self.context.shared;
        let found = shared
            .iter()
            .filter(|(known, _)| known == key)
            .find_map(|(_, value)| value.clone().downcast().ok());
        found.unwrap_or_else(|| {
            let value = Arc::new(make());
            shared.push((key.to_owned(), value.clone()));
            value
        })
    }

    pub fn mask_setup(&mut self) -> Arc<MaskSetup> {
        self.shared("", MaskSetup::default)
    }

    /// A stage that masks calls this to add all that it [depends on](Self::depends_on) so far to the [`MaskSetup`].
    pub fn add_to_mask_setup(&mut self) {
        let settings = format!("{:?} {}", self.fingerprint, self.context.stages);
        self.mask_setup().0.lock().insert(settings);
    }

    /// An interrupted run resumes only if `value` is unchanged, whatever the setting's own text.
    pub fn depends_on(&mut self, setting: &str, value: &str) {
        self.fingerprint.insert(format!("`{setting}`"), value.to_owned());
    }

    pub fn depends_on_parameter(&mut self, name: &str) {
        let value = self.scope().names.get(name).map(|value| value.borrowed().into_text().into_owned());
        self.fingerprint.insert(format!("the parameter `{name}`"), value.unwrap_or_default());
    }

    /// Lets an interrupted run resume although this setting has changed.
    pub fn may_change(&mut self, setting: &str) {
        self.fingerprint.remove(&format!("`{setting}`"));
    }
}

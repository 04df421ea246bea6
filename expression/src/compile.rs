//! Turns a syntax tree into a template that is ready to run: names bound, constants folded, and regular
//! expressions, date patterns and paths prepared once.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use jiff::civil::DateTime;
use pipeline_data::{FieldPath, Value, did_you_mean};

use crate::{
    evaluate::fold,
    functions::{Body, Function, Needs, Prepared, functions},
    operators::Operator,
    syntax::{self, Syntax},
};

/// What an expression can know about the run.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// Parameters, and `ENV`.
    pub names: BTreeMap<String, Value<'static>>,
    /// Those of the names that hold maps of fixed keys, so that another key is a mistake. Their values may be stand-ins.
    pub closed: Vec<String>,
    /// Those whose values came from data. Their text is never put into SQL as it is.
    pub from_data: Vec<String>,
    pub pipeline: String,
    pub folder: PathBuf,
    pub user: String,
    pub host: String,
    pub run_id: u128,
    /// In UTC.
    pub started: DateTime,
    /// Added to the clock, to find out what depends on it.
    pub clock_shift: jiff::SignedDuration,
}

impl Scope {
    /// Whether the template reads any of [`Self::from_data`].
    pub fn is_from_data(&self, source: &str) -> bool {
        let reads = |template: Template| template.names().iter().any(|name| self.from_data.contains(name));
        !self.from_data.is_empty() && Template::compile(source, &Arc::new(self.clone())).is_ok_and(reads)
    }
}

#[derive(Debug)]
pub(crate) enum Node {
    Constant(Value<'static>),
    Prepared(Prepared),
    Field(FieldPath),
    Call(&'static Function, Vec<Node>),
    Apply(Operator, Vec<Node>),
    Logic(bool, Vec<Node>),
    Choice(Box<[Node; 3]>),
    /// The first that isn't null.
    Coalesce(Vec<Node>),
    Concatenate(Vec<Node>),
}

impl Node {
    fn has_other_input(&self) -> bool {
        match self {
            Self::Constant(_) | Self::Prepared(_) | Self::Field(_) => false,
            Self::Call(function, arguments) => {
                let names_a_field =
                    matches!(arguments.first(), Some(Self::Prepared(Prepared::Path(Some(_)))));
                (function.needs != Needs::Nothing && !names_a_field)
                    || arguments.iter().any(Self::has_other_input)
            }
            Self::Choice(parts) => parts.iter().any(Self::has_other_input),
            Self::Apply(_, parts)
            | Self::Logic(_, parts)
            | Self::Coalesce(parts)
            | Self::Concatenate(parts) => parts.iter().any(Self::has_other_input),
        }
    }
}

/// A field that a template names.
#[derive(Clone, Debug)]
pub struct FieldUse {
    pub path: FieldPath,
    /// Named in a way that expects it to be missing at times, as in `record:exists`.
    pub optional: bool,
}

/// Compiled text with any number of `${...}` in it. Clones share the work of compiling.
#[derive(Clone, Debug)]
pub struct Template {
    pub(crate) root: Arc<Node>,
    pub(crate) scope: Arc<Scope>,
    fields: Vec<FieldUse>,
    names: Vec<String>,
}

const CONSTANTS: [(&str, i64); 6] =
    [("SECONDS", 1), ("MINUTES", 60), ("HOURS", 3600), ("KB", 1 << 10), ("MB", 1 << 20), ("GB", 1 << 30)];
const TYPE_NAMES: &str = "BOOLEAN CHAR BYTE SHORT INTEGER LONG FLOAT DOUBLE DECIMAL STRING BYTE_ARRAY DATE TIME \
                          DATETIME ZONED_DATETIME LIST MAP";

impl Template {
    /// A template to evaluate for each record.
    pub fn compile(source: &str, scope: &Arc<Scope>) -> Result<Self, String> {
        Compiler { scope, per_record: true, fields: Vec::new(), names: Vec::new() }.template(source)
    }

    /// Evaluates a setting, once. It sees no record, and its clock stands at the run's start.
    pub fn evaluate_once(source: &str, scope: &Arc<Scope>) -> Result<Value<'static>, String> {
        let template =
            Compiler { scope, per_record: false, fields: Vec::new(), names: Vec::new() }.template(source)?;
        fold(&template.root, scope).map_err(|fault| fault.to_string())
    }

    pub fn literal(value: Value<'static>, scope: &Arc<Scope>) -> Self {
        Self {
            root: Arc::new(Node::Constant(value)),
            scope: scope.clone(),
            fields: Vec::new(),
            names: Vec::new(),
        }
    }

    /// Its value, if that is the same for every record.
    pub fn constant(&self) -> Option<&Value<'static>> {
        match &*self.root {
            Node::Constant(value) => Some(value),
            _ => None,
        }
    }

    /// Whether its value depends on more than [`Self::fields`] and the run: on an attribute, say, or on chance.
    pub(crate) fn has_other_input(&self) -> bool {
        self.root.has_other_input()
    }

    pub fn fields(&self) -> &[FieldUse] {
        &self.fields
    }

    /// The field to blame when it fails, if it reads just one.
    pub fn only_field(&self) -> Option<String> {
        let first = &self.fields.first()?.path;
        self.fields.iter().all(|field| field.path == *first).then(|| first.to_string())
    }

    /// Whether it gives a field's value, and no more.
    pub fn is_a_field(&self) -> bool {
        matches!(*self.root, Node::Field(_))
    }

    /// The parameters that it uses.
    pub fn names(&self) -> &[String] {
        &self.names
    }
}

fn check_key(operands: &[Node]) -> Result<(), String> {
    let [Node::Constant(Value::Map(entries)), Node::Constant(Value::String(key))] = operands else {
        return Ok(());
    };
    let keys = || entries.iter().map(|(key, _)| key.as_str());
    let unknown = || format!("there is no `{key}` at this point{}", did_you_mean(key, keys()));
    pipeline_data::resolve(key, keys()).map(drop).ok_or_else(unknown)
}

struct Compiler<'a> {
    scope: &'a Arc<Scope>,
    per_record: bool,
    fields: Vec<FieldUse>,
    names: Vec<String>,
}

impl Compiler<'_> {
    fn template(mut self, source: &str) -> Result<Template, String> {
        let parts = self.nodes(syntax::parse(source)?.into_iter().map(|(_, syntax)| syntax))?;
        let root = <[Node; 1]>::try_from(parts).map_or_else(Node::Concatenate, |[only]| only);
        let root = match self.is_foldable(&root) {
            true if !self.names.iter().any(|name| self.scope.closed.contains(name)) => {
                Node::Constant(fold(&root, self.scope).map_err(|fault| fault.to_string())?)
            }
            true => fold(&root, self.scope).map_or(root, Node::Constant),
            false => root,
        };
        Ok(Template {
            root: Arc::new(root),
            scope: self.scope.clone(),
            fields: self.fields,
            names: self.names,
        })
    }

    fn nodes(&mut self, all: impl IntoIterator<Item = Syntax>) -> Result<Vec<Node>, String> {
        all.into_iter().map(|syntax| self.node(syntax)).collect()
    }

    fn node(&mut self, syntax: Syntax) -> Result<Node, String> {
        let node = match syntax {
            Syntax::Literal(value) => return Ok(Node::Constant(value)),
            Syntax::Name(name) => return self.name(name).map(Node::Constant),
            Syntax::Call(name, arguments) => self.call(&name, arguments)?,
            Syntax::Apply(operator, operands) => {
                let named = self.names.len();
                let operands = self.nodes(operands)?;
                if operator == Operator::Index
                    && self.names.get(named).is_some_and(|name| self.scope.closed.contains(name))
                {
                    check_key(&operands)?;
                }
                Node::Apply(operator, operands)
            }
            Syntax::Logic(is_or, operands) => Node::Logic(is_or, self.nodes(operands)?),
            Syntax::Choice(parts) => {
                let [condition, then, otherwise] = *parts;
                match [self.node(condition)?, self.node(then)?, self.node(otherwise)?] {
                    // The branch not taken must not lend the result its sensitive tag.
                    [Node::Constant(Value::Boolean(true)), taken, _]
                    | [Node::Constant(Value::Boolean(false)), _, taken] => taken,
                    parts => Node::Choice(Box::new(parts)),
                }
            }
        };
        // A constant that fails stays as it is, since `and`, `or` or `?:` may never reach it.
        let folded = self.is_foldable(&node).then(|| fold(&node, self.scope).ok()).flatten();
        Ok(folded.map_or(node, Node::Constant))
    }

    fn is_foldable(&self, node: &Node) -> bool {
        let all = |nodes: &[Node]| nodes.iter().all(|node| self.is_foldable(node));
        match node {
            Node::Constant(_) | Node::Prepared(_) => true,
            Node::Field(_) => false,
            Node::Call(function, arguments) => {
                (function.needs == Needs::Nothing || !self.per_record) && all(arguments)
            }
            Node::Apply(_, nodes)
            | Node::Logic(_, nodes)
            | Node::Coalesce(nodes)
            | Node::Concatenate(nodes) => all(nodes),
            Node::Choice(parts) => all(&**parts),
        }
    }

    fn name(&mut self, name: String) -> Result<Value<'static>, String> {
        if let Some(value) = self.scope.names.get(&name) {
            self.names.push(name);
            return Ok(value.clone());
        }
        match name.as_str() {
            "NULL" => return Ok(Value::Null),
            "NUMBER" => return Ok("INTEGER".into()),
            "LIST_MAP" => return Ok("MAP".into()),
            _ if TYPE_NAMES.split(' ').any(|known| known == name) => return Ok(name.into()),
            _ => {}
        }
        CONSTANTS.iter().find(|(known, _)| *known == name).map(|(_, number)| (*number).into()).ok_or_else(|| {
            let hint = did_you_mean(&name, self.scope.names.keys().map(String::as_str));
            format!("`{name}` is not a declared parameter (declare it under `parameters`, or read a field with record:value('/{name}')){hint}")
        })
    }

    fn call(&mut self, name: &str, arguments: Vec<Syntax>) -> Result<Node, String> {
        let function = functions().find(|function| function.name == name).ok_or_else(|| {
            format!(
                "unknown function `{name}`{}",
                did_you_mean(name, functions().map(|function| function.name))
            )
        })?;
        let mut arguments = self.nodes(arguments)?;
        if matches!(function.body, Body::Coalesce) && !arguments.is_empty() {
            return Ok(Node::Coalesce(arguments));
        }
        if arguments.len() != function.parameters.len() {
            return Err(format!("the call should be {}", function.signature()));
        }
        if function.needs == Needs::Record && !self.per_record {
            return Err(format!(
                "`{name}` needs a record, but this setting is evaluated once, before any is read"
            ));
        }
        if let ("runtime:conf", [Node::Constant(Value::String(parameter))]) = (name, &arguments[..]) {
            self.names.push(parameter.to_string());
        }
        for (argument, (_, kind)) in arguments.iter_mut().zip(function.parameters) {
            if let Node::Constant(value) = argument
                && let Some(prepared) = kind.prepare(value)
            {
                *argument = Node::Prepared(prepared.map_err(|cause| format!("{name}: {cause}"))?);
            }
        }
        if let Some(Node::Prepared(Prepared::Path(Some(path)))) = arguments.first() {
            let plain = name == "record:value";
            self.fields.push(FieldUse { path: path.clone(), optional: !plain });
            if plain {
                return Ok(Node::Field(path.clone()));
            }
        }
        Ok(Node::Call(function, arguments))
    }
}

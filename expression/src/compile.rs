//! Turns a syntax tree into a template that is ready to run: names bound, constants folded, and regular
//! expressions, date patterns and paths prepared once.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use jiff::civil::DateTime;
use pipeline_data::{FieldPath, Value, did_you_mean};

use crate::{
    arithmetic::Arithmetic,
    evaluate::fold,
    functions::{CompiledArgument, Dependency, Function, FunctionBody, functions},
    operators::Operator,
    syntax::{self, Syntax},
};

/// What an expression can know about the run.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// Parameters, and `ENV`.
    pub names: BTreeMap<String, Value<'static>>,
    /// The names that hold maps with a fixed set of keys, so that reading any other key is an error when compiling.
    /// While a file is only being checked, the values in these maps may be placeholders.
    pub closed: Vec<String>,
    /// The names whose values came from data. Their text is never pasted into SQL.
    pub from_data: Vec<String>,
    pub pipeline: String,
    pub folder: PathBuf,
    pub user: String,
    pub host: String,
    pub run_id: u128,
    /// When the run started, in UTC.
    pub started: DateTime,
    /// Added to the clock, so that a caller can find out which results depend on the time.
    pub clock_shift: jiff::SignedDuration,
}

impl Scope {
    /// Whether the template reads any of [`Self::from_data`].
    pub fn is_from_data(&self, source: &str) -> bool {
        let reads = |template: Template| template.names().iter().any(|name| self.from_data.contains(name));
        !self.from_data.is_empty() && Template::compile(source, &Arc::new(self.clone())).is_ok_and(reads)
    }
}

/// A node of a compiled expression.
#[derive(Debug)]
pub(crate) enum Node {
    Constant(Value<'static>),
    /// A constant argument that has been compiled, such as a regular expression.
    Compiled(CompiledArgument),
    Field(FieldPath),
    Call(&'static Function, Vec<Node>),
    Apply(Operator, Vec<Node>),
    /// `or` if the flag is true, and `and` if it is false.
    Logic(bool, Vec<Node>),
    /// `condition ? then : otherwise`.
    Conditional(Box<[Node; 3]>),
    /// The first operand that isn't null.
    Coalesce(Vec<Node>),
    Concatenate(Vec<Node>),
}

impl Node {
    /// Whether the value may be a quotient, or be calculated from one, without having been rounded since.
    pub(crate) fn is_from_quotient(&self) -> bool {
        match self {
            Self::Apply(Operator::Calculate(Arithmetic::Divide), _) => true,
            Self::Call(function, _) if function.name == "math:roundDecimal" => false,
            Self::Apply(_, parts) | Self::Coalesce(parts) | Self::Call(_, parts) => {
                parts.iter().any(Self::is_from_quotient)
            }
            Self::Conditional(parts) => parts[1..].iter().any(Self::is_from_quotient),
            _ => false,
        }
    }

    fn has_other_input(&self) -> bool {
        match self {
            Self::Constant(_) | Self::Compiled(_) | Self::Field(_) => false,
            Self::Call(function, arguments) => {
                let names_a_field =
                    matches!(arguments.first(), Some(Self::Compiled(CompiledArgument::Path(Some(_)))));
                (function.needs != Dependency::Nothing && !names_a_field)
                    || arguments.iter().any(Self::has_other_input)
            }
            Self::Conditional(parts) => parts.iter().any(Self::has_other_input),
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
    /// The function has an answer of its own for a record that lacks the field, as `record:exists` has. A path that
    /// ends in `?` does not count, since it allows only that the column is missing.
    pub optional: bool,
}

/// Compiled text with any number of `${...}` in it. Clones share the compiled tree.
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

    /// Evaluates a setting, once. The expression sees no record, and its clock is fixed at the run's start.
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

    /// The template's value, if that is the same for every record.
    pub fn constant(&self) -> Option<&Value<'static>> {
        match &*self.root {
            Node::Constant(value) => Some(value),
            _ => None,
        }
    }

    /// Whether the value depends on more than [`Self::fields`] and the run, such as an attribute, the clock or a random
    /// number.
    pub(crate) fn has_other_input(&self) -> bool {
        self.root.has_other_input()
    }

    pub fn fields(&self) -> &[FieldUse] {
        &self.fields
    }

    /// The field to name in an error, if the template reads exactly one field.
    pub fn only_field(&self) -> Option<String> {
        let first = &self.fields.first()?.path;
        self.fields.iter().all(|field| field.path == *first).then(|| first.to_string())
    }

    /// Whether the template is a single field's value, with nothing computed.
    pub fn is_field_reference(&self) -> bool {
        matches!(*self.root, Node::Field(_))
    }

    /// The parameters that the template uses.
    pub fn names(&self) -> &[String] {
        &self.names
    }
}

/// Fails if the operands index a constant map by a constant key that the map lacks.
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
        let mut root = <[Node; 1]>::try_from(parts).map_or_else(Node::Concatenate, |[only]| only);
        if self.is_foldable(&root) {
            // A placeholder may cause a fault that the real value would not.
            let may_read_placeholder = self.names.iter().any(|name| self.scope.closed.contains(name));
            match fold(&root, self.scope) {
                Ok(value) => root = Node::Constant(value),
                Err(_) if may_read_placeholder => {}
                Err(fault) => return Err(fault.to_string()),
            }
        }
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
                if let (Operator::Calculate(arithmetic), [Node::Constant(left), Node::Constant(right)]) =
                    (operator, &operands[..])
                    && let Some(exact) = arithmetic.on_constant_doubles(left, right)
                {
                    return Ok(Node::Constant(exact));
                }
                Node::Apply(operator, operands)
            }
            Syntax::Logic(is_or, operands) => Node::Logic(is_or, self.nodes(operands)?),
            Syntax::Conditional(parts) => {
                let [condition, then, otherwise] = *parts;
                match [self.node(condition)?, self.node(then)?, self.node(otherwise)?] {
                    // The branch that is not taken is dropped, so that its fields do not make the result sensitive.
                    [Node::Constant(Value::Boolean(true)), taken, _]
                    | [Node::Constant(Value::Boolean(false)), _, taken] => taken,
                    parts => Node::Conditional(Box::new(parts)),
                }
            }
        };
        // A constant expression that fails stays unfolded, since `and`, `or` or `?:` may never evaluate it.
        if self.is_foldable(&node)
            && let Ok(value) = fold(&node, self.scope)
        {
            return Ok(Node::Constant(value));
        }
        Ok(node)
    }

    fn is_foldable(&self, node: &Node) -> bool {
        let all = |nodes: &[Node]| nodes.iter().all(|node| self.is_foldable(node));
        match node {
            Node::Constant(_) | Node::Compiled(_) => true,
            Node::Field(_) => false,
            Node::Call(function, arguments) => {
                (function.needs == Dependency::Nothing || !self.per_record) && all(arguments)
            }
            Node::Apply(_, nodes)
            | Node::Logic(_, nodes)
            | Node::Coalesce(nodes)
            | Node::Concatenate(nodes) => all(nodes),
            Node::Conditional(parts) => all(&**parts),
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
            type_name if TYPE_NAMES.split(' ').any(|known| known == type_name) => return Ok(name.into()),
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
        if matches!(function.body, FunctionBody::Coalesce) && !arguments.is_empty() {
            return Ok(Node::Coalesce(arguments));
        }
        if arguments.len() != function.parameters.len() {
            return Err(format!("the call should be {}", function.signature()));
        }
        if function.needs == Dependency::Record && !self.per_record {
            return Err(format!(
                "`{name}` needs a record, but this setting is evaluated once, before any is read"
            ));
        }
        if let ("runtime:conf", [Node::Constant(Value::String(parameter))]) = (name, &arguments[..]) {
            self.names.push(parameter.to_string());
        }
        for (argument, (_, kind)) in arguments.iter_mut().zip(function.parameters) {
            if let Node::Constant(value) = argument
                && let Some(compiled) = kind.compile(value)
            {
                *argument = Node::Compiled(compiled.map_err(|cause| format!("{name}: {cause}"))?);
            }
        }
        if let Some(Node::Compiled(CompiledArgument::Path(Some(path)))) = arguments.first() {
            let is_plain_read = name == "record:value";
            self.fields.push(FieldUse { path: path.clone(), optional: !is_plain_read });
            if is_plain_read {
                return Ok(Node::Field(path.clone()));
            }
        }
        Ok(Node::Call(function, arguments))
    }
}

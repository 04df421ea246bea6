//! Static analysis of a script: what is known about it without running it.

use std::collections::{BTreeSet, HashSet};

use rhai::{AST, ASTNode, Expr, Position, Stmt};

use super::operators::OperatorUses;

#[derive(Default)]
pub(super) struct Analysis {
    /// The fields that the script assigns by name. Every batch gets them, so that later stages find them even if the
    /// script set them in none of the batch's records.
    pub assigned_fields: Vec<String>,
    /// The fields that the script assigns before it names them in any other way. Reading one is no mistake, even for a
    /// record in which it was not set.
    pub own_fields: HashSet<String>,
    /// The reads that stand before a `??`, and so may find no field.
    pub optional_reads: HashSet<Position>,
    /// The fields that a top-level `record.remove("name")` removes.
    pub removed_fields: Vec<String>,
    /// The script may replace a record's fields with a map's.
    pub builds_maps: bool,
    /// The keys of the map literals that the script emits, or assigns to `record`.
    pub map_keys: BTreeSet<String>,
    emits_record: bool,
    replaces_record: bool,
    /// The script may set a field whose name it computes.
    pub computes_names: bool,
    pub uses_state: bool,
    /// Each name that follows a dot and is not a call.
    pub properties: HashSet<String>,
    /// The method calls whose result is not used.
    pub calls_as_statements: HashSet<Position>,
    pub operators: OperatorUses,
    /// The fields that the part of the script that has been visited names.
    named_fields: HashSet<String>,
}

/// Returns `x` from `record.x`, `record["x"]` or `record.x(..)`.
pub(super) fn on_record(expression: &Expr) -> Option<&Expr> {
    let (Expr::Dot(pair, ..) | Expr::Index(pair, ..)) = expression else { return None };
    is_variable(&pair.lhs, "record").then_some(&pair.rhs)
}

fn is_variable(expression: &Expr, name: &str) -> bool {
    matches!(expression, Expr::Variable(variable, ..) if variable.1 == name)
}

fn field_name(expression: &Expr) -> Option<String> {
    match expression {
        Expr::Property(property, _) => Some(property.2.to_string()),
        Expr::StringConstant(name, _) => Some(name.to_string()),
        _ => None,
    }
}

/// Returns `x` from the links `x.y` or `x[y]`.
fn first_link(links: &Expr) -> &Expr {
    match links {
        Expr::Dot(pair, ..) | Expr::Index(pair, ..) => &pair.lhs,
        only => only,
    }
}

/// The name of the field that an expression such as `record.x.trim()` starts from.
fn field_read(expression: &Expr) -> Option<String> {
    field_name(first_link(on_record(expression)?))
}

/// The position that rhai gives to the first step of a chain: that of the property, or of the whole indexing.
fn first_step(chain: &Expr) -> Option<Position> {
    match chain {
        Expr::Dot(pair, ..) => Some(first_link(&pair.rhs).position()),
        Expr::Index(.., position) => Some(*position),
        _ => None,
    }
}

fn last_link(expression: &Expr) -> &Expr {
    match expression {
        Expr::Dot(pair, ..) | Expr::Index(pair, ..) => last_link(&pair.rhs),
        last => last,
    }
}

/// The rhai methods that change their text in place and return nothing.
const IN_PLACE: [&str; 4] = ["make_upper", "make_lower", "crop", "pad"];

fn call_position(statement: &Stmt) -> Option<Position> {
    match statement {
        Stmt::Expr(expression) => Some(last_link(expression).position()),
        Stmt::FnCall(_, position) => Some(*position),
        _ => None,
    }
}

/// The positions of the calls whose result becomes the block's value.
fn tail_calls(block: &[Stmt]) -> Vec<Position> {
    match block.last() {
        Some(Stmt::If(flow, _)) => {
            [tail_calls(flow.body.statements()), tail_calls(flow.branch.statements())].concat()
        }
        Some(Stmt::Block(inner)) => tail_calls(inner.statements()),
        last => Vec::from_iter(last.and_then(call_position)),
    }
}

/// Whether the node uses the values of its children.
fn takes_values(node: &ASTNode<'_>) -> bool {
    match node {
        ASTNode::Stmt(statement) => {
            matches!(
                statement,
                Stmt::Assignment(_)
                    | Stmt::Var(..)
                    | Stmt::Return(..)
                    | Stmt::BreakLoop(..)
                    | Stmt::FnCall(..)
            )
        }
        ASTNode::Expr(expression) => !matches!(expression, Expr::Stmt(_)),
        _ => false,
    }
}

/// Visits a node, and also the value of a `break`, which rhai's own walk skips.
fn visit(path: &[ASTNode<'_>], on_node: &mut dyn FnMut(&[ASTNode<'_>])) -> bool {
    on_node(path);
    match path.last() {
        Some(ASTNode::Stmt(Stmt::BreakLoop(Some(value), ..))) => {
            value.walk(&mut path.to_vec(), &mut |path: &[ASTNode<'_>]| visit(path, on_node))
        }
        _ => true,
    }
}

impl Analysis {
    /// Fails if the script uses the result of an in-place method, since that result is always null.
    pub(super) fn of(ast: &AST) -> Result<Self, String> {
        let (mut analysis, mut in_place) = (Self::default(), Vec::new());
        let bodies: Vec<_> = ast
            .iter_fn_def()
            .map(|function| function.body.start_position()..=function.body.end_position())
            .collect();
        // The calls whose result is the value of a block that is used, and for each function, those whose result it
        // returns.
        let mut used = Vec::new();
        let mut returned = vec![Vec::new(); bodies.len()];
        let mut on_node = |path: &[ASTNode<'_>]| {
            // A function returns the value of its last top-level statement, which is the one visited last.
            if let [ASTNode::Stmt(statement)] = path
                && let Some(function) = bodies.iter().position(|body| body.contains(&statement.position()))
            {
                returned[function] = tail_calls(std::slice::from_ref(statement));
            }
            match path.last() {
                Some(ASTNode::Stmt(statement)) => analysis.note(statement),
                Some(ASTNode::Expr(Expr::Stmt(block))) if path.iter().any(takes_values) => {
                    used.extend(tail_calls(block.statements()))
                }
                Some(ASTNode::Expr(Expr::MethodCall(call, position)))
                    if IN_PLACE.contains(&call.name.as_str()) =>
                {
                    in_place.push((call.name.clone(), *position))
                }
                Some(ASTNode::Expr(property @ Expr::Property(..))) => {
                    analysis.properties.extend(field_name(property))
                }
                Some(ASTNode::Expr(expression)) => analysis.note_expression(expression),
                _ => {}
            }
        };
        ast.walk(&mut |path: &[ASTNode<'_>]| visit(path, &mut on_node));
        if let Some((name, position)) =
            in_place.iter().find(|(_, position)| !analysis.calls_as_statements.contains(position))
        {
            return Err(format!(
                "`{name}` changes text in place and returns nothing ({position}); call it as a statement, or use to_upper, to_lower, sub_string or pad_end"
            ));
        }
        for position in used.iter().chain(returned.iter().flatten()) {
            analysis.calls_as_statements.remove(position);
        }
        for statement in ast.statements() {
            if let Stmt::Expr(expression) = statement
                && let Some(Expr::MethodCall(call, _)) = on_record(expression)
                && call.name == "remove"
            {
                analysis.removed_fields.extend(call.args.first().and_then(field_name));
            }
        }
        Ok(analysis)
    }

    /// Whether the script shows that it passes on records with the fields of its input, although it builds maps.
    pub(super) fn emits_input(&self) -> bool {
        self.emits_record && !self.replaces_record
    }

    fn note(&mut self, statement: &Stmt) {
        self.calls_as_statements.extend(call_position(statement));
        self.operators.note_statement(statement);
        match statement {
            Stmt::Assignment(assignment) => {
                let (target, value) = (&assignment.1.lhs, &assignment.1.rhs);
                let key = on_record(target);
                if let Some(name) = key.and_then(field_name) {
                    if !assignment.0.is_op_assignment() && !self.is_named_by_now(&name, value) {
                        self.own_fields.insert(name.clone());
                    }
                    self.assigned_fields.push(name);
                }
                if is_variable(target, "record") {
                    self.replaces_record = true;
                    self.note_map(value);
                }
                self.computes_names |=
                    matches!(target, Expr::Index(..)) && key.is_some_and(|key| field_name(key).is_none());
            }
            Stmt::FnCall(call, _) if call.name == "emit" => {
                call.args.iter().for_each(|it| self.note_emit(it))
            }
            _ => {}
        }
    }

    fn note_expression(&mut self, expression: &Expr) {
        self.uses_state |= is_variable(expression, "state");
        self.named_fields.extend(field_read(expression));
        self.operators.note_expression(expression);
        match expression {
            Expr::Coalesce(options, _) => {
                self.optional_reads.extend(options.iter().rev().skip(1).filter_map(first_step))
            }
            Expr::FnCall(call, _) if call.name == "emit" => {
                call.args.iter().for_each(|it| self.note_emit(it))
            }
            _ => {}
        }
    }

    fn note_emit(&mut self, emitted: &Expr) {
        if is_variable(emitted, "record") { self.emits_record = true } else { self.note_map(emitted) }
    }

    fn note_map(&mut self, map: &Expr) {
        self.builds_maps = true;
        if let Expr::Map(entries, _) = map {
            self.map_keys.extend(entries.0.iter().map(|(key, _)| key.name.to_string()));
        }
    }

    /// Whether an earlier statement names the field, or the value that is being assigned to it does.
    fn is_named_by_now(&self, name: &str, value: &Expr) -> bool {
        let reads =
            |node: &ASTNode<'_>| matches!(node, ASTNode::Expr(it) if field_read(it).as_deref() == Some(name));
        self.named_fields.contains(name)
            || !value.walk(&mut Vec::new(), &mut |path: &[ASTNode<'_>]| !path.last().is_some_and(reads))
    }
}

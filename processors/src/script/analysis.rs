//! Static analysis of a script: what is known about it without running it.

use std::collections::HashSet;

use rhai::{AST, ASTNode, Expr, Position, Stmt};

#[derive(Default)]
pub(super) struct Analysis {
    /// The fields that the script assigns by name. Every batch gets them, so that later stages find them even if the
    /// script set them in none of the batch's records.
    pub assigned_fields: Vec<String>,
    /// The fields that a top-level `record.remove("name")` removes.
    pub removed_fields: Vec<String>,
    /// The script may replace a record's fields with a map's.
    pub builds_maps: bool,
    /// The script may set a field whose name it computes.
    pub computes_names: bool,
    pub uses_state: bool,
    /// Each name that follows a dot and is not a call.
    pub properties: HashSet<String>,
    /// The method calls whose result is not used.
    pub calls_as_statements: HashSet<Position>,
}

/// Returns `x` from `record.x`, `record["x"]` or `record.x(..)`.
fn on_record(expression: &Expr) -> Option<&Expr> {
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
                Some(ASTNode::Expr(expression)) => analysis.uses_state |= is_variable(expression, "state"),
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

    fn note(&mut self, statement: &Stmt) {
        self.calls_as_statements.extend(call_position(statement));
        match statement {
            Stmt::Assignment(assignment) => {
                let (target, key) = (&assignment.1.lhs, on_record(&assignment.1.lhs));
                self.assigned_fields.extend(key.and_then(field_name));
                self.builds_maps |= is_variable(target, "record");
                self.computes_names |=
                    matches!(target, Expr::Index(..)) && key.is_some_and(|key| field_name(key).is_none());
            }
            Stmt::FnCall(call, _) if call.name == "emit" => {
                self.builds_maps |= !call.args.iter().all(|argument| is_variable(argument, "record"))
            }
            _ => {}
        }
    }
}

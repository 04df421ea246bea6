//! Runs a compiled template over a batch, a node at a time, on just the rows that reach each node.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet, HashMap},
    rc::Rc,
};

use arrow_buffer::BooleanBuffer;
use pipeline_data::{Column, ColumnBuilder, Failure, Fault, FieldPath, Masking, Tag, Value, repeat};

use crate::{
    ConditionResult, Evaluated, MissingField, Records, Scope, Template, coerce,
    compile::Node,
    functions::{Argument, Call, Function, FunctionBody, ParameterKind},
    operators::Operator,
};

impl Template {
    pub fn evaluate(&self, records: &dyn Records) -> Evaluated {
        if let Node::Field(path) = &*self.root
            && !path.is_nested()
            && let Some(column) = path.column(records.columns())
        {
            return Evaluated {
                values: column.values.clone(),
                tag: column.tag.clone(),
                failures: Vec::new(),
                missing: Vec::new(),
            };
        }
        if let Some(value) = self.constant() {
            return Evaluated {
                values: repeat(value, records.row_count()),
                tag: None,
                failures: Vec::new(),
                missing: Vec::new(),
            };
        }
        let (mut evaluator, rows) = Evaluator::new(&self.scope, Some(records));
        let values = match evaluator.node(&self.root, &rows) {
            Vector::Constant(value) => repeat(&value, rows.len()),
            Vector::Rows(mut values) => {
                evaluator.failed.keys().for_each(|row| values[*row] = Value::Null);
                // The places of one batch's quotients say nothing of the next, so a table must not be made to fit them.
                if self.root.is_from_quotient() && values.iter().any(|it| matches!(it, Value::Decimal(_))) {
                    ColumnBuilder::untyped(values)
                } else {
                    ColumnBuilder::collect(None, values)
                }
            }
        };
        Evaluated {
            values,
            tag: evaluator.context.take_tag(),
            missing: evaluator.context.take_missing(),
            failures: evaluator.failures(),
        }
    }

    /// The masking that the result inherits from the fields that the template names. It does not depend on any record's
    /// values.
    pub fn masking(&self, columns: &[Column]) -> Option<Masking> {
        let inputs: Vec<&Column> =
            self.fields().iter().filter_map(|field| field.path.column(columns)).collect();
        Masking::inherited(&inputs, self.has_other_input())
    }

    /// Evaluates the template as a condition.
    pub fn test(&self, records: &dyn Records) -> ConditionResult {
        let (mut evaluator, rows) = Evaluator::new(&self.scope, Some(records));
        let results = evaluator.test_rows(&self.root, &rows);
        let holds = BooleanBuffer::collect_bool(rows.len(), |row| results[row] == Some(true));
        ConditionResult { holds, missing: evaluator.context.take_missing(), failures: evaluator.failures() }
    }
}

/// Evaluates a node that needs no record, for constant folding.
pub(crate) fn fold(node: &Node, scope: &Scope) -> Result<Value<'static>, Fault> {
    let (mut evaluator, rows) = Evaluator::new(scope, None);
    let value = evaluator.node(node, &rows).get(0).clone().into_owned();
    evaluator.failed.into_values().next().map_or(Ok(value), Err)
}

/// A node's values for the selected rows, in the selection's order.
pub(crate) enum Vector<'a> {
    Constant(Value<'a>),
    Rows(Vec<Value<'a>>),
}

impl<'a> Vector<'a> {
    #[inline]
    pub(crate) fn get(&self, index: usize) -> &Value<'a> {
        match self {
            Self::Constant(value) => value,
            Self::Rows(values) => &values[index],
        }
    }
}

/// What a function can see besides its arguments.
pub(crate) struct EvalContext<'a> {
    pub scope: &'a Scope,
    /// `None` while a setting or a constant is evaluated.
    pub records: Option<&'a dyn Records>,
    tag: RefCell<Option<Tag>>,
    missing: RefCell<BTreeSet<MissingField>>,
    /// Set by a function that makes the keys of a map out of text.
    pub makes_keys: Cell<bool>,
}

impl EvalContext<'_> {
    /// Records that the result derives from a value with this tag.
    pub(crate) fn inherit(&self, tag: Option<&Tag>) {
        if let Some(tag) = tag {
            tag.add_to(&mut self.tag.borrow_mut());
        }
    }

    /// Records a read of a field for which the records have no column, unless the path is optional.
    pub(crate) fn note_if_missing(&self, path: &FieldPath, is_computed: bool) {
        if !path.is_optional() && self.records.is_some_and(|records| path.column(records.columns()).is_none())
        {
            self.missing.borrow_mut().insert(MissingField { is_computed, name: path.name().to_owned() });
        }
    }

    fn take_missing(&self) -> Vec<MissingField> {
        self.missing.take().into_iter().collect()
    }

    fn take_tag(&self) -> Option<Tag> {
        self.tag.take().map(|tag| tag.with_computed_keys(self.makes_keys.get()))
    }
}

struct Evaluator<'a> {
    context: EvalContext<'a>,
    /// The first fault of each row that has failed. Later nodes see a null for that row.
    failed: BTreeMap<usize, Fault>,
}

impl<'a> Evaluator<'a> {
    /// Also returns the selection of all rows. Without records there is one row.
    fn new(scope: &'a Scope, records: Option<&'a dyn Records>) -> (Self, Vec<usize>) {
        let context = EvalContext {
            scope,
            records,
            tag: RefCell::default(),
            missing: RefCell::default(),
            makes_keys: Cell::default(),
        };
        (Self { context, failed: BTreeMap::new() }, (0..records.map_or(1, Records::row_count)).collect())
    }

    fn failures(self) -> Vec<Failure> {
        self.failed.into_iter().map(|(row, fault)| Failure { row, fault }).collect()
    }

    fn node(&mut self, node: &'a Node, rows: &[usize]) -> Vector<'a> {
        match node {
            Node::Constant(value) => Vector::Constant(value.borrowed()),
            Node::Compiled(_) => Vector::Constant(Value::Null),
            Node::Field(path) => {
                let Some(column) = self.context.records.and_then(|records| path.column(records.columns()))
                else {
                    // A read that no row reaches, as behind `record:exists`, is no mistake.
                    if !rows.is_empty() {
                        self.context.note_if_missing(path, false);
                    }
                    return Vector::Constant(Value::Null);
                };
                self.context.inherit(column.tag.as_ref());
                let cells = column.cells();
                let values = rows.iter().map(|&row| cells.get(row));
                Vector::Rows(if path.is_nested() {
                    values.map(|value| path.descend(value).unwrap_or_default()).collect()
                } else {
                    values.collect()
                })
            }
            Node::Call(function, arguments) => self.call(function, arguments, rows),
            Node::Apply(operator, operands) => {
                let left = self.node(&operands[0], rows);
                let right =
                    operands.get(1).map_or(Vector::Constant(Value::Null), |node| self.node(node, rows));
                each_row(&mut self.failed, rows, |index| operator.apply(left.get(index), right.get(index)))
            }
            Node::Concatenate(parts) => {
                let parts: Vec<Vector<'a>> = parts.iter().map(|part| self.node(part, rows)).collect();
                each_row(&mut self.failed, rows, |index| {
                    Ok(parts.iter().map(|part| coerce::text(part.get(index))).collect::<String>().into())
                })
            }
            Node::Logic(is_or, operands) => self.logic(*is_or, operands, rows),
            Node::Conditional(parts) => self.conditional(parts, rows),
            Node::Coalesce(options) => {
                let mut values = vec![Value::Null; rows.len()];
                for option in options {
                    let undecided = (0..rows.len()).filter(|&index| values[index].is_null()).collect();
                    self.evaluate_into(option, rows, undecided, &mut values);
                }
                Vector::Rows(values)
            }
        }
    }

    /// Evaluates the node for some positions of `rows`, into the same positions of `values`.
    fn evaluate_into(
        &mut self,
        node: &'a Node,
        rows: &[usize],
        positions: Vec<usize>,
        values: &mut [Value<'a>],
    ) {
        let selected: Vec<usize> = positions.iter().map(|&position| rows[position]).collect();
        match self.node(node, &selected) {
            Vector::Constant(value) => {
                positions.into_iter().for_each(|position| values[position] = value.clone())
            }
            Vector::Rows(found) => {
                positions.into_iter().zip(found).for_each(|(at, value)| values[at] = value)
            }
        }
    }

    /// Evaluates the node as a condition. The result is `None` for a row that has failed.
    fn test_rows(&mut self, node: &'a Node, rows: &[usize]) -> Vec<Option<bool>> {
        match node {
            Node::Apply(Operator::Not, operands) => {
                let mut results = self.test_rows(&operands[0], rows);
                results.iter_mut().for_each(|result| *result = result.map(|flag| !flag));
                return results;
            }
            Node::Call(function, arguments)
                if let Some(results) = self.test_column(function, arguments, rows) =>
            {
                return results;
            }
            _ => {}
        }
        let values = self.node(node, rows);
        test_each_row(&mut self.failed, rows, |index| coerce::boolean(values.get(index)))
    }

    /// The fast path for a text test, such as `str:contains`, of a top-level text field: no `Value` is made for each
    /// row. `None` for any other call.
    fn test_column(
        &mut self,
        function: &Function,
        arguments: &'a [Node],
        rows: &[usize],
    ) -> Option<Vec<Option<bool>>> {
        let (FunctionBody::Test(test), [Node::Field(path), others @ ..]) = (function.body, arguments) else {
            return None;
        };
        if path.is_nested() {
            return None;
        }
        let column = path.column(self.context.records?.columns())?;
        let (cells, texts) = (column.cells(), column.cells().as_text()?);
        self.context.inherit(column.tag.as_ref());
        let mut arguments = vec![Argument::Values(Vector::Constant(Value::Null))];
        arguments.extend(
            others
                .iter()
                .zip(&function.parameters[1..])
                .map(|(node, (_, kind))| self.argument(node, *kind, rows)),
        );
        let context = &self.context;
        Some(test_each_row(&mut self.failed, rows, |index| {
            let row = rows[index];
            let text = if cells.is_null(row) { "" } else { texts.value(row) };
            test(text, &Call { arguments: &arguments, index, row, context })
        }))
    }

    /// Short-circuits for each row: an operand is evaluated only on the rows that earlier operands left undecided.
    fn logic(&mut self, is_or: bool, operands: &'a [Node], rows: &[usize]) -> Vector<'a> {
        let mut undecided: Vec<usize> = (0..rows.len()).collect();
        for operand in operands {
            let selected: Vec<usize> = undecided.iter().map(|&position| rows[position]).collect();
            let mut results = self.test_rows(operand, &selected).into_iter();
            undecided.retain(|_| results.next() == Some(Some(!is_or)));
        }
        let mut values = vec![Value::Boolean(is_or); rows.len()];
        undecided.into_iter().for_each(|position| values[position] = Value::Boolean(!is_or));
        Vector::Rows(values)
    }

    fn conditional(&mut self, [condition, then, otherwise]: &'a [Node; 3], rows: &[usize]) -> Vector<'a> {
        let results = self.test_rows(condition, rows);
        let mut values = vec![Value::Null; rows.len()];
        for (branch, wanted) in [(then, true), (otherwise, false)] {
            let positions = (0..rows.len()).filter(|&index| results[index] == Some(wanted)).collect();
            self.evaluate_into(branch, rows, positions, &mut values);
        }
        Vector::Rows(values)
    }

    fn call(&mut self, function: &Function, arguments: &'a [Node], rows: &[usize]) -> Vector<'a> {
        let kinds = function.parameters.iter().map(|(_, kind)| *kind);
        let arguments: Vec<Argument<'a>> =
            arguments.iter().zip(kinds).map(|(node, kind)| self.argument(node, kind, rows)).collect();
        let context = &self.context;
        let call = |index| Call { arguments: &arguments, index, row: rows[index], context };
        match function.body {
            FunctionBody::Rows(body) => each_row(&mut self.failed, rows, |index| body(&call(index))),
            FunctionBody::Test(test) => each_row(&mut self.failed, rows, |index| {
                test(&call(index).text(0), &call(index)).map(Value::Boolean)
            }),
            FunctionBody::Coalesce => Vector::Constant(Value::Null),
        }
    }

    fn argument(&mut self, node: &'a Node, kind: ParameterKind, rows: &[usize]) -> Argument<'a> {
        if let Node::Compiled(compiled) = node {
            return Argument::Compiled(compiled);
        }
        let values = self.node(node, rows);
        if kind == ParameterKind::Value {
            return Argument::Values(values);
        }
        // A computed pattern, path or zone is compiled once for each distinct text.
        let mut seen = HashMap::new();
        let compile = |index| {
            let value = values.get(index);
            seen.entry(coerce::text(value)).or_insert_with(|| kind.compile(value)?.ok().map(Rc::new)).clone()
        };
        Argument::CompiledPerRow((0..rows.len()).map(compile).collect())
    }
}

#[inline]
fn test_each_row(
    failed: &mut BTreeMap<usize, Fault>,
    rows: &[usize],
    decide: impl Fn(usize) -> Result<bool, Fault>,
) -> Vec<Option<bool>> {
    let result = |(index, row): (usize, &usize)| {
        let result = decide(index);
        if !failed.is_empty() && failed.contains_key(row) {
            return None;
        }
        match result {
            Ok(holds) => Some(holds),
            Err(fault) => {
                failed.insert(*row, fault);
                None
            }
        }
    };
    rows.iter().enumerate().map(result).collect()
}

#[inline]
fn each_row<'a>(
    failed: &mut BTreeMap<usize, Fault>,
    rows: &[usize],
    compute: impl Fn(usize) -> Result<Value<'a>, Fault>,
) -> Vector<'a> {
    let value = |index| {
        compute(index).unwrap_or_else(|fault| {
            failed.entry(rows[index]).or_insert(fault);
            Value::Null
        })
    };
    Vector::Rows((0..rows.len()).map(value).collect())
}

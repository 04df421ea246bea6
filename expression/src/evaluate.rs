//! Runs a compiled template over a batch, a node at a time, on just the rows that reach each node.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, HashMap},
    rc::Rc,
};

use arrow_array::ArrayRef;
use arrow_buffer::BooleanBuffer;
use pipeline_data::{Column, ColumnBuilder, Failure, Fault, FieldPath, Masking, Tag, Value, repeat};

use crate::{
    Scope, Template, coerce,
    compile::Node,
    functions::{Argument, Body, Call, Function, Kind},
    operators::Operator,
};

/// A batch of records, as expressions see it.
pub trait Records {
    fn row_count(&self) -> usize;

    fn columns(&self) -> &[Column];

    /// A header attribute, null if the record has none such, and its sensitive tag.
    fn attribute(&self, name: &str, row: usize) -> (Value<'_>, Option<&Tag>);

    /// Where the record came from.
    fn id(&self, row: usize) -> String;

    /// The field that the `f:` functions describe, and its path in this row.
    fn visited(&self, _row: usize) -> Option<(&Column, &FieldPath)> {
        None
    }
}

pub struct Evaluated {
    pub values: ArrayRef,
    /// Set when the result derives from a sensitive field.
    pub tag: Option<Tag>,
    pub failures: Vec<Failure>,
}

/// A condition's result. It is false for the rows that failed.
pub struct Verdicts {
    pub holds: BooleanBuffer,
    pub failures: Vec<Failure>,
}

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
            };
        }
        if let Some(value) = self.constant() {
            return Evaluated { values: repeat(value, records.row_count()), tag: None, failures: Vec::new() };
        }
        let (mut evaluator, rows) = Evaluator::new(&self.scope, Some(records));
        let values = match evaluator.node(&self.root, &rows) {
            Vector::Constant(value) => repeat(&value, rows.len()),
            Vector::Rows(mut values) => {
                evaluator.failed.keys().for_each(|row| values[*row] = Value::Null);
                ColumnBuilder::collect(None, values)
            }
        };
        Evaluated { values, tag: evaluator.context.take_tag(), failures: evaluator.failures() }
    }

    /// What its values inherit from the masked fields that it names. It doesn't depend on the records' values.
    pub fn masking(&self, columns: &[Column]) -> Option<Masking> {
        let inputs: Vec<&Column> =
            self.fields().iter().filter_map(|field| field.path.column(columns)).collect();
        Masking::of_result(&inputs, self.has_other_input())
    }

    pub fn test(&self, records: &dyn Records) -> Verdicts {
        let (mut evaluator, rows) = Evaluator::new(&self.scope, Some(records));
        let verdicts = evaluator.verdicts(&self.root, &rows);
        let holds = BooleanBuffer::collect_bool(rows.len(), |row| verdicts[row] == Some(true));
        Verdicts { holds, failures: evaluator.failures() }
    }
}

/// The value of a node that needs no record.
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

/// What functions can see.
pub(crate) struct Context<'a> {
    pub scope: &'a Scope,
    /// `None` while a setting or a constant is evaluated.
    pub records: Option<&'a dyn Records>,
    tag: RefCell<Option<Tag>>,
    /// Set by a function that makes the keys of a map out of text.
    pub makes_keys: Cell<bool>,
}

impl Context<'_> {
    /// Notes that the result derives from something with this tag.
    pub(crate) fn inherit(&self, tag: Option<&Tag>) {
        if let Some(tag) = tag {
            tag.add_to(&mut self.tag.borrow_mut());
        }
    }

    fn take_tag(&self) -> Option<Tag> {
        self.tag.take().map(|tag| tag.with_computed_keys(self.makes_keys.get()))
    }
}

struct Evaluator<'a> {
    context: Context<'a>,
    /// The first fault of each row. Later nodes see a null there.
    failed: BTreeMap<usize, Fault>,
}

impl<'a> Evaluator<'a> {
    fn new(scope: &'a Scope, records: Option<&'a dyn Records>) -> (Self, Vec<usize>) {
        let context = Context { scope, records, tag: RefCell::default(), makes_keys: Cell::default() };
        (Self { context, failed: BTreeMap::new() }, (0..records.map_or(1, Records::row_count)).collect())
    }

    fn failures(self) -> Vec<Failure> {
        self.failed.into_iter().map(|(row, fault)| Failure { row, fault }).collect()
    }

    fn node(&mut self, node: &'a Node, rows: &[usize]) -> Vector<'a> {
        match node {
            Node::Constant(value) => Vector::Constant(value.borrowed()),
            Node::Prepared(_) => Vector::Constant(Value::Null),
            Node::Field(path) => {
                let Some(column) = self.context.records.and_then(|records| path.column(records.columns()))
                else {
                    return Vector::Constant(Value::Null);
                };
                self.context.inherit(column.tag.as_ref());
                let cells = column.cells();
                let values = rows.iter().map(|&row| cells.get(row));
                Vector::Rows(match path.is_nested() {
                    true => values.map(|value| path.descend(value).unwrap_or_default()).collect(),
                    false => values.collect(),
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
            Node::Choice(parts) => self.choice(parts, rows),
            Node::Coalesce(options) => {
                let mut values = vec![Value::Null; rows.len()];
                for option in options {
                    let open = (0..rows.len()).filter(|&index| values[index].is_null()).collect();
                    self.fill(option, rows, open, &mut values);
                }
                Vector::Rows(values)
            }
        }
    }

    /// Evaluates the node for some positions of `rows`, into the same positions of `values`.
    fn fill(&mut self, node: &'a Node, rows: &[usize], positions: Vec<usize>, values: &mut [Value<'a>]) {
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

    /// `None` for a row that has failed.
    fn verdicts(&mut self, node: &'a Node, rows: &[usize]) -> Vec<Option<bool>> {
        match node {
            Node::Apply(Operator::Not, operands) => {
                let mut verdicts = self.verdicts(&operands[0], rows);
                verdicts.iter_mut().for_each(|verdict| *verdict = verdict.map(|flag| !flag));
                return verdicts;
            }
            Node::Call(function, arguments)
                if let Some(verdicts) = self.test_column(function, arguments, rows) =>
            {
                return verdicts;
            }
            _ => {}
        }
        let values = self.node(node, rows);
        each_verdict(&mut self.failed, rows, |index| coerce::boolean(values.get(index)))
    }

    /// The verdicts of a test whose text is a field, with no `Value` in between. `None` for any other call.
    fn test_column(
        &mut self,
        function: &Function,
        arguments: &'a [Node],
        rows: &[usize],
    ) -> Option<Vec<Option<bool>>> {
        let (Body::Test(test), [Node::Field(path), others @ ..]) = (function.body, arguments) else {
            return None;
        };
        let column = path.column(self.context.records?.columns()).filter(|_| !path.is_nested())?;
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
        Some(each_verdict(&mut self.failed, rows, |index| {
            let row = rows[index];
            let text = if cells.is_null(row) { "" } else { texts.value(row) };
            test(text, &Call { arguments: &arguments, index, row, context })
        }))
    }

    fn logic(&mut self, is_or: bool, operands: &'a [Node], rows: &[usize]) -> Vector<'a> {
        let mut open: Vec<usize> = (0..rows.len()).collect();
        for operand in operands {
            let selected: Vec<usize> = open.iter().map(|&position| rows[position]).collect();
            let mut verdicts = self.verdicts(operand, &selected).into_iter();
            open.retain(|_| verdicts.next() == Some(Some(!is_or)));
        }
        let mut values = vec![Value::Boolean(is_or); rows.len()];
        open.into_iter().for_each(|position| values[position] = Value::Boolean(!is_or));
        Vector::Rows(values)
    }

    fn choice(&mut self, [condition, then, otherwise]: &'a [Node; 3], rows: &[usize]) -> Vector<'a> {
        let verdicts = self.verdicts(condition, rows);
        let mut values = vec![Value::Null; rows.len()];
        for (branch, wanted) in [(then, true), (otherwise, false)] {
            let positions = (0..rows.len()).filter(|&index| verdicts[index] == Some(wanted)).collect();
            self.fill(branch, rows, positions, &mut values);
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
            Body::Rows(body) => each_row(&mut self.failed, rows, |index| body(&call(index))),
            Body::Test(test) => each_row(&mut self.failed, rows, |index| {
                test(&call(index).text(0), &call(index)).map(Value::Boolean)
            }),
            Body::Coalesce => Vector::Constant(Value::Null),
        }
    }

    fn argument(&mut self, node: &'a Node, kind: Kind, rows: &[usize]) -> Argument<'a> {
        if let Node::Prepared(prepared) = node {
            return Argument::Prepared(prepared);
        }
        let values = self.node(node, rows);
        if kind == Kind::Value {
            return Argument::Values(values);
        }
        let mut seen = HashMap::new();
        let prepare = |index| {
            let value = values.get(index);
            seen.entry(coerce::text(value)).or_insert_with(|| kind.prepare(value)?.ok().map(Rc::new)).clone()
        };
        Argument::PreparedPerRow((0..rows.len()).map(prepare).collect())
    }
}

#[inline]
fn each_verdict(
    failed: &mut BTreeMap<usize, Fault>,
    rows: &[usize],
    decide: impl Fn(usize) -> Result<bool, Fault>,
) -> Vec<Option<bool>> {
    let verdict = |(index, row): (usize, &usize)| match decide(index) {
        _ if !failed.is_empty() && failed.contains_key(row) => None,
        Ok(flag) => Some(flag),
        Err(fault) => failed.insert(*row, fault).and(None),
    };
    rows.iter().enumerate().map(verdict).collect()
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

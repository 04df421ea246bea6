//! Arithmetic and ordering on text and on null, as expressions have them. A field from CSV is text, which rhai's own
//! operators would refuse, join, or compare as never less and never greater than a number.

use std::{any::TypeId, collections::HashSet, sync::Arc};

use pipeline_data::{Decimal, Rounding, Value};
use pipeline_expression::{Arithmetic, Comparison};
use rhai::{
    Dynamic, Engine, EvalAltResult, Expr, FnCallExpr, ImmutableString, NativeCallContext, Position, Stmt,
};

use super::{
    analysis::on_record,
    error::script_error,
    values::{from_dynamic, to_dynamic, to_text},
};

type ScriptResult<T> = Result<T, Box<EvalAltResult>>;

const ARITHMETIC: [(&str, Arithmetic); 5] = [
    ("+", Arithmetic::Add),
    ("-", Arithmetic::Subtract),
    ("*", Arithmetic::Multiply),
    ("/", Arithmetic::Divide),
    ("%", Arithmetic::Remainder),
];
const ORDERINGS: [(&str, Comparison); 4] = [
    ("<", Comparison::Less),
    ("<=", Comparison::AtMost),
    (">", Comparison::Greater),
    (">=", Comparison::AtLeast),
];

/// What a script's source shows about its operators.
#[derive(Clone, Default)]
pub(super) struct OperatorUses {
    /// Each `+`, `-`, `+=` or `-=` that has a literal text among its terms, and so works on text.
    on_text: HashSet<Position>,
    /// Each `+=` on a variable. If the variable holds text, it is being built up, whatever it looks like so far.
    appends: HashSet<Position>,
    /// Each `+` that has a number or a calculation among its terms, or whose result is calculated with. Those that have
    /// a literal text join all the same.
    sums: HashSet<Position>,
    /// The script has an operator for which rhai's built-in answer on text is not ours.
    overrides_built_ins: bool,
}

/// Whether any term of a sum, or the expression itself if it is no sum, passes the test.
fn any_term(expression: &Expr, test: fn(&Expr) -> bool) -> bool {
    match expression {
        Expr::FnCall(call, _) if call.name == "+" => call.args.iter().any(|term| any_term(term, test)),
        term => test(term),
    }
}

fn is_literal_text(term: &Expr) -> bool {
    matches!(term, Expr::StringConstant(..) | Expr::CharConstant(..) | Expr::InterpolatedString(..))
}

fn is_calculation(term: &Expr) -> bool {
    match term {
        Expr::FnCall(call, _) => ARITHMETIC.iter().any(|(name, _)| call.name == *name),
        other => matches!(other, Expr::IntegerConstant(..) | Expr::FloatConstant(..)),
    }
}

impl OperatorUses {
    pub(super) fn note_statement(&mut self, statement: &Stmt) {
        match statement {
            Stmt::FnCall(call, position) => self.note_call(call, *position),
            Stmt::Assignment(assignment)
                if let Some((.., operator)) = assignment.0.get_op_assignment_info() =>
            {
                let (target, value) = (&assignment.1.lhs, &assignment.1.rhs);
                self.overrides_built_ins |= operator == "-";
                if any_term(value, is_literal_text) {
                    self.on_text.insert(assignment.0.position());
                } else if on_record(target).is_none() {
                    self.appends.insert(assignment.0.position());
                }
            }
            _ => {}
        }
    }

    pub(super) fn note_expression(&mut self, expression: &Expr) {
        if let Expr::FnCall(call, position) = expression {
            self.note_call(call, *position);
        }
    }

    fn note_call(&mut self, call: &FnCallExpr, position: Position) {
        let has_term = |test| call.args.iter().any(|operand| any_term(operand, test));
        let calculates = match call.name.as_str() {
            "*" | "/" | "%" | "-" => !has_term(is_literal_text),
            "+" | "<" | "<=" | ">" | ">=" => has_term(is_calculation) && !has_term(is_literal_text),
            _ => false,
        };
        call.args.iter().filter(|_| calculates).for_each(|operand| self.note_sum(operand));
        match call.name.as_str() {
            "+" if has_term(is_literal_text) => _ = self.on_text.insert(position),
            "+" if has_term(is_calculation) => {
                self.sums.insert(position);
                self.overrides_built_ins = true;
            }
            "-" if has_term(is_literal_text) => _ = self.on_text.insert(position),
            "-" | "<" | "<=" | ">" | ">=" => self.overrides_built_ins = true,
            _ => {}
        }
    }

    fn note_sum(&mut self, operand: &Expr) {
        if let Expr::FnCall(call, position) = operand
            && call.name == "+"
        {
            self.sums.insert(*position);
            self.overrides_built_ins = true;
            call.args.iter().for_each(|term| self.note_sum(term));
        }
    }

    /// Whether the `+` at this position joins its operands, of which at least one is text.
    fn is_join(&self, at: Position, left: &Dynamic, right: &Dynamic) -> bool {
        if self.on_text.contains(&at) || (self.appends.contains(&at) && left.is_string()) {
            return true;
        }
        let joins_by_default = is_blank(left) || is_blank(right) || (left.is_string() && right.is_string());
        (joins_by_default && !self.sums.contains(&at)) || is_word(left) || is_word(right)
    }

    fn apply(
        &self,
        operator: Arithmetic,
        at: Position,
        left: &Dynamic,
        right: &Dynamic,
    ) -> ScriptResult<Dynamic> {
        let has_text = left.is_string() || right.is_string();
        if operator == Arithmetic::Add && has_text && self.is_join(at, left, right) {
            return Ok([to_text(left), to_text(right)].concat().into());
        }
        // rhai's `-` takes one text out of another.
        if operator == Arithmetic::Subtract
            && let (Ok(text), Ok(part)) = (left.as_immutable_string_ref(), right.as_immutable_string_ref())
            && (self.on_text.contains(&at) || is_word(left) || is_word(right))
        {
            return Ok(text.replace(part.as_str(), "").into());
        }
        let result = operator.apply(&from_dynamic(left.clone())?, &from_dynamic(right.clone())?);
        to_dynamic(as_script_number(result.map_err(|fault| script_error(fault.cause()))?))
    }
}

fn is_blank(value: &Dynamic) -> bool {
    value.is_unit() || value.as_immutable_string_ref().is_ok_and(|text| text.trim().is_empty())
}

/// Whether the value is text that is neither blank nor a number.
fn is_word(value: &Dynamic) -> bool {
    value
        .as_immutable_string_ref()
        .is_ok_and(|text| !text.trim().is_empty() && Decimal::parse(text.trim()).is_none())
}

/// A whole result becomes a decimal, since rhai would drop the fraction if it were then divided. A decimal loses the
/// places beyond the 28 digits that rhai holds.
fn as_script_number(result: Value<'static>) -> Value<'static> {
    const DIGITS: u8 = 28;
    match result {
        Value::Long(number) => Decimal::from(number).into(),
        Value::Decimal(number) => {
            let places = (0..=number.scale().min(DIGITS)).rev();
            let mut rounded = places.filter_map(|places| number.rescale(places, Some(Rounding::HalfUp)));
            rounded.find(|rounded| rounded.fits(DIGITS)).unwrap_or(number).into()
        }
        other => other,
    }
}

pub(super) fn register(engine: &mut Engine, uses: &OperatorUses) {
    // With fast operators, rhai uses its built-in ones without looking for ours.
    engine.set_fast_operators(!uses.overrides_built_ins);
    let (text, null) = (TypeId::of::<ImmutableString>(), TypeId::of::<()>());
    let (float, decimal) = (TypeId::of::<f64>(), TypeId::of::<rust_decimal::Decimal>());
    let numbers = [TypeId::of::<i64>(), float, decimal];
    let with_numbers = |other| numbers.into_iter().flat_map(move |number| [[other, number], [number, other]]);
    let ordered: Vec<_> =
        with_numbers(text).chain([[text, text], [float, decimal], [decimal, float]]).collect();
    let with_null = with_numbers(null).chain([[null, null], [null, text], [text, null]]);
    let uses = Arc::new(uses.clone());
    for types in ordered.iter().copied().chain(with_null) {
        for (name, operator) in ARITHMETIC {
            if operator == Arithmetic::Add && types == [text, text] && uses.sums.is_empty() {
                continue;
            }
            let uses = uses.clone();
            let apply = move |call: NativeCallContext<'_>, operands: &mut [&mut Dynamic]| {
                uses.apply(operator, call.call_position(), operands[0], operands[1])
            };
            engine.register_raw_fn(name, types, apply.clone());
            // rhai has its own `+=` and `-=` on text. It turns any other into the plain operator.
            if types[0] == text {
                engine.register_raw_fn(format!("{name}="), types, move |call, operands| {
                    *operands[0] = apply(call, operands)?;
                    Ok(())
                });
            }
        }
    }
    for types in ordered {
        for (name, comparison) in ORDERINGS {
            engine.register_raw_fn(name, types, move |_, operands| {
                let (left, right) = (from_dynamic(operands[0].clone())?, from_dynamic(operands[1].clone())?);
                comparison.holds(&left, &right).map_err(|fault| script_error(fault.cause()))
            });
        }
    }
    for types in [text, null] {
        engine.register_raw_fn("-", [types], |_, operands| {
            OperatorUses::default().apply(
                Arithmetic::Subtract,
                Position::NONE,
                &Dynamic::from(0_i64),
                operands[0],
            )
        });
    }
}

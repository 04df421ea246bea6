//! Seeded property tests of the language as a whole.

use std::sync::Arc;

use jiff::civil::date;
use proptest::{
    collection::vec,
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed},
};

use pipeline_data::*;

use crate::*;

struct Rows(Vec<Column>);

impl Records for Rows {
    fn row_count(&self) -> usize {
        self.0[0].values.len()
    }

    fn columns(&self) -> &[Column] {
        &self.0
    }

    fn attribute(&self, _: &str, _: usize) -> (Value<'_>, Option<&Tag>) {
        (Value::Null, None)
    }

    fn id(&self, _: usize) -> String {
        String::new()
    }
}

fn value() -> impl Strategy<Value = Value<'static>> {
    let texts = ["", "0", "7", "2.5", "true", "é,b", "yyyy", "UTC", "days"].map(Value::from);
    let others = [
        Value::Null,
        true.into(),
        3.into(),
        i64::MIN.into(),
        (-0.5).into(),
        Decimal::parse("1.50").into(),
        date(9999, 12, 31).at(1, 2, 3, 4).into(),
        Value::List(vec![1.into(), Value::Null]),
    ];
    select([&texts[..], &others].concat())
}

/// Any operator, and any function that depends on its arguments alone.
fn expression() -> impl Strategy<Value = String> {
    let leaves = [
        "record:value('/a')",
        "record:value('/b')",
        "record:type('/a')",
        "null",
        "0",
        "2",
        "1.5",
        "'7'",
        "true",
    ];
    let pure: Vec<_> =
        functions().filter(|function| function.needs == functions::Dependency::Nothing).collect();
    select(leaves.to_vec()).prop_map(String::from).prop_recursive(3, 20, 3, move |inner| {
        let operators = select(vec!["+", "-", "*", "/", "%", "==", "!=", "<", ">=", "&&", "||"]);
        prop_oneof![
            (inner.clone(), operators, inner.clone())
                .prop_map(|(left, operator, right)| format!("({left} {operator} {right})")),
            (select(vec!["-", "!", "empty "]), inner.clone())
                .prop_map(|(operator, operand)| format!("({operator}{operand})")),
            vec(inner.clone(), 3).prop_map(|parts| format!("({} ? {} : {})", parts[0], parts[1], parts[2])),
            (select(pure.clone()), vec(inner, 3)).prop_map(|(function, arguments)| format!(
                "{}({})",
                function.name,
                arguments[..function.parameters.len()].join(", ")
            )),
        ]
    })
}

fn results(template: &Template, rows: &[(Value<'static>, Value<'static>)]) -> Vec<String> {
    let (a, b): (Vec<_>, Vec<_>) = rows.iter().cloned().unzip();
    let result = template.evaluate(&Rows(vec![
        Column::new("a", ColumnBuilder::collect(None, a)),
        Column::new("b", ColumnBuilder::collect(None, b)),
    ]));
    let fault = |row| result.failures.iter().find(|failure| failure.row == row).map(|failure| &failure.fault);
    (0..rows.len()).map(|row| format!("{:?} {:?}", Cells::new(&result.values).get(row), fault(row))).collect()
}

proptest! {
    #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_result_does_not_depend_on_how_rows_are_batched(source in expression(), rows in vec((value(), value()), 1..10), size in 1..4usize) {
        // A constant that fails is refused before any row is seen.
        if let Ok(template) = Template::compile(&format!("${{{source}}}"), &Arc::default()) {
            let in_pieces: Vec<String> = rows.chunks(size).flat_map(|rows| results(&template, rows)).collect();
            prop_assert_eq!(in_pieces, results(&template, &rows));
        }
    }

    #[test]
    fn any_text_is_cut_into_pieces_that_rejoin_or_is_refused(source in r#"(\$\{|[}()\[\]'"\\?:.,!<=+*/ éa1e-]|str:trim|and|empty){0,24}"#) {
        match pieces(&source) {
            Ok(pieces) => {
                let rejoined: String = pieces.iter().map(|(Piece::Text(text) | Piece::Expression(text))| *text).collect();
                prop_assert_eq!(rejoined, source);
            }
            Err(message) => prop_assert!(message.contains("at character")),
        }
    }

    #[test]
    fn operators_bind_as_in_arithmetic(terms in vec(vec(-9..10i64, 1..4), 1..6)) {
        let product = |factors: &Vec<i64>| factors.iter().map(i64::to_string).collect::<Vec<_>>().join(" * ");
        let source = format!("${{0 - {}}}", terms.iter().map(product).collect::<Vec<_>>().join(" - "));
        let expected: i64 = terms.iter().map(|factors| -factors.iter().product::<i64>()).sum();
        prop_assert_eq!(Template::evaluate_once(&source, &Arc::default()), Ok(Value::Long(expected)));
    }
}

#[test]
fn nesting_past_the_limit_is_refused_before_the_stack_runs_out() {
    for source in [
        "(".repeat(100_000),
        "-".repeat(100_000),
        "1+".repeat(100_000),
        "a".to_owned() + &".b".repeat(100_000),
        "f(".repeat(100_000),
    ] {
        assert!(pieces(&format!("${{{source}")).unwrap_err().contains("nested more than"));
    }
}

//! Any template is refused, or gives one result for each record.

#![no_main]

use std::sync::Arc;

use libfuzzer_sys::{
    arbitrary::{self, Arbitrary},
    fuzz_target,
};
use pipeline_data::{Column, ColumnBuilder, Decimal, Tag, Value};
use pipeline_expression::{Records, Template, functions};

/// A piece of a template. Bytes alone would seldom spell a function's name.
#[derive(Arbitrary, Debug)]
enum Word<'a> {
    Call(u8, Vec<Word<'a>>),
    Field,
    Number(i64),
    Quoted(&'a str),
    Text(&'a str),
}

fn spell(words: &[Word<'_>], separator: &str) -> String {
    let word = |word: &Word<'_>| match word {
        Word::Call(index, arguments) => {
            let name = functions().nth(usize::from(*index)).map_or("", |function| function.name);
            format!("{name}({})", spell(arguments, ", "))
        }
        Word::Field => "record:value('/a')".into(),
        Word::Number(number) => number.to_string(),
        Word::Quoted(text) => format!("'{text}'"),
        Word::Text(text) => (*text).into(),
    };
    words.iter().map(word).collect::<Vec<_>>().join(separator)
}

struct Rows([Column; 1]);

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

fuzz_target!(|words: Vec<Word<'_>>| {
    let Ok(template) = Template::compile(&format!("${{{}}}", spell(&words, "")), &Arc::default()) else {
        return;
    };
    let values = [
        Value::Null,
        "é, 7".into(),
        i64::MIN.into(),
        f64::MAX.into(),
        Decimal::parse("-99999999999999999999999999999999999.999").into(),
        jiff::civil::DateTime::MAX.into(),
        Value::List(vec![1.into(), Value::Null]),
    ];
    let rows = Rows([Column::new("a", ColumnBuilder::collect(None, values))]);
    assert_eq!(template.evaluate(&rows).values.len(), rows.row_count());
});

//! The grammar of `${...}` templates: text to a syntax tree.

use pipeline_data::Value;

use crate::{
    arithmetic::Arithmetic,
    operators::{Comparison, Operator},
};

/// Deeper trees could overflow the stack.
const MAX_DEPTH: usize = 128;

#[derive(Debug)]
pub(crate) enum Syntax {
    Literal(Value<'static>),
    Name(String),
    Call(String, Vec<Syntax>),
    Apply(Operator, Vec<Syntax>),
    /// `or` if the flag is true, and `and` if it is false. The first operand that equals the flag decides the result.
    Logic(bool, Vec<Syntax>),
    /// `condition ? then : otherwise`.
    Conditional(Box<[Syntax; 3]>),
}

/// A part of a template's source.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Piece<'a> {
    Text(&'a str),
    /// With its `${` and `}`.
    Expression(&'a str),
}

/// Cuts a template into its plain text and its expressions.
pub fn pieces(template: &str) -> Result<Vec<Piece<'_>>, String> {
    Ok(parse(template)?.into_iter().map(|(piece, _)| piece).collect())
}

pub(crate) fn parse(template: &str) -> Result<Vec<(Piece<'_>, Syntax)>, String> {
    let (mut parts, mut rest) = (Vec::new(), template);
    while !rest.is_empty() {
        let text = &rest[..rest.find("${").unwrap_or(rest.len())];
        if !text.is_empty() {
            parts.push((Piece::Text(text), Syntax::Literal(text.to_owned().into())));
            rest = &rest[text.len()..];
            continue;
        }
        let mut parser = Parser { template, rest: &rest[2..], depth: 0 };
        let syntax = parser.expression()?;
        parser.expect("}")?;
        parts.push((Piece::Expression(&rest[..rest.len() - parser.rest.len()]), syntax));
        rest = parser.rest;
    }
    Ok(parts)
}

/// Binary operators by precedence, lowest first. Within a level, `<=` must come before its prefix `<`.
const PRECEDENCE_LEVELS: [&[(&str, Operator)]; 4] = {
    use {Arithmetic::*, Comparison::*, Operator::Calculate, Operator::Compare};
    [
        &[("==", Compare(Equal)), ("eq", Compare(Equal)), ("!=", Compare(Unequal)), ("ne", Compare(Unequal))],
        &[
            ("<=", Compare(AtMost)),
            ("le", Compare(AtMost)),
            (">=", Compare(AtLeast)),
            ("ge", Compare(AtLeast)),
            ("<", Compare(Less)),
            ("lt", Compare(Less)),
            (">", Compare(Greater)),
            ("gt", Compare(Greater)),
        ],
        &[("+", Calculate(Add)), ("-", Calculate(Subtract))],
        &[
            ("*", Calculate(Multiply)),
            ("/", Calculate(Divide)),
            ("div", Calculate(Divide)),
            ("%", Calculate(Remainder)),
            ("mod", Calculate(Remainder)),
        ],
    ]
};

const PREFIXES: [(&str, Operator); 4] =
    [("-", Operator::Negate), ("!", Operator::Not), ("not", Operator::Not), ("empty", Operator::Empty)];

struct Parser<'a> {
    template: &'a str,
    rest: &'a str,
    depth: usize,
}

fn word_at(text: &str) -> &str {
    &text[..text
        .find(|character: char| !character.is_alphanumeric() && character != '_')
        .unwrap_or(text.len())]
}

impl Parser<'_> {
    /// The message gives the position, and not the text around it, which may be a secret.
    fn error(&self, message: &str) -> String {
        let position = self.template[..self.template.len() - self.rest.len()].chars().count() + 1;
        format!("{message} at character {position} of the expression")
    }

    /// Consumes the token if it comes next. Returns whether it did.
    fn eat(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_start();
        let found = if word_at(token).is_empty() {
            self.rest.starts_with(token)
        } else {
            word_at(self.rest) == token
        };
        self.rest = &self.rest[if found { token.len() } else { 0 }..];
        found
    }

    fn expect(&mut self, token: &str) -> Result<(), String> {
        if self.eat(token) {
            Ok(())
        } else if self.rest.starts_with('=') {
            Err(self.error("compare with `==`, not `=`,"))
        } else {
            Err(self.error(&format!("expected `{token}`")))
        }
    }

    fn descend(&mut self) -> Result<(), String> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(
                self.error(&format!("nested more than {MAX_DEPTH} deep; split it over several fields"))
            );
        }
        Ok(())
    }

    fn expression(&mut self) -> Result<Syntax, String> {
        let depth = self.depth;
        self.descend()?;
        let mut syntax = self.logic(true)?;
        if self.eat("?") {
            let then = self.expression()?;
            self.expect(":")?;
            syntax = Syntax::Conditional(Box::new([syntax, then, self.expression()?]));
        }
        self.depth = depth;
        Ok(syntax)
    }

    fn logic(&mut self, is_or: bool) -> Result<Syntax, String> {
        let (symbol, word) = if is_or { ("||", "or") } else { ("&&", "and") };
        let mut operands = Vec::new();
        loop {
            let operand = if is_or { self.logic(false)? } else { self.binary(0)? };
            let more = self.eat(symbol) || self.eat(word);
            if !more && operands.is_empty() {
                return Ok(operand);
            }
            operands.push(operand);
            if !more {
                return Ok(Syntax::Logic(is_or, operands));
            }
        }
    }

    fn binary(&mut self, min_level: usize) -> Result<Syntax, String> {
        let depth = self.depth;
        let mut left = self.unary()?;
        while let Some((level, operator)) = (min_level..PRECEDENCE_LEVELS.len()).find_map(|level| {
            PRECEDENCE_LEVELS[level]
                .iter()
                .find(|(token, _)| self.eat(token))
                .map(|(_, operator)| (level, *operator))
        }) {
            self.descend()?;
            left = Syntax::Apply(operator, vec![left, self.binary(level + 1)?]);
        }
        self.depth = depth;
        Ok(left)
    }

    fn unary(&mut self) -> Result<Syntax, String> {
        if let Some((_, operator)) = PREFIXES.iter().find(|(token, _)| self.eat(token)) {
            self.descend()?;
            return Ok(Syntax::Apply(*operator, vec![self.unary()?]));
        }
        let mut syntax = self.primary()?;
        loop {
            let key = if self.eat("[") {
                let key = self.expression()?;
                self.expect("]")?;
                key
            } else if self.eat(".") {
                Syntax::Literal(self.name()?.into())
            } else {
                return Ok(syntax);
            };
            self.descend()?;
            syntax = Syntax::Apply(Operator::Index, vec![syntax, key]);
        }
    }

    fn primary(&mut self) -> Result<Syntax, String> {
        if self.eat("(") {
            let inner = self.expression()?;
            return self.expect(")").map(|()| inner);
        }
        match self.rest.as_bytes() {
            [quote @ (b'\'' | b'"'), ..] => return self.text(char::from(*quote)),
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => return self.number(),
            _ => {}
        }
        let mut name = self.name()?;
        match name.as_str() {
            "true" | "false" => return Ok(Syntax::Literal((name == "true").into())),
            "null" => return Ok(Syntax::Literal(Value::Null)),
            _ => {}
        }
        // `a:b(` is a function; `a:b` alone is the middle of `x ? a:b`.
        if let Some(after) = self.rest.strip_prefix(':')
            && let local = word_at(after)
            && !local.is_empty()
            && after[local.len()..].trim_start().starts_with('(')
        {
            name = format!("{name}:{local}");
            self.rest = &after[local.len()..];
        }
        if !self.eat("(") {
            return Ok(Syntax::Name(name));
        }
        let mut arguments = Vec::new();
        while !self.eat(")") {
            if !arguments.is_empty() && !self.eat(",") {
                return Err(self.error("expected `,` or `)`"));
            }
            arguments.push(self.expression()?);
        }
        Ok(Syntax::Call(name, arguments))
    }

    fn name(&mut self) -> Result<String, String> {
        let name = word_at(self.rest);
        if name.is_empty() {
            return Err(self.error("expected a value"));
        }
        self.rest = &self.rest[name.len()..];
        Ok(name.to_owned())
    }

    fn number(&mut self) -> Result<Syntax, String> {
        let bytes = self.rest.as_bytes();
        let continues = |index: &usize| match bytes[*index] {
            b'+' | b'-' => matches!(bytes[index - 1], b'e' | b'E'),
            byte => byte.is_ascii_alphanumeric() || byte == b'.',
        };
        let text = &self.rest[..(0..bytes.len()).take_while(continues).count()];
        let value = if text.contains(['.', 'e', 'E']) {
            text.parse().ok().map(Value::Double)
        } else {
            text.parse().ok().map(Value::Long)
        };
        let value = value.ok_or_else(|| self.error("malformed or too large a number"))?;
        self.rest = &self.rest[text.len()..];
        Ok(Syntax::Literal(value))
    }

    fn text(&mut self, quote: char) -> Result<Syntax, String> {
        let (mut text, mut characters) = (String::new(), self.rest[1..].chars());
        loop {
            match characters.next() {
                None => return Err(self.error("a quote is never closed; it opens")),
                Some('\\') => match characters.next() {
                    Some(escaped) if escaped == quote || escaped == '\\' => text.push(escaped),
                    _ => {
                        return Err(self.error(
                            r"a backslash must be doubled, as in '\\d' (which is '\\\\d' in JSON), in the text",
                        ));
                    }
                },
                Some(character) if character == quote => break,
                Some(character) => text.push(character),
            }
        }
        self.rest = characters.as_str();
        Ok(Syntax::Literal(text.into()))
    }
}

//! Finds a script's tokens with `sqlparser`'s tokenizer.
//!
//! A script also holds text that is not SQL, such as `${...}` and delimiters. The tokenizer may misread what follows
//! such text, so it is started again wherever the reader's position is not the start of a token.

use std::{collections::VecDeque, ops::Range};

use regex::regex;
use sqlparser::{
    dialect,
    tokenizer::{Location, Token, Tokenizer, Whitespace},
};

use super::ScriptSyntax;

/// The stock dialects would make one word of `END$$`, and lose the position of whatever is in `/*! */`.
impl dialect::Dialect for ScriptSyntax {
    fn is_identifier_start(&self, character: char) -> bool {
        character.is_alphabetic() || character == '_'
    }

    fn is_identifier_part(&self, character: char) -> bool {
        character.is_alphanumeric() || character == '_'
    }

    fn is_delimited_identifier_start(&self, character: char) -> bool {
        character == '`' || (character == '"' && !self.is_mysql)
    }

    fn supports_string_literal_backslash_escape(&self) -> bool {
        self.is_mysql
    }

    fn supports_string_escape_constant(&self) -> bool {
        !self.is_mysql
    }

    fn supports_dollar_placeholder(&self) -> bool {
        self.is_mysql
    }

    fn supports_hash_comment(&self) -> bool {
        self.is_mysql
    }

    fn supports_nested_comments(&self) -> bool {
        self.has_nested_comments
    }
}

pub(super) struct Lexer<'a> {
    script: &'a str,
    syntax: ScriptSyntax,
    offset: usize,
    /// The tokens ahead, each with whether it is only space or a comment.
    tokens: VecDeque<(Range<usize>, bool)>,
}

impl<'a> Lexer<'a> {
    pub(super) fn new(script: &'a str, syntax: ScriptSyntax) -> Self {
        Self { script, syntax, offset: 0, tokens: VecDeque::new() }
    }

    pub(super) fn skip_to(&mut self, offset: usize) {
        self.offset = offset;
    }

    /// The bytes of the next token that is neither space nor a comment. A `terminator` such as `#` is no comment.
    pub(super) fn next_token(&mut self, terminator: &str) -> Option<Range<usize>> {
        // Each of these counts as one token: an expression, a name in brackets, a name after a dot, and `END IF` or
        // its like.
        let compound =
            regex!(r"^(?:\$\{[^}]*\}|\[[^\]'\n]*\]|\.\w+|(?i:end\s+(?:if|loop|while|repeat|case)\b))");
        // The tokenizer fails on some escapes that PostgreSQL allows in such a string.
        let escape_string = regex!(r"^[eE]'(?s:[^'\\]|\\.|'')*'");
        while self.offset < self.script.len() {
            let start = self.offset;
            let rest = &self.script[start..];
            let found = if self.syntax.is_mysql { None } else { escape_string.find(rest) };
            if let Some(found) = found.or_else(|| compound.find(rest)) {
                self.offset += found.len();
                return Some(start..self.offset);
            }
            while self.tokens.pop_front_if(|(token, _)| token.start < start).is_some() {}
            if self.tokens.front().is_none_or(|(token, _)| token.start != start) {
                self.tokenize();
            }
            let (token, is_blank) = self.tokens.pop_front()?;
            if !is_blank || rest.starts_with(terminator) {
                self.offset = start + length_before_comment(rest, token.len());
                return Some(start..self.offset);
            }
            self.offset = token.end;
        }
        None
    }

    /// Tokenizes from the current offset to the script's end, or to the first quote or comment that is never closed.
    fn tokenize(&mut self) {
        let rest = &self.script[self.offset..];
        let mut found = Vec::new();
        let outcome = Tokenizer::new(&self.syntax, rest)
            .with_unescape(false)
            .tokenize_with_location_into_buf(&mut found);
        self.tokens.clear();
        let mut characters = rest.chars();
        let mut location = Location::new(1, 1);
        let mut end = self.offset;
        for token in found {
            let start = end;
            while location < token.span.end
                && let Some(character) = characters.next()
            {
                end += character.len_utf8();
                location = match character {
                    '\n' => Location::new(location.line + 1, 1),
                    _ => Location::new(location.line, location.column + 1),
                };
            }
            let is_blank = match &token.token {
                // MySQL runs what is in `/*! */`.
                Token::Whitespace(Whitespace::MultiLineComment(comment)) => {
                    self.syntax.has_nested_comments || !comment.starts_with('!')
                }
                other => matches!(other, Token::Whitespace(_)),
            };
            self.tokens.push_back((start..end, is_blank));
        }
        // What is never closed goes to the server, which can say best what is wrong with it.
        if outcome.is_err() {
            let unread = characters.as_str();
            let length = if unread.starts_with("/*") { unread.len() } else { unread.ceil_char_boundary(1) };
            self.tokens.push_back((end..end + length, false));
        }
    }
}

/// The length of the token at the start of `text`, less any part that begins a comment. The tokenizer takes the `/` of
/// `||/* */` for the end of an operator.
fn length_before_comment(text: &str, length: usize) -> usize {
    let is_operator = text[..length].chars().all(|character| "|#<>@?&!~*/-=^%".contains(character));
    let starts_comment = |at: &usize| text[*at..].starts_with("/*") || text[*at..].starts_with("--");
    if is_operator { (1..length).find(starts_comment).unwrap_or(length) } else { length }
}

//! Cuts a script into tokens, and pairs their brackets. It tells code from strings and comments as Rhai does,
//! and accepts anything, since Rhai reports the errors.

use crate::script::engine::syntax::{first_word, is_in_word};

/// Words after which a bracket starts an array, and a sign belongs to the next operand.
const KEYWORDS: [&str; 18] = [
    "as", "break", "const", "continue", "do", "else", "export", "for", "if", "import", "in", "let", "loop",
    "return", "switch", "throw", "until", "while",
];

/// The symbols of several characters. One comes before those that it starts with.
const SYMBOLS: [&str; 28] = [
    "...", "..=", "**=", "<<=", ">>=", "..", "::", "**", "<<", ">>", "==", "!=", "<=", ">=", "=>", "+=",
    "-=", "*=", "/=", "%=", "&=", "|=", "^=", "&&", "||", "??", "?.", "->",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Name,
    Keyword,
    Number,
    /// A string, a character, or the first or last part of a string with a `${…}`.
    Text,
    Open,
    Close,
    Symbol,
    /// What follows the value in `${value:.3f}`, from the colon on.
    FormatSpec,
}

#[derive(Clone, Copy)]
pub struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    /// The byte offset in the script.
    pub start: usize,
    /// For an opening bracket, which token closes it.
    pub partner: Option<usize>,
    /// What a `//` comment right after it says.
    pub comment: Option<&'a str>,
}

impl Token<'_> {
    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }

    /// A `}` does not count, since it mostly ends a statement.
    pub fn ends_operand(&self) -> bool {
        matches!(self.kind, Kind::Name | Kind::Number | Kind::Text) || matches!(self.text, ")" | "]")
    }

    pub fn is_dot(&self) -> bool {
        matches!(self.text, "." | "?.")
    }

    pub fn assigns(&self) -> bool {
        self.kind == Kind::Symbol
            && self.text.ends_with('=')
            && !matches!(self.text, "==" | "!=" | "<=" | ">=" | "..=")
    }
}

#[derive(Default)]
struct Scanner<'a> {
    script: &'a str,
    offset: usize,
    tokens: Vec<Token<'a>>,
    /// The brackets that are not closed yet.
    open: Vec<usize>,
}

pub fn scan(script: &str) -> Vec<Token<'_>> {
    let mut scanner = Scanner { script, ..Scanner::default() };
    while scanner.offset < script.len() {
        scanner.step();
    }
    scanner.tokens
}

/// The position of the first token in the script, and in each bracket.
pub fn level_starts<'a>(tokens: &'a [Token]) -> impl Iterator<Item = usize> + 'a {
    (0..tokens.len()).filter(|&at| at == 0 || tokens[at - 1].kind == Kind::Open)
}

/// The positions of the tokens from `first` on that no further bracket encloses. It ends with the bracket that
/// closes their own level, or with one that is never closed.
pub fn same_level<'a>(tokens: &'a [Token], first: usize) -> impl Iterator<Item = usize> + 'a {
    let next = |&at: &usize| match tokens.get(at)?.kind {
        Kind::Close => None,
        Kind::Open => tokens[at].partner.map(|close| close + 1),
        _ => Some(at + 1),
    };
    std::iter::successors(Some(first), next).take_while(|&at| at < tokens.len())
}

impl<'a> Scanner<'a> {
    fn rest(&self) -> &'a str {
        &self.script[self.offset..]
    }

    fn push(&mut self, kind: Kind, len: usize) {
        if kind == Kind::Open {
            self.open.push(self.tokens.len());
        }
        let text = &self.rest()[..len];
        self.tokens.push(Token { kind, text, start: self.offset, partner: None, comment: None });
        self.offset += len;
    }

    fn is_in_interpolation(&self) -> bool {
        self.open.last().is_some_and(|&open| self.tokens[open].text == "${")
    }

    fn step(&mut self) {
        let rest = self.rest();
        let first = rest.chars().next().expect("some text is left");
        let last = self.tokens.last();
        let starts_fraction = first == '.'
            && rest[1..].starts_with(|c: char| c.is_ascii_digit())
            && !last.is_some_and(Token::ends_operand);
        let follows_dot = last.is_some_and(Token::is_dot);
        match first {
            _ if first.is_whitespace() => self.offset += first.len_utf8(),
            '/' if rest.starts_with("//") => self.skip_line_comment(),
            '/' if rest.starts_with("/*") => self.offset += block_comment_len(rest),
            '"' | '\'' => self.push(Kind::Text, quoted_len(rest)),
            '`' => self.push_template(1),
            '#' if rest.starts_with("#{") => self.push(Kind::Open, 2),
            '#' => self.push(Kind::Text, raw_string_len(rest)),
            '?' if rest.starts_with("?[") => self.push(Kind::Open, 2),
            '(' | '[' | '{' => self.push(Kind::Open, 1),
            ')' | ']' | '}' => self.close(),
            ':' if self.is_in_interpolation() && !rest.starts_with("::") => {
                self.push(Kind::FormatSpec, rest.find(['}', '`', '\n']).unwrap_or(rest.len()));
            }
            _ if first.is_ascii_digit() || starts_fraction => self.push(Kind::Number, number_len(rest)),
            _ if is_in_word(first) => {
                let word = first_word(rest);
                let is_keyword = KEYWORDS.contains(&word) && !follows_dot;
                self.push(if is_keyword { Kind::Keyword } else { Kind::Name }, word.len());
            }
            _ => {
                let symbol = SYMBOLS.iter().find(|symbol| rest.starts_with(**symbol));
                self.push(Kind::Symbol, symbol.map_or(first.len_utf8(), |symbol| symbol.len()));
            }
        }
    }

    fn skip_line_comment(&mut self) {
        let rest = self.rest();
        let len = rest.find(['\n', '\r']).unwrap_or(rest.len());
        let before = self.script[..self.offset].trim_end_matches([' ', '\t']);
        if let Some(last) = self.tokens.last_mut().filter(|last| last.end() == before.len()) {
            last.comment = Some(&rest[2..len]);
        }
        self.offset += len;
    }

    fn close(&mut self) {
        let resumes_text = self.is_in_interpolation();
        if let Some(open) = self.open.pop() {
            self.tokens[open].partner = Some(self.tokens.len());
        }
        self.push(Kind::Close, 1);
        if resumes_text {
            self.push_template(0);
        }
    }

    /// Text in backticks, up to its end or its next `${`. The first `len` bytes are known to belong to it.
    fn push_template(&mut self, mut len: usize) {
        let rest = self.rest().as_bytes();
        loop {
            match rest[len..] {
                [] => return self.push(Kind::Text, len),
                [b'`', b'`', ..] => len += 2,
                [b'`', ..] => return self.push(Kind::Text, len + 1),
                [b'\\', b'$', b'{', ..] => len += 3,
                [b'$', b'{', ..] => break,
                _ => len += 1,
            }
        }
        if self.rest().starts_with('`') {
            self.push(Kind::Text, len);
        } else {
            // Text between two `${…}` makes no token, since nothing in it would tell it from a symbol.
            self.offset += len;
        }
        self.push(Kind::Open, 2);
    }
}

/// Block comments nest.
fn block_comment_len(text: &str) -> usize {
    let mut depth = 0;
    let mut len = 0;
    while len < text.len() {
        match text.as_bytes()[len..] {
            [b'/', b'*', ..] => depth += 1,
            [b'*', b'/', ..] if depth == 1 => return len + 2,
            [b'*', b'/', ..] => depth -= 1,
            _ => {
                len += 1;
                continue;
            }
        }
        len += 2;
    }
    len
}

/// A string or a character, with its quotes.
fn quoted_len(text: &str) -> usize {
    let mut bytes = text.bytes().enumerate().skip(1);
    while let Some((at, byte)) = bytes.next() {
        if byte == b'\\' {
            bytes.next();
        } else if byte == text.as_bytes()[0] {
            return at + 1;
        }
    }
    text.len()
}

/// A string such as `##"…"##`, or else only the hashes.
fn raw_string_len(text: &str) -> usize {
    let after = text.trim_start_matches('#');
    let hashes = &text[..text.len() - after.len()];
    let Some(body) = after.strip_prefix('"') else { return hashes.len() };
    body.find(&format!("\"{hashes}")).map_or(text.len(), |len| len + 2 * hashes.len() + 2)
}

fn digits_len(text: &str) -> usize {
    text.find(|c: char| !c.is_ascii_digit() && c != '_').unwrap_or(text.len())
}

/// 0 if the text starts with no exponent.
fn exponent_len(text: &str) -> usize {
    let Some(signed) = text.strip_prefix(['e', 'E']) else { return 0 };
    let digits = signed.strip_prefix(['+', '-']).unwrap_or(signed);
    if digits.starts_with(|c: char| c.is_ascii_digit()) {
        text.len() - digits.len() + digits_len(digits)
    } else {
        0
    }
}

fn number_len(text: &str) -> usize {
    let mut len = digits_len(text);
    // The point is not the number's in `1..5` or `1.max(2)`.
    if let Some(after) = text[len..].strip_prefix('.')
        && (!after.starts_with(|c: char| c.is_alphabetic() || c == '.' || c == '_')
            || exponent_len(after) > 0)
    {
        len += 1 + digits_len(after);
    }
    len += exponent_len(&text[len..]);
    // The rest of `0xff`.
    len + first_word(&text[len..]).len()
}
